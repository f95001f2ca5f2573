"""Whether two files are one build of a library, of which one may have been stripped or edited since."""

from felloe.binary.elf.layout import ELF_MAGIC, ElfLayout
from felloe.blob import Blob, is_same_content

_BUILD_ID = ".note.gnu.build-id"
# Neither `strip` nor a new search path changes these.
_CODE_AND_DATA = (".text", ".rodata", ".data")
_LC_UUID = 0x1B


def is_same_build(one: Blob, other: Blob) -> bool:
    """Return whether two binaries hold the same code. Raises FormatError if one is damaged."""
    if one.size == other.size and one.sha256() == other.sha256():
        return True
    if one.reader().read(0, 4) == other.reader().read(0, 4) == ELF_MAGIC:
        return _have_same_sections(one, other, (_BUILD_ID,)) or _have_same_sections(
            one, other, _CODE_AND_DATA
        )
    return not _uuids(one).isdisjoint(_uuids(other))


def _have_same_sections(one: Blob, other: Blob, names: tuple[str, ...]) -> bool:
    ours, theirs = _sections(one, names), _sections(other, names)
    if not ours or ours.keys() != theirs.keys():
        return False
    for name, part in ours.items():
        if len(part) != len(theirs[name]):
            return False
        if not is_same_content(one, part.start, other, theirs[name].start, len(part)):
            return False
    return True


def _sections(blob: Blob, names: tuple[str, ...]) -> dict[str, range]:
    layout = ElfLayout(blob.reader())
    sections = zip(layout.section_names, layout.sections, strict=True)
    return {name: range(section.offset, section.end) for name, section in sections if name in names}


def _uuids(blob: Blob) -> set[bytes]:
    """Return what the linker has marked each slice of a Mach-O file with."""
    from felloe.binary.macho.fat import SliceReader, is_macho, slice_ranges
    from felloe.binary.macho.layout import MachOLayout

    reader = blob.reader()
    uuids = set()
    if is_macho(reader.read(0, 32)):
        for part in slice_ranges(reader):
            command = MachOLayout(SliceReader(reader, part.offset, part.size)).find(_LC_UUID)
            if command:
                uuids.add(command.data)
    return uuids
