"""Finding an installed SDK."""

import glob
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from felloe.errors import Error
from felloe.sdk.profile import Profile, parse_sdk_spec
from felloe.sdk.version import probe_version

_SYSTEM_ROOTS = {Path("/"), Path("/usr"), Path("/usr/local")}


@dataclass(frozen=True, kw_only=True)
class Sdk:
    """One copy of an SDK: a folder, or a wheel."""

    profile: Profile
    root: Path
    # How it was found, for messages: "--sdk", a variable's name, or "its usual folder".
    origin: str
    # The user chose this copy, so it must not be mixed with another.
    named: bool

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def is_wheel(self) -> bool:
        return self.root.is_file()

    @property
    def shares_root(self) -> bool:
        """The root is one of the system's, so being under it does not make a file the SDK's."""
        return self.root in _SYSTEM_ROOTS

    @cached_property
    def is_prefix(self) -> bool:
        """Whether the root is an environment, which other projects' packages are installed into too."""
        if (self.root / "conda-meta").is_dir() or (self.root / "pyvenv.cfg").is_file():
            return True
        return self.root.is_dir() and len(glob.glob("*.dist-info", root_dir=self.root)) > 1

    @property
    def include_dirs(self) -> list[Path]:
        return self._folders(self.profile.include_dirs)

    def library_dirs(self, system: str = "windows" if sys.platform == "win32" else "linux") -> list[Path]:
        return self._folders(self.profile.platform(system).library_dirs)

    def version(self) -> str | None:
        """The answer of the profile's first probe that gives one."""
        return probe_version(self.profile.version, self.root)

    def _folders(self, patterns: Iterable[str]) -> list[Path]:
        found = (
            self.root / match
            for pattern in patterns
            for match in sorted(glob.glob(pattern, root_dir=self.root))
        )
        return list(dict.fromkeys(path for path in found if path.is_dir()))


def find_sdk(spec: str | os.PathLike[str] | Profile, path: str | os.PathLike[str] | None = None) -> Sdk:
    """Find the SDK of `PROFILE` or `PROFILE=PATH`, or raise an error that says where it was looked for."""
    profile, given = (spec, None) if isinstance(spec, Profile) else parse_sdk_spec(os.fspath(spec))
    if sdk := locate(profile, given if path is None else path):
        return sdk
    looked = f" in {', '.join(profile.find.folders)}" if profile.find.folders else ""
    raise Error(f"{profile.label} was not found{looked}", how_to_name(profile))


def how_to_name(profile: Profile) -> str:
    variable = f", or set {profile.find.variables[0]}" if profile.find.variables else ""
    return f"pass --sdk {profile.name}=PATH{variable}"


def locate(profile: Profile, path: str | os.PathLike[str] | None = None) -> Sdk | None:
    """Look in `path`, else the profile's variables, else its usual folders, newest first."""
    if path is not None:
        return _named(profile, os.fspath(path), "--sdk")
    for variable in profile.find.variables:
        value = os.environ.get(variable)
        if value:
            return _named(profile, value, variable)
    for pattern in profile.find.folders:
        for folder in sorted(glob.glob(os.path.expanduser(pattern)), key=natural_order, reverse=True):
            root = _real_root(profile, Path(folder).resolve())
            if _is_marked(profile, root):
                return Sdk(profile=profile, root=root, origin="its usual folder", named=False)
    return None


def _named(profile: Profile, path: str, origin: str) -> Sdk:
    root = Path(path).expanduser().resolve()
    if not (root.is_dir() or (root.is_file() and root.suffix == ".whl")):
        problem = "is neither a folder nor a wheel" if root.exists() else "does not exist"
        raise Error(f"{path}, which {origin} gives for {profile.label}, {problem}", f"correct {origin}")
    return Sdk(profile=profile, root=_real_root(profile, root), origin=origin, named=True)


def _is_marked(profile: Profile, folder: Path) -> bool:
    markers = profile.find.markers
    return folder.is_dir() and (not markers or any(glob.glob(marker, root_dir=folder) for marker in markers))


def _real_root(profile: Profile, folder: Path) -> Path:
    """Return the subfolder that holds the SDK, where `folder` holds only links into it."""
    libraries = folder / "lib"
    if not folder.is_dir() or (libraries.is_dir() and not libraries.is_symlink()):
        return folder
    names = [name for pattern in profile.find.inner for name in glob.glob(pattern, root_dir=folder)]
    newest_first = [(folder / name).resolve() for name in sorted(names, key=natural_order, reverse=True)]
    roots = [root for root in newest_first if _is_marked(profile, root)]
    in_use = [root for root in roots if libraries.resolve().is_relative_to(root)]
    return (in_use or roots or [folder])[0]


def natural_order(text: str) -> list[str]:
    """Return a sort key by which cuda-9 comes before cuda-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]
