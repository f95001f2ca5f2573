"""`--drop`: putting a stub in a library's place, which loads as the library did and refuses every call."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from felloe.binary import Elf, read_binary
from felloe.binary.elf.stub import STUB_ARCHITECTURES, Linkage, write_stub
from felloe.binary.elf.symbols import ElfExports, Export
from felloe.blob import BytesBlob
from felloe.errors import Error, SettingsError
from felloe.globs import Patterns
from felloe.platforms import breadth_first
from felloe.spelling import did_you_mean
from felloe.wheel import Entry, Plan

STUB_REASON = "replaced by a stub"

_MARK = ", which `felloe slim --drop` has replaced with a stub.\n"
_LARGEST_STUB = 64 << 20
# The C++ runtime's own functions, of which a library may export a copy.
_RUNTIME = re.compile(r"_ZN?K?St|_ZN9__gnu_cxx|_ZN10__cxxabiv1|_Z[nd][wal]|__cxa_|__gxx_|_Unwind_")
_MOST_NAMED = 3


class Library(NamedTuple):
    """An ELF file of one plan."""

    plan: Plan
    path: str
    binary: Elf

    @property
    def entry(self) -> Entry:
        """Its entry in the plan."""
        return self.plan.entries[self.path]

    @property
    def names(self) -> set[str]:
        """The names that another file may need it by."""
        return {posixpath.basename(self.path), self.binary.soname} - {""}


def is_stub(entry: Entry) -> bool:
    """Return whether a file is a stub that `--drop` has made."""
    binary = entry.binary
    could_be = isinstance(binary, Elf) and not binary.imports and entry.blob.size < _LARGEST_STUB
    return could_be and _MARK.encode() in entry.read()


class Stubs:
    """Makes stubs for the libraries of some plans that are installed together."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self.binaries = []
        for plan in plans:
            for path, binary in plan.host_binaries().items():
                if isinstance(binary, Elf):
                    self.binaries.append(Library(plan, path, binary))

    def make(self, library: Library, remedy: str, witness: str = "") -> bytes:
        """Return the stub of a library, whose message ends with `remedy`. Raises Error if it cannot have one.

        A call also makes the folder `witness`, if one is given.
        """
        binary = library.binary
        if binary.architecture not in STUB_ARCHITECTURES:
            raise Error(f"{library.path} is for {binary.architecture}", "--drop is for x86-64 and aarch64")
        functions, used_data = [], []
        for export in ElfExports(library.entry.blob.reader()).exports():
            if export.kind != "function":
                used_data += [(export.name, user) for user in self._users(export, library)]
            elif not _is_common_code(export) or any(self._users(export, library)):
                functions.append(export)
        if used_data:
            from felloe.binary.symbol_names import demangle

            lines = [
                f"{library.path} cannot be dropped, "
                "since a stub has no values for the data that is used of it:"
            ]
            lines += [f"{user.path} reads {demangle(name)}" for name, user in used_data[:_MOST_NAMED]]
            raise Error("\n  ".join(lines), "take it out of --drop, or drop the libraries that use it too")
        name = posixpath.basename(library.path)
        message = "felloe: the function ", f" was called in {name}{_MARK}hint: {remedy}\n"
        versions = sorted(binary.version_definitions - {binary.soname, name})
        # Its users may rely on what it loads in turn.
        linkage = Linkage(binary.soname, binary.needed, binary.rpath, binary.runpath, tuple(versions))
        return write_stub(binary.architecture, linkage, functions, message, witness=witness)

    def forget(self, libraries: Sequence[Library]) -> None:
        """Stop counting what some libraries use, since they are dropped too."""
        self.binaries = [
            each for each in self.binaries if not any(each.entry is other.entry for other in libraries)
        ]

    def _users(self, export: Export, library: Library) -> Iterator[Library]:
        """Yield the binaries that may get a symbol from `library`."""
        for user in self.binaries:
            version = user.binary.imports.get(export.name)
            if version in ("", export.definition.version) and user.entry is not library.entry:
                if version:
                    is_from_it = not library.names.isdisjoint(user.binary.version_needs)
                else:
                    is_from_it = self._reaches(user, library) or not self._is_defined_elsewhere(
                        export, library
                    )
                if is_from_it:
                    yield user

    def _reaches(self, user: Library, library: Library) -> bool:
        needed = breadth_first(user.binary.needed, lambda name: self._needs.get(name, ()))
        return not library.names.isdisjoint(needed)

    def _is_defined_elsewhere(self, export: Export, library: Library) -> bool:
        others = (other for other in self.binaries if other.entry is not library.entry)
        return any(export.name in ElfExports(other.entry.blob.reader()) for other in others)

    @cached_property
    def _needs(self) -> dict[str, tuple[str, ...]]:
        return {name: each.binary.needed for each in self.binaries for name in each.names}


def _is_common_code(export: Export) -> bool:
    """Return whether other libraries may have their own copy of a function, which a stub's would displace."""
    is_template = export.definition.is_weak and export.name.startswith("_Z")
    return is_template or _RUNTIME.match(export.name) is not None


def drop_libraries(
    plans: Sequence[Plan],
    globs: Sequence[str],
    remedy_for: Callable[[Plan], str],
    *,
    beside: Sequence[Plan] = (),
) -> list[Plan]:
    """Return the plans with a stub for each library that a glob matches.

    `remedy_for` says how to undo that. The plans `beside` may use those libraries, and stay as they are.
    """
    if not globs:
        return list(plans)
    stubs, patterns = Stubs([*plans, *beside]), Patterns("--drop", tuple(globs))
    libraries = [each for each in Stubs(plans).binaries if each.binary.role == "library"]
    for glob in patterns.unused(patterns.matching(*(library.path for library in libraries))):
        names = {posixpath.basename(library.path) for library in libraries}
        hint = did_you_mean(
            glob, names, "give a Linux library's file name, such as 'libcufft.so*', or its path"
        )
        raise SettingsError(f"--drop {glob} matches no library that felloe may change", hint)
    chosen = [library for library in libraries if patterns.match(library.path) and not is_stub(library.entry)]
    stubs.forget(chosen)
    results = []
    for plan in plans:
        changed = {}
        for library in chosen:
            if library.plan is plan:
                blob = BytesBlob(stubs.make(library, remedy_for(plan)))
                changed[library.path] = library.entry._replace(
                    blob=blob, binary=read_binary(blob), reason=STUB_REASON
                )
        results.append(plan.with_entries(changed))
    return results
