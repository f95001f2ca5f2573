"""Keeping a build from the symbols of the builds before it.

The loader takes each symbol from the first global library that defines it, and a "unique" one from the
first library of any kind. After an edit, that is the old build.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from felloe.binary.elf import layout as elf
from felloe.binary.elf.symbols import ElfExports, imported_symbols, relocation_infos, version_needs
from felloe.blob import BytesBlob, FileBlob
from felloe.errors import Error
from felloe.jit import dynamic_loader
from felloe.jit.build_environment import Facts
from felloe.jit.cache import LoadedBuild, Record, Store
from felloe.jit.errors import InputsChangedError, OldCodeError
from felloe.jit.inputs import Inputs, key_of

_GLOBAL, _WEAK, _UNIQUE = 1, 2, 10
_THREAD_LOCAL_TYPE = 6
_PROTECTED = 3
_HINT = "a process cannot unload a build: start a new one"


class _Reference(NamedTuple):
    """A symbol that the loader will look up for a library, and where its entry is in the file."""

    name: str
    symbol: elf.Symbol
    offset: int


def file_to_load(record: Record, loaded: Sequence[LoadedBuild], facts: Facts, store: Store) -> str:
    """Return the build's file, or a copy that keeps to its own variables if others would be used for them."""
    path = store.file(record.output)
    data = Path(path).read_bytes()
    layout = elf.ElfLayout(BytesBlob(data).reader())
    builds = {build.path: build for build in loaded}
    earlier = [build for build in loaded if build.subject == facts.request.subject]
    hidden = []
    for reference in _references(layout, data):
        if reference.symbol.section and _is_hidden(reference, builds, earlier):
            hidden.append(reference)
    if not hidden:
        return path
    problem = f"cannot load {facts.request.source}: it would use the {hidden[0].name} of an earlier build"
    # Only glibc's loader is known to honour protected symbols.
    if "CS_GNU_LIBC_VERSION" not in os.confstr_names:
        raise OldCodeError(problem, _HINT)

    from felloe.jit.building.steps import StepResult, Steps

    def make(work: str) -> StepResult:
        copy = Path(work, os.path.basename(path).rpartition("-")[0] + ".so")
        copy.write_bytes(_protected(data, layout, hidden))
        copy.chmod(os.stat(path).st_mode)
        return StepResult(str(copy), Inputs(), {})

    key = key_of("protected", record.state[1], [reference.name for reference in hidden])
    try:
        return store.file(Steps(facts, store).result(key, facts.request.source, make).output)
    except (Error, InputsChangedError) as error:
        raise OldCodeError(f"{problem}, and the cache cannot take a copy that would not", _HINT) from error


def providers_of(path: str, loaded: Sequence[LoadedBuild]) -> list[tuple[str, LoadedBuild]]:
    """Return the symbols that the library at `path` takes from global builds, each with its build."""
    builds = {build.path: build for build in loaded}
    providers = []
    for reference in _imports(path):
        provider = _holder(dynamic_loader.address_of(reference.name), reference, builds)
        if provider is not None:
            providers.append((reference.name, provider))
    return providers


def refuse_leftovers(path: str, record: Record, earlier: Sequence[LoadedBuild]) -> None:
    """Raise an error if a symbol would come from an earlier build, or from a library that only it links."""
    leftovers = {build.path for build in earlier}
    for build in earlier:
        for name in build.record.notes["shared"].keys() - record.notes["shared"].keys():
            handle = dynamic_loader.handle_of(name) if build.is_global else None
            if handle is not None:
                leftovers.add(dynamic_loader.HeldLibrary(handle).path)
    for reference in _imports(path):
        address = dynamic_loader.address_of(reference.name)
        holder = dynamic_loader.file_at(address) if address else None
        if holder in leftovers:
            raise OldCodeError(
                f"cannot load {record.notes['source']}: it would take {reference.name} from {holder}, "
                "which an earlier build made global, so the old code would run",
                _HINT,
            )


def refuse_old_providers(
    source: str, providers: Sequence[tuple[str, LoadedBuild]], loaded: Sequence[LoadedBuild]
) -> None:
    """Raise an error if a symbol comes from a build that a later one has replaced."""
    latest = {build.subject: build for build in loaded}
    for name, provider in providers:
        newer = latest[provider.subject]
        if newer is provider:
            continue
        # Builds of one source with other flags may each have symbols of their own.
        is_edit = newer.record.notes["settings"] == provider.record.notes["settings"]
        if is_edit or dynamic_loader.address_of(name, newer.handle):
            raise OldCodeError(
                f"cannot load {source}: it would take {name} from an earlier build of "
                f"{provider.record.notes['source']}, which was loaded with RTLD_GLOBAL, "
                "so the old code would run",
                f"{_HINT}, or compile both sources into one library",
            )


def refuse_old_callbacks(
    path: str, record: Record, names: Sequence[str], earlier: Sequence[LoadedBuild]
) -> None:
    """Raise an error if one of the shared libraries `names` calls back into an earlier build."""
    exports = ElfExports(BytesBlob(Path(path).read_bytes()).reader())
    for name in names:
        library = record.notes["shared"][name]
        if "/torch/lib/" in library or not os.path.isfile(library) or not dynamic_loader.handle_of(name):
            continue
        imports, _ = imported_symbols(elf.ElfLayout(FileBlob(Path(library)).reader()), [])
        for symbol in imports:
            # A weak one is a copy of a template's code, which any build may as well supply.
            if all(definition.is_weak for definition in exports.definitions(symbol)):
                continue
            for build in earlier:
                address = dynamic_loader.address_of(symbol) or dynamic_loader.address_of(symbol, build.handle)
                if address and dynamic_loader.file_at(address) == build.path:
                    raise OldCodeError(
                        f"cannot load {record.notes['source']}: {library} is bound to the {symbol} of an "
                        "earlier build, so the old code would run",
                        f"{_HINT}, or link that library statically",
                    )


def _imports(path: str) -> list[_Reference]:
    """Return the symbols that a library lacks, but for versioned ones such as those of the C++ runtime."""
    data = Path(path).read_bytes()
    layout = elf.ElfLayout(BytesBlob(data).reader())
    versions, _ = imported_symbols(layout, version_needs(layout))
    imports = []
    for reference in _references(layout, data):
        if not reference.symbol.section and not versions.get(reference.name):
            imports.append(reference)
    return imports


def _references(layout: elf.ElfLayout, data: bytes) -> list[_Reference]:
    table = layout.offset_of(layout.tags[elf.DT_SYMTAB], "the dynamic symbols")
    references = []
    for index in sorted({index for index, _ in relocation_infos(layout) if index}):
        offset = table + index * layout.encoding.symbol_size
        symbol = layout.encoding.unpack_symbol(data, offset)
        if symbol.name:
            references.append(_Reference(layout.string(symbol.name), symbol, offset))
    return references


def _is_hidden(reference: _Reference, builds: dict[str, LoadedBuild], earlier: Sequence[LoadedBuild]) -> bool:
    """Return whether another build's definition would wrongly take the place of the library's own."""
    binding = reference.symbol.info >> 4
    if binding == _UNIQUE:
        for build in earlier:
            if _holder(dynamic_loader.address_of(reference.name, build.handle), reference, builds):
                return True
    holder = _holder(dynamic_loader.address_of(reference.name), reference, builds)
    # Different sources share the statics of inline functions on purpose: that is a use of RTLD_GLOBAL.
    if holder is None or binding == _GLOBAL:
        return holder is not None
    versions = [build for build in builds.values() if build.subject == holder.subject]
    return holder in earlier or holder is not versions[-1]


def _holder(address: int | None, reference: _Reference, builds: dict[str, LoadedBuild]) -> LoadedBuild | None:
    """Return the build that an address is in, if it is in one."""
    if address is None:
        return None
    if reference.symbol.info & 15 != _THREAD_LOCAL_TYPE:
        return builds.get(dynamic_loader.file_at(address) or "")
    for build in builds.values():
        # A handle also finds what the build links, and that would be found from there too.
        if dynamic_loader.address_of(reference.name, build.handle) == address:
            linked = map(dynamic_loader.handle_of, dynamic_loader.HeldLibrary(build.handle).needed())
            if all(
                dynamic_loader.address_of(reference.name, handle) != address for handle in linked if handle
            ):
                return build
    return None


def _protected(data: bytes, layout: elf.ElfLayout, references: Sequence[_Reference]) -> bytearray:
    """Return the library with these symbols protected: still exported, but never taken from elsewhere."""
    edited = bytearray(data)
    for _, symbol, offset in references:
        info = symbol.info
        if info >> 4 == _UNIQUE:
            info = _WEAK << 4 | info & 15
        entry = layout.encoding.pack_symbol(symbol._replace(info=info, other=symbol.other | _PROTECTED))
        edited[offset : offset + len(entry)] = entry
    return edited
