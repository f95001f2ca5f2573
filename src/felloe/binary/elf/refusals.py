"""What in an ELF file's headers makes the loader refuse it."""

from collections.abc import Iterator

from felloe.binary.elf import layout as elf
from felloe.binary.elf.exports import relocation_infos
from felloe.binary.elf.symbols import version_needs
from felloe.blob import Reader

_DT_RELAENT, _DT_FLAGS, _DT_RELR = 9, 30, 36
_ANDROID_RELOCATIONS = (0x6000000F, 0x60000011, 0x6FFFE000)
_DF_STATIC_TLS, _DF_1_NOOPEN = 0x10, 0x40
_PT_TLS = 7
_GNU_OS_ABI, _NEWEST_GNU_ABI_VERSION = 3, 3
_ARM_SOFT_FLOAT = 0x200
# The relocation that the initial-exec model uses for a thread-local variable.
_THREAD_POINTER_OFFSET = {"x86_64": 18, "i686": 14, "aarch64": 1030, "ppc64le": 73, "s390x": 56, "armv7l": 19}
# glibc sets about 1,700 bytes aside for all such variables of the libraries that are opened at run time.
_STATIC_TLS_RESERVE = 2048


def glibc_refusals(reader: Reader, *, is_opened: bool) -> Iterator[str]:
    """Yield each reason for which glibc refuses a library. `is_opened` means by dlopen, as Python does."""
    layout = elf.Layout(reader)
    yield from _header_refusals(layout)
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
    layout = elf.Layout(reader)
    if is_opened and layout.segment(_PT_TLS) and _uses_initial_exec(layout):
        yield "it has initial-exec thread-local storage, which musl allows only at a program's start"


def _header_refusals(layout: elf.Layout) -> Iterator[str]:
    header = layout.header
    ident_version, os_abi, abi_version = header.ident[6:9]
    if ident_version != 1 or header.version != 1:
        yield "its ELF version is not 1"
    if abi_version > (_NEWEST_GNU_ABI_VERSION if os_abi == _GNU_OS_ABI else 0):
        yield f"its header gives the unknown ABI version {abi_version}"
    if any(header.ident[9:]):
        yield "the padding of its header is not zero"
    if layout.architecture == "armv7l" and header.flags & _ARM_SOFT_FLOAT:
        yield "it is built for the soft-float ABI"
    relocation_size = 24 if layout.wide else 12
    if layout.tags.get(_DT_RELAENT, relocation_size) != relocation_size:
        yield f"its relocations are said to be {layout.tags[_DT_RELAENT]} bytes each"
    if any(tag in layout.tags for tag in _ANDROID_RELOCATIONS):
        yield "its relocations are packed in Android's format"
    if _DT_RELR in layout.tags:
        versions = [need.version for need in version_needs(layout) if need.file == "libc.so.6"]
        if versions and "GLIBC_ABI_DT_RELR" not in versions:
            yield "it has packed relocations (DT_RELR), and does not ask for a glibc that knows them"


def _uses_initial_exec(layout: elf.Layout) -> bool:
    """Return whether the file reaches a thread-local variable of its own by a fixed offset."""
    if layout.architecture == "x86_64" and not layout.tags.get(_DT_FLAGS, 0) & _DF_STATIC_TLS:
        return False
    wanted = _THREAD_POINTER_OFFSET.get(layout.architecture)
    for symbol, kind in relocation_infos(layout):
        if kind == wanted and (not symbol or _is_defined(layout, symbol)):
            return True
    return False


def _is_defined(layout: elf.Layout, index: int) -> bool:
    size, section_field = (24, 6) if layout.wide else (16, 14)
    what = "the dynamic symbols"
    table = layout.offset_of(layout.tags.get(elf.DT_SYMTAB, 0), what)
    (section,) = layout.table("H", table + index * size + section_field, 1, what)[0]
    return section != 0
