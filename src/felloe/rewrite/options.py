"""The options that the commands which write wheels share, and those of `felloe retag`."""

from typing import Annotated, ClassVar

from felloe.errors import SettingsError
from felloe.settings import Flag, Options
from felloe.sizes import parse_size

OUTPUT = "output"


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
