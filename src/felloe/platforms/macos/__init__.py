"""macOS: Mach-O files, dyld, signatures and `macosx` tags."""

from felloe.platforms.macos.checks import check_architectures, check_minor_versions
from felloe.platforms.macos.editing import edit_entry
from felloe.platforms.macos.platform import MacOS
from felloe.platforms.macos.search import RPATH, is_portable, loader_path
from felloe.platforms.macos.tags import (
    format_release,
    format_tags,
    needed_releases,
    on_architecture,
    parse_architectures,
    parse_release,
    promised_releases,
    slice_releases,
)

__all__ = [
    "RPATH",
    "MacOS",
    "check_architectures",
    "check_minor_versions",
    "edit_entry",
    "format_release",
    "format_tags",
    "is_portable",
    "loader_path",
    "needed_releases",
    "on_architecture",
    "parse_architectures",
    "parse_release",
    "promised_releases",
    "slice_releases",
]
