"""Bytes to facts for ELF, PE and GPU code; facts to edits for ELF."""

from felloe.binary.elf.layout import ELF_MAGIC, elf_architecture
from felloe.binary.elf.reader import Elf, read_elf
from felloe.binary.gpu.reader import GpuFile, is_gpu_file
from felloe.binary.pe.reader import Pe, pe_architecture, read_pe
from felloe.blob import Reader

Binary = Elf | Pe | GpuFile
HostBinary = Elf | Pe

__all__ = ["Binary", "Elf", "GpuFile", "HostBinary", "Pe", "architecture_of", "read_binary"]


def read_binary(reader: Reader) -> Binary | None:
    """Recognise a file by its content. Raises FormatError if it starts as a binary and is not whole."""
    head = reader.read(0, 32)
    if head.startswith(ELF_MAGIC):
        return read_elf(reader)
    if head.startswith(b"MZ") and pe_architecture(reader):
        return read_pe(reader)
    return GpuFile() if is_gpu_file(head) else None


def architecture_of(reader: Reader) -> tuple[str, str]:
    """The system and architecture that a binary's first bytes claim, however damaged the rest is."""
    head = reader.read(0, 32)
    return (
        ("linux", elf_architecture(head))
        if head.startswith(ELF_MAGIC)
        else ("windows", pe_architecture(reader))
    )
