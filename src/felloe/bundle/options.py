"""The options of `felloe bundle`."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, cast

import msgspec
from msgspec.structs import replace

from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.globs import Patterns
from felloe.platforms import Platform
from felloe.rewrite import OUTPUT, RetagOptions
from felloe.settings import Flag, settings_of

WHERE = "where to look"
WHAT = "what to bundle"
RUN = "watching a run"
EDITS = "names and edits"
WINDOWS = "Windows wheels"
MACOS = "macOS wheels"


class PeerRules(msgspec.Struct, frozen=True, kw_only=True):
    """The ways in which another repair tool's command line can ask felloe to act as that tool does."""

    # Linux: whether a tag limits the x86-64 level, and whether a binary may be edited at all.
    checks_isa: bool = True
    may_edit_elf: bool = True
    # Windows: whether the DLLs that the wheel came with may get new names to import.
    may_edit_own_dlls: bool = True
    # Windows: start-up code runs where a comment says, and not at the top of each package.
    starts_up_at_marks: bool = False
    # macOS: a library whose path holds one of these is left out.
    excluded_texts: tuple[str, ...] = ()
    # macOS: the wheel's programs are not read.
    reads_libraries_only: bool = False
    only_warns_of_missing: bool = False
    checks_users_architectures: bool = False


class BundleOptions(RetagOptions, frozen=True, kw_only=True):
    """The options of `felloe bundle`."""

    COMMAND: ClassVar[str] = "bundle"

    sdk: Annotated[
        tuple[str, ...],
        Flag(
            "a built-in profile or a TOML file, and the SDK's folder or wheel", "PROFILE[=PATH]", group=WHERE
        ),
    ] = ()
    add_path: Annotated[
        tuple[str, ...], Flag("a further folder or wheel to take libraries from", "PATH", group=WHERE)
    ] = ()
    ldpaths: Annotated[
        str | None,
        Flag(
            "search these instead of LD_LIBRARY_PATH and the system's", "DIRS", group=WHERE, keep_empty=True
        ),
    ] = None
    provided_by: Annotated[
        tuple[str, ...],
        Flag(
            "rely on the libraries of this wheel, or of those in a folder or an environment",
            "WHEEL|DIR",
            group=WHERE,
        ),
    ] = ()
    require_sdk: Annotated[
        bool, Flag("copy none of the SDK's libraries, and require the vendor's wheels of them", group=WHERE)
    ] = False
    for_torch: Annotated[
        str | None,
        Flag(
            "the torch that it was built against: adds the label, the requirement and a check at import",
            "PYTHON|WHEEL",
            group=WHERE,
        ),
    ] = None

    include: Annotated[
        tuple[str, ...],
        Flag(
            "also bundle these libraries, data files or folders, in their place beside a library",
            "GLOB",
            group=WHAT,
            aliases=("--add-dll",),
        ),
    ] = ()
    set_env: Annotated[
        tuple[str, ...],
        Flag("bundle this file or folder, and point a library's variable at it", "NAME=PATH", group=WHAT),
    ] = ()
    share_env: Annotated[
        tuple[str, ...],
        Flag("set this variable under its usual name, for the whole process", "NAME", group=WHAT),
    ] = ()
    require_included: Annotated[bool, Flag("fail if an --include matches nothing", group=WHAT)] = True
    exclude: Annotated[
        tuple[str, ...], Flag("leave these to the user's machine", "GLOB", group=WHAT, aliases=("--no-dll",))
    ] = ()
    tree: Annotated[bool, Flag("embed the SDK's whole tree", group=WHAT)] = False
    tree_dir: Annotated[
        str | None, Flag("where the tree goes (default: PACKAGE/lib/SDK)", "DIR", group=WHAT)
    ] = None
    gpu: Annotated[
        tuple[str, ...],
        Flag("keep only this GPU's kernel data, and check that it is covered", "TARGET", group=WHAT),
    ] = ()
    slim: Annotated[bool, Flag("also drop other GPUs' code from the libraries; needs --gpu", group=WHAT)] = (
        False
    )

    imports: Annotated[
        tuple[str, ...],
        Flag("import this, bundle what the run uses, and run it again on the result", "MODULE", group=RUN),
    ] = msgspec.field(default=(), name="import")
    run: Annotated[
        tuple[str, ...], Flag("run this Python code too, after the imports", "CODE", group=RUN)
    ] = ()
    with_: Annotated[
        tuple[str, ...], Flag("wheels or an environment with what that code imports", "WHEEL|DIR", group=RUN)
    ] = msgspec.field(default=(), name="with")
    python: Annotated[
        str | None,
        Flag(
            "the interpreter to run, whose packages meet the requirements (default: felloe's own)",
            "EXE",
            group=RUN,
        ),
    ] = None
    timeout: Annotated[float, Flag("the time limit of each run", "SECONDS", group=RUN)] = 300

    mangle: Annotated[tuple[str, ...], Flag("give these libraries a hashed name", "GLOB", group=EDITS)] = ()
    no_mangle: Annotated[tuple[str, ...], Flag("keep these libraries' names", "GLOB", group=EDITS)] = ()
    no_mangle_all: Annotated[bool, Flag("keep every library's name", group=EDITS)] = False
    salt: Annotated[str, Flag("make hashed names differ from other wheels'", "TEXT", group=EDITS)] = ""
    lib_sdir: Annotated[
        str, Flag("libraries go to NAME + SUFFIX", "SUFFIX", short="-L", group=EDITS, keep_empty=True)
    ] = ".libs"
    namespace_pkg: Annotated[
        tuple[str, ...],
        Flag("a namespace package, whose __init__.py gets no start-up code", "NAME", group=EDITS),
    ] = ()
    strip: Annotated[bool, Flag("strip symbols from all but the SDK's files", group=EDITS)] = False
    runpath: Annotated[
        bool, Flag("write RUNPATH, which LD_LIBRARY_PATH overrides, instead of RPATH", group=EDITS)
    ] = False
    clear_execstack: Annotated[
        bool, Flag("take the executable stack from libraries that ask for one", group=EDITS)
    ] = False

    use_path: Annotated[
        bool, Flag("search PATH for DLLs too, last (default: only as `felloe repair`)", group=WINDOWS)
    ] = False
    include_symbols: Annotated[bool, Flag("also bundle the .pdb file beside each DLL", group=WINDOWS)] = False
    include_imports: Annotated[bool, Flag("also bundle the .lib file beside each DLL", group=WINDOWS)] = False

    require_archs: Annotated[
        str | None,
        Flag("fail unless modules and bundled libraries have these, as in arm64,x86_64", "LIST", group=MACOS),
    ] = None
    macos_target: Annotated[
        str | None,
        Flag(
            "the oldest macOS to run on, and to tag for (default: MACOSX_DEPLOYMENT_TARGET)",
            "VERSION",
            group=MACOS,
            aliases=("--require-target-macos-version",),
        ),
    ] = None
    executable_path: Annotated[
        str | None, Flag("what @executable_path stands for (default: Python's folder)", "DIR", group=MACOS)
    ] = None
    sanitize_rpaths: Annotated[bool, Flag("remove rpaths that lead outside the wheel", group=MACOS)] = True

    # AUDITWHEEL_PLAT applies only to a Linux wheel, so it is read once the wheel is open.
    plat: Annotated[
        str | None,
        Flag(
            "the platform tag to earn (default: AUDITWHEEL_PLAT, else the widest earned)", "TAG", group=OUTPUT
        ),
    ] = None
    only_plat: Annotated[bool, Flag("do not add a wider tag to --plat", group=OUTPUT)] = False
    no_update_tags: Annotated[bool, Flag("keep the wheel's platform tag", group=OUTPUT)] = False
    zip_compression_level: Annotated[
        int | None,
        Flag(
            "compress every file anew, at level 0 to 9",
            "LEVEL",
            short="-z",
            group=OUTPUT,
            env="AUDITWHEEL_ZIP_COMPRESSION_LEVEL",
        ),
    ] = None

    # No flag of felloe's sets these. The command makes them from other tools' flags.
    peer_rules: PeerRules = PeerRules()

    @classmethod
    def load(
        cls,
        *,
        recipe: str | os.PathLike[str] | None = None,
        project: str | os.PathLike[str] | None = None,
        **values: Any,
    ) -> Self:
        """Make the options as the command does, from settings that may hold other tools' flags."""
        if cls is BundleOptions:
            return cast(Self, RepairFlags.load(recipe=recipe, project=project, **values).translated())
        return super().load(recipe=recipe, project=project, **values)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slim and not self.gpu:
            raise SettingsError("--slim needs the GPUs to keep code for", "add --gpu, as in --gpu sm_90")
        if self.with_ and not (self.imports or self.run):
            raise SettingsError("--with serves only a run", "add --import or --run, or use --provided-by")
        self.variables()
        if self.require_sdk and self.tree:
            raise SettingsError("--tree copies the SDK, and --require-sdk leaves it out", "pass one of them")

    def variables(self) -> dict[str, str]:
        """Return the path that `--set-env` gives each variable."""
        paths = {}
        for value in self.set_env:
            name, _, path = value.partition("=")
            if not (name.isascii() and name.isidentifier() and path):
                raise SettingsError(f"--set-env is {value!r}", "write it like PROJ_DATA=../share/proj")
            paths[name] = path
        return paths


class GlobFlags(NamedTuple):
    """The flags whose globs should each match something."""

    included: Patterns
    excluded: Patterns
    mangle: Patterns
    no_mangle: Patterns


def parse_globs(options: BundleOptions, platform: Platform) -> GlobFlags:
    """Return the options' globs, which ignore case if the platform's file names do."""
    ignore_case = platform.target.system.ignores_case
    return GlobFlags(
        included=Patterns("--include", options.include, ignore_case),
        excluded=Patterns("--exclude", options.exclude, ignore_case),
        mangle=Patterns("--mangle", options.mangle, ignore_case),
        no_mangle=Patterns("--no-mangle", options.no_mangle, ignore_case),
    )


def flags_for_other_systems(options: BundleOptions, own_group: str) -> Iterator[Finding]:
    """Yield a note for each flag of macOS wheels that was given, unless that heading is `own_group`.

    It is no error, so that one table in pyproject.toml can serve a project's whole matrix.
    """
    if own_group == MACOS:
        return
    for setting in settings_of(type(options)):
        value = getattr(options, setting.name)
        if setting.flag.group == MACOS and value != setting.default:
            flag = f"--{setting.opposite_key}" if value is False else setting.long
            yield codes.FLAG_UNUSED.at("", f"{flag} is for {MACOS}, and had no effect on this one")


_NO_EFFECT = Flag("accepted for another tool's sake", hidden=True)


class RepairFlags(BundleOptions, frozen=True, kw_only=True):
    """All that the command accepts: felloe's own options, and other tools' flags, which --help leaves out.

    They are keys of `[tool.felloe.bundle]` too, so the library and the build backend read them as well.
    """

    # auditwheel's.
    disable_isa_ext_check: Annotated[bool, Flag("tag regardless of the x86-64 level", hidden=True)] = False
    patcher: Annotated[
        Literal["patchelf", "lief-patchelf", "none"] | None,
        Flag("with `none`, fail if an ELF file must be edited", env="AUDITWHEEL_PATCHER", hidden=True),
    ] = None
    allow_pure_python_wheel: Annotated[bool, _NO_EFFECT] = False

    # delvewheel's.
    ignore_existing: Annotated[
        bool, Flag("do not edit the wheel's own DLLs", aliases=("--ignore-in-wheel",), hidden=True)
    ] = False
    with_mangle: Annotated[bool, Flag("edit them in spite of --ignore-existing", hidden=True)] = False
    custom_patch: Annotated[bool, Flag("run the start-up code at `# delvewheel: patch`", hidden=True)] = False
    analyze_existing: Annotated[bool, _NO_EFFECT] = False
    analyze_existing_exes: Annotated[bool, _NO_EFFECT] = False
    no_diagnostic: Annotated[bool, _NO_EFFECT] = False
    extract_dir: Annotated[str | None, _NO_EFFECT] = None

    # delocate's.
    exclude_containing: Annotated[
        tuple[str, ...],
        Flag("leave out libraries whose path holds this text", "TEXT", short="-e", group=MACOS, hidden=True),
    ] = ()
    dylibs_only: Annotated[
        bool, Flag("look only at the wheel's .so and .dylib files", short="-d", group=MACOS, hidden=True)
    ] = False
    ignore_missing_dependencies: Annotated[
        bool, Flag("only warn of libraries that are not found", group=MACOS, hidden=True)
    ] = False
    check_archs: Annotated[
        bool,
        Flag("fail if a library lacks an architecture of its users", short="-k", group=MACOS, hidden=True),
    ] = False

    def translated(self) -> BundleOptions:
        """Return the options that these flags mean."""
        if self.with_mangle and not self.ignore_existing:
            raise SettingsError(
                "--with-mangle has no effect without --ignore-existing", "pass both, or neither"
            )
        if "" in self.exclude_containing:
            raise SettingsError("-e is empty, and would leave out every library", "give part of a path")
        rules = PeerRules(
            checks_isa=not self.disable_isa_ext_check,
            may_edit_elf=self.patcher != "none",
            may_edit_own_dlls=self.with_mangle or not self.ignore_existing,
            starts_up_at_marks=self.custom_patch,
            excluded_texts=self.exclude_containing,
            reads_libraries_only=self.dylibs_only,
            only_warns_of_missing=self.ignore_missing_dependencies,
            checks_users_architectures=self.check_archs,
        )
        return replace(self, peer_rules=rules)
