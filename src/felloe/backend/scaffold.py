"""Writing a new backend project from the template."""

import os
import re
import shutil
from pathlib import Path

from packaging.version import Version

from felloe.backend.names import check_device_name
from felloe.errors import Error
from felloe.sdk.torch_build import find_torch

# The torch that the template's C++ is tested against.
TESTED_TORCH = Version("2.13.0")

_TEMPLATE = Path(__file__).with_name("template")
# Under their real names, packaging tools would take these files for felloe's own.
_RENAMED = {"gitignore": ".gitignore", "pyproject.toml.in": "pyproject.toml"}


def new_project(folder: str | os.PathLike[str], device: str) -> list[Path]:
    """Write the project `torch_<device>` into `folder`, which must be new or empty. Returns its files."""
    target = Path(folder)
    root, torch = installed_torch()
    check_device_name(device, root)
    words = {
        "acme": device,
        "ACME": device.upper(),
        "@TORCH@": torch.public,
        "@TORCH_SERIES@": f"{torch.major}.{torch.minor}",
    }

    def adapted(text: str) -> str:
        return re.sub("|".join(words), lambda match: words[match[0]], text)

    files = {}
    for path in sorted(_TEMPLATE.rglob("*")):
        name = path.relative_to(_TEMPLATE)
        if path.is_file() and "__pycache__" not in name.parts:
            files[adapted(_RENAMED.get(str(name), str(name)))] = adapted(path.read_text(encoding="utf-8"))
    try:
        _write_whole(target.resolve(), files)
    except OSError as error:
        if target.is_dir() and os.access(target, os.R_OK) and _occupants(target):
            raise _occupied(target) from error
        raise Error(
            f"cannot write {target}: {error.strerror}",
            "name a folder that you may write to, on a disk with room",
        ) from error
    return [target / name for name in files]


def installed_torch() -> tuple[Path | None, Version]:
    """Where torch is, if anywhere, and the version that a new project asks for."""
    try:
        torch = find_torch()
    except Error:
        return None, TESTED_TORCH
    return torch.root, Version(torch.version)


def _write_whole(target: Path, files: dict[str, str]) -> None:
    exists = target.exists()
    if exists and not target.is_dir():
        raise Error(f"{target} is a file", "name a new or empty folder")
    if exists and _occupants(target):
        raise _occupied(target)
    # A folder that exists is kept, not replaced: a shell may be standing in it.
    staging = (target if exists else target.parent) / f".felloe-new.{os.urandom(6).hex()}.partial"
    moved: list[Path] = []
    try:
        for name, text in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_text(text, encoding="utf-8", newline="\n")
        if not exists:
            staging.rename(target)
            return
        # Folders go first: only one of two runs can move one in. pyproject.toml makes it a project.
        order = sorted(staging.iterdir(), key=lambda path: (path.is_file(), path.suffix == ".toml", path))
        for entry in order:
            moved.append(entry.rename(target / entry.name))
    except BaseException:
        for entry in moved:
            entry.rename(staging / entry.name)
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _occupants(folder: Path) -> list[str]:
    """A fresh `git init`, and what a killed run left, do not count."""
    names = (path.name for path in folder.iterdir())
    return sorted(name for name in names if name != ".git" and not name.startswith(".felloe-new."))


def _occupied(folder: Path) -> Error:
    return Error(f"{folder} is not empty: it holds {_occupants(folder)[0]}", "name a new or empty folder")
