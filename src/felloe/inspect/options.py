"""The options of `felloe inspect`."""

from typing import Annotated, ClassVar

from felloe.settings import Flag, Jobs, Options


class InspectOptions(Options, frozen=True, kw_only=True):
    """The options of `felloe inspect`."""

    COMMAND: ClassVar[str] = "inspect"

    why: Annotated[str | None, Flag("print only the chains that pull in this library", "LIBRARY")] = None
    html: Annotated[
        str | None,
        Flag(
            "also write a self-contained page; of several inputs, each one's name is added to FILE's", "FILE"
        ),
    ] = None
    sdk: Annotated[tuple[str, ...], Flag("also apply this profile, a TOML file", "PROFILE")] = ()
    jobs: Jobs = None
