"""The options of `felloe new`."""

from typing import Annotated, ClassVar

from felloe.settings import Flag, Options


class NewOptions(Options, frozen=True, kw_only=True):
    """The options of `felloe new`. It takes either `extension` or `device`."""

    COMMAND: ClassVar[str] = "new"

    extension: Annotated[str | None, Flag("write an extension: custom ops in the package NAME", "NAME")] = (
        None
    )
    device: Annotated[
        str | None, Flag("write a backend for the device NAME, in the package torch_NAME", "NAME")
    ] = None
    sdk: Annotated[
        str | None,
        Flag("the SDK to link: a built-in profile or a TOML file. cuda and rocm add a GPU kernel", "PROFILE"),
    ] = None
