"""Finding the C strings in a binary that name libraries, files or folders."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import stringzilla

from felloe.binary.elf.layout import ELF_MAGIC
from felloe.binary.gpu.sections import DataSection, data_sections
from felloe.blob import CHUNK, Blob, Reader

# A string is followed this far in each direction from what was searched for.
REACH = 256
_STRING_SECTIONS = (".rodata", ".lrodata", ".rdata", ".data", "segment")
_NEVER_STRINGS = (".data.rel.ro", ".gcc_except", ".got", ".pdata", ".reloc", ".rsrc")
# Compilers put string constants in none of the other sections, and a larger one of those holds kernels.
_LARGEST_OTHER_SECTION = 8 << 20
_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyz0123456789_-+."
_WORDS_ONLY = bytes(byte if byte in _NAME_CHARACTERS else ord(" ") for byte in range(256))
# Splitting data into words costs as much as this many searches, and starting a search as this many bytes.
_SEARCHES_PER_SPLIT = 200
_BYTES_PER_SEARCH = 10_000
_PRINTABLE = re.compile(rb"[ -~]*")


def string_ranges(reader: Reader) -> list[range]:
    """Return the parts of a binary that may hold strings, which code and the linker's tables do not."""
    head = reader.read(0, 8)
    if not head.startswith((ELF_MAGIC, b"MZ")):
        from felloe.binary.macho import is_macho, string_sections

        return string_sections(reader) if is_macho(head) else [range(reader.size)]
    return [range(section.offset, section.offset + section.size) for section in string_sections_of(reader)]


def string_sections_of(reader: Reader) -> list[DataSection]:
    """Return the sections of an ELF or PE file that may hold strings."""
    return list(filter(_may_hold_strings, data_sections(reader)))


def strings_containing(
    blob: Blob, needles: Iterable[str], *, for_windows: bool = False, declared: Iterable[str] = ()
) -> set[str]:
    """Return every run of printable text in a binary's data that holds one of `needles`.

    `for_windows` ignores case, gives the text in lower case, and searches UTF-16 text too.
    `declared` are strings that the headers keep among the data; each hides one place of that text.
    """
    encoded = {needle.encode("utf-8", "surrogateescape") for needle in needles}
    if for_windows:
        encoded = {needle.lower() for needle in encoded}
        declared = map(str.lower, declared)
    encoded.discard(b"")
    places: dict[str, set[int]] = {}
    reader = blob.reader()
    for part in string_ranges(reader):
        for offset, data, own in chunks_of(reader, part):
            if for_windows:
                data = data.lower()
            for needle in encoded:
                hits = list(_narrow_strings(data, own, needle))
                if for_windows:
                    hits += _wide_strings(data, own, needle)
                for at, text in hits:
                    places.setdefault(text, set()).add(offset + at)
    hidden = Counter(declared)
    return {text for text, offsets in places.items() if len(offsets) > hidden[text]}


class FileNames:
    """Some file names in lower case, ready to be counted in many files."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._by_last_word: dict[bytes, list[str]] = {}
        for name in names:
            self._by_last_word.setdefault(_last_word(name.encode("ascii", "replace")), []).append(name)

    def count(self, blob: Blob, parts: Iterable[range]) -> Counter[str]:
        """Count the C strings in `parts` of a file that are one of the names or a path to it.

        The strings may be in any case, and narrow or UTF-16.
        """
        counts: Counter[str] = Counter()
        reader = blob.reader()
        for part in parts:
            for _, data, own in chunks_of(reader, part):
                data = data.lower()
                for name in self._possible_in(data):
                    counts[name] += _count_name(data, own, name)
        return +counts

    def _possible_in(self, data: bytes) -> Collection[str]:
        """Return the names that are worth a search of their own."""
        if len(self._names) * (len(data) + _BYTES_PER_SEARCH) < _SEARCHES_PER_SPLIT * len(data):
            return self._names
        words = {b""}
        # Every other byte of UTF-16 text reads as narrow text.
        for text in (data, data[::2], data[1::2]):
            words.update(text.translate(_WORDS_ONLY).split())
        names = []
        for word in words & self._by_last_word.keys():
            names += self._by_last_word[word]
        return names


def _last_word(name: bytes) -> bytes:
    """Return the name characters that end a name, or nothing if other bytes may run into them."""
    if b"?" in name:
        return b""
    return name.translate(_WORDS_ONLY).rpartition(b" ")[2]


def _count_name(data: bytes, own: range, name: str) -> int:
    count = 0
    for encoding, width in (("utf-8", 1), ("utf-16-le", 2)):
        for at in places_of(data, own, f"{name}\0".encode(encoding, "replace")):
            if at < width or data[at - width] not in _NAME_CHARACTERS:
                count += 1
    return count


def _may_hold_strings(section: DataSection) -> bool:
    if section.is_for_gpu_code or section.is_pack_reference or section.name.startswith(_NEVER_STRINGS):
        return False
    # A PE file gives its debugging sections by number, since their names are too long for its table.
    if section.name.startswith((".debug", "/")):
        return False
    return section.name.startswith(_STRING_SECTIONS) or section.size <= _LARGEST_OTHER_SECTION


def chunks_of(reader: Reader, part: range) -> Iterator[tuple[int, bytes, range]]:
    """Yield each chunk with a margin on both sides: the offset, the bytes, and the chunk's own part."""
    margin = 4 * REACH
    for offset in range(part.start, part.stop, CHUNK):
        start = max(part.start, offset - margin)
        stop = min(part.stop, offset + CHUNK + margin)
        yield start, reader.read(start, stop - start), range(offset - start, offset - start + CHUNK)


def places_of(data: bytes, own: range, needle: bytes) -> Iterator[int]:
    """Yield each place in a chunk's own part at which `needle` starts."""
    at = stringzilla.find(data, needle, own.start)
    while 0 <= at < own.stop:
        yield at
        at = stringzilla.find(data, needle, at + len(needle))


def _narrow_strings(data: bytes, own: range, needle: bytes) -> Iterator[tuple[int, str]]:
    """Yield where each string that holds the needle starts, and its text."""
    for at in places_of(data, own, needle):
        end = at + len(needle)
        before, after = _printable(data[max(0, at - REACH) : at], data[end : end + REACH])
        yield at - len(before), (before + needle + after).decode("utf-8", "surrogateescape")


def _wide_strings(data: bytes, own: range, needle: bytes) -> Iterator[tuple[int, str]]:
    wide = needle.decode("latin-1").encode("utf-16-le")
    for at in places_of(data, own, wide):
        start, end = at - min(at - at % 2, 2 * REACH), at + len(wide)
        before, after = _printable(data[start:at:2], data[end : end + 2 * REACH : 2])
        yield at - 2 * len(before), (before + needle + after).decode("utf-8", "surrogateescape")


def _printable(before: bytes, after: bytes) -> tuple[bytes, bytes]:
    """Return the text that ends `before`, and the text that starts `after`."""
    start, end = _PRINTABLE.match(before[::-1]), _PRINTABLE.match(after)
    assert start is not None and end is not None
    # Text that was cut off must not pass for a name that ends there.
    continuation = b"_" if len(end[0]) == REACH else b""
    return start[0][::-1], end[0] + continuation
