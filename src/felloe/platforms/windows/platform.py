"""Windows: its names and tags, the paths that it refuses, editing imports, and binding them."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from felloe.binary import HostBinary, Pe
from felloe.binary.pe.symbols import PeExports, PeSymbol, read_imports
from felloe.blob import Blob, PatchedBlob
from felloe.findings import Finding, Severity, codes
from felloe.platforms.graph import Node
from felloe.platforms.loader import Files, Loader
from felloe.platforms.platform import (
    Binder,
    Import,
    IsAmbient,
    LoadOrder,
    Platform,
    TagVerdict,
    editing,
    with_edit,
)
from felloe.platforms.site import Site
from felloe.platforms.windows.search import DllLoader, SiteDllLoader, is_core_dll, is_system_dll
from felloe.wheel import Entry, Plan

# 260 characters in all, less a usual site-packages folder.
_PATH_BUDGET = 180
_UNFIT = re.compile(r'[<>:"|?*]|[. ](?:/|$)|(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)', re.IGNORECASE)


class Windows(Platform):
    """PE files, and the search for DLLs as Python sets it up."""

    library_suffix = ".dll"
    searches_host = False
    reads_shebangs = False

    def is_system_library(self, name: str) -> bool:
        return is_system_dll(name)

    def may_be_namesake(self, path: str) -> bool:
        folder, name = posixpath.split(path.lower())
        return not is_core_dll(name) and posixpath.basename(folder) not in ("system32", "syswow64")

    def forwards_to(self, node: Node) -> list[str]:
        if node.binary.role != "library":
            return []
        forwarders = PeExports(node.entry.blob.reader()).forwarders()
        return list(dict.fromkeys(forwarder.dll for forwarder in forwarders))

    def is_library_name(self, name: str) -> bool:
        return name.lower().endswith((".dll", ".pyd"))

    def library_stem(self, name: str) -> str:
        return name[:-4] if self.is_library_name(name) else name

    def site_loader(self, site: Site) -> Loader:
        return SiteDllLoader(site)

    def host_loader(self, files: Files, library_path: Sequence[str] | None = None) -> Loader:
        # Only declared folders count: whatever is first on PATH is too often an old runtime.
        return DllLoader(files, library_path or ())

    def best_tags(self, plan: Plan) -> TagVerdict:
        if plan.name.target == self.target:
            return TagVerdict(plan.name.platforms)
        architecture = self.target.architecture
        return TagVerdict((architecture if architecture == "win32" else f"win_{architecture}",))

    def check_paths(self, plan: Plan) -> Iterable[Finding]:
        return check_windows_paths(plan, "error")

    def binder(self) -> Binder:
        return PeBinder()

    def opens_anywhere(self) -> bool:
        return True


def check_windows_paths(plan: Plan, severity: Severity) -> Iterator[Finding]:
    """Report members whose names are reserved or too long. `severity` is that of a reserved name."""
    for path in filter(_UNFIT.search, plan.entries):
        yield codes.NAME_INVALID.at(
            path, "Windows cannot create a file of this name", "rename it", severity=severity
        )
    too_long = [path for path in plan.entries if len(path) > _PATH_BUDGET]
    if too_long:
        longest = max(too_long, key=len)
        message = (
            f"it has {len(longest)} characters, the longest of {len(too_long)} over {_PATH_BUDGET}, "
            f"which leaves {max(0, 258 - len(longest))} of Windows' 260 for the environment's folder"
        )
        hint = "shorten it, or have users enable long paths"
        yield codes.PATH_TOO_LONG.at(longest, message, hint)


def edited(path: str, entry: Entry, renames: Mapping[str, str], *, clear_load_flags: bool = False) -> Entry:
    """Return the file at `path` with its imports renamed, or `entry` itself if nothing would change."""
    before = entry.binary
    assert isinstance(before, Pe)
    if not renames and not clear_load_flags:
        return entry
    # Checking a wheel never needs the editor.
    from felloe.binary.pe.editor import PeEdit, edit_pe

    edit = PeEdit(rename_needed=renames, clear_load_flags=clear_load_flags)
    with editing(path):
        outcome = edit_pe(entry.blob.reader(), before, edit)
    if outcome is None:
        return entry
    patch, after = outcome
    differences = []
    new_names = [name for name in after.needed if name not in before.needed]
    if new_names:
        differences.append(f"imports {', '.join(new_names)}")
    if after.load_flags != before.load_flags:
        differences.append("DependentLoadFlags cleared")
    return with_edit(entry, PatchedBlob(entry.blob, patch), after, differences)


class PeBinder:
    """The rules of Windows."""

    def read_exports(self, blob: Blob, binary: HostBinary) -> PeExports:
        """Return what the file defines."""
        return PeExports(blob.reader())

    def read_imports(self, blob: Blob, binary: HostBinary) -> list[Import]:
        """Return what the file needs."""
        return [_as_import(dll, symbol, delayed) for dll, symbol, delayed in _imports(blob)]

    def unbound(
        self, blob: Blob, binary: HostBinary, order: LoadOrder, is_ambient: IsAmbient | None = None
    ) -> list[Import]:
        """Return the imports that their DLL lacks, or forwards to a DLL that lacks them."""
        absent = []
        for dll, symbol, delayed in _imports(blob):
            if _is_absent(dll, symbol, order):
                absent.append(_as_import(dll, symbol, delayed))
        return absent

    def in_use(self, blob: Blob, symbols: Iterable[Import]) -> list[Import]:
        """Return all of `symbols`: Windows binds every import."""
        return list(symbols)

    def system_library_of(self, symbol: str) -> str | None:
        """Return None: a file cannot import from a DLL without naming it."""
        return None

    def system_may_define(self, symbol: str, libraries: Collection[str]) -> bool:
        """Return False: a symbol is only ever looked for in the DLL that its import names."""
        return False


def _imports(blob: Blob) -> list[tuple[str, PeSymbol, bool]]:
    imports = []
    for dll, symbols, delayed in read_imports(blob.reader()):
        imports += [(dll, symbol, delayed) for symbol in symbols]
    return imports


def _as_import(dll: str, symbol: PeSymbol, delayed: bool) -> Import:
    name = f"#{symbol}" if isinstance(symbol, int) else symbol
    return Import(name, library=dll, is_delayed=delayed)


def _is_absent(dll: str, symbol: PeSymbol, order: LoadOrder) -> bool:
    followed = set()
    while (dll.lower(), symbol) not in followed:
        followed.add((dll.lower(), symbol))
        exports = order.named(dll)
        if exports is None:
            return False
        assert isinstance(exports, PeExports)
        if symbol not in exports:
            return True
        forwarder = exports.forwarder(symbol)
        if forwarder is None:
            return False
        dll, symbol = forwarder
    # The forwarders form a ring.
    return True
