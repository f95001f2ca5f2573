"""macOS: Mach-O files, dyld, signatures and `macosx` tags."""

from felloe.platforms.macos.platform import MacOS, edit_entry
from felloe.platforms.macos.search import RPATH, can_match_install_name, is_portable, loader_path
from felloe.platforms.macos.tags import (
    format_release,
    format_tags,
    is_for_macos,
    is_module,
    needed_releases,
    on_architecture,
    parse_architectures,
    parse_release,
    promised_releases,
    slice_releases,
    tag_release,
    unusable_version,
    violations,
)

__all__ = [
    "RPATH",
    "MacOS",
    "can_match_install_name",
    "edit_entry",
    "format_release",
    "format_tags",
    "is_for_macos",
    "is_module",
    "is_portable",
    "loader_path",
    "needed_releases",
    "on_architecture",
    "parse_architectures",
    "parse_release",
    "promised_releases",
    "slice_releases",
    "tag_release",
    "unusable_version",
    "violations",
]
