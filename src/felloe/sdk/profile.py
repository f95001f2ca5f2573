"""The schema of a profile, and reading one."""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from felloe.errors import SettingsError
from felloe.sdk.indexes import Install
from felloe.sdk.toolchain import Toolchain
from felloe.sdk.vendor_wheels import VendorWheel
from felloe.settings import Table, check_format, convert, read_toml
from felloe.spelling import did_you_mean

FORMAT = 1
_BUILT_IN = Path(__file__).with_name("profiles")

Globs = tuple[str, ...]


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


class Platform(Table, frozen=True):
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


class Gpu(Table, frozen=True):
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
    linux: Platform = field(default_factory=Platform)
    windows: Platform = field(default_factory=lambda: Platform(library_dirs=("bin",)))
    macos: Platform = field(default_factory=lambda: Platform(library_dirs=("lib",)))
    gpu: Gpu = field(default_factory=Gpu)
    toolchain: Toolchain = field(default_factory=Toolchain)
    install: Install = field(default_factory=Install)

    @property
    def label(self) -> str:
        return self.title or self.name

    def platform(self, system: str) -> Platform:
        """Return the SDK's layout on a system, which is empty if the profile has no table for that."""
        layout = getattr(self, system, None)
        return layout if isinstance(layout, Platform) else Platform(library_dirs=())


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
