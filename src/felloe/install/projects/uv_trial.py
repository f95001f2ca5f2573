"""Having uv lock an edited pyproject.toml in a scratch folder, to see what it would make of the edit."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import Error
from felloe.install.picks import Pick, read_pylock
from felloe.install.projects.project import Project, find_uv
from felloe.install.projects.project_file import Pin, SetRecord, is_same_place, marker_holds
from felloe.repository import redact_text, redact_url
from felloe.settings import read_toml

# These would lead uv to the real project, or keep it from locking.
_UNSET_VARIABLES = ("UV_PROJECT", "UV_WORKING_DIR", "VIRTUAL_ENV", "UV_FROZEN", "UV_LOCKED")
# What is larger, or comes later, is linked and not copied.
_LARGEST_COPY = 1 << 18
_MOST_ENTRIES = 2000
# A package in the output of `uv sync --dry-run`. One from a URL is given without a version.
_TO_INSTALL = re.compile(r"^ \+ ([\w.-]+)(?:==(\S+))?", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Trial:
    """Runs uv in a stand-in for the project, whose pyproject.toml and uv.lock are its own."""

    project: Project
    record: SetRecord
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

    def required_packages(self) -> set[str]:
        """Return the packages that any other depends on, in the lock of the last trial."""
        lock = read_toml(self._stand_in(self.project.root.path.with_name("uv.lock")))
        required: set[str] = set()
        for package in lock.get("package", ()):
            for listed in (
                package.get("dependencies", ()),
                *package.get("optional-dependencies", {}).values(),
            ):
                required.update(dependency["name"] for dependency in listed)
        return required

    def synced_packages(self) -> list[Pick]:
        """Return what `uv sync` would install here, by the lock of the last trial."""
        # Paths in it start from its own folder or from the workspace's, by uv's version.
        export = self._stand_in(self.project.root.path.with_name(f"pylock.{self.scratch.name}.toml"))
        succeeded, output = self._run("export", "--frozen", "--quiet", "--output-file", str(export))
        if not succeeded:
            raise Error(f"`uv export` would fail:\n{output}", "update uv, or mend what that names")
        stand_in = self._stand_in(Path(self.project.folder.anchor)).as_uri()
        picks = []
        for pick in read_pylock(export, self.record.tags):
            if marker_holds(pick.marker, self.record.markers):
                real_url = pick.url and pick.url.replace(
                    f"{stand_in}/", Path(self.project.folder.anchor).as_uri()
                )
                picks.append(replace(pick, url=real_url))
        return picks

    def _stand_in(self, path: Path) -> Path:
        return _below(self.scratch, path)

    def _run(self, *arguments: str) -> tuple[bool, str]:
        if not self.project.owns(self.record.python):
            arguments += ("--python", self.record.python)
        # A backend that asks git for the version must not refresh the real index from the stand-in.
        variables = {"UV_PROJECT_ENVIRONMENT": str(self.project.environment), "GIT_OPTIONAL_LOCKS": "0"}
        succeeded, output = run_uv(arguments, self._stand_in(self.project.folder), variables=variables)
        if succeeded:
            return True, output
        top = self.project.folder.anchor
        output = output.replace(f"{self._stand_in(Path(top))}{os.sep}", top)
        pins = (*self.record.pins, *self.record.offers)
        addresses = [pin.address for pin in pins]
        lines = [line for line in output.splitlines() if line.strip() and not line.startswith("Using ")]
        return False, redact_text("\n".join(lines), addresses)


def run_uv(
    arguments: Sequence[str], folder: Path, *, variables: Mapping[str, str], text: str = ""
) -> tuple[bool, str]:
    """Run uv with the user's settings and with `text` as its input. Return its success and its output."""
    uv = find_uv()
    if uv is None:
        raise Error("uv is needed to check the change to a uv project, and was not found", "put uv on PATH")
    inherited = {name: value for name, value in os.environ.items() if name not in _UNSET_VARIABLES}
    done = subprocess.run(
        [uv, *arguments],
        cwd=folder,
        env={**inherited, "NO_COLOR": "1", "UV_NO_WRAP": "1", "UV_NO_PROGRESS": "1", **variables},
        input=text,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    return done.returncode == 0, done.stdout


@contextmanager
def uv_trial(project: Project, record: SetRecord) -> Iterator[Trial]:
    """Yield a trial of edits that must make `uv sync` keep `record`. The project is not changed."""
    # Only its owner can read the folder. The trial's pyproject.toml may hold a login.
    with tempfile.TemporaryDirectory(prefix="felloe-") as name:
        scratch = Path(name).resolve()
        try:
            _mirror(project, scratch)
            yield Trial(project, record, scratch)
        except OSError as error:
            raise Error(
                f"cannot write {project.pyproject} on trial in {scratch.parent}: {error.strerror or error}",
                "make room there, or set TMPDIR to another folder",
            ) from None


def _mirror(project: Project, scratch: Path) -> None:
    """Rebuild the folders down to each member, with links to all else, so that relative paths hold."""
    files = (project.file, *project.relatives())
    folders: set[Path] = set()
    copied: set[Path] = set()
    for file in files:
        folders.update(file.path.parents)
        copied.add(file.path.parent)
        if file.table("project").get("dynamic"):
            # uv will run the backend, which writes beside the sources and may refuse links.
            copied.update(_source_folders(file.path.parent))
    folders |= copied
    private = (project.pyproject, project.root.path.with_name("uv.lock"), scratch)
    for folder in sorted(folders):
        _below(scratch, folder).mkdir(parents=True, exist_ok=True)
        for child in _children(folder):
            if child in folders or child in private:
                continue
            if folder in copied and _is_small_file(child):
                shutil.copy2(child, _below(scratch, child))
            else:
                _link(child, _below(scratch, child))


def _source_folders(top: Path) -> list[Path]:
    """Return the folders of a project, nearest first, as far as copying them is quick."""
    found, pending, entries = [], deque([top]), 0
    while pending:
        folder = pending.popleft()
        children = _children(folder)
        if entries + len(children) > _MOST_ENTRIES or folder / "pyvenv.cfg" in children:
            continue
        entries += len(children)
        found.append(folder)
        for child in children:
            if os.path.isdir(child) and not child.is_symlink() and not child.name.startswith("."):
                pending.append(child)
    return found


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except PermissionError:
        # A folder above the project may be closed to listing.
        return []


def _is_small_file(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and path.stat().st_size < _LARGEST_COPY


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
