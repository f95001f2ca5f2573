"""The options of `felloe verify`."""

from typing import Annotated, ClassVar

from msgspec import field

from felloe.sdk import Profile, parse_sdk_spec
from felloe.settings import Flag, Jobs, Options

CLEAN_ROOM = "clean room"


class VerifyOptions(Options, frozen=True, kw_only=True):
    """The options of `felloe verify`. `imports` is `--import`, and `with_` is `--with`."""

    COMMAND: ClassVar[str] = "verify"

    with_: Annotated[
        tuple[str, ...], Flag("wheels or an environment alongside, to be used and not judged", "WHEEL|DIR")
    ] = field(default=(), name="with")
    env: Annotated[str | None, Flag("check what is installed there, in place of wheels", "PYTHON|DIR")] = None
    gpu: Annotated[
        tuple[str, ...], Flag("check that the GPU code and kernel data cover this target", "TARGET")
    ] = ()
    exclude: Annotated[tuple[str, ...], Flag("libraries that the user's machine supplies", "GLOB")] = ()
    optional: Annotated[
        tuple[str, ...], Flag("libraries and modules in the wheels that need not load everywhere", "GLOB")
    ] = ()
    sdk: Annotated[tuple[str, ...], Flag("also apply this profile, a TOML file", "PROFILE")] = ()
    ignore: Annotated[
        tuple[str, ...],
        Flag("do not report findings with this code, in any file or in those that match", "CODE[:GLOB]"),
    ] = ()
    strict: Annotated[bool, Flag("fail on warnings too")] = False
    jobs: Jobs = None

    imports: Annotated[
        tuple[str, ...],
        Flag("import this: apart from this machine, or with --env in place", "MODULE", group=CLEAN_ROOM),
    ] = field(default=(), name="import")
    run: Annotated[
        tuple[str, ...], Flag("run this Python code there, after the imports", "CODE", group=CLEAN_ROOM)
    ] = ()
    python: Annotated[
        str | None, Flag("the interpreter to run (default: felloe's own)", "EXE", group=CLEAN_ROOM)
    ] = None
    timeout: Annotated[float, Flag("the time limit", "SECONDS", group=CLEAN_ROOM)] = 300
    no_sandbox: Annotated[
        bool, Flag("leave this machine's files in sight, and only report their use", group=CLEAN_ROOM)
    ] = False

    def profiles(self) -> list[Profile]:
        """Return the profiles of `--sdk`. A folder after `=`, as `bundle` takes it, plays no part."""
        return [parse_sdk_spec(spec)[0] for spec in self.sdk]
