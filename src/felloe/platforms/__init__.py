"""One model of each system's dynamic loader, and the graph of what loads what."""

from felloe.platforms.extensions import (
    ExtensionName,
    Python,
    init_functions,
    is_python_api,
    linked_python,
    parse_extension_name,
    stale_builds,
)
from felloe.platforms.graph import (
    Edge,
    Graph,
    InProvider,
    Installed,
    InWheel,
    Node,
    OnDisk,
    Reason,
    Source,
    breadth_first,
)
from felloe.platforms.hidden_names import HiddenNames, names_in_tables
from felloe.platforms.installed import InstalledGraph, Process
from felloe.platforms.loader import Files, HostFiles, Loaded, Loader, file_identity, split_path_list
from felloe.platforms.platform import Binder, Exports, Import, LinkEdit, Platform, PolicyViolation, TagVerdict
from felloe.platforms.python_code import START_UP_MODULE, PythonCode, encode
from felloe.platforms.registry import (
    host_platform,
    is_modelled,
    platform_for,
    platform_for_set,
    platform_for_target,
)
from felloe.platforms.site import Site, is_on_paper, relative_path
from felloe.platforms.spelling import (
    Spelling,
    dlls_opened_by,
    names_matching,
    parse_spellings,
    read_strings,
    with_wildcards,
)

__all__ = [
    "START_UP_MODULE",
    "Binder",
    "Edge",
    "Exports",
    "ExtensionName",
    "Files",
    "Graph",
    "HiddenNames",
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
    "OnDisk",
    "Platform",
    "PolicyViolation",
    "Process",
    "Python",
    "PythonCode",
    "Reason",
    "Site",
    "Source",
    "Spelling",
    "TagVerdict",
    "breadth_first",
    "dlls_opened_by",
    "encode",
    "file_identity",
    "host_platform",
    "init_functions",
    "is_modelled",
    "is_on_paper",
    "is_python_api",
    "linked_python",
    "names_in_tables",
    "names_matching",
    "parse_extension_name",
    "parse_spellings",
    "platform_for",
    "platform_for_set",
    "platform_for_target",
    "read_strings",
    "relative_path",
    "split_path_list",
    "stale_builds",
    "with_wildcards",
]
