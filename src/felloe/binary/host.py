"""The facts that every format of host binary has."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from felloe.binary.target import System, Target

# Only libraries and programs pass through the dynamic loader.
Role = Literal["library", "program", "static", "debug", "object", "gpu"]


@dataclass(frozen=True, slots=True, kw_only=True)
class HostBinary:
    """A file in an operating system's executable format. Each format adds facts of its own."""

    system: ClassVar[System]
    # The names of its needs, and its own, lie among the file's other strings.
    keeps_names_in_data: ClassVar[bool] = True

    architecture: str
    role: Role
    # The name that a library gives itself, in the formats that record one.
    soname: str = ""
    needed: tuple[str, ...] = ()
    # It holds nothing, and only gives the one library that it needs another name.
    is_alias: bool = False
    # (offset, size) of each section of GPU code. The size is 0 if the code was moved out of the file.
    device_sections: tuple[tuple[int, int], ...] = ()

    @property
    def target(self) -> Target:
        """The machines that can load the file."""
        return Target(self.system, (self.architecture,))

    @property
    def is_dynamic(self) -> bool:
        """Whether the dynamic loader handles the file."""
        return self.role in ("library", "program")

    @property
    def needs_run_bits(self) -> bool:
        """Whether the file is a program that starts only if its mode allows it."""
        return self.role in ("program", "static")

    @property
    def search_path(self) -> tuple[str, ...]:
        """The entries that the file adds to the loader's search, in the formats that record them."""
        return ()

    @property
    def deferred_needs(self) -> tuple[str, ...]:
        """Those of `needed` without which the file still loads."""
        return ()

    @property
    def locates_itself(self) -> bool:
        """Whether the file may find its own folder at run time. True unless its imports rule that out."""
        return True

    @property
    def opens_libraries(self) -> bool:
        """Whether the file may open libraries by name. True unless its imports rule that out."""
        return True
