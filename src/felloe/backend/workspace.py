"""One build of a project, and the folder that it works in, which by default lies outside the source tree."""

import hashlib
import os
import platform
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from felloe.backend.log import status, warn
from felloe.backend.project.resolved import ResolvedProject
from felloe.backend.project.switches import Preset
from felloe.cache import cache_folder
from felloe.errors import Error
from felloe.sdk import fill
from felloe.text import write_if_changed

# Where felloe and its CMake module leave files for each other. The number is the version of their formats.
OWN_FOLDER = "felloe-v1"
# In a cached build folder, the file that names its project.
_SOURCE_NOTE = "source"


@dataclass(frozen=True, slots=True, kw_only=True)
class WheelBuild:
    """A project, a preset, and the folder in which the one is built with the other."""

    project: ResolvedProject
    preset: Preset
    editable: bool
    work: Path

    @property
    def own_dir(self) -> Path:
        """The folder of felloe's own files, which is also the CMake package `Felloe`."""
        return self.work / OWN_FOLDER

    @property
    def install_prefix(self) -> Path | None:
        """Where `cmake --install` is to put the native build, if anywhere."""
        return self._chosen("NATIVE_INSTALL_PREFIX", self.project.config.install_prefix, "install-prefix")

    @property
    def debug_symbols_dir(self) -> Path | None:
        """Where the debug symbols are to be kept, if anywhere."""
        return self._chosen("DEBUG_SYMBOLS_DIR", self.project.config.debug_symbols_dir, "debug-symbols-dir")

    def folder(self, template: str, key: str) -> Path:
        """Return the folder that a value of the setting `key` means, with its placeholders filled."""
        values = {"build": self.work, "preset": self.preset.name, "arch": platform.machine()}
        if self.project.sdk:
            values["sdk-dir"] = self.project.sdk.root
        return self.project.settings.path(fill(template, values, key)).resolve()

    def local_paths(self) -> dict[Path, str]:
        """Return the folders of this machine that the compiler sees, and what the binaries call each."""
        project = self.project
        names = {
            project.settings.root: ".",
            self.work: ".",
            project.torch.root: "torch",
            Path(sysconfig.get_path("include")): "python",
        }
        if project.build_sdk is not None:
            sdk = project.build_sdk.sdk
            if not sdk.shares_root:
                names[sdk.root] = sdk.name
            for folder in project.build_sdk.include_dirs:
                if not folder.is_relative_to(sdk.root):
                    names[folder] = f"{sdk.name}/include"
        # GCC follows links in the path of a system header when that makes the path shorter.
        resolved = {path.resolve(): name for path, name in names.items()}
        return resolved | names

    def binaries(self) -> list[Path]:
        """Return the libraries and modules that felloe's CMake functions have built."""
        lines = (self.own_dir / "binaries.txt").read_text("utf-8", "surrogateescape").splitlines()
        return [Path(line) for line in lines if line]

    def cmake_report(self) -> dict[str, str]:
        """Return what the CMake module noted when it last ran here."""
        path = self.own_dir / "report.txt"
        report = {}
        if path.is_file():
            for line in path.read_text("utf-8", "surrogateescape").splitlines():
                key, _, value = line.partition("=")
                report[key] = value
        return report

    def _chosen(self, switch: str, template: str | None, key: str) -> Path | None:
        given = self.project.settings.switches.text(switch)
        if given:
            return self.project.settings.path(given).resolve()
        if template:
            return self.folder(template, key)
        return None


@contextmanager
def workspace(root: Path, chosen: Path | None, preset: str, *, keep: bool) -> Iterator[Path]:
    """Yield the folder of one preset, locked against other builds. Without `keep` it may be temporary."""
    parent = chosen
    if parent is None and keep:
        parent = _cached_folder(root)
    if parent is None:
        with tempfile.TemporaryDirectory(prefix="felloe-") as temporary:
            yield Path(temporary).resolve()
        return
    folder = (parent / preset).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            f"cannot make the build folder {folder}: {error.strerror}", "set BUILD_DIR to a writable folder"
        ) from error
    # Keeps a folder inside the project out of `git status` and out of sdists.
    if not os.path.lexists(folder / ".gitignore"):
        write_if_changed(folder / ".gitignore", "*\n")
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".felloe.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        status(f"waiting for another build in {folder}")
        lock.acquire()
    try:
        yield folder
    finally:
        lock.release()


def _cached_folder(root: Path) -> Path | None:
    cache = cache_folder("backend-v1")
    key = hashlib.sha256(os.fsencode(f"{root}\0{sys.implementation.cache_tag}")).hexdigest()[:16]
    folder = cache / key
    try:
        if not (folder / _SOURCE_NOTE).is_file():
            _remove_orphans(cache)
            write_if_changed(folder / _SOURCE_NOTE, str(root))
    except (Error, OSError):
        warn(f"cannot write to {cache}, so nothing is kept for the next build", "set BUILD_DIR")
        return None
    return folder


def _remove_orphans(cache: Path) -> None:
    """Delete the folders of projects that are gone, such as the temporary checkouts of installers."""
    for note in cache.glob(f"*/{_SOURCE_NOTE}"):
        with suppress(OSError):
            if not os.path.exists(note.read_bytes()):
                shutil.rmtree(note.parent)
