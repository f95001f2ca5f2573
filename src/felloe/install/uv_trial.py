"""Having uv lock an edited pyproject.toml in a scratch folder, to see what it would make of the edit."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import Error
from felloe.install.project import Project, find_uv
from felloe.install.project_file import is_same_place
from felloe.install.record import Pin, SetRecord
from felloe.repository import redact_text, redact_url
from felloe.settings import read_toml

# These would lead uv to the real project, or keep it from locking.
_UNSET_VARIABLES = ("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY", "UV_FROZEN", "UV_LOCKED")
# A package in the output of `uv sync --dry-run`. One from a URL is given without a version.
_TO_INSTALL = re.compile(r"^ \+ ([\w.-]+)(?:==(\S+))?", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Trial:
    """Runs uv in a stand-in for the project, whose pyproject.toml and uv.lock are its own."""

    project: Project
    record: SetRecord
    uv: str
    # It stands for the root of the file system.
    scratch: Path

    def objection(self, text: str) -> str | None:
        """Return why the project could not have this pyproject.toml, or None if uv would keep the set."""
        self._stand_in(self.project.pyproject).write_bytes(text.encode())
        real_lock = self.project.root.path.with_name("uv.lock")
        lock = self._stand_in(real_lock)
        lock.unlink(missing_ok=True)
        if real_lock.is_file():
            shutil.copyfile(real_lock, lock)
        succeeded, output = self._run("lock")
        if not succeeded:
            return f"`uv lock` would fail:\n{output}"
        succeeded, output = self._run("sync", "--frozen", "--dry-run", "--reinstall")
        if not succeeded:
            return f"`uv sync` would fail:\n{output}"
        synced = {canonicalize_name(name): version for name, version in _TO_INSTALL.findall(output)}
        locked = read_toml(lock).get("package", [])
        for pin in self.record.pins:
            name = canonicalize_name(pin.project)
            if name not in synced:
                return f"`uv sync` would remove {pin.requirement}"
            entries = [entry for entry in locked if entry["name"] == name]
            if synced[name]:
                entries = [entry for entry in entries if entry.get("version") == synced[name]]
            if not any(_is_locked_as(pin, entry) for entry in entries):
                other = _describe(entries[0]) if entries else f"{name}=={synced[name]}"
                return f"`uv sync` would replace {pin.requirement} with {other}"
        return None

    def _stand_in(self, path: Path) -> Path:
        return _below(self.scratch, path)

    def _run(self, *arguments: str) -> tuple[bool, str]:
        variables = {name: value for name, value in os.environ.items() if name not in _UNSET_VARIABLES}
        variables.pop("VIRTUAL_ENV", None)
        variables |= {"NO_COLOR": "1", "UV_NO_WRAP": "1", "UV_NO_PROGRESS": "1"}
        variables["UV_PROJECT_ENVIRONMENT"] = str(self.project.environment)
        command = [self.uv, *arguments]
        if not self.project.owns(self.record.python):
            command += ["--python", self.record.python]
        done = subprocess.run(
            command,
            cwd=self._stand_in(self.project.folder),
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        top = self.project.folder.anchor
        output = done.stdout.replace(f"{self._stand_in(Path(top))}{os.sep}", top)
        pins = (*self.record.pins, *self.record.offers)
        addresses = [pin.index.url if pin.index else pin.file or "" for pin in pins]
        lines = [line for line in output.splitlines() if line.strip() and not line.startswith("Using ")]
        if done.returncode != 0:
            return False, redact_text("\n".join(lines), addresses)
        return True, output


@contextmanager
def uv_trial(project: Project, record: SetRecord) -> Iterator[Trial]:
    """Yield a trial of edits that must make `uv sync` keep `record`. The project is not changed."""
    uv = find_uv()
    if uv is None:
        raise Error(
            f"{project.folder} is a uv project, and uv was not found to check the change to it",
            "put uv on PATH",
        )
    # Only its owner can read the folder. The trial's pyproject.toml may hold a login.
    with tempfile.TemporaryDirectory(prefix="felloe-") as name:
        scratch = Path(name).resolve()
        try:
            _mirror(project, scratch)
            yield Trial(project, record, uv, scratch)
        except OSError as error:
            raise Error(
                f"cannot write {project.pyproject} on trial in {scratch.parent}: {error.strerror or error}",
                "make room there, or set TMPDIR to another folder",
            ) from None


def _mirror(project: Project, scratch: Path) -> None:
    """Rebuild the folders down to each member, with links to all else, so that relative paths hold."""
    folders: set[Path] = set()
    for file in (project.file, *project.relatives()):
        folders.update(file.path.parents)
    private = (project.pyproject, project.root.path.with_name("uv.lock"), scratch)
    for folder in sorted(folders):
        _below(scratch, folder).mkdir(parents=True, exist_ok=True)
        children = []
        # A folder above the project may be closed to listing.
        with suppress(PermissionError):
            children = list(folder.iterdir())
        for child in children:
            if child not in folders and child not in private:
                _link(child, _below(scratch, child))


def _below(scratch: Path, path: Path) -> Path:
    return scratch / path.relative_to(path.anchor)


def _link(target: Path, link: Path) -> None:
    if sys.platform != "win32":
        link.symlink_to(target)
        return
    # There a symbolic link needs a privilege, and a junction does not.
    import _winapi

    with suppress(OSError):
        if target.is_dir():
            _winapi.CreateJunction(str(target), str(link))
        else:
            os.link(target, link)


def _is_locked_as(pin: Pin, entry: dict[str, object]) -> bool:
    """Return whether a package of uv.lock is the pinned build."""
    source = entry.get("source")
    registry = str(source.get("registry", "")) if isinstance(source, dict) else ""
    # Another index may have another build under the same version.
    if pin.index and registry.startswith("http") and not is_same_place(registry, pin.index.url):
        return False
    if pin.file and registry:
        return False
    if pin.version is None or "version" not in entry:
        return True
    version = Version(str(entry["version"]))
    # A file's name may have a label that its metadata leaves out.
    return version == pin.version or (not registry and Version(version.public) == pin.version)


def _describe(entry: dict[str, object]) -> str:
    source = entry.get("source")
    places = source.values() if isinstance(source, dict) else ()
    return (
        f"{entry['name']}=={entry.get('version')} from {', '.join(redact_url(str(each)) for each in places)}"
    )
