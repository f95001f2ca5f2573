"""Reading and editing Mach-O files, thin and fat."""

from felloe.binary.macho.editor import (
    EditedMachO,
    HeaderFullError,
    MachOEdit,
    edit_macho,
    join_slices,
    missing_room,
    split_slices,
)
from felloe.binary.macho.fat import is_macho
from felloe.binary.macho.reader import (
    MachO,
    MachODependency,
    Slice,
    dyld_refusals,
    macho_architectures,
    read_macho,
    string_sections,
)
from felloe.binary.macho.signature import read_signature, stale_pages
from felloe.binary.macho.signing import SignatureChange, needs_signature
from felloe.binary.macho.symbols import (
    FLAT_LOOKUP,
    SELF,
    WEAK_LOOKUP,
    ExportTrie,
    ImportedSymbol,
    read_exports,
    read_imports,
)

__all__ = [
    "FLAT_LOOKUP",
    "SELF",
    "WEAK_LOOKUP",
    "EditedMachO",
    "ExportTrie",
    "HeaderFullError",
    "ImportedSymbol",
    "MachO",
    "MachODependency",
    "MachOEdit",
    "SignatureChange",
    "Slice",
    "dyld_refusals",
    "edit_macho",
    "is_macho",
    "join_slices",
    "macho_architectures",
    "missing_room",
    "needs_signature",
    "read_exports",
    "read_imports",
    "read_macho",
    "read_signature",
    "split_slices",
    "stale_pages",
    "string_sections",
]
