"""Bytes to facts, and facts to edits, for each format of binary."""

from collections.abc import Sequence

from felloe.binary.elf.layout import ELF_MAGIC, elf_architecture
from felloe.binary.elf.reader import Elf, read_elf
from felloe.binary.gpu.reader import GpuFile, is_gpu_file
from felloe.binary.host import HostBinary, System, Target
from felloe.binary.pe.reader import Pe, pe_architecture, read_pe
from felloe.blob import Reader

Binary = HostBinary | GpuFile
# Mach-O's reader is imported only for a file that may need it, which most runs never meet.
_MACHO_STARTS = (b"\xcf\xfa", b"\xce\xfa", b"\xfe\xed", b"\xca\xfe")

__all__ = [
    "Binary",
    "Elf",
    "GpuFile",
    "HostBinary",
    "Pe",
    "System",
    "Target",
    "architecture_of",
    "claims_target",
    "may_be_binary",
    "read_binary",
    "stand_in",
]


def may_be_binary(head: bytes) -> bool:
    """Tell by a file's first 32 bytes whether `read_binary` could recognise it."""
    return head.startswith((ELF_MAGIC, b"MZ", *_MACHO_STARTS)) or is_gpu_file(head)


def read_binary(reader: Reader) -> Binary | None:
    """Recognise a file by its content. Raises FormatError if it starts as a binary and is not whole."""
    head = reader.read(0, 32)
    if head.startswith(ELF_MAGIC):
        return read_elf(reader)
    if head.startswith(b"MZ") and pe_architecture(reader):
        return read_pe(reader)
    if head.startswith(_MACHO_STARTS):
        from felloe.binary.macho import is_macho, read_macho

        return read_macho(reader) if is_macho(head) else None
    if is_gpu_file(head):
        return GpuFile()
    return None


def architecture_of(reader: Reader) -> tuple[System, str]:
    """Return the system and architecture that a binary's first bytes claim, however damaged the rest is."""
    head = reader.read(0, 32)
    if head.startswith(_MACHO_STARTS):
        from felloe.binary.macho import macho_architectures

        return System.MACOS, "+".join(macho_architectures(reader))
    if head.startswith(ELF_MAGIC):
        return System.LINUX, elf_architecture(head)
    if head.startswith(b"MZ"):
        return System.WINDOWS, pe_architecture(reader)
    return System.OTHER, ""


def claims_target(reader: Reader, target: Target) -> bool:
    """Whether a binary's first bytes say that it is for `target`, or are too damaged to rule that out."""
    system, architecture = architecture_of(reader)
    # A fat file names several.
    claimed = Target(system, tuple(architecture.split("+")))
    return system is target.system and ("" in claimed.architectures or claimed.overlaps(target))


def stand_in(target: Target, name: str, needed: tuple[str, ...], users: Sequence[HostBinary]) -> HostBinary:
    """Describe a Linux or Windows library that was not read, taking it to be what its `users` need.

    It needs `needed`, and finds the libraries beside it.
    """
    if target.system is System.WINDOWS:
        return Pe(
            architecture=target.architecture,
            role="library",
            needed=needed,
            delayed=(),
            forwarded=(),
            signed=False,
            load_flags=0,
            linker_version=(0, 0),
        )
    versions = [user.version_needs.get(name, ()) for user in users if isinstance(user, Elf)]
    return Elf(
        architecture=target.architecture,
        role="library",
        soname=name,
        needed=needed,
        runpath=("$ORIGIN",),
        version_definitions=frozenset().union(*versions),
    )
