"""Writing a library that has another's symbols and none of its code, for x86-64 and aarch64.

A linker can take it for the real one. If it is loaded, a call of any function prints a message with that
function's name and ends the process. It needs no other library, so it makes the system calls itself.
"""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from felloe.binary.elf import layout as elf
from felloe.binary.elf.symbols import Export, sysv_hash

# What the loader itself exits with for a function that it cannot find.
CALLED_STATUS = 127

_ENCODING = elf.Encoding(wide=True, order="<")
_PAGE = 1 << 16
_PT_TLS, _SHF_TLS = 7, 0x400
_DT_VERDEFNUM = 0x6FFFFFFD
_SYMBOL_TYPES = {"function": 2, "data": 1, "thread-local": 6}
_NOT_DEFAULT = 0x8000
_DATA_ALIGNMENT = 64
_MOST_SEGMENTS = 5


class Linkage(NamedTuple):
    """The names in a library's dynamic section."""

    soname: str
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] | None = None
    # Defined even if no export has them.
    versions: tuple[str, ...] = ()

    def entries(self) -> list[tuple[int, str]]:
        """Return each name with its tag."""
        entries = [(elf.DT_NEEDED, name) for name in self.needed]
        entries += [(elf.DT_SONAME, self.soname), (elf.DT_RPATH, ":".join(self.rpath))]
        entries.append((elf.DT_RUNPATH, ":".join(self.runpath or ())))
        return [(tag, text) for tag, text in entries if text]


class _Text(NamedTuple):
    """Where some words lie in memory."""

    address: int
    size: int


class _Processor(NamedTuple):
    machine: int
    # Both take the address of the code that they return. An entry notes a name and jumps to the report,
    # which makes a folder if it is given a name for one, and writes the function's name between two texts.
    entry: Callable[[int, _Text, int], bytes]
    report: Callable[[int, _Text, _Text, _Text], bytes]


def _x86_entry(at: int, name: _Text, report: int) -> bytes:
    # lea r12, name; mov r13d, size; jmp report
    return struct.pack(
        "<3si2sIBi", b"\x4c\x8d\x25", name.address - at - 7, b"\x41\xbd", name.size, 0xE9, report - at - 18
    )


def _x86_report(at: int, witness: _Text, before: _Text, after: _Text) -> bytes:
    def system_call(number: int, first: int) -> bytes:
        # mov edi, first; mov eax, number; syscall
        return struct.pack("<BIBI2s", 0xBF, first, 0xB8, number, b"\x0f\x05")

    def write(here: int, text: _Text) -> bytes:
        # lea rsi, text; mov edx, size
        return struct.pack("<3siBI", b"\x48\x8d\x35", text.address - here - 7, 0xBA, text.size) + system_call(
            1, 2
        )

    code = b""
    if witness.size:
        # lea rdi, witness; mov esi, mode; mov eax, mkdir; syscall
        code = struct.pack(
            "<3siBIBI2s", b"\x48\x8d\x3d", witness.address - at - 7, 0xBE, 0o700, 0xB8, 83, b"\x0f\x05"
        )
    # mov rsi, r12; mov edx, r13d
    code += write(at + len(code), before) + b"\x4c\x89\xe6\x44\x89\xea" + system_call(1, 2)
    return code + write(at + len(code), after) + system_call(231, CALLED_STATUS)


def _arm_move(register: int, number: int) -> int:
    return 0xD2800000 | min(number, 0xFFFF) << 5 | register


def _arm_load(at: int, register: int, text: _Text) -> list[int]:
    """Return adrp and add, which put the text's address into a register, and its size into the next."""
    pages = (text.address >> 12) - (at >> 12)
    adrp = 0x90000000 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5 | register
    add = 0x91000000 | (text.address & 0xFFF) << 10 | register << 5 | register
    return [adrp, add, _arm_move(register + 1, text.size)]


def _arm_entry(at: int, name: _Text, report: int) -> bytes:
    branch = 0x14000000 | (report - at - 12) >> 2 & 0x3FFFFFF
    return struct.pack("<4I", *_arm_load(at, 19, name), branch)


def _arm_report(at: int, witness: _Text, before: _Text, after: _Text) -> bytes:
    def system_call(number: int, first: int) -> list[int]:
        return [_arm_move(0, first), _arm_move(8, number), 0xD4000001]

    words = []
    if witness.size:
        # mkdirat, with an absolute path and a mode.
        words += [*_arm_load(at, 1, witness._replace(size=0o700)), *system_call(34, 0)]
    words += [*_arm_load(at + 4 * len(words), 1, before), *system_call(64, 2)]
    # mov x1, x19; mov x2, x20
    words += [0xAA1303E1, 0xAA1403E2, *system_call(64, 2)]
    words += [*_arm_load(at + 4 * len(words), 1, after), *system_call(64, 2), *system_call(94, CALLED_STATUS)]
    return struct.pack(f"<{len(words)}I", *words)


_PROCESSORS = {
    "x86_64": _Processor(62, _x86_entry, _x86_report),
    "aarch64": _Processor(183, _arm_entry, _arm_report),
}
STUB_ARCHITECTURES = tuple(_PROCESSORS)


class _Strings:
    """A string table that is being filled."""

    def __init__(self) -> None:
        self.data = bytearray(b"\0")
        self._offsets: dict[str, int] = {}

    def add(self, text: str) -> int:
        """Return the offset of `text`, which is added if it is new."""
        if text not in self._offsets:
            self._offsets[text] = len(self.data)
            self.data += _encoded(text) + b"\0"
        return self._offsets[text]


class _Image:
    """The file that is being written. Up to the writable part, an address is an offset in it."""

    def __init__(self) -> None:
        self.data = bytearray(_ENCODING.header.size + _MOST_SEGMENTS * _ENCODING.segment_size)
        self.sections: dict[str, elf.ElfSection] = {"": elf.ElfSection(*[0] * 10)}
        self.names = _Strings()

    def add(self, name: str, kind: int, content: bytes | bytearray, **fields: int) -> int:
        """Append a section, and return its offset. `fields` are those of its header that differ."""
        self.data += bytes(-len(self.data) % 16)
        offset = len(self.data)
        self.data += content
        section = elf.ElfSection(
            self.names.add(name), kind, elf.SHF_ALLOC, offset, offset, len(content), 0, 0, 8, 0
        )
        self.sections[name] = section._replace(**fields)
        return offset

    def index(self, name: str) -> int:
        """Return the number of a section."""
        return list(self.sections).index(name)

    def fill(self, offset: int, content: bytes) -> None:
        """Overwrite what stood in for `content` until the addresses were known."""
        self.data[offset : offset + len(content)] = content


def write_stub(
    architecture: str,
    linkage: Linkage,
    exports: Sequence[Export],
    message: tuple[str, str],
    *,
    witness: str = "",
) -> bytes:
    """Return a library that exports `exports`. A call prints the function's name between the two texts.

    Its variables are zeros, so they serve only a linker. A call also makes the folder `witness`.
    """
    by_age = sorted(exports, key=lambda export: export.definition.version_index)
    named = dict.fromkeys(
        filter(None, [*(export.definition.version for export in by_age), *linkage.versions])
    )
    version_numbers = {name: number for number, name in enumerate(named, 2)}
    strings, image = _Strings(), _Image()
    names = [(tag, strings.add(text)) for tag, text in linkage.entries()]
    for text in (linkage.soname, witness, *version_numbers, *message, *(export.name for export in exports)):
        strings.add(text)

    tags = {
        elf.DT_STRTAB: image.add(".dynstr", elf.SHT_STRTAB, strings.data),
        elf.DT_STRSZ: len(strings.data),
    }
    in_strings = image.index(".dynstr")
    size = _ENCODING.symbol_size
    blank = bytes(size * (len(exports) + 1))
    tags[elf.DT_SYMTAB] = image.add(
        ".dynsym", elf.SHT_DYNSYM, blank, link=in_strings, info=1, entry_size=size
    )
    in_symbols = image.index(".dynsym")
    tags[elf.DT_HASH] = image.add(".hash", elf.SHT_HASH, _hash_table(exports), link=in_symbols, entry_size=4)
    tags[elf.DT_SYMENT] = size
    if version_numbers:
        numbers = _version_table(exports, version_numbers)
        tags[elf.DT_VERSYM] = image.add(
            ".gnu.version", elf.SHT_VERSYM, numbers, link=in_symbols, entry_size=2
        )
        records = _version_records([linkage.soname, *version_numbers], strings)
        count = tags[_DT_VERDEFNUM] = len(version_numbers) + 1
        tags[elf.DT_VERDEF] = image.add(
            ".gnu.version_d", elf.SHT_VERDEF, records, link=in_strings, info=count
        )

    def located(text: str) -> _Text:
        return _Text(tags[elf.DT_STRTAB] + strings.add(text), len(_encoded(text)))

    processor = _PROCESSORS[architecture]
    report = len(image.data) + -len(image.data) % 16
    code = bytearray(processor.report(report, *map(located, (witness, *message))))
    places = []
    used = {"data": 0, "thread-local": 0}
    for export in exports:
        if export.kind == "function":
            places.append(report + len(code))
            code += processor.entry(places[-1], located(export.name), report)
        else:
            places.append(used[export.kind])
            used[export.kind] += export.size + _DATA_ALIGNMENT - export.size % _DATA_ALIGNMENT
    image.add(".text", elf.SHT_PROGBITS, code, flags=elf.SHF_ALLOC | elf.SHF_EXECINSTR)
    segments = _add_writable_part(image, [*names, *tags.items()], used)

    homes = {"function": ".text", "data": ".bss", "thread-local": ".tbss"}
    for number, (export, place) in enumerate(zip(exports, places, strict=True), 1):
        if export.kind == "data":
            place += image.sections[".bss"].address
        info = (2 if export.definition.is_weak else 1) << 4 | _SYMBOL_TYPES[export.kind]
        symbol_size = 0 if export.kind == "function" else export.size
        symbol = elf.Symbol(
            strings.add(export.name), info, 0, image.index(homes[export.kind]), place, symbol_size
        )
        image.fill(tags[elf.DT_SYMTAB] + number * size, _ENCODING.pack_symbol(symbol))
    return _finish(image, processor, segments)


def _add_writable_part(
    image: _Image, tags: list[tuple[int, int]], used: dict[str, int]
) -> list[elf.ElfSegment]:
    """Add the dynamic section and the room for variables, and return the segments of the whole file."""
    code_size = len(image.data)
    entries = b"".join(_ENCODING.dynamic.pack(*entry) for entry in [*tags, (elf.DT_NULL, 0)])
    flags, writable = elf.SHF_ALLOC | elf.SHF_WRITE, elf.PF_R | elf.PF_W
    offset = code_size + -code_size % 16
    # The same bytes of the file, in a page of their own.
    address = offset + _PAGE
    in_strings = image.index(".dynstr")
    image.add(
        ".dynamic", elf.SHT_DYNAMIC, entries, flags=flags, address=address, link=in_strings, entry_size=16
    )
    end = address + len(entries)
    segments = [
        elf.ElfSegment(elf.PT_LOAD, elf.PF_R | elf.PF_X, 0, 0, 0, code_size, code_size, _PAGE),
        elf.ElfSegment(
            elf.PT_LOAD, writable, offset, address, address, len(entries), len(entries) + used["data"], _PAGE
        ),
        elf.ElfSegment(elf.PT_DYNAMIC, writable, offset, address, address, len(entries), len(entries), 8),
        elf.ElfSegment(elf.PT_GNU_STACK, writable, 0, 0, 0, 0, 0, 16),
    ]
    if used["thread-local"]:
        size = used["thread-local"]
        image.add(".tbss", elf.SHT_NOBITS, b"", flags=flags | _SHF_TLS, address=end, size=size, align=16)
        segments.append(elf.ElfSegment(_PT_TLS, elf.PF_R, len(image.data), end, end, 0, size, 16))
    if used["data"]:
        image.add(".bss", elf.SHT_NOBITS, b"", flags=flags, address=end, size=used["data"], align=16)
    return segments


def _finish(image: _Image, processor: _Processor, segments: list[elf.ElfSegment]) -> bytes:
    """Add the table of sections and the headers."""
    image.names.add(".shstrtab")
    image.add(".shstrtab", elf.SHT_STRTAB, image.names.data, flags=0, address=0, align=1)
    image.data += bytes(-len(image.data) % 8)
    header = elf.ElfHeader(
        ident=elf.ELF_MAGIC + b"\2\1\1",
        type=elf.ET_DYN,
        machine=processor.machine,
        version=1,
        entry=0,
        phoff=_ENCODING.header.size,
        shoff=len(image.data),
        flags=0,
        ehsize=_ENCODING.header.size,
        phentsize=_ENCODING.segment_size,
        phnum=len(segments),
        shentsize=_ENCODING.section.size,
        shnum=len(image.sections),
        shstrndx=image.index(".shstrtab"),
    )
    image.fill(0, _ENCODING.header.pack(*header) + _ENCODING.pack_segments(segments))
    return bytes(image.data) + _ENCODING.pack_sections(image.sections.values())


def _hash_table(exports: Sequence[Export]) -> bytes:
    buckets = [0] * (len(exports) // 2 + 1)
    chain = [0]
    for number, export in enumerate(exports, 1):
        bucket = sysv_hash(_encoded(export.name)) % len(buckets)
        chain.append(buckets[bucket])
        buckets[bucket] = number
    words = [len(buckets), len(chain), *buckets, *chain]
    return struct.pack(f"<{len(words)}I", *words)


def _version_table(exports: Sequence[Export], version_numbers: dict[str, int]) -> bytes:
    numbers = [0]
    for export in exports:
        number = version_numbers.get(export.definition.version, 1)
        numbers.append(number if export.definition.is_default else number | _NOT_DEFAULT)
    return struct.pack(f"<{len(numbers)}H", *numbers)


def _version_records(names: Sequence[str], strings: _Strings) -> bytes:
    """Return the definitions of versions, of which the first is the library's own name."""
    record = struct.Struct("<4H5I")
    records = bytearray()
    for number, name in enumerate(names, 1):
        is_base, step = int(number == 1), record.size * (number < len(names))
        records += record.pack(
            1, is_base, number, 1, sysv_hash(_encoded(name)), 20, step, strings.add(name), 0
        )
    return bytes(records)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
