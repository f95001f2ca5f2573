"""How dyld binds symbols. Most name their library; those left to a flat lookup may come from any."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from felloe.binary import HostBinary, macho
from felloe.blob import Blob
from felloe.errors import FormatError
from felloe.platforms.platform import Import, IsAmbient, LoadOrder

# The C++, Objective-C and Core Foundation runtimes are in every Python process, linked against or not.
_ALWAYS_LOADED = re.compile(
    r"_Z(T[VIST]|GV)?N?K?(S[tabsiod]|10__cxxabiv1)|_Z(n[wa]|d[la])|_ZT[IS](PK?)?D?[a-z]$"
    r"|__(cxa_|gxx_|dynamic_cast)|_Unwind_|_?objc_|OBJC_|k?CF[A-Z]"
)


class MachOExports:
    """What each slice of a file defines. A name counts as defined if any slice does so."""

    def __init__(self, blob: Blob, binary: macho.MachO, architectures: Collection[str]) -> None:
        self.binary = binary
        self.by_architecture: dict[str, macho.ExportTrie] = {}
        reader = blob.reader()
        for found in _slices(binary, architectures):
            exports = macho.read_exports(found.open(reader))
            if exports is None:
                raise FormatError("it is built for Mac OS X 10.5 or older, and has no export trie")
            self.by_architecture[found.architecture] = exports

    def __contains__(self, name: str) -> bool:
        return any(f"_{name}" in exports for exports in self.by_architecture.values())

    def names(self) -> Iterator[str]:
        """Yield every name, without the underscore that the compiler puts in front."""
        names = (name for exports in self.by_architecture.values() for name in exports.names())
        return (name.removeprefix("_") for name in dict.fromkeys(names))

    def names_containing(self, text: str) -> Iterator[str]:
        """Yield the names that hold `text`."""
        return (name for name in self.names() if text in name)


@dataclass(frozen=True, slots=True)
class MachOBinder:
    """The rules of dyld, applied to each of `architectures` in turn."""

    architectures: tuple[str, ...]

    def read_exports(self, blob: Blob, binary: HostBinary) -> MachOExports:
        """Return what the file defines."""
        assert isinstance(binary, macho.MachO)
        return MachOExports(blob, binary, self.architectures)

    def read_imports(self, blob: Blob, binary: HostBinary) -> list[Import]:
        """Return what the file needs."""
        return list(dict.fromkeys(wanted for _, _, wanted in self._imports(blob, binary)))

    def unbound(
        self, blob: Blob, binary: HostBinary, order: LoadOrder, is_ambient: IsAmbient | None = None
    ) -> list[Import]:
        """Return the imports that their library lacks, and the flat ones that every library lacks."""
        missing = []
        for found, symbol, wanted in self._imports(blob, binary):
            if wanted.library:
                is_bound = _may_define(wanted.library, symbol, found.architecture, order)
            else:
                # With -flat_namespace the system's symbols name no library either, and those are not on disk.
                is_bound = found.has_flat_namespace or _any_defines(symbol, found.architecture, order)
            if not is_bound:
                missing.append(wanted)
        return list(dict.fromkeys(missing))

    def in_use(self, blob: Blob, symbols: Iterable[Import]) -> list[Import]:
        """Return all of `symbols`: they were read from the tables that dyld binds."""
        return list(symbols)

    def system_library_of(self, symbol: str) -> str | None:
        """Return None: every process has the system's C++ library."""
        return None

    def system_may_define(self, symbol: str, libraries: Collection[str]) -> bool:
        """Return whether a flat lookup may find the symbol in a library that every process has.

        The linker gives each symbol of `libraries` that library's ordinal, so those need no thought.
        """
        return _ALWAYS_LOADED.match(symbol) is not None

    def _imports(self, blob: Blob, binary: HostBinary) -> Iterator[tuple[macho.Slice, str, Import]]:
        """Yield each symbol that must be bound: its slice, its name in the file, and its description."""
        assert isinstance(binary, macho.MachO)
        reader = blob.reader()
        for found in _slices(binary, self.architectures):
            symbols = macho.read_imports(found.open(reader))
            if symbols is None:
                raise FormatError("it is built for Mac OS X 10.5 or older, and has no bind tables")
            for symbol in symbols:
                if symbol.weak or symbol.ordinal in (macho.SELF, macho.WEAK_LOOKUP):
                    continue
                library = found.dependencies[symbol.ordinal - 1].name if symbol.ordinal > 0 else ""
                yield found, symbol.name, Import(symbol.name.removeprefix("_"), library=library)


def _slices(binary: macho.MachO, architectures: Collection[str]) -> list[macho.Slice]:
    return [found for found in binary.slices if found.is_dynamic and found.architecture in architectures]


def _any_defines(symbol: str, architecture: str, order: LoadOrder) -> bool:
    for exports in order:
        assert isinstance(exports, MachOExports)
        if symbol in exports.by_architecture.get(architecture, ()):
            return True
    return False


def _may_define(library: str, symbol: str, architecture: str, order: LoadOrder) -> bool:
    """Return False only if the library, and each that it re-exports, is known and lacks the symbol."""
    pending = [library]
    seen = {library}
    while pending:
        exports = order.named(pending.pop())
        if exports is None:
            return True
        assert isinstance(exports, MachOExports)
        found = exports.binary.slice_for(architecture)
        # A library that lacks the whole architecture is reported as that.
        if found is None or symbol in exports.by_architecture.get(architecture, ()):
            return True
        for dependency in found.dependencies:
            if dependency.reexported and dependency.name not in seen:
                seen.add(dependency.name)
                pending.append(dependency.name)
    return False
