"""The options of `felloe run` and `felloe build`."""

from typing import Annotated, ClassVar, Literal

from msgspec import field

from felloe.settings import Flag, Options

# As a platform tag: the machine's own compiler, and whatever tag the result earns.
MACHINES_OWN = "auto"

WHERE = "where from"
CELLS = "which cells"
BUILDING = "building"
CHECKING = "checking"
CACHE = "cache"


class ToolchainOptions(Options, frozen=True, kw_only=True):
    """The options that both commands have."""

    gpu: Annotated[
        tuple[str, ...], Flag("compile for this GPU, such as H100, 8.6, 9.0+PTX or gfx942", "TARGET")
    ] = ()

    index_url: Annotated[
        str | None, Flag("the index, flat page or folder of torch and its SDK", "URL", group=WHERE)
    ] = None
    find_links: Annotated[
        tuple[str, ...], Flag("a page of links or a folder, as for pip", "URL|DIR", short="-f", group=WHERE)
    ] = ()
    extra_index_url: Annotated[
        tuple[str, ...], Flag("an index for ordinary packages", "URL", group=WHERE)
    ] = ()
    channel: Annotated[
        str | None, Flag("which of the profile's indexes: stable, nightly, ...", "NAME", group=WHERE)
    ] = None
    conda_channel: Annotated[
        str | None, Flag("a mirror of conda-forge (default: as .condarc says)", "URL|DIR", group=WHERE)
    ] = None
    installer: Annotated[
        Literal["pip", "uv"] | None, Flag("default: the one that you have set up, or else uv", group=WHERE)
    ] = None
    allow_build: Annotated[
        tuple[str, ...], Flag("let this requirement be built from source", "NAME", group=WHERE)
    ] = ()


class RunOptions(ToolchainOptions, frozen=True, kw_only=True):
    """The options of `felloe run`."""

    COMMAND: ClassVar[str] = "run"

    python: Annotated[str | None, Flag("a Python or an environment (default: the active one)", "EXE")] = None
    plat: Annotated[
        str, Flag("use a compiler for this tag, such as manylinux_2_28 (default: the machine's own)", "TAG")
    ] = MACHINES_OWN
    print_env: Annotated[bool, Flag("print the variables as a shell's export lines, and run nothing")] = False


class BuildOptions(ToolchainOptions, frozen=True, kw_only=True):
    """The options of `felloe build`. `imports` is `--import`."""

    COMMAND: ClassVar[str] = "build"

    wheel_dir: Annotated[str, Flag("where to write the wheels, and the logs", "DIR", short="-w")] = (
        "wheelhouse"
    )

    torch: Annotated[
        tuple[str, ...],
        Flag("releases such as 2.14, a range, or all (default: the installed one)", "V,...", group=CELLS),
    ] = ()
    python: Annotated[
        tuple[str, ...],
        Flag("versions such as 3.12, or environments (default: the active one)", "V,...", group=CELLS),
    ] = ()
    sdk: Annotated[
        str | None,
        Flag(
            "cuda, rocm or cpu (default: the GPU's, the installed torch's, or cuda)", "PROFILE", group=CELLS
        ),
    ] = None
    sdk_version: Annotated[
        tuple[str, ...],
        Flag("versions such as 12.8, or all (default: one for each torch)", "V,...", group=CELLS),
    ] = ()
    dry_run: Annotated[bool, Flag("list the cells, and build nothing", group=CELLS)] = False
    matrix: Annotated[
        bool, Flag("print the cells as a CI service's matrix, and build nothing", group=CELLS)
    ] = False

    plat: Annotated[
        str,
        Flag(
            "the platform tag to compile for, or auto for the machine's own compiler", "TAG", group=BUILDING
        ),
    ] = "manylinux_2_28"
    requires: Annotated[
        tuple[str, ...],
        Flag(
            "what the build or the import needs, and the project does not declare",
            "REQUIREMENT",
            group=BUILDING,
        ),
    ] = ()
    config_setting: Annotated[
        tuple[str, ...], Flag("a setting for the project's backend", "KEY=VALUE", short="-C", group=BUILDING)
    ] = ()
    assume_gpu: Annotated[
        bool, Flag("make torch.cuda.is_available() true for the project's build scripts", group=BUILDING)
    ] = False
    rebuild: Annotated[bool, Flag("build finished cells again", group=BUILDING)] = False

    imports: Annotated[
        tuple[str, ...],
        Flag(
            "import this in the clean room (default: the wheel's packages and extension modules)",
            "MODULE",
            group=CHECKING,
        ),
    ] = field(default=(), name="import")
    skip_import: Annotated[bool, Flag("check only the wheel's files", group=CHECKING)] = False
    exclude: Annotated[
        tuple[str, ...], Flag("libraries that the user's machine supplies", "GLOB", group=CHECKING)
    ] = ()
    ignore: Annotated[
        tuple[str, ...], Flag("do not report findings with this code", "CODE[:GLOB]", group=CHECKING)
    ] = ()

    list_cache: Annotated[bool, Flag("list the toolchains and environments that are kept", group=CACHE)] = (
        False
    )
    prune_cache: Annotated[
        str | None,
        Flag("remove them: all, or those unused for an age such as 30d", "AGE", group=CACHE, bare="0"),
    ] = None
