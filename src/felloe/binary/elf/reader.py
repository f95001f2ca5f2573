"""What an ELF file says about how it is loaded, and what in its headers makes the loader refuse it."""

import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from felloe.binary.bounded import align_up, read_exactly
from felloe.binary.elf import layout as elf
from felloe.binary.elf.symbols import imported_symbols, relocation_infos, version_definitions, version_needs
from felloe.binary.host import HostBinary, System, Target
from felloe.blob import Reader
from felloe.errors import FormatError

_NO_DEFAULT_FOLDERS, _PIE = 0x800, 0x8000000
_GNU_PROPERTY_NOTE, _X86_ISA_NEEDED = 5, 0xC0008002
_ALIAS_SECTIONS = {elf.SHT_HASH, elf.SHT_DYNSYM, elf.SHT_STRTAB, elf.SHT_DYNAMIC}
_DEVICE_SECTIONS = (".hip_fatbin", ".nv_fatbin")
# Elsewhere a missing PT_GNU_STACK does not mean an executable stack.
_EXECUTABLE_STACK_BY_DEFAULT = ("x86_64", "i686", "armv7l", "s390x")

_DT_RELAENT, _DT_FLAGS, _DT_RELR = 9, 30, 36
_ANDROID_RELOCATIONS = (0x6000000F, 0x60000011, 0x6FFFE000)
_DF_STATIC_TLS, _DF_1_NOOPEN = 0x10, 0x40
_PT_TLS = 7
_GNU_OS_ABI, _NEWEST_GNU_ABI_VERSION = 3, 3
_ARM_SOFT_FLOAT, _ARM_HARD_FLOAT = 0x200, 0x400
_SHT_ARM_ATTRIBUTES = 0x70000003
# The file's attributes start with texts, such as the processor's name, and then give Tag_CPU_arch.
_ARM_CPU_ARCH = re.compile(rb"A.{4}aeabi\0\x01.{4}(?:[\x04\x05\x43][^\0]*\0)*\x06(.)", re.DOTALL)
_ARM_TAGS = {6: "armv6l", 7: "armv6l", 8: "armv6l", 9: "armv6l", 10: "armv7l"}
# The relocation that the initial-exec model uses for a thread-local variable.
_THREAD_POINTER_OFFSET = {"x86_64": 18, "i686": 14, "aarch64": 1030, "ppc64le": 73, "s390x": 56, "armv7l": 19}
# glibc sets about 1,700 bytes aside for all such variables of the libraries that are opened at run time.
_STATIC_TLS_RESERVE = 2048


@dataclass(frozen=True, slots=True, kw_only=True)
class Elf(HostBinary):
    """What an ELF file says about how it is loaded."""

    system = System.LINUX
    keeps_names_in_data = False

    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] | None = None
    interpreter: str = ""
    skips_system_folders: bool = False
    version_needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    version_definitions: frozenset[str] = frozenset()
    imports: Mapping[str, str] = field(default_factory=dict)
    weak_imports: frozenset[str] = frozenset()
    executable_stack: bool = False
    # 1 is the x86-64 baseline; 2 to 4 are x86-64-v2 to v4.
    isa_level: int = 1
    # For 32-bit ARM, whose tags share one header: "armv6l", "armv7l", or "arm" for any other kind.
    arm_variant: str = field(default="", compare=False)
    # The largest page size that it can be loaded with.
    page_size: int = 0
    layout_faults: tuple[str, ...] = ()
    # Set by the editor, for a file that reads itself in a way that an edit may have disturbed.
    edit_risks: tuple[str, ...] = field(default=(), compare=False)

    @property
    def exact_target(self) -> Target:
        return Target(self.system, (self.arm_variant or self.architecture,))

    @property
    def locates_itself(self) -> bool:
        return not self.imports.keys().isdisjoint(("dladdr", "dladdr1", "dlinfo", "dl_iterate_phdr"))

    @property
    def opens_libraries(self) -> bool:
        return "dlopen" in self.imports or "dlmopen" in self.imports

    @property
    def search_path(self) -> tuple[str, ...]:
        """The entries that count: RUNPATH hides RPATH."""
        return self.rpath if self.runpath is None else self.runpath


def read_elf(reader: Reader) -> Elf:
    layout = elf.ElfLayout(reader)
    architecture = layout.architecture
    if architecture in elf.GPU_ARCHITECTURES:
        return Elf(architecture=architecture, role="gpu")
    if layout.header.type not in (elf.ET_EXEC, elf.ET_DYN):
        return Elf(architecture=architecture, role="object")
    if any(_was_emptied(*pair) for pair in zip(layout.section_names, layout.sections, strict=True)):
        return Elf(architecture=architecture, role="debug")
    if not layout.loads:
        raise FormatError("it has no loadable segment")
    for load in layout.loads:
        if load.file_size and load.end > reader.size:
            raise FormatError(f"it is cut short: a segment should end at byte {load.end} of {reader.size}")
    flags = layout.tags.get(elf.DT_FLAGS_1, 0)
    interpreter = layout.segment(elf.PT_INTERP)
    is_program = layout.header.type == elf.ET_EXEC or flags & _PIE
    if not layout.dynamic or (is_program and not interpreter and elf.DT_NEEDED not in layout.tags):
        return Elf(architecture=architecture, role="static")

    def names(*tags: int) -> list[str]:
        return [layout.string(value) for found, value in layout.dynamic if found in tags]

    needs = version_needs(layout)
    required: dict[str, list[str]] = {need.file: [] for need in needs}
    for need in needs:
        if not need.weak:
            required[need.file].append(need.version)
    imports, weak_imports = imported_symbols(layout, needs)
    stack = layout.segment(elf.PT_GNU_STACK)
    rpath, runpath = names(elf.DT_RPATH), names(elf.DT_RUNPATH)
    return Elf(
        architecture=architecture,
        role="program" if is_program or (interpreter and elf.DT_SONAME not in layout.tags) else "library",
        soname="".join(names(elf.DT_SONAME)[-1:]),
        needed=tuple(names(*elf.NEEDING_TAGS)),
        rpath=_entries(rpath[-1]) if rpath else (),
        runpath=_entries(runpath[-1]) if runpath else None,
        interpreter=_interpreter(reader, interpreter) if interpreter else "",
        skips_system_folders=bool(flags & _NO_DEFAULT_FOLDERS),
        version_needs={file: tuple(versions) for file, versions in required.items()},
        version_definitions=version_definitions(layout),
        imports=imports,
        weak_imports=weak_imports,
        is_alias=len(names(elf.DT_NEEDED)) == 1
        and {s.type for s in layout.sections if s.size} == _ALIAS_SECTIONS,
        executable_stack=bool(stack.flags & elf.PF_X)
        if stack
        else architecture in _EXECUTABLE_STACK_BY_DEFAULT,
        isa_level=_isa_level(layout),
        arm_variant=_arm_variant(layout),
        page_size=min(load.align for load in layout.loads),
        layout_faults=tuple(dict.fromkeys(_layout_faults(layout))),
        device_sections=tuple(
            (section.offset, section.end - section.offset)
            for name, section in zip(layout.section_names, layout.sections, strict=True)
            if name in _DEVICE_SECTIONS
        ),
    )


def _was_emptied(name: str, section: elf.ElfSection) -> bool:
    return section.type == elf.SHT_NOBITS and name in (".dynamic", ".text")


def _entries(search_path: str) -> tuple[str, ...]:
    return tuple(search_path.split(":")) if search_path else ()


def _interpreter(reader: Reader, segment: elf.ElfSegment) -> str:
    path = read_exactly(reader, segment.offset, min(segment.file_size, 4096), "the interpreter's name")
    return path.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _isa_level(layout: elf.ElfLayout) -> int:
    if layout.architecture != "x86_64":
        return 1
    segments = [s for s in layout.segments if s.type in (elf.PT_GNU_PROPERTY, elf.PT_NOTE) and s.align == 8]
    for segment in segments[:8]:
        notes, at = layout.reader.read(segment.offset, min(segment.file_size, 4096)), 0
        while at + 16 <= len(notes):
            name_size, size, kind = struct.unpack_from("<III", notes, at)
            start = align_up(at + 12 + name_size, 8)
            properties, at = notes[start : start + size], align_up(start + size, 8)
            while kind == _GNU_PROPERTY_NOTE and len(properties) >= 12:
                key, length, value = struct.unpack_from("<III", properties)
                if key == _X86_ISA_NEEDED:
                    return max(1, int(value).bit_length())
                properties = properties[8 + align_up(length, 8) :]
    return 1


def _arm_variant(layout: elf.ElfLayout) -> str:
    if layout.architecture != "armv7l":
        return ""
    for section in layout.sections:
        if section.type == _SHT_ARM_ATTRIBUTES and layout.header.flags & _ARM_HARD_FLOAT:
            match = _ARM_CPU_ARCH.match(layout.reader.read(section.offset, min(section.size, 4096)))
            if match:
                return _ARM_TAGS.get(match[1][0], "arm")
    return "arm"


def _layout_faults(layout: elf.ElfLayout) -> Iterator[str]:
    """What some kernel or C library refuses, found by arithmetic since a new one may well accept it."""
    loads, header = layout.loads, layout.header
    for load in loads:
        if (load.address - load.offset) % max(load.align, 4096):
            yield (
                f"a segment's offset {load.offset:#x} and address {load.address:#x} "
                f"disagree modulo its alignment {load.align:#x}"
            )
    for low, high in pairwise(loads):
        if high.address < low.address + low.memory_size:
            yield f"its segments at {low.address:#x} and {high.address:#x} overlap or are out of order"
    table_end = header.phoff + header.phnum * header.phentsize
    holder = next((load for load in loads if load.offset <= header.phoff and table_end <= load.end), None)
    described = layout.segment(elf.PT_PHDR)
    if described and not (holder and holder.address - holder.offset == described.address - header.phoff):
        yield f"its program headers are said to be at {described.address:#x}, where no segment loads them"
    # Kernels before 5.18 add the table's offset to the first segment's address.
    is_program = layout.segment(elf.PT_INTERP) and elf.DT_SONAME not in layout.tags
    if is_program and holder and holder.address - holder.offset != loads[0].address - loads[0].offset:
        yield "its program headers were moved to where kernels before 5.18 do not look for them"


def glibc_refusals(reader: Reader, *, is_opened: bool, is_hard_float: bool = True) -> Iterator[str]:
    """Yield each reason for which glibc refuses a library. `is_opened` means by dlopen, as Python does."""
    layout = elf.ElfLayout(reader)
    yield from _header_refusals(layout)
    if is_hard_float and layout.architecture == "armv7l" and layout.header.flags & _ARM_SOFT_FLOAT:
        yield "it is built for the soft-float ABI"
    if not is_opened:
        return
    if layout.tags.get(elf.DT_FLAGS_1, 0) & _DF_1_NOOPEN:
        yield "it was linked with -z nodlopen"
    tls = layout.segment(_PT_TLS)
    if tls and tls.memory_size > _STATIC_TLS_RESERVE and _uses_initial_exec(layout):
        size = tls.memory_size
        yield f"its {size} bytes of initial-exec thread-local storage do not fit in the static TLS block"


def musl_refusals(reader: Reader, *, is_opened: bool) -> Iterator[str]:
    """Yield each reason for which musl refuses a library. It checks little, and reserves no TLS."""
    layout = elf.ElfLayout(reader)
    if is_opened and layout.segment(_PT_TLS) and _uses_initial_exec(layout):
        yield "it has initial-exec thread-local storage, which musl allows only at a program's start"


def _header_refusals(layout: elf.ElfLayout) -> Iterator[str]:
    header = layout.header
    ident_version, os_abi, abi_version = header.ident[6:9]
    if ident_version != 1 or header.version != 1:
        yield "its ELF version is not 1"
    if abi_version > (_NEWEST_GNU_ABI_VERSION if os_abi == _GNU_OS_ABI else 0):
        yield f"its header gives the unknown ABI version {abi_version}"
    if any(header.ident[9:]):
        yield "the padding of its header is not zero"
    relocation_size = 24 if layout.wide else 12
    if layout.tags.get(_DT_RELAENT, relocation_size) != relocation_size:
        yield f"its relocations are said to be {layout.tags[_DT_RELAENT]} bytes each"
    if any(tag in layout.tags for tag in _ANDROID_RELOCATIONS):
        yield "its relocations are packed in Android's format"
    if _DT_RELR in layout.tags:
        versions = [need.version for need in version_needs(layout) if need.file == "libc.so.6"]
        if versions and "GLIBC_ABI_DT_RELR" not in versions:
            yield "it has packed relocations (DT_RELR), and does not ask for a glibc that knows them"


def _uses_initial_exec(layout: elf.ElfLayout) -> bool:
    """Return whether the file reaches a thread-local variable of its own by a fixed offset."""
    if layout.architecture == "x86_64" and not layout.tags.get(_DT_FLAGS, 0) & _DF_STATIC_TLS:
        return False
    wanted = _THREAD_POINTER_OFFSET.get(layout.architecture)
    for symbol, kind in relocation_infos(layout):
        if kind == wanted and (not symbol or _is_defined(layout, symbol)):
            return True
    return False


def _is_defined(layout: elf.ElfLayout, index: int) -> bool:
    size, section_field = (24, 6) if layout.wide else (16, 14)
    what = "the dynamic symbols"
    table = layout.offset_of(layout.tags.get(elf.DT_SYMTAB, 0), what)
    (section,) = layout.table("H", table + index * size + section_field, 1, what)[0]
    return section != 0
