"""Building against an SDK: finding the copy to compile with, and the flags that its profile gives."""

import glob
import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from felloe.cache import cache_folder
from felloe.errors import Error, SettingsError
from felloe.globs import matches_any
from felloe.sdk.locating import Sdk, find_sdk, how_to_name, natural_order
from felloe.sdk.profile import Profile, built_in_profiles, fill, parse_sdk_spec

# In felloe's cache. `felloe run` puts each copy that it fetches into a folder PROFILE-VERSION-HASH there.
TOOLCHAINS = "toolchains-v1"
# Written last into such a folder.
COMPLETE = ".felloe-complete"


class Framework(Protocol):
    """An installed framework, such as torch, whose SDK an extension must share."""

    @property
    def root(self) -> Path:
        """The folder of its package."""

    @property
    def version(self) -> str:
        """Its own version."""

    @property
    def sdk_name(self) -> str | None:
        """The profile of the SDK that it was built with, if any."""

    @property
    def sdk_version(self) -> str | None:
        """The version of that SDK."""


class Lookups:
    """Answers the search's questions about this machine. The JIT extends it, to note what was asked."""

    def variable(self, name: str) -> str | None:
        """Return the value of an environment variable, or None if it is unset or empty."""
        return os.environ.get(name) or None

    def program(self, name: str) -> str | None:
        """Return the path of a program on PATH."""
        return shutil.which(name)

    def matches(self, root: Path, patterns: Iterable[str]) -> list[Path]:
        """Return what the globs match under `root`, in the order of the globs."""
        return [root / name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=root))]

    def version(self, sdk: Sdk) -> str | None:
        """Return the version of one copy of an SDK."""
        return sdk.version()


@dataclass(frozen=True, slots=True, kw_only=True)
class BuildSdk:
    """An SDK as a compiler sees it: one copy, completed by the wheels that torch brought."""

    sdk: Sdk
    # nvcc or hipcc. None if this copy can serve host code only.
    compiler: Path | None
    # The copy's own come first, since they go with its compiler.
    include_dirs: tuple[Path, ...]
    # Those of torch's wheels come first, since a process with torch has loaded their libraries.
    # The system's folders are left out: if named, they would outrank every other copy of every library.
    library_dirs: tuple[Path, ...]
    # Says so, if this copy's major version is not the one that torch was built with.
    mismatch: str | None = None

    @property
    def run_time_dirs(self) -> list[Path]:
        """The folders to search at run time, which are those without stubs."""
        return [folder for folder in self.library_dirs if not holds_stubs(self.sdk, folder)]

    @property
    def clang(self) -> Path | None:
        """The newest Clang among the device compiler's tools, if it has one."""
        for pattern in self.sdk.profile.toolchain.device.tools:
            found = [path for path in self.sdk.root.glob(pattern) if path.name.startswith("clang++")]
            if found:
                return max(found, key=lambda path: natural_order(path.name))
        return None

    def require_compiler(self) -> Path:
        """Return the device compiler, or raise an error that says how to get one."""
        if self.compiler is not None:
            return self.compiler
        profile = self.sdk.profile
        device = profile.toolchain.device
        raise Error(
            f"{profile.label} in {self.sdk.root} has no device compiler: "
            f"looked for {', '.join(device.compiler)}",
            f"{device.how_to_install or 'install it'}, or name a complete SDK with sdk='{profile.name}=PATH'",
        )

    def library_file(self, name: str) -> str | None:
        """Return the file name to give to `-l:` for a library named as for -l, if the SDK has it."""
        return library_file(name, [*self.library_dirs, *self.sdk.library_dirs()])

    def missing_links(self) -> dict[str, Path]:
        """Return the links that `-lNAME` needs and wheels cannot hold, such as libcublas.so, with targets.

        Make them in a folder of the build's own, and name that folder last with -L.
        """
        links: dict[str, Path] = {}
        for folder in self.library_dirs:
            for path in sorted(folder.glob("lib*.so.*"), key=lambda found: len(found.name)):
                link = path.name.partition(".so.")[0] + ".so"
                if not (folder / link).exists():
                    links.setdefault(link, path)
        return links


def profile_for_source(suffix: str, torch: Framework | None = None) -> Profile | None:
    """Return the built-in profile whose compiler takes sources with that suffix, such as ".cu".

    Where two take it, torch's SDK decides, and without one the profile that lists it first.
    """
    takers = [profile for profile in built_in_profiles() if suffix in profile.toolchain.device.suffixes]
    for profile in takers:
        if torch is not None and profile.name == torch.sdk_name:
            return profile
    return min(takers, key=lambda profile: profile.toolchain.device.suffixes.index(suffix), default=None)


def find_build_sdk(
    spec: str | Profile | Sdk, torch: Framework | None = None, lookups: Lookups | None = None
) -> BuildSdk:
    """Find the SDK of `PROFILE` or `PROFILE=PATH` to compile with, against `torch` if one is given.

    A copy that the user named, with a path or a variable, is always taken. Otherwise the candidates are
    the wheels beside torch, the compiler on PATH, the active conda environment, the profile's usual
    folders, and what `felloe run` has fetched. The first is taken that has a compiler and
    torch's major version.
    """
    lookups = lookups or Lookups()
    if isinstance(spec, Sdk):
        return _complete(spec, torch, lookups)
    profile, path = parse_sdk_spec(spec) if isinstance(spec, str) else (spec, None)
    if path is not None or any(lookups.variable(name) for name in profile.find.variables):
        return _complete(_conda_prefix(find_sdk(profile, path), lookups), torch, lookups)
    found = []
    for sdk in _candidates(profile, torch, lookups):
        candidate = _complete(sdk, torch, lookups)
        lacks_compiler = candidate.compiler is None and bool(profile.toolchain.device.compiler)
        if not lacks_compiler and candidate.mismatch is None:
            return candidate
        found.append(candidate)
    if found:
        return min(found, key=lambda candidate: candidate.compiler is None)
    looked = f" in {', '.join(profile.find.folders)}" if profile.find.folders else ""
    install = profile.toolchain.device.how_to_install
    hint = f"{install}, or {how_to_name(profile)}" if install else how_to_name(profile)
    raise Error(f"{profile.label} was not found{looked}", hint)


def installed_build_sdks(profile: Profile, torch: Framework) -> Iterator[BuildSdk]:
    """Yield each installed copy of an SDK that has a compiler, and first those that a variable names."""
    lookups = Lookups()
    named = []
    for name in profile.find.variables:
        folder = lookups.variable(name)
        if folder is not None and os.path.isdir(folder):
            named.append(replace(_conda_prefix(find_sdk(profile, folder), lookups), origin=name))
    seen = set()
    for sdk in (*named, *_installed(profile, torch, lookups)):
        if sdk.root not in seen and lookups.matches(sdk.root, profile.toolchain.device.compiler):
            seen.add(sdk.root)
            yield _complete(sdk, torch, lookups)


def fetched_build_sdk(profile: Profile, folder: Path, torch: Framework) -> BuildSdk:
    """Return the copy of an SDK that `felloe run` has put into `folder`."""
    lookups = Lookups()
    return _complete(_fetched_into(profile, folder, lookups), torch, lookups)


def _candidates(profile: Profile, torch: Framework | None, lookups: Lookups) -> Iterator[Sdk]:
    yield from _installed(profile, torch, lookups)
    numbers = (torch.sdk_version or "").split(".") if torch and torch.sdk_name == profile.name else []
    versions = [".".join(numbers[:2]), f"{numbers[0]}.*"] if numbers else ["*"]
    patterns = [f"{profile.name}-{version}-*/{COMPLETE}" for version in versions]
    for marker in lookups.matches(cache_folder(TOOLCHAINS), patterns):
        yield _fetched_into(profile, marker.parent, lookups)


def _installed(profile: Profile, torch: Framework | None, lookups: Lookups) -> Iterator[Sdk]:
    yield from _wheels(profile, torch, lookups)
    for root, origin in _other_roots(profile, lookups):
        markers = profile.find.markers
        if root.is_dir() and (not markers or lookups.matches(root, markers)):
            yield Sdk(profile=profile, root=root.resolve(), origin=origin, named=False)


def _fetched_into(profile: Profile, folder: Path, lookups: Lookups) -> Sdk:
    in_environment = [f"lib/python*/site-packages/{root}" for root in profile.toolchain.wheel_roots]
    roots = lookups.matches(folder, in_environment) or [folder]
    return Sdk(profile=profile, root=roots[0].resolve(), origin="`felloe run`", named=False)


def _other_roots(profile: Profile, lookups: Lookups) -> Iterator[tuple[Path, str]]:
    # Without markers, any folder with a program of that name would pass for the SDK.
    if profile.find.markers and profile.toolchain.device.compiler:
        name = os.path.basename(profile.toolchain.device.compiler[0])
        program = lookups.program(name)
        if program is not None:
            yield Path(program).resolve().parent.parent, f"the {name} on PATH"
        conda = lookups.variable("CONDA_PREFIX")
        if conda is not None:
            yield Path(conda), "CONDA_PREFIX"
    for pattern in profile.find.folders:
        folders = lookups.matches(Path("/"), [os.path.abspath(os.path.expanduser(pattern))])
        for folder in sorted(folders, key=lambda path: natural_order(str(path)), reverse=True):
            yield folder, "its usual folder"


def _wheels(profile: Profile, torch: Framework | None, lookups: Lookups) -> Iterator[Sdk]:
    site_packages = torch.root.parent if torch else Path(sysconfig.get_path("purelib"))
    for root in lookups.matches(site_packages, profile.toolchain.wheel_roots):
        if lookups.matches(root, profile.find.markers):
            yield Sdk(profile=profile, root=root.resolve(), origin="its wheels", named=False)


def _conda_prefix(sdk: Sdk, lookups: Lookups) -> Sdk:
    """Go up from conda's `targets/ARCH`, which users often name. Its compiler works only from the prefix."""
    prefix = sdk.root.parent.parent
    if sdk.root.parent.name == "targets" and lookups.matches(prefix, sdk.profile.toolchain.device.compiler):
        return replace(sdk, root=prefix)
    return sdk


def _complete(sdk: Sdk, torch: Framework | None, lookups: Lookups) -> BuildSdk:
    if sdk.is_wheel:
        raise SettingsError(
            f"{sdk.root} is a wheel, which a compiler cannot read", "install it, and name its folder"
        )
    profile = sdk.profile
    is_torchs = torch is not None and torch.sdk_name == profile.name
    major = _major(torch.sdk_version) if torch and is_torchs else None
    compilers = _of_major(lookups.matches(sdk.root, profile.toolchain.device.compiler), sdk, major)
    include_dirs, library_dirs = _folders(sdk, major, lookups)
    mismatch = None
    if torch and is_torchs:
        version = lookups.version(sdk)
        if version is not None and _major(version) != major and sdk.origin != "its wheels":
            mismatch = (
                f"{profile.label} in {sdk.root} is version {version}, "
                f"but torch {torch.version} was built with {torch.sdk_version}"
            )
        wheels = next(_wheels(profile, torch, lookups), None)
        if wheels is not None and mismatch is None:
            more_include_dirs, more_library_dirs = _folders(wheels, major, lookups)
            include_dirs = include_dirs + more_include_dirs
            library_dirs = more_library_dirs + library_dirs
    return BuildSdk(
        sdk=sdk,
        compiler=compilers[0] if compilers else None,
        include_dirs=_distinct(include_dirs),
        library_dirs=_distinct(library_dirs),
        mismatch=mismatch,
    )


def _folders(sdk: Sdk, major: str | None, lookups: Lookups) -> tuple[list[Path], list[Path]]:
    """Return one copy's folders of headers and of libraries."""
    include_dirs = [path for path in lookups.matches(sdk.root, sdk.profile.include_dirs) if path.is_dir()]
    # Asked so that the JIT notes what the next line looks at.
    lookups.matches(sdk.root, sdk.profile.linux.library_dirs)
    return _of_major(include_dirs, sdk, major), _of_major(_own_library_dirs(sdk), sdk, major)


def _of_major(paths: list[Path], sdk: Sdk, major: str | None) -> list[Path]:
    """Leave out `nvidia/cu13` for a torch of CUDA 12: one environment can hold the wheels of both."""
    kept = []
    for path in paths:
        versioned = re.match(r"/nvidia/cu(\d+)/", path.as_posix().removeprefix(sdk.root.as_posix()))
        if major is None or versioned is None or versioned[1] == major:
            kept.append(path)
    return kept


def _major(version: str | None) -> str | None:
    return version.partition(".")[0] if version else None


def _distinct(folders: Iterable[Path]) -> tuple[Path, ...]:
    """Keep the first name of each folder. A toolkit has several for most."""
    by_target: dict[Path, Path] = {}
    for folder in folders:
        by_target.setdefault(folder.resolve(), folder)
    return tuple(by_target.values())


def filled(sdk: Sdk, templates: Iterable[str], **values: str) -> list[str]:
    """Return words of the `[toolchain]` table with {root} and the placeholders in `values` filled."""
    key = f"[toolchain] in the profile {sdk.name}"
    return [fill(template, {"root": sdk.root, **values}, key) for template in templates]


def defines(sdk: Sdk) -> list[str]:
    """Return the -D flags that code needs in order to use the SDK."""
    return [f"-D{define}" for define in sdk.profile.toolchain.defines]


def compile_flags(sdk: Sdk) -> list[str]:
    """Return the SDK's other flags for the host compiler."""
    return filled(sdk, sdk.profile.toolchain.compile_flags)


def link_flags(sdk: Sdk) -> list[str]:
    """Return the SDK's flags for the linker."""
    return filled(sdk, sdk.profile.toolchain.link_flags)


def library_file(name: str, folders: Iterable[Path]) -> str | None:
    """Return the file name to give to `-l:`. An SDK installed from wheels has no unversioned links."""
    for folder in folders:
        for ending in (".so", ".so.*", ".a"):
            if found := glob.glob(f"lib{glob.escape(name)}{ending}", root_dir=folder):
                return min(found, key=len)
    return None


def _own_library_dirs(sdk: Sdk) -> list[Path]:
    """Return the SDK's folders of libraries, less the system's, which would outrank every other copy."""
    system = ("/usr/lib", "/lib") if sdk.shares_root else ()
    return [folder for folder in sdk.library_dirs() if not str(folder).startswith(system)]


def holds_stubs(sdk: Sdk | None, folder: Path) -> bool:
    """Return whether a folder's libraries are for linking only, and so must stay out of a search path."""
    return sdk is not None and matches_any(f"{folder}/lib.so".lstrip("/"), sdk.profile.linux.stubs)
