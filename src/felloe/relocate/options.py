"""The options of `felloe relocate`."""

import os
from pathlib import Path
from typing import Annotated, ClassVar

from felloe.globs import matches_any
from felloe.rewrite import OUTPUT, RetagOptions
from felloe.settings import Flag

EDITS = "edits"


class RelocateOptions(RetagOptions, frozen=True, kw_only=True):
    """The options of `felloe relocate`. `RelocateOptions.load(recipe=...)` takes them from a recipe."""

    COMMAND: ClassVar[str] = "relocate"

    match: Annotated[tuple[str, ...], Flag("take only the wheels with such a file name", "GLOB")] = ()

    set_rpath: Annotated[
        tuple[str, ...], Flag("give these files this search path, as RPATH", "GLOB=VALUE", group=EDITS)
    ] = ()
    set_runpath: Annotated[
        tuple[str, ...], Flag("give these files this search path, as RUNPATH", "GLOB=VALUE", group=EDITS)
    ] = ()
    force_rpath: Annotated[
        tuple[str, ...], Flag("make these files' search path an RPATH, whatever set it", "GLOB", group=EDITS)
    ] = ()
    unversion: Annotated[
        tuple[str, ...], Flag("rename libx.so.6.1 to libx.so, keeping its SONAME", "GLOB", group=EDITS)
    ] = ()
    flatten: Annotated[
        tuple[str, ...], Flag("move the libraries in its subfolders up into it", "DIR", group=EDITS)
    ] = ()
    replace_needed: Annotated[
        tuple[str, ...], Flag("make every file that needs OLD need NEW", "OLD=NEW", group=EDITS)
    ] = ()
    clear_execstack: Annotated[
        bool, Flag("take the executable stack from libraries that ask for one", group=EDITS)
    ] = False

    plat: Annotated[
        str | None, Flag("the platform tag, if it is earned (default: unchanged)", "TAG", group=OUTPUT)
    ] = None
    in_place: Annotated[bool, Flag("replace each input, once its output is safely on disk", group=OUTPUT)] = (
        False
    )

    def selects(self, wheel: str | os.PathLike[str]) -> bool:
        """Return whether `match` lets this wheel be changed."""
        return not self.match or matches_any(Path(wheel).name, self.match)
