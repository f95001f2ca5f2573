"""Finding an installed SDK, and asking it for its version."""

import glob
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from felloe.errors import Error
from felloe.globs import matches
from felloe.sdk.profile import Profile, VersionProbe, parse_sdk_spec
from felloe.text import decode_text

_SYSTEM_ROOTS = {Path("/"), Path("/usr"), Path("/usr/local")}

_PROBE_SECONDS = 30
_LARGEST_FILE = 8 << 20

# Runs in a child, so that a vendor's library can neither crash felloe nor stay loaded in it.
_CALL = """
import ctypes, os, sys
library, name, returns = sys.argv[1:]
# What the library itself prints is not the answer.
sys.stdout = open(os.dup(1), "w", encoding="utf-8", buffering=1)
os.dup2(2, 1)
function = getattr(ctypes.CDLL(library), name)
if returns == "string":
    function.restype = ctypes.c_char_p
    print(function().decode(errors="replace"))
elif returns == "int":
    print(function())
else:
    value = ctypes.c_int()
    if function(ctypes.byref(value)) == 0:
        print(value.value)
"""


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
        if self.is_wheel:
            return _version_in_wheel(self.profile.version, self.root)
        answer = first_answer(self.profile.version, self.root)
        return answer[1] if answer else None

    def _folders(self, patterns: Iterable[str]) -> list[Path]:
        folders: list[Path] = []
        for pattern in patterns:
            for match in sorted(glob.glob(pattern, root_dir=self.root)):
                folder = self.root / match
                if folder.is_dir() and folder not in folders:
                    folders.append(folder)
        return folders


def find_sdk(spec: str | os.PathLike[str] | Profile, path: str | os.PathLike[str] | None = None) -> Sdk:
    """Find the SDK of `PROFILE` or `PROFILE=PATH`, or raise an error that says where it was looked for."""
    if isinstance(spec, Profile):
        profile, given = spec, None
    else:
        profile, given = parse_sdk_spec(os.fspath(spec))
    sdk = locate(profile, given if path is None else path)
    if sdk is not None:
        return sdk
    looked = f" in {', '.join(profile.find.folders)}" if profile.find.folders else ""
    raise Error(f"{profile.label} was not found{looked}", how_to_name(profile))


def how_to_name(profile: Profile) -> str:
    """Return the hint that tells a user how to say where an SDK is."""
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
    names = []
    for pattern in profile.find.inner:
        names += glob.glob(pattern, root_dir=folder)
    newest_first = [(folder / name).resolve() for name in sorted(names, key=natural_order, reverse=True)]
    roots = [root for root in newest_first if _is_marked(profile, root)]
    in_use = [root for root in roots if libraries.resolve().is_relative_to(root)]
    return (in_use or roots or [folder])[0]


def natural_order(text: str) -> list[str]:
    """Return a sort key by which cuda-9 comes before cuda-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def first_answer(probes: Iterable[VersionProbe], root: Path) -> tuple[VersionProbe, str] | None:
    """The first probe that gives a version for the SDK in the folder `root`, and that version."""
    for probe in probes:
        version = _extract(probe, _answer(probe, root))
        if version:
            return probe, version
    return None


def describe_probe(probe: VersionProbe) -> str:
    """Return what a probe asks, for a message."""
    if probe.command:
        return f"the command `{' '.join(probe.command)}`"
    return f"the file {probe.file}" if probe.file else f"{probe.function} in {probe.library}"


def _answer(probe: VersionProbe, root: Path) -> bytes:
    if probe.command:
        program, *arguments = probe.command
        if "/" in program:
            program = str(root / program)
        return _output([program, *arguments])
    for match in sorted(glob.glob(probe.file or probe.library or "", root_dir=root)):
        if probe.function:
            return _output(
                [sys.executable, "-I", "-c", _CALL, str(root / match), probe.function, probe.returns]
            )
        try:
            with (root / match).open("rb") as file:
                return file.read(_LARGEST_FILE)
        except OSError:
            continue
    return b""


def _output(command: list[str]) -> bytes:
    import subprocess

    try:
        return subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_PROBE_SECONDS, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return b""


def _extract(probe: VersionProbe, answer: bytes) -> str | None:
    text = decode_text(answer, errors="replace")
    # To a pattern's `$` and `.`, a carriage return is part of the line.
    text = "\n".join(text.strip().splitlines())
    if not probe.patterns:
        return text.splitlines()[0].strip() if text else None
    parts: list[str] = []
    for pattern in probe.patterns:
        match = re.search(pattern, text, re.MULTILINE)
        if match is None:
            return None
        parts += filter(None, match.groups() or [match[0]])
    return ".".join(parts)


def _version_in_wheel(probes: Iterable[VersionProbe], path: Path) -> str:
    from felloe.wheel import Wheel

    with Wheel(path) as wheel:
        for probe in probes:
            for name, member in wheel.members.items():
                if not probe.file or not matches(name, f"**/{probe.file}"):
                    continue
                version = _extract(probe, member.reader().read(0, _LARGEST_FILE))
                if version:
                    return version
        return str(wheel.name.version)
