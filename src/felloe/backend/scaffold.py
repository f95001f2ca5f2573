"""Writing a new backend project from the template."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
_STAGING = ".felloe-new."
# It makes a folder a project, so it arrives once all else has.
_LAST = "pyproject.toml"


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
    target.parent.mkdir(parents=True, exist_ok=True)
    with _turn_in(target.parent) as alone:
        exists = target.exists()
        if exists and not target.is_dir():
            raise Error(f"{target} is a file", "name a new or empty folder")
        # A folder that exists is kept, not replaced: a shell may be standing in it.
        home, prefix = target if exists else target.parent, f"{_STAGING}{target.name[:48]}."
        staging = home / f"{prefix}{os.urandom(6).hex()}.partial"
        present = _entries_of_killed_run(target, files) if exists else set()
        for abandoned in home.glob(f"{glob.escape(prefix)}*.partial") if alone else ():
            shutil.rmtree(abandoned, ignore_errors=True)
        moved: list[Path] = []
        try:
            for name, text in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_text(text, encoding="utf-8", newline="\n")
            if not exists:
                staging.rename(target)
                return
            # Folders go first: with no lock, still only one of two runs can move one in.
            for entry in sorted(
                staging.iterdir(), key=lambda path: (path.is_file(), path.name == _LAST, path)
            ):
                if entry.name not in present:
                    moved.append(entry.rename(target / entry.name))
        except BaseException:
            for entry in moved:
                entry.rename(staging / entry.name)
            raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _turn_in(folder: Path) -> Iterator[bool]:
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
    """What an unfinished run moved in and nobody has changed. Anything else but `.git` is refused."""
    entries = sorted(path for path in target.iterdir() if path.name != ".git" and _STAGING not in path.name)
    for entry in entries:
        wanted = {name: text.encode() for name, text in files.items() if Path(name).parts[0] == entry.name}
        if not wanted or (target / _LAST).exists() or _content(entry) != wanted:
            raise Error(f"{target} is not empty: it holds {entry.name}", "name a new or empty folder")
    return {entry.name for entry in entries}


def _content(entry: Path) -> dict[str, bytes]:
    files = filter(Path.is_file, [entry, *entry.rglob("*")])
    return {str(path.relative_to(entry.parent)): path.read_bytes() for path in files}
