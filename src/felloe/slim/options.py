"""The options of `felloe slim` and `felloe split`."""

from typing import Annotated, ClassVar

from felloe.errors import SettingsError
from felloe.gpu_code import Caution
from felloe.rewrite import WriteOptions
from felloe.settings import Flag

_CARE = "what is left alone by default"


class SlimOptions(WriteOptions, frozen=True, kw_only=True):
    """The options of `felloe slim`."""

    COMMAND: ClassVar[str] = "slim"

    gpu: Annotated[
        tuple[str, ...], Flag("keep all that this GPU could use; several keep the union", "TARGET")
    ] = ()
    env: Annotated[str | None, Flag("slim what is installed there, in place of wheels", "PYTHON|DIR")] = None
    strip: Annotated[bool, Flag("also drop the debug data and symbol tables of Linux binaries")] = False
    drop: Annotated[
        tuple[str, ...],
        Flag("replace this library with a stub, which ends the process if it is called", "GLOB"),
    ] = ()
    find_unused: Annotated[
        str | None,
        Flag(
            "with --env: run this code or script, "
            "list the large libraries that it never calls, and change nothing",
            "CODE",
        ),
    ] = None
    sdk: Annotated[
        tuple[str, ...], Flag("a further profile, for another vendor's targets and files", "PROFILE")
    ] = ()
    holes: Annotated[
        bool, Flag("cut the dropped code out of glibc libraries; without this it is only zeroed")
    ] = True
    empty_orphans: Annotated[
        bool, Flag("also empty the containers that have nothing for the GPUs", group=_CARE)
    ] = False
    include_unwrapped: Annotated[
        bool, Flag("also slim the containers that are not registered with the runtime", group=_CARE)
    ] = False
    include_protected: Annotated[
        bool, Flag("also slim signed DLLs, and libraries whose licence forbids changes", group=_CARE)
    ] = False

    def waived_cautions(self) -> frozenset[Caution]:
        """Return the cautions that these options switch off."""
        switches: dict[Caution, bool] = {
            "orphan": self.empty_orphans,
            "unwrapped": self.include_unwrapped,
            "protected": self.include_protected,
        }
        return frozenset(caution for caution, is_on in switches.items() if is_on)


class SplitOptions(SlimOptions, frozen=True, kw_only=True):
    """The options of `felloe split`."""

    COMMAND: ClassVar[str] = "split"

    gpu: Annotated[
        tuple[str, ...],
        Flag(
            "make one folder for these GPUs (default: one for each that the wheels have)", "TARGET[,TARGET]"
        ),
    ] = ()
    # One name cannot stand for several wheels, so this has no flag.
    output_path: str | None = None
    # Nor have these, which are for `slim` alone.
    env: str | None = None
    drop: tuple[str, ...] = ()
    find_unused: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_path is not None:
            raise SettingsError("split writes several wheels, so it takes no output path", "use -w")
