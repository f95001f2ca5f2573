"""Writing a new project from a template, whole or not at all.

A template is a folder of files. In their names and text, each of a few words is replaced. A line that
starts with a condition, such as `@cuda ` or `@stable `, is kept only in such a project.
"""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

import tomli_w
from packaging.version import Version

from felloe.backend.project.config import check_device_name, extension_package
from felloe.backend.project.resolved import GPU_LANGUAGES
from felloe.errors import Error, SettingsError
from felloe.pytorch import TorchBuild, find_torch
from felloe.pytorch.stable_abi import series_of
from felloe.sdk import load_profile
from felloe.settings import Flag, Options
from felloe.text import read_text

# A new project asks for this torch where none is installed.
TESTED_TORCH = Version("2.13.0")
# The first release with all that the extension's op needs.
TEMPLATE_STABLE_ABI = Version("2.10")
# Later releases have their compiler in wheels, which `felloe build` fetches.
_LAST_ROCM_IN_AN_IMAGE = Version("7.2")
# The CI file names these where the installed torch was not built with the SDK.
_DEFAULT_SDK_VERSIONS = {"cuda": "13.0", "rocm": "7.2"}

_TEMPLATES = Path(__file__).with_name("template")
_CONDITION = re.compile(r"@(gpu|cpu|image|cuda|rocm|sdk|nosdk|stable|cxx)(?: |$)")

_STAGING = ".felloe-new."
# It makes a folder a project, so it arrives once all else has.
_LAST = "pyproject.toml"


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
    cxx_abi: Annotated[
        bool,
        Flag("use torch's C++ interface and not its stable ABI, so each torch needs its own wheel"),
    ] = False


@dataclass(frozen=True, slots=True)
class _Template:
    folders: list[str]
    words: dict[str, str]
    conditions: set[str]


def new_project(
    folder: str | os.PathLike[str],
    device: str | None = None,
    *,
    extension: str | None = None,
    sdk: str | os.PathLike[str] | None = None,
    cxx_abi: bool = False,
) -> list[Path]:
    """Write a project into `folder`, which must be new or empty, and return its files.

    With `extension`, it is a package of that name with one custom op. With `device`, it is the backend
    `torch_<device>`. `sdk` is a built-in profile's name, or a profile's file, which is copied in.
    An extension keeps to torch's stable ABI, unless `cxx_abi` is set or the installed torch is too old.
    """
    torch = installed_torch()
    if extension is not None and device is not None:
        raise SettingsError("a project is an extension or a device backend, not both", "give one of the two")
    if extension is not None:
        template = _extension_template(extension, sdk, torch, is_stable=not cxx_abi and has_stable_abi(torch))
    elif device is not None:
        check_device_name(device, torch.root if torch else None)
        template = _Template(["device"], {"acme": device, "ACME": device.upper()}, set())
    else:
        raise SettingsError(
            "the project has no name", "give --extension myops for custom ops, or --device acme for a device"
        )

    version = Version(torch.version) if torch else TESTED_TORCH
    template.words["@TORCH@"] = version.public
    template.words["@TORCH_SERIES@"] = f"{version.major}.{version.minor}"
    files = {}
    if sdk is not None:
        profile = load_profile(sdk)
        setting = profile.name
        if os.path.isfile(sdk):
            setting = f"{profile.name}-sdk.toml" if Path(sdk).name == "pyproject.toml" else Path(sdk).name
            files[setting] = read_text(Path(sdk))
        template.words["@SDK_SETTING@"] = tomli_w.dumps({"sdk": setting}).strip()
    template.conditions.add("nosdk" if sdk is None else "sdk")
    files |= _render(template)

    target = Path(folder)
    try:
        _write_folder(target.resolve(), files)
    except OSError as error:
        raise Error(
            f"cannot write {target}: {error.strerror}",
            "name a folder that you may write to, on a disk with room",
        ) from error
    return [target / name for name in files]


def installed_torch() -> TorchBuild | None:
    """Return the torch that a new project will ask for, if one is installed."""
    try:
        return find_torch()
    except Error:
        return None


def has_stable_abi(torch: TorchBuild | None) -> bool:
    """Return whether the extension on the stable ABI can be built against a torch, if one is installed."""
    return torch is None or series_of(torch.version) >= TEMPLATE_STABLE_ABI


def _extension_template(
    name: str, sdk: str | os.PathLike[str] | None, torch: TorchBuild | None, *, is_stable: bool
) -> _Template:
    words = {"myops": extension_package(name), "@PROJECT@": name, "@STABLE_ABI@": str(TEMPLATE_STABLE_ABI)}
    abi = "stable" if is_stable else "cxx"
    folders = ["extension", f"extension-{abi}"]
    sdk_name = load_profile(sdk).name if sdk is not None else None
    if sdk_name not in GPU_LANGUAGES:
        return _Template(folders, words, {"cpu", abi})
    words["@SUFFIX@"] = "cu" if sdk_name == "cuda" else "hip"
    sdk_version = _DEFAULT_SDK_VERSIONS[sdk_name]
    if torch is not None and torch.sdk_name == sdk_name and torch.sdk_version:
        sdk_version = ".".join(torch.sdk_version.split(".")[:2])
    words["@SDK_VERSION@"] = sdk_version
    words["@SDK@"] = sdk_name
    conditions = {"gpu", sdk_name, abi}
    if sdk_name == "rocm" and Version(sdk_version) <= _LAST_ROCM_IN_AN_IMAGE:
        conditions.add("image")
    return _Template([*folders, "extension-gpu", f"extension-{abi}-gpu"], words, conditions)


def _render(template: _Template) -> dict[str, str]:
    def replace_words(text: str) -> str:
        return re.sub("|".join(template.words), lambda match: template.words[match[0]], text)

    files = {}
    for folder in template.folders:
        for path in sorted((_TEMPLATES / folder).rglob("*")):
            relative = path.relative_to(_TEMPLATES / folder)
            if not path.is_file() or "__pycache__" in relative.parts:
                continue
            # Under their real names, git and packaging tools would take some files for felloe's own.
            name = relative.as_posix().removesuffix(".in")
            if name.startswith("git"):
                name = f".{name}"
            text = _select_lines(path.read_text(encoding="utf-8"), template.conditions)
            files[replace_words(name)] = replace_words(text)
    return files


def _select_lines(text: str, conditions: set[str]) -> str:
    kept = []
    for line in text.splitlines():
        condition = _CONDITION.match(line)
        if condition is None:
            kept.append(line)
        elif condition[1] in conditions:
            kept.append(line[condition.end() :])
    return "\n".join(kept) + "\n"


def _write_folder(target: Path, files: dict[str, str]) -> None:
    """Write `files`, which maps relative paths to text, into `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with _lock_folder(target.parent) as is_locked:
        exists = target.exists()
        if exists and not target.is_dir():
            raise Error(f"{target} is a file", "name a new or empty folder")
        present = _entries_of_killed_run(target, files) if exists else set()
        # A folder that exists is kept, not replaced: a shell may be standing in it.
        home = target if exists else target.parent
        prefix = f"{_STAGING}{target.name[:48]}."
        if is_locked:
            for abandoned in home.glob(f"{glob.escape(prefix)}*.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
        staging = home / f"{prefix}{os.urandom(6).hex()}.partial"
        try:
            for name, text in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_text(text, encoding="utf-8", newline="\n")
            if exists:
                _move_in(staging, target, present)
            else:
                staging.rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _move_in(staging: Path, target: Path, present: set[str]) -> None:
    # Folders go first: with no lock, still only one of two runs can move one in.
    entries = sorted(staging.iterdir(), key=lambda path: (path.is_file(), path.name == _LAST, path))
    moved = []
    try:
        for entry in entries:
            if entry.name not in present:
                moved.append(entry.rename(target / entry.name))
    except BaseException:
        for entry in moved:
            entry.rename(staging / entry.name)
        raise


@contextmanager
def _lock_folder(folder: Path) -> Iterator[bool]:
    """Wait for any other run in `folder`. Yields False where folders cannot be locked."""
    locked = False
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                locked = True
        yield locked


def _entries_of_killed_run(target: Path, files: dict[str, str]) -> set[str]:
    """Return what a killed run moved in and nobody has changed. Refuse anything else but `.git`."""
    entries = sorted(path for path in target.iterdir() if path.name != ".git" and _STAGING not in path.name)
    for entry in entries:
        wanted = {name: text.encode() for name, text in files.items() if Path(name).parts[0] == entry.name}
        if not wanted or (target / _LAST).exists() or _content(entry) != wanted:
            raise Error(f"{target} is not empty: it holds {entry.name}", "name a new or empty folder")
    return {entry.name for entry in entries}


def _content(entry: Path) -> dict[str, bytes]:
    files = filter(Path.is_file, [entry, *entry.rglob("*")])
    return {str(path.relative_to(entry.parent)): path.read_bytes() for path in files}
