"""The client of a package index: HTTP, pages, metadata, and the settings of pip and uv."""

from felloe.repository.background import CONNECTIONS, run_in_background
from felloe.repository.fetch import open_url, size_of
from felloe.repository.files import VARIANTS_SUFFIX, FileName, IndexFile, parse_file_name, restored_name
from felloe.repository.installers import read_installer_settings
from felloe.repository.installers.settings import InstallerSettings, Limit, Mirror
from felloe.repository.installers.uv import workspace_members, workspace_root
from felloe.repository.metadata import check_metadata_size, parse_metadata, read_sdist
from felloe.repository.network import (
    AbsentError,
    Network,
    RefusedError,
    Retries,
    Timeout,
    UnreachableError,
    check_network_options,
)
from felloe.repository.pages import SPLIT_KEY, Page, SplitFolder, read_split_folders
from felloe.repository.remote import RemoteIndex
from felloe.repository.urls import (
    index_address,
    join_url,
    links_address,
    local_path,
    redact_text,
    redact_url,
    with_login,
)

__all__ = [
    "CONNECTIONS",
    "SPLIT_KEY",
    "VARIANTS_SUFFIX",
    "AbsentError",
    "FileName",
    "IndexFile",
    "InstallerSettings",
    "Limit",
    "Mirror",
    "Network",
    "Page",
    "RefusedError",
    "RemoteIndex",
    "Retries",
    "SplitFolder",
    "Timeout",
    "UnreachableError",
    "check_metadata_size",
    "check_network_options",
    "index_address",
    "join_url",
    "links_address",
    "local_path",
    "open_url",
    "parse_file_name",
    "parse_metadata",
    "read_installer_settings",
    "read_sdist",
    "read_split_folders",
    "redact_text",
    "redact_url",
    "restored_name",
    "run_in_background",
    "size_of",
    "with_login",
    "workspace_members",
    "workspace_root",
]
