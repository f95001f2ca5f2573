"""The absolute paths that a library has built in, and that lead to files of this machine."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from felloe.binary.strings import REACH, string_ranges
from felloe.bundle.sdks import Sdks
from felloe.bundle.source_files import real_path
from felloe.environment import Kind, Package
from felloe.platforms import Loaded, Node, Platform, with_wildcards

SYSTEM_KINDS = (Kind.DEB, Kind.RPM, Kind.APK)
_SHARED_PREFIXES = ("", "/", "/usr", "/usr/lib", "/usr/lib64", "/usr/local", "/opt", "/lib")
_SYSTEM_ROOTS = (
    "/usr/share",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local",
    "/opt",
    "/var/cache",
    "/var/lib",
)
# Compilers record the paths of source files, which are never opened. Without translations, English is used.
_NEVER_NEEDED = re.compile(
    r"\.(?:[chsSly]|[ch]pp|[ch]xx|[ch]\+\+|cc|hh|[it]pp|tcc|cuh?|hip|inc|inl|mm?|[fF](?:90|95|03)?|rs|go|pyx|asm)$"
    r"|/locale$"
)
# What may stand in front of a path: the start, an earlier element of a list, or a setting's name.
_BEFORE_PATH = r"(?:^|[:;]|^\w+=|^file://)"


def built_in_roots(library: Loaded, package: Package, sdks: Sdks) -> list[str]:
    """Return the folders of this machine, below which a path in the library will not exist elsewhere."""
    node = library.node
    prefixes = [posixpath.dirname(node.folder), package.root]
    # The library may have been built for the path through a link.
    found_in = posixpath.dirname(posixpath.normpath(library.path))
    if real_path(found_in) == node.folder:
        prefixes.append(posixpath.dirname(found_in))
    sdk = sdks.holding(node.location)
    if sdk and not sdk.shares_root:
        prefixes[0] = real_path(sdk.root)
    roots = {prefix for prefix in prefixes if prefix not in _SHARED_PREFIXES}
    is_systems = package.kind in SYSTEM_KINDS or prefixes[0] in _SHARED_PREFIXES
    if is_systems:
        roots.update((*_SYSTEM_ROOTS, node.folder))
    return sorted(root for root in roots if not any(root.startswith(f"{other}/") for other in roots))


def paths_below(roots: Sequence[str], strings: Iterable[str], node: Node, platform: Platform) -> list[str]:
    """Return the paths in a library's strings that lead to or below any of `roots`, in order."""
    if not roots:
        return []
    any_root = "|".join(re.escape(platform.name_key(root)) for root in roots)
    # A root may have spaces. One further on is in a sentence, or between a compiler's flags.
    pattern = re.compile(rf"{_BEFORE_PATH}((?:{any_root})(?:/[^:; ]*)?)(?=$|[:;])")
    paths = set()
    for text in strings:
        if "/" not in text and "\\" not in text:
            continue
        # The ends of a long list were cut off, and are whole in the text around their own roots.
        is_cut = len(text) > REACH and text.endswith("_")
        plain = with_wildcards(text)
        for match in pattern.finditer(plain):
            if not (is_cut and match.end() == len(plain)) and not _NEVER_NEEDED.search(match[1]):
                paths.add(match[1])
    # In a file without sections, the search path cannot be told from the other strings.
    if paths and any(part.start == 0 for part in string_ranges(node.entry.blob.reader())):
        paths.difference_update(node.binary.search_path)
    return sorted(paths)
