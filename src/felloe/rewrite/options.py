"""The options of the commands that write wheels: those they share, and those of retag, relocate and merge."""

import os
from pathlib import Path
from typing import Annotated, ClassVar

from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.settings import Flag, Options
from felloe.sizes import parse_size

# The headings under which --help groups the flags.
OUTPUT = "output"
_EDITS = "edits"
_CONFLICTS = "files that differ"


class WriteOptions(Options, frozen=True, kw_only=True):
    """Where and how a command writes wheels."""

    wheel_dir: Annotated[str, Flag("where to write", "DIR", short="-w", group=OUTPUT)] = "wheelhouse"
    output_path: Annotated[
        str | None, Flag("the file to write; its name must fit the wheel", "FILE", group=OUTPUT)
    ] = None
    max_size: Annotated[
        str | int | None, Flag("fail if the wheel is larger, as in 900MB", "SIZE", group=OUTPUT)
    ] = None
    zip_compression_level: Annotated[
        int | None, Flag("compress every file anew, at level 0 to 9", "LEVEL", short="-z", group=OUTPUT)
    ] = None
    ignore: Annotated[
        tuple[str, ...],
        Flag(
            "go on past findings with this code, in all files or in those that match",
            "CODE[:GLOB]",
            group=OUTPUT,
        ),
    ] = ()
    jobs: Annotated[
        int | None, Flag("threads to use (default: one for each core)", "N", short="-j", group=OUTPUT)
    ] = None
    verbose: Annotated[
        bool, Flag("list every changed file, even if many share a reason", short="-v", group=OUTPUT)
    ] = False
    dry_run: Annotated[bool, Flag("list the changes, and write nothing", group=OUTPUT)] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zip_compression_level not in (None, *range(10)):
            raise SettingsError(f"-z is {self.zip_compression_level}", "give a level from 0 to 9")
        # A size that cannot be read is refused now, and not after the wheel has been written.
        self.size_budget()

    def size_budget(self) -> int | None:
        """Return `max_size` in bytes, or None if there is no limit."""
        if self.max_size is None:
            return None
        budget = parse_size(str(self.max_size))
        if budget is None:
            raise SettingsError(f"--max-size is {self.max_size!r}", "write it like 900MB, 1.5GiB or 1000000")
        return budget


class RetagOptions(WriteOptions, frozen=True, kw_only=True):
    """The options of `felloe retag`. `bundle` and `relocate` tag what they write, so theirs extend these."""

    COMMAND: ClassVar[str] = "retag"

    plat: Annotated[
        str | None,
        Flag(
            "platform tags, joined by dots (default without --local: the widest earned)", "TAG", group=OUTPUT
        ),
    ] = None
    force: Annotated[bool, Flag("grant --plat even if it is not earned", group=OUTPUT)] = False
    local: Annotated[
        str | None, Flag("add a local version label, as in 1.0+LABEL", "LABEL", group=OUTPUT)
    ] = None


class RelocateOptions(RetagOptions, frozen=True, kw_only=True):
    """The options of `felloe relocate`. `RelocateOptions.load(recipe=...)` takes them from a recipe."""

    COMMAND: ClassVar[str] = "relocate"

    match: Annotated[tuple[str, ...], Flag("take only the wheels with such a file name", "GLOB")] = ()

    set_rpath: Annotated[
        tuple[str, ...], Flag("give these files this search path, as RPATH", "GLOB=VALUE", group=_EDITS)
    ] = ()
    set_runpath: Annotated[
        tuple[str, ...], Flag("give these files this search path, as RUNPATH", "GLOB=VALUE", group=_EDITS)
    ] = ()
    force_rpath: Annotated[
        tuple[str, ...], Flag("make these files' search path an RPATH, whatever set it", "GLOB", group=_EDITS)
    ] = ()
    unversion: Annotated[
        tuple[str, ...], Flag("rename libx.so.6.1 to libx.so, keeping its SONAME", "GLOB", group=_EDITS)
    ] = ()
    flatten: Annotated[
        tuple[str, ...], Flag("move the libraries in its subfolders up into it", "DIR", group=_EDITS)
    ] = ()
    replace_needed: Annotated[
        tuple[str, ...], Flag("make every file that needs OLD need NEW", "OLD=NEW", group=_EDITS)
    ] = ()
    clear_execstack: Annotated[
        bool, Flag("take the executable stack from libraries that ask for one", group=_EDITS)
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


class MergeOptions(RetagOptions, frozen=True, kw_only=True):
    """The options of `felloe merge`."""

    COMMAND: ClassVar[str] = "merge"

    keep_first: Annotated[
        tuple[str, ...],
        Flag("where these files differ, take the first wheel's", "GLOB", group=_CONFLICTS),
    ] = ()
    keep_second: Annotated[
        tuple[str, ...],
        Flag("where these files differ, take the second wheel's", "GLOB", group=_CONFLICTS),
    ] = ()

    wheel_dir: Annotated[
        str, Flag("where to write (default: beside the first wheel)", "DIR", short="-w", group=OUTPUT)
    ] = ""
    plat: Annotated[
        str | None,
        Flag("platform tags, joined by dots (default: what the two wheels promise)", "TAG", group=OUTPUT),
    ] = None
