"""The options of `felloe merge`."""

from typing import Annotated, ClassVar

from felloe.rewrite import OUTPUT, RetagOptions
from felloe.settings import Flag

_CONFLICTS = "files that differ"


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
