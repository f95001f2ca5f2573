"""One model of each system's dynamic loader, and the graph of what loads what."""

from felloe.platforms.binding import Binder, Exports, Import
from felloe.platforms.extensions import (
    ExtensionName,
    Python,
    init_functions,
    is_python_api,
    linked_python,
    parse_extension_name,
)
from felloe.platforms.graph import Edge, Graph, Reason, Source
from felloe.platforms.host_files import HostFiles, split_path_list
from felloe.platforms.installed import InstalledGraph, Process, opens_libraries
from felloe.platforms.loader import Files, Loaded, Loader
from felloe.platforms.nodes import InProvider, Installed, InWheel, Node, OnDisk
from felloe.platforms.platform import LinkEdit, OffPath, Platform, PolicyViolation, TagVerdict
from felloe.platforms.registry import (
    host_platform,
    is_modelled,
    platform_for,
    platform_for_set,
    platform_for_target,
)
from felloe.platforms.site import Site, is_on_paper, relative_path
from felloe.platforms.spelling import Spelling, parse_spellings, read_strings, spelled_names, with_wildcards

__all__ = [
    "Binder",
    "Edge",
    "Exports",
    "ExtensionName",
    "Files",
    "Graph",
    "HostFiles",
    "Import",
    "InProvider",
    "InWheel",
    "Installed",
    "InstalledGraph",
    "LinkEdit",
    "Loaded",
    "Loader",
    "Node",
    "OffPath",
    "OnDisk",
    "Platform",
    "PolicyViolation",
    "Process",
    "Python",
    "Reason",
    "Site",
    "Source",
    "Spelling",
    "TagVerdict",
    "host_platform",
    "init_functions",
    "is_modelled",
    "is_on_paper",
    "is_python_api",
    "linked_python",
    "opens_libraries",
    "parse_extension_name",
    "parse_spellings",
    "platform_for",
    "platform_for_set",
    "platform_for_target",
    "read_strings",
    "relative_path",
    "spelled_names",
    "split_path_list",
    "with_wildcards",
]
# Public modules, each imported only by a command that needs it.
__all__ += ["linux", "macos", "windows"]
