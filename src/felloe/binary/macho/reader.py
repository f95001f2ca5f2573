"""What a Mach-O file says about how it is loaded.

Of each slice only the load commands and the tables of imports are read, in that order. Symbols and
signatures are decoded on request.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from felloe.binary.bounded import read_exactly
from felloe.binary.host import HostBinary, Role, System, Target
from felloe.binary.macho import layout as macho
from felloe.binary.macho.fat import (
    ARCHIVE_MAGIC,
    SliceRange,
    SliceReader,
    claimed_ranges,
    is_fat,
    slice_ranges,
)
from felloe.binary.macho.symbols import may_import
from felloe.blob import Reader
from felloe.errors import FormatError

Version = tuple[int, int, int]

_BITCODE_MAGIC = b"\xde\xc0\x17\x0b"
_PLATFORMS = {
    1: "macOS",
    2: "iOS",
    3: "tvOS",
    4: "watchOS",
    6: "Mac Catalyst",
    7: "the iOS simulator",
    11: "visionOS",
}
_OPENING_FUNCTIONS = ("_dlopen", "_dlopen_from")
_LOCATING_FUNCTIONS = ("_dladdr", "__dyld_get_image_name", "__NSGetExecutablePath")
# Besides those of string literals, these sections hold the characters of arrays.
_DATA_SECTIONS = (b"__const", b"__data")
# The newer form of a loading command has this in place of the timestamp, and flags after the versions.
_DYLIB_USE_MARKER = 0x1A741800
_DYLIB_USE_WEAK = 0x1
_DYLIB_USE_REEXPORT = 0x2
# The record of a lazily loaded library starts with the offset of its path, another offset, and flags.
_LAZY_HEADER = "I4xH14x"
_LAZY_MAY_BE_MISSING = 0x1
_LONGEST_PATH = 4096
# dyld applies each rule only to files that were built with this SDK or a later one.
_SDK_THAT_NEEDS_UUID = {"library": (12, 0, 0), "program": (26, 0, 0)}
_SDK_THAT_NEEDS_A_LIBRARY = (15, 4, 0)


@dataclass(frozen=True, slots=True)
class MachODependency:
    """One library that a slice loads."""

    name: str
    # dyld goes on without a weak library.
    weak: bool = False
    # The library's exports count as the slice's own.
    reexported: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Slice:
    """The code for one architecture."""

    architecture: str
    offset: int
    size: int
    role: Role
    # A bundle, as most extension modules are, is a library that has no install name.
    install_name: str = ""
    # Symbols refer to these by position, counting from 1.
    dependencies: tuple[MachODependency, ...] = ()
    # These are loaded at the first call. Their names lie outside the load commands, and cannot be edited.
    lazy_dependencies: tuple[MachODependency, ...] = ()
    rpaths: tuple[str, ...] = ()
    # "macOS", "iOS" and so on. Empty, like the versions, if the slice does not say.
    platforms: tuple[str, ...] = ()
    minimum_version: Version | None = None
    sdk_version: Version | None = None
    signed: bool = False
    uuid_count: int = 1
    # Its symbols name no library, and are looked for in all that are loaded.
    has_flat_namespace: bool = False
    # Which of the functions that open a library or find the caller's own path it imports.
    loader_functions: frozenset[str] = frozenset()
    # How many bytes the load commands can grow by.
    spare_room: int = 0

    @property
    def is_dynamic(self) -> bool:
        """Return whether dyld loads it."""
        return self.role in ("library", "program")

    def open(self, file: Reader) -> SliceReader:
        """Return a reader of this slice's bytes in `file`."""
        return SliceReader(file, self.offset, self.size)


@dataclass(frozen=True, slots=True, kw_only=True)
class MachO(HostBinary):
    """A thin or fat file. The fields that all formats share sum up its slices.

    `soname` is the install name, and `architecture` one word such as `arm64` or `arm64+x86_64`.
    """

    system = System.MACOS
    keeps_names_in_data = False

    slices: tuple[Slice, ...]
    is_fat: bool = False
    # Set by the editor, which has just hashed every page, so that a check need not do so again.
    signatures_checked: bool = field(default=False, compare=False)

    @property
    def target(self) -> Target:
        return Target(self.system, tuple(sorted({found.architecture for found in self.slices})))

    @property
    def search_path(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rpath for found in self.slices for rpath in found.rpaths))

    @property
    def deferred_needs(self) -> tuple[str, ...]:
        dependencies = [dependency for found in self.slices for dependency in found.dependencies]
        required = {dependency.name for dependency in dependencies if not dependency.weak}
        return tuple(name for name in self.needed if name not in required)

    @property
    def lazy_needs(self) -> dict[str, bool]:
        """Those of `needed` that are loaded at the first call, and whether each may be missing even then."""
        return {each.name: each.weak for found in self.slices for each in found.lazy_dependencies}

    @property
    def opens_libraries(self) -> bool:
        return any(found.loader_functions.intersection(_OPENING_FUNCTIONS) for found in self.slices)

    @property
    def locates_itself(self) -> bool:
        return any(found.loader_functions.intersection(_LOCATING_FUNCTIONS) for found in self.slices)

    def slice_for(self, architecture: str) -> Slice | None:
        """Return the slice that a process of `architecture` would load."""
        for found in self.slices:
            if found.architecture == architecture:
                return found
        return None


def read_macho(reader: Reader) -> MachO:
    """Read the load commands of every slice. Raises FormatError if the file is damaged."""
    fat = is_fat(reader.read(0, 8))
    slices = [_read_slice(reader, found) for found in slice_ranges(reader)]
    loaded = [found for found in slices if found.is_dynamic] or slices
    names = [dependency.name for found in loaded for dependency in found.dependencies]
    names += [dependency.name for found in loaded for dependency in found.lazy_dependencies]
    return MachO(
        architecture="+".join(sorted({found.architecture for found in slices})),
        role=loaded[0].role,
        soname=loaded[0].install_name,
        needed=tuple(dict.fromkeys(names)),
        slices=tuple(slices),
        is_fat=fat,
    )


def macho_architectures(reader: Reader) -> tuple[str, ...]:
    """Return the architectures that the file's first bytes claim, however damaged the rest is."""
    try:
        return tuple(sorted({found.architecture for found in claimed_ranges(reader)}))
    except FormatError:
        return ()


def string_sections(reader: Reader) -> list[range]:
    """Return the parts of a file that hold its string constants, which its code and headers do not."""
    ranges = []
    for found in read_macho(reader).slices:
        if not found.is_dynamic:
            continue
        end_of_last = 0
        segments = macho.MachOLayout(found.open(reader)).segments
        sections = [section for segment in segments for section in segment.sections]
        for section in sorted(sections, key=lambda section: section.offset):
            if section.type == macho.S_CSTRING_LITERALS or section.name in _DATA_SECTIONS:
                start = max(section.offset, end_of_last)
                end_of_last = max(start, min(section.offset + section.size, found.size))
                ranges.append(range(found.offset + start, found.offset + end_of_last))
    return ranges


def dyld_refusals(found: Slice) -> Iterator[str]:
    """Yield each reason in the load commands of a library or a program for which dyld refuses it."""
    sdk = found.sdk_version or (0, 0, 0)
    if found.uuid_count > 1:
        yield "it has more than one LC_UUID load command"
    if not found.uuid_count and sdk >= _SDK_THAT_NEEDS_UUID[found.role]:
        yield "it has no LC_UUID load command, as after a link with -no_uuid"
    if not found.dependencies and sdk >= _SDK_THAT_NEEDS_A_LIBRARY:
        yield "it links to no library, and must link at least to libSystem"


def _read_slice(file: Reader, place: SliceRange) -> Slice:
    reader = SliceReader(file, place.offset, place.size)
    architecture = place.architecture
    if reader.read(0, 8).startswith((ARCHIVE_MAGIC, _BITCODE_MAGIC)):
        return Slice(architecture=architecture, offset=place.offset, size=place.size, role="object")
    layout = macho.MachOLayout(reader)
    inner_architecture = claimed_ranges(reader)[0].architecture
    if inner_architecture != architecture:
        raise FormatError(f"the slice that is listed as {architecture} holds {inner_architecture} code")
    role = _role(layout)
    if role not in ("library", "program"):
        return Slice(architecture=architecture, offset=place.offset, size=place.size, role=role)
    _check_extents(layout)

    identity = layout.find(macho.LC_ID_DYLIB)
    dependencies = []
    lazy_dependencies = []
    rpaths = []
    for command in layout.commands:
        if command.type in macho.LOADING_COMMANDS:
            dependencies.append(_dependency(command))
        elif command.type == macho.LC_LAZY_LOAD_DYLIB_INFO:
            lazy_dependencies.append(_lazy_dependency(layout, command))
        elif command.type == macho.LC_RPATH:
            rpaths.append(command.name)
    versions = _build_versions(layout)
    # A library for both macOS and Mac Catalyst has a command for each.
    minimum_version, sdk_version = versions.get("macOS") or next(iter(versions.values()), (None, None))
    return Slice(
        architecture=architecture,
        offset=place.offset,
        size=place.size,
        role=role,
        install_name=identity.name if identity else "",
        dependencies=tuple(dependencies),
        lazy_dependencies=tuple(lazy_dependencies),
        rpaths=tuple(rpaths),
        platforms=tuple(versions),
        minimum_version=minimum_version,
        sdk_version=sdk_version,
        signed=layout.find(macho.LC_CODE_SIGNATURE) is not None,
        uuid_count=sum(command.type == macho.LC_UUID for command in layout.commands),
        has_flat_namespace=not layout.flags & macho.MH_TWOLEVEL,
        loader_functions=frozenset(may_import(layout, _OPENING_FUNCTIONS + _LOCATING_FUNCTIONS)),
        spare_room=layout.commands_limit - layout.commands_end,
    )


def _role(layout: macho.MachOLayout) -> Role:
    if layout.file_type in (macho.MH_DYLIB, macho.MH_BUNDLE):
        return "library"
    if layout.file_type == macho.MH_EXECUTE:
        return "program" if layout.find(macho.LC_LOAD_DYLINKER) else "static"
    if layout.file_type == macho.MH_DSYM:
        return "debug"
    return "object"


def _check_extents(layout: macho.MachOLayout) -> None:
    size = layout.reader.size
    if not layout.segments:
        raise FormatError("it has no segment")
    for segment in layout.segments:
        if segment.file_size and segment.end > size:
            raise FormatError(f"it is cut short: a segment should end at byte {segment.end} of {size}")
    # llvm-install-name-tool leaves a file like this when the header has no room, and reports success.
    if layout.commands_end > layout.commands_limit:
        overlap = layout.commands_end - layout.commands_limit
        raise FormatError(f"its load commands run {overlap} bytes into its first section")


def _dependency(command: macho.Command) -> MachODependency:
    weak = command.type == macho.LC_LOAD_WEAK_DYLIB
    reexported = command.type == macho.LC_REEXPORT_DYLIB
    if command.name_offset == 28 and command.fields("I", 12) == (_DYLIB_USE_MARKER,):
        (flags,) = command.fields("I", 24)
        weak = weak or bool(flags & _DYLIB_USE_WEAK)
        reexported = reexported or bool(flags & _DYLIB_USE_REEXPORT)
    return MachODependency(command.name, weak, reexported)


def _lazy_dependency(layout: macho.MachOLayout, command: macho.Command) -> MachODependency:
    what = "the record of a lazily loaded library"
    offset, size = command.fields("2I")
    header = struct.Struct(layout.order + _LAZY_HEADER)
    path_offset, flags = header.unpack(read_exactly(layout.reader, offset, header.size, what))
    if not header.size <= path_offset < size:
        raise FormatError(f"the path in {what} lies outside it")
    rest = read_exactly(layout.reader, offset + path_offset, min(size - path_offset, _LONGEST_PATH), what)
    path, terminator, _ = rest.partition(b"\0")
    if not terminator:
        raise FormatError(f"the path in {what} has no end")
    return MachODependency(path.decode("utf-8", "surrogateescape"), weak=bool(flags & _LAZY_MAY_BE_MISSING))


def _build_versions(layout: macho.MachOLayout) -> dict[str, tuple[Version, Version]]:
    """Return the minimum and SDK versions for each platform that the slice was built for."""
    versions = {}
    for command in layout.commands:
        if command.type == macho.LC_BUILD_VERSION:
            number, minimum, sdk = command.fields("3I")
            platform = _PLATFORMS.get(number, f"platform {number}")
        elif command.type in (macho.LC_VERSION_MIN_MACOSX, macho.LC_VERSION_MIN_IPHONEOS):
            minimum, sdk = command.fields("2I")
            platform = "macOS" if command.type == macho.LC_VERSION_MIN_MACOSX else "iOS"
        else:
            continue
        versions[platform] = (_unpack_version(minimum), _unpack_version(sdk))
    return versions


def _unpack_version(packed: int) -> Version:
    return packed >> 16, packed >> 8 & 0xFF, packed & 0xFF
