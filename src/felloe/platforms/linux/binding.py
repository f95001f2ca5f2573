"""How glibc and musl bind undefined symbols, when all are bound at once as Python asks for."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path

from felloe.binary import Elf, HostBinary
from felloe.binary.elf.symbols import Definition, ElfExports, relocated_names
from felloe.blob import Blob
from felloe.platforms.platform import Exports, Import, IsAmbient, LoadOrder, listed_names

# A reference without a version also takes a library's oldest version, which has this index.
_OLDEST_VERSION = 2
# Each symbol is looked for in this many files. The others are gone through once, for all that are left.
_NEAR_FILES = 32
_COMPILER_SUPPORT = r"_Unwind_|__(aeabi|emutls|gcc|cpu|(de)?register_frame|clear_cache)|__[a-z]+\d$"
_CXX_LIBRARY = (
    r"_Z(T[VIST]|GV|GTt|T[hv]n?\d+_(n\d+_)?)?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1|11__gnu_debug)"
    r"|_Z(n[wa]|d[la])|_ZT[IS](PK?)?(D?[a-z])$|__(cxa_|gxx_|dynamic_cast|once_proxy)"
)
# How the names start that each library of the manylinux policies exports. Those of glibc are listed in full.
_PREFIXES = {
    "libstdc++": f"{_CXX_LIBRARY}|{_COMPILER_SUPPORT}",
    "libgcc_s": _COMPILER_SUPPORT,
    "libatomic": r"(__)?atomic_",
    "libmvec": r"_ZGV[a-z]",
    "libz": r"(de|in)flate|gz|(un)?compress|crc32|adler32|zlib|zError|get_crc_table",
    "libexpat": r"XML_",
    "libGL": r"gl[A-Z]",
    "libX11": r"_?X|xcb_",
    "libXext": r"_?X|DPMS",
    "libXrender": r"XRender",
    "libICE": r"_?Ice",
    "libSM": r"_?Sm",
    "libglib-2.0": r"_?g(lib)?_",
    "libgobject-2.0": r"_?g(lib)?_",
    "libgthread-2.0": r"_?g(lib)?_",
    "libnsl": r"yp|nis_|xdr_",
}
_C_LIBRARY_SYMBOLS = Path(__file__).with_name("c_library_symbols.txt")
# Families that glibc has added since the list was made.
_NEWER_C_LIBRARY = r"__isoc2\w_|stdc_|(__)?(str|wcs)lc(py|at)|pidfd_|posix_spawnattr_|sched_[gs]etattr"


@cache
def _exported_by(libraries: frozenset[str]) -> re.Pattern[str]:
    """Return how the names start that the system's `libraries` export, and the C library's unlisted ones."""
    prefixes = [_PREFIXES.get(library.partition(".so")[0]) for library in sorted(libraries)]
    return re.compile("|".join([_NEWER_C_LIBRARY, *filter(None, prefixes)]))


@dataclass(frozen=True, slots=True)
class ElfBinder:
    """The rules of glibc, or of musl, which ignores versions."""

    musl: bool = False

    def read_exports(self, blob: Blob, binary: HostBinary) -> ElfExports:
        """Return what the file defines."""
        return ElfExports(blob.reader())

    def read_imports(self, blob: Blob, binary: HostBinary) -> list[Import]:
        """Return what the file needs. Only a version tells which library a symbol is expected from."""
        assert isinstance(binary, Elf)
        library_of = {}
        for library, versions in binary.version_needs.items():
            for version in versions:
                library_of[version] = library
        imports = []
        for name, version in binary.imports.items():
            if name not in binary.weak_imports:
                imports.append(Import(name, version, library_of.get(version, "")))
        return imports

    def unbound(
        self, blob: Blob, binary: HostBinary, order: LoadOrder, is_ambient: IsAmbient | None = None
    ) -> list[Import]:
        """Return the imports that no file of `order` defines."""
        distant = []
        # Only whether a symbol is bound matters here, so the files that have bound one are asked first.
        recent: list[Exports] = []
        for symbol in self.read_imports(blob, binary):
            if symbol.library:
                expected = order.named(symbol.library)
                # Any file may define it, but looking in the expected one first saves reading the others.
                if expected is None or self.bind(symbol, [expected]) is not None:
                    continue
            # Searching every file for what the system defines would take most of the time.
            if is_ambient and is_ambient(symbol):
                continue
            provider = self.bind(symbol, chain(recent, islice(order, _NEAR_FILES)))
            if provider is None:
                distant.append(symbol)
            elif provider not in recent:
                recent.insert(0, provider)
        return self._unbound_in(distant, islice(order, _NEAR_FILES, None)) if distant else []

    def _unbound_in(self, symbols: list[Import], files: Iterable[Exports]) -> list[Import]:
        """Return the symbols that none of `files` defines. Each file costs no more than it has exports."""
        pending: dict[str, list[Import]] = {}
        for symbol in symbols:
            pending.setdefault(symbol.name, []).append(symbol)
        for exports in files:
            names = list(islice(exports.names(), len(pending)))
            if len(names) == len(pending):
                names = list(pending)
            for name in names:
                if name in pending:
                    pending[name] = [each for each in pending[name] if self.bind(each, [exports]) is None]
                    if not pending[name]:
                        del pending[name]
            if not pending:
                break
        return [symbol for symbol in symbols if symbol in pending.get(symbol.name, ())]

    def in_use(self, blob: Blob, symbols: Iterable[Import]) -> list[Import]:
        """Return those of `symbols` that a relocation refers to."""
        relocated = relocated_names(blob.reader())
        return [symbol for symbol in symbols if symbol.name in relocated]

    def bind(self, symbol: Import, order: Iterable[Exports]) -> Exports | None:
        """Return the first file of `order` that has a definition which the loader accepts."""
        for exports in order:
            assert isinstance(exports, ElfExports)
            for definition in exports.definitions(symbol.name):
                if self._accepts(symbol, definition):
                    return exports
        return None

    def system_library_of(self, symbol: str) -> str | None:
        """Return the C++ library for its symbols: linking with gcc in place of g++ leaves it out."""
        return "libstdc++" if re.match(_CXX_LIBRARY, symbol) else None

    def system_may_define(self, symbol: str, libraries: Collection[str]) -> bool:
        """Return whether the C library, or one of the system's `libraries`, may define the symbol."""
        if symbol in listed_names(_C_LIBRARY_SYMBOLS):
            return True
        return _exported_by(frozenset(libraries)).match(symbol) is not None

    def _accepts(self, symbol: Import, definition: Definition) -> bool:
        if self.musl:
            return definition.is_default
        if not symbol.version:
            return definition.is_default or definition.version_index <= _OLDEST_VERSION
        if not definition.version:
            return definition.is_default
        return definition.version == symbol.version
