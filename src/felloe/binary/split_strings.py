"""Finding known file names that an ELF or PE file holds, though not as strings of their own.

A compiler turns a short string into the constants of a few instructions, and a longer one into blocks of 16
bytes and such constants. A linker may keep a string only as the tail of another.
"""

import re
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, lru_cache

from felloe.binary.elf import layout as elf
from felloe.binary.gpu.sections import data_sections
from felloe.binary.instructions import InstructionSet, code_chunks, code_sections, instruction_set, referenced
from felloe.binary.strings import chunks_of, places_of, string_sections_of
from felloe.blob import Blob, Reader

# The bytes that one vector instruction loads.
BLOCK = 16
# The blocks of one name lie this close together.
_BLOCKS_AROUND = 3 * BLOCK
# Any code has shorter constants by chance, so one counts only at the end of a name.
_SHORTEST_PIECE = 4
# Less text than this in the data is a word or a suffix, which many names share.
_SHORTEST_BLOCK = 8
_ANCHOR = 3
# Each anchor costs a pass over the code; all passes together read at most this.
_SEARCH_BUDGET = 2 << 30
_FEWEST_ANCHORS = 8
# Where the code cannot be read, a shorter tail is as likely to end another name by chance.
_SHORTEST_UNCHECKED_TAIL = 10
# 32-bit code reaches its strings through a register, so no one instruction shows which.
_SHOWS_ADDRESSES = ("x86_64", "amd64", "aarch64", "arm64")
_NARROW = re.compile(rb"([ -~]+)(\0*)")
_WIDE = re.compile(rb"((?:[ -~]\0){2,})(\0*)")
_POINTER_SECTIONS = (".data", ".rdata")


class _Candidates:
    """The names that are searched for. A piece is text that may start with "/" and end with a NUL."""

    def __init__(self, names: Iterable[str], *, for_windows: bool) -> None:
        self.for_windows = for_windows
        self.names = sorted({name for name in names if name.isascii()})
        self._framed = {name: f"/{self._key(name)}\0" for name in self.names}
        self._joined = "".join(self._framed.values())
        self.starts = list(dict.fromkeys(name[:_ANCHOR] for name in self.names))
        self._holding = cache(self._find_holding)

    def _key(self, text: str) -> str:
        return text.lower() if self.for_windows else text

    def encodings(self, text: str) -> set[bytes]:
        """Return the bytes that may stand for a part of a name."""
        if not self.for_windows:
            return {text.encode()}
        encodings: set[bytes] = set()
        for variant in (text, text.lower(), text.upper()):
            encodings.update((variant.encode(), variant[:2].encode("utf-16-le")))
        return encodings

    def texts(self, constants: Iterable[bytes]) -> set[str]:
        """Return the constants that are text, each from its last slash on and with at most one NUL."""
        texts = set()
        for constant in constants:
            match = _NARROW.fullmatch(constant) or (self.for_windows and _WIDE.fullmatch(constant))
            if match:
                text = self._key(match[1].replace(b"\0", b"").decode()).replace("\\", "/")
                text = text[max(0, text.rfind("/")) :]
                # A register is wider than what is stored from it, so zeros need not end the string.
                if not match[2] or len(text) in (1, 2, 4):
                    texts.add(text)
                if match[2]:
                    texts.add(f"{text}\0")
        return texts

    def pieces(self, constants: Iterable[bytes]) -> set[str]:
        """Return the constants that are part of some name."""
        return {text for text in self.texts(constants) if text in self._joined}

    def by_name(self, pieces: Iterable[str]) -> dict[str, list[str]]:
        """Return the names of which one of `pieces` is a telling part, each with its telling parts."""
        parts: dict[str, list[str]] = {}
        for piece in pieces:
            if len(piece) >= _SHORTEST_PIECE:
                for name in self._holding(piece):
                    parts.setdefault(name, []).append(piece)
        return parts

    def _find_holding(self, piece: str) -> list[str]:
        return [name for name, framed in self._framed.items() if piece in framed]

    def covered(self, name: str, pieces: Collection[str]) -> int:
        """Return how many characters from its start on `pieces` make up of a name."""
        framed = self._framed[name]
        reach = 1
        while reach <= len(name):
            is_near_end = reach > 1 and len(name) - reach + 1 < _SHORTEST_PIECE
            furthest = reach
            for piece in pieces:
                if is_near_end or len(piece) >= _SHORTEST_PIECE or piece.startswith("/"):
                    at = framed.rfind(piece, 0, reach + len(piece))
                    if at >= 0:
                        furthest = max(furthest, at + len(piece))
            if furthest == reach:
                break
            reach = furthest
        return min(reach - 1, len(name))


@lru_cache(maxsize=4)
def _prepare(names: frozenset[str], *, for_windows: bool) -> _Candidates:
    """Return the candidates for a set of names, which one file after another is searched for."""
    return _Candidates(names, for_windows=for_windows)


def code_size(blob: Blob) -> int:
    """Return how many bytes of code a search for split names would read."""
    return sum(len(section.offsets) for section in code_sections(blob.reader()))


def split_names(
    blob: Blob,
    architecture: str,
    names: Iterable[str],
    suffix: str,
    *,
    for_windows: bool = False,
    whole: Collection[str] = (),
) -> set[str]:
    """Return those of `names` that the file's code puts together from pieces.

    `suffix` is what every library's name holds; a name without it stands for the start of one.
    `whole` are names that the file's data is known to hold. They count only if the code holds them too.
    """
    reader = blob.reader()
    instructions = instruction_set(architecture)
    size = code_size(blob)
    candidates = _prepare(frozenset(names), for_windows=for_windows)
    if instructions is None or not size or not candidates.names:
        return set()

    anchors = [suffix[:_ANCHOR], f"{suffix}."[1 : _ANCHOR + 1], *candidates.starts]
    anchors = anchors[: max(_FEWEST_ANCHORS, _SEARCH_BUDGET // size)]
    addresses = _blocks(reader, candidates, anchors)
    blocks = {}
    for name, parts in candidates.by_name(addresses).items():
        if name not in whole and suffix in name.lower():
            blocks[name] = parts

    # By what the blocks make up of them, the names whose rest is too short to be searched for.
    nearly_whole: dict[str, set[str]] = {}
    for name, parts in blocks.items():
        covered = candidates.covered(name, parts)
        if covered and len(name) - covered < _SHORTEST_PIECE:
            nearly_whole.setdefault(name[:covered], set()).add(name)
        elif covered:
            anchors.append(name[covered : covered + _SHORTEST_PIECE])
    # Between two versions of a library, the code that loads their common block decides.
    disputed: set[int] = set()
    for rivals in nearly_whole.values():
        if len(rivals) > 1:
            for part in blocks[min(rivals)]:
                disputed |= addresses[part]

    found = set()
    for constants in _constants_near(reader, instructions, candidates, anchors, disputed):
        found |= _built_from(constants, blocks, candidates, suffix)
    assumed = set()
    for rivals in nearly_whole.values():
        if found.isdisjoint(rivals):
            assumed |= rivals
    return found | assumed


def _built_from(
    constants: set[bytes], blocks: Mapping[str, list[str]], candidates: _Candidates, suffix: str
) -> set[str]:
    """Return the names that one stretch of code makes up, with the help of their blocks in the data."""
    pieces = candidates.pieces(constants)
    short = [piece for piece in pieces if len(piece) < _SHORTEST_PIECE]
    # What looks like a start is only the first piece of a longer name, if the end of one follows.
    has_an_end = any(_is_end(text, suffix) for text in candidates.texts(constants))
    built = set()
    for name, parts in candidates.by_name(pieces).items():
        is_start = suffix not in name.lower()
        is_covered = candidates.covered(name, [*parts, *short, *blocks.get(name, ())]) == len(name)
        if is_covered and not (is_start and has_an_end):
            built.add(name)
    return _longest(built)


def _is_end(text: str, suffix: str) -> bool:
    return re.search(rf".{re.escape(suffix[:2])}|[so]\.\d|^[sd].?[ol]\0", text) is not None


def _longest(names: set[str]) -> set[str]:
    """Drop the names that were found only because they are part of another."""
    return {name for name in names if not any(name in other and name != other for other in names)}


def _blocks(reader: Reader, candidates: _Candidates, anchors: Iterable[str]) -> dict[str, set[int]]:
    """Return the parts of names that lie in the data as a vector instruction loads them, with addresses."""
    needles: set[bytes] = set()
    for anchor in anchors:
        needles |= candidates.encodings(anchor)
    blocks: dict[str, set[int]] = {}
    for address, data, own in _string_chunks(reader):
        starts: set[int] = set()
        for needle in needles:
            for at in places_of(data, own, needle):
                block = at - (address + at) % BLOCK
                starts.update(range(block - _BLOCKS_AROUND, block + _BLOCKS_AROUND + 1, BLOCK))
        for start in starts:
            for piece in candidates.pieces([data[start : start + BLOCK]]):
                if start >= 0 and len(piece) >= _SHORTEST_BLOCK:
                    blocks.setdefault(piece, set()).add(address + start)
    return blocks


def _string_chunks(reader: Reader) -> Iterator[tuple[int, bytes, range]]:
    """Yield each chunk of a file's strings with a margin: its address, the bytes, and its own part."""
    for section in string_sections_of(reader):
        for offset, data, own in chunks_of(reader, range(section.offset, section.offset + section.size)):
            yield section.address + offset - section.offset, data, own


def _constants_near(
    reader: Reader,
    instructions: InstructionSet,
    candidates: _Candidates,
    anchors: Iterable[str],
    blocks: Collection[int],
) -> Iterator[set[bytes]]:
    """Yield the constants of each stretch of code that holds part of a name, or loads one of `blocks`."""
    needles: set[bytes] = set()
    for anchor in set(anchors):
        for encoded in candidates.encodings(anchor):
            needles |= instructions.needles(encoded)
    stretches = []
    for start, code, own in code_chunks(reader):
        for needle in needles:
            for at in places_of(code, own, needle):
                constants = instructions.constants(code, at)
                if any(len(piece) >= _SHORTEST_PIECE for piece in candidates.pieces(constants)):
                    stretches.append((constants, instructions.loaded_addresses(code, at, start)))
        for block in blocks:
            for at in instructions.references(code, own, start, block):
                stretches.append(
                    (instructions.constants(code, at), instructions.loaded_addresses(code, at, start))
                )
    # Read last and in order, since the file may be compressed.
    loaded = _constants_at(reader, {address for _, addresses in stretches for address in addresses})
    for constants, addresses in stretches:
        for address in addresses:
            constants |= loaded.get(address, set())
        yield constants


def _constants_at(reader: Reader, addresses: Collection[int]) -> dict[int, set[bytes]]:
    """Return what a load of any width would get from each address."""
    constants = {}
    for section in string_sections_of(reader) if addresses else ():
        for address in sorted(addresses):
            if 0 <= address - section.address < section.size:
                block = reader.read(section.offset + address - section.address, BLOCK)
                constants[address] = {block, block[:8], block[8:], block[:4], block[:2]}
    return constants


def tail_names(blob: Blob, architecture: str, names: Iterable[str], *, for_windows: bool = False) -> set[str]:
    """Return those of `names`, each the end of a longer string, that the file may also use by themselves."""
    if architecture not in _SHOWS_ADDRESSES and code_size(blob):
        return {name for name in names if len(name) >= _SHORTEST_UNCHECKED_TAIL}
    return used_strings(blob, architecture, names, for_windows=for_windows)


def used_strings(
    blob: Blob, architecture: str, names: Iterable[str], *, for_windows: bool = False
) -> set[str]:
    """Return those of `names` that an instruction or a pointer is known to use, as a string or its tail."""
    reader = blob.reader()
    instructions = instruction_set(architecture)
    if instructions is None or not code_sections(reader):
        return set()
    places = _addresses_of(reader, list(names), for_windows=for_windows)
    if not places:
        return set()
    used = _pointed_to(reader, places)
    if len(used) < len(places):
        used |= referenced(reader, instructions, places.keys() - used)
    return {places[address] for address in used}


def _addresses_of(reader: Reader, names: Collection[str], *, for_windows: bool) -> dict[int, str]:
    """Return the address of each string's end that is one of `names`."""
    needles = {f"{name}\0".encode("utf-8", "surrogateescape"): name for name in names}
    if for_windows:
        needles = {needle.lower(): name for needle, name in needles.items()}
        needles |= {f"{name.lower()}\0".encode("utf-16-le", "replace"): name for name in names}
    addresses = {}
    for address, data, own in _string_chunks(reader):
        if for_windows:
            data = data.lower()
        for needle, name in needles.items():
            for at in places_of(data, own, needle):
                addresses[address + at] = name
    return addresses


def _pointed_to(reader: Reader, addresses: Collection[int]) -> set[int]:
    """Return those of `addresses` that a pointer in the data, or its relocation, holds."""
    found = set()
    for part in _pointer_tables(reader):
        for offset, data, own in chunks_of(reader, part):
            for address in addresses:
                places = places_of(data, own, struct.pack("<Q", address % (1 << 64)))
                if any((offset + at) % 8 == 0 for at in places):
                    found.add(address)
    return found


def _pointer_tables(reader: Reader) -> list[range]:
    parts = []
    if reader.read(0, 4) == elf.ELF_MAGIC:
        layout = elf.ElfLayout(reader)
        for name, table in zip(layout.section_names, layout.sections, strict=True):
            if name == ".rela.dyn":
                parts.append(range(table.offset, min(table.end, reader.size)))
    for section in data_sections(reader):
        if section.name.startswith(_POINTER_SECTIONS):
            parts.append(range(section.offset, section.offset + section.size))
    return parts
