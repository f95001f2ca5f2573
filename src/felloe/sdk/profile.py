"""The schema of a profile, reading one, and filling the placeholders in its text."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, field

from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.sdk.install_table import Install
from felloe.settings import Table, check_format, convert, read_toml
from felloe.spelling import did_you_mean

Words = tuple[str, ...]


class DeviceCompiler(Table, frozen=True):
    """The SDK's own compiler, for sources that hold device code."""

    suffixes: Words = ()
    # Globs under the SDK's root. The first that matches is run.
    compiler: Words = ()
    # Begins the hint when no copy of the SDK has the compiler.
    how_to_install: str = ""
    # Globs of the programs and device libraries that it uses in turn. They are part of its identity.
    tools: Words = ()
    flags: Words = ()
    # Repeated for each target. For sm_90a, {target} is "sm_90a" and {number} is "90a".
    target_flags: Words = ()
    # How it is told the host compiler, {compiler}, and how it is given a {flag} meant for that.
    host_compiler_flags: Words = ()
    host_flag: str = "{flag}"
    # Makes it list the headers it read, in make's syntax: into {file}, or else on standard output.
    dependency_flags: Words = ("-MD", "-MF", "{file}")
    # Makes it print the folders that it searches for headers, as GCC does, when given an empty source.
    search_flags: Words = ("-M", "-v")
    # A regular expression for the flags that make device code relocatable, so that it needs its own link.
    relocatable: str = ""
    # They make it link the device code of objects into one more object, which may hold their host code too.
    link_flags: Words = ()
    link_holds_host_code: bool = False
    # What the host's linker then needs besides.
    linked_libraries: Words = ()
    # Set while it runs. {root} is the SDK's root.
    environment: dict[str, str] = field(default_factory=dict)


class Fetch(Table, frozen=True):
    """Where `felloe run` gets some releases of the SDK. In a package, {version} is one such as 13.0."""

    # Major releases. Empty for any.
    releases: Words = ()
    source: Literal["wheels", "conda"] = "wheels"
    # The compiler and the runtime.
    packages: Words = ()
    # What holds `headers`, for a torch that did not bring those.
    libraries: Words = ()


class Toolchain(Table, frozen=True):
    """What host code needs in order to use the SDK."""

    # Globs under site-packages: the SDK's root, when it is installed from wheels.
    wheel_roots: Words = ()
    defines: Words = ()
    # Names as for -l. Each is linked if this copy of the SDK has it and the code uses it.
    libraries: Words = ()
    compile_flags: Words = ()
    link_flags: Words = ()
    # Environment variables that change what the SDK's tools produce.
    variables: Words = ()
    device: DeviceCompiler = field(default_factory=DeviceCompiler)
    # The headers of the SDK's libraries that torch's own include.
    headers: Words = ()
    # Wheels that work together only if all are of one minor release: the compiler first, the runtime last.
    matched_wheels: Words = ()
    fetch: tuple[Fetch, ...] = ()


# The parsers of requirements are slow to import, and most runs need none.
if TYPE_CHECKING:
    from felloe.requirements import Dependency

FORMAT = 1
_BUILT_IN = Path(__file__).with_name("profiles")

Globs = tuple[str, ...]


class VendorWheel(Table, frozen=True):
    """One project that holds some of the libraries of one major release of an SDK."""

    project: str
    # The SDK's major release. A library may have the same name in two of them.
    release: str
    # The project's versions that belong to that release.
    versions: str
    # What to require to get the project, if not the project itself.
    require: str = ""
    # The projects of this table that it requires.
    requires: tuple[str, ...] = ()
    # Meta-packages that install it. Any one of the extras that are listed is enough.
    through: tuple[str, ...] = ()
    # The frameworks whose builds for this SDK bring its libraries along.
    frameworks: tuple[str, ...] = ()
    # The libraries of this table that its own link to, and globs of those that they open and cannot find.
    needs: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    # From a folder below site-packages to globs of the libraries in it.
    linux: dict[str, tuple[str, ...]] = field(default_factory=dict)
    windows: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for folder in (*self.linux, *self.windows):
            if {"", ".", ".."} & set(folder.split("/")) or {"\\", ":"} & set(folder):
                raise ValueError(f"{folder!r} is not a folder below site-packages, such as 'acme/lib'")

    def folders(self, system: str) -> dict[str, tuple[str, ...]]:
        """Return the project's folders on a system, with globs of the libraries in each."""
        return {"linux": self.linux, "windows": self.windows}.get(system, {})

    def folder_of(self, library: str, system: str) -> str | None:
        """Return the folder in which the project holds a library, if it does."""
        for folder, globs in self.folders(system).items():
            if matches_any(library, globs, ignore_case=system == "windows"):
                return folder
        return None

    def is_installed_by(self, dependency: "Dependency") -> bool:
        """Whether a requirement names the project, or a meta-package that installs it."""
        from felloe.requirements import parse_dependency, ranges_overlap

        if dependency.project == parse_dependency(self.project).project:
            return True
        for meta in map(parse_dependency, self.through):
            has_extra = not meta.extras or bool(dependency.extras & meta.extras)
            is_named = meta.project == dependency.project
            if is_named and has_extra and ranges_overlap(meta.specifier, dependency.specifier):
                return True
        return False


class Find(Table, frozen=True):
    """Where an installed SDK is looked for. A folder counts if it holds one of `markers`."""

    variables: tuple[str, ...] = ()
    folders: Globs = ()
    markers: Globs = ()
    # Subfolders, one for each release, that the folder's own links lead into.
    inner: Globs = ()


class VersionProbe(Table, frozen=True):
    """One place that may state the SDK's version: a file, a command, or a function in a library."""

    file: str | None = None
    command: tuple[str, ...] = ()
    library: str | None = None
    function: str | None = None
    returns: Literal["string", "int", "int-out"] = "string"
    # Each pattern's groups are parts of the version, joined by dots. With none, the first line is taken.
    patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if [bool(self.file), bool(self.command), bool(self.library)].count(True) != 1:
            raise ValueError("Give exactly one of `file`, `command` and `library`")
        if bool(self.library) != bool(self.function):
            raise ValueError("`library` and `function` go together")
        for pattern in self.patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"The pattern {pattern!r} is not a regular expression: {error}") from None


class Companion(Table, frozen=True):
    """What a library needs at run time that its header does not declare."""

    library: str
    opens: Globs = ()
    may_open: Globs = ()
    # Relative to the library's folder. Each glob of `data` must match a file.
    data: Globs = ()
    optional_data: Globs = ()
    # Libraries and programs, also relative to that folder, that come along if their needs can be met.
    plugins: Globs = ()
    # From a variable that it reads to a file or folder, also relative to that folder, which comes along.
    set_env: dict[str, str] = field(default_factory=dict)


class SdkLayout(Table, frozen=True):
    """The SDK's layout on one operating system."""

    library_dirs: Globs = ("lib", "lib64")
    libraries: Globs = ()
    add_ons: Globs = ()
    driver: Globs = ()
    stubs: Globs = ()
    one_per_process: Globs = ()
    companions: tuple[Companion, ...] = ()
    tree_exclude: Globs = ()
    # A module that a package imports and whose `initialize()` it calls before it loads its libraries.
    start_up_hook: str | None = None
    oldest_driver: dict[str, str] = field(default_factory=dict)


class GpuTable(Table, frozen=True):
    """How the vendor names GPU targets."""

    # Targets that are this vendor's.
    targets: Globs = ()
    # The rules by which code runs on a GPU. Without it, the form of a target's name decides.
    scheme: Literal["cuda", "amdgpu", "ordered", "exact"] | None = None
    # Finds a target or family in the path of a kernel data file.
    name_pattern: str | None = None
    # A generic target or family, and the targets that can use its code.
    families: dict[str, Globs] = field(default_factory=dict)
    # Each GPU that exists, and the names that it is sold under.
    products: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Words that say nothing of a product's target, such as "PCIe".
    ignored_words: tuple[str, ...] = ()
    # Words that people may leave out of a name, and that tell products apart if they do not.
    optional_words: tuple[str, ...] = ()
    # Files that carry device code apart from the libraries. No GPU reads one that is named after another.
    kernel_data: Globs = ()
    # As `kernel_data`, but a GPU that has no such file works without it.
    tuning_data: Globs = ()
    # Globs of libraries and kernel data that serve one feature, each with that feature.
    features: dict[str, str] = field(default_factory=dict)
    # `slim` then leaves the vendor's libraries and wheels alone, except the files named in `changeable`.
    license_forbids_changes: bool = False
    changeable: Globs = ()

    def __post_init__(self) -> None:
        try:
            re.compile(self.name_pattern or "")
        except re.error as error:
            raise ValueError(f"`name-pattern` is not a regular expression: {error}") from None


class Profile(Table, frozen=True):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9]+([._-][a-z0-9]+)*$")]
    format: int = FORMAT
    title: str = ""
    find: Find = field(default_factory=Find)
    version: tuple[VersionProbe, ...] = ()
    include_dirs: Globs = ("include",)
    # The projects whose wheels supply the SDK's libraries.
    packages: Globs = ()
    wheels: tuple[VendorWheel, ...] = ()
    licenses: Globs = ()
    not_redistributable: Globs = ()
    linux: SdkLayout = field(default_factory=SdkLayout)
    windows: SdkLayout = field(default_factory=lambda: SdkLayout(library_dirs=("bin",)))
    macos: SdkLayout = field(default_factory=lambda: SdkLayout(library_dirs=("lib",)))
    gpu: GpuTable = field(default_factory=GpuTable)
    toolchain: Toolchain = field(default_factory=Toolchain)
    install: Install = field(default_factory=Install)

    def releases_with(self, library: str) -> set[str]:
        """Return the SDK's major releases that have a Linux library of this name, as far as is known."""
        return {row.release for row in self.wheels if row.folder_of(library, "linux")}

    @property
    def label(self) -> str:
        return self.title or self.name

    def platform(self, system: str) -> SdkLayout:
        """Return the SDK's layout on a system, which is empty if the profile has no table for that."""
        layout = getattr(self, system, None)
        return layout if isinstance(layout, SdkLayout) else SdkLayout(library_dirs=())


def load_profile(name_or_file: str | os.PathLike[str]) -> Profile:
    """Read the built-in profile of that name, or a user's TOML file."""
    name = os.fspath(name_or_file)
    if name in _built_in_names():
        return _read_built_in(name)
    if Path(name).is_dir() or name.endswith(".whl"):
        raise SettingsError(f"{name} is not a profile", f"say whose SDK it is: write PROFILE={name}")
    if not Path(name).is_file():
        raise SettingsError(
            f"{name!r} is neither a built-in profile nor a file", did_you_mean(name, _built_in_names())
        )
    table = read_toml(Path(name))
    check_format(table, FORMAT, name)
    return convert(table, Profile, name)


def split_sdk_spec(spec: str) -> tuple[str, str | None]:
    """Split a value of `--sdk`, `PROFILE[=PATH]`, into the profile's name or file, and the path."""
    # A profile's file may have `=` in its own name.
    if os.path.isfile(spec):
        return spec, None
    profile, _, path = spec.partition("=")
    return profile, path or None


def parse_sdk_spec(spec: str) -> tuple[Profile, str | None]:
    """Read the profile that a value of `--sdk` names, and return it with the path, if there is one."""
    profile, path = split_sdk_spec(spec)
    return load_profile(profile), path


def all_profiles(own: Iterable[Profile] = ()) -> list[Profile]:
    """Return a user's own profiles, and then the built-in ones that none of them replaces by name."""
    by_name = {profile.name: profile for profile in own}
    for profile in built_in_profiles():
        by_name.setdefault(profile.name, profile)
    return list(by_name.values())


def built_in_profiles() -> list[Profile]:
    """Return the profiles that come with felloe."""
    return [_read_built_in(name) for name in _built_in_names()]


def _built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


@cache
def _read_built_in(name: str) -> Profile:
    table = read_toml(_BUILT_IN / f"{name}.toml")
    # The tables of a vendor's wheels and products are long, so each has a file of its own.
    wheels = _BUILT_IN / "wheels" / f"{name}.toml"
    if wheels.is_file():
        table |= read_toml(wheels)
    products = _BUILT_IN / "products" / f"{name}.toml"
    if products.is_file():
        table["gpu"] |= read_toml(products)["gpu"]
    return convert(table, Profile, f"the built-in profile {name}")


def fill(template: str, values: Mapping[str, object], key: str) -> str:
    """Replace each `{name}`. `{{` and `}}` give one brace; `${NAME}` and other braces stay as they are."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        if match[1] not in values:
            raise SettingsError(
                f"{key} has the placeholder {match[0]}, which has no value here",
                did_you_mean(match[1], values),
            )
        return str(values[match[1]])

    return re.sub(r"\{\{|\}\}|(?<!\$)\{([A-Za-z_][\w-]*)\}", value, template)
