"""A throw-away virtual environment, and putting wheels and installed packages into it."""

import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelContentElement, WheelSource

from felloe.blob import Blob
from felloe.environment import InstalledPackage, Interpreter
from felloe.errors import Error
from felloe.wheel import Plan, WheelName


def check_fits(interpreter: Interpreter, name: WheelName) -> None:
    """Raise Error unless an installer would take the wheel for this interpreter."""
    if not set(map(str, name.tags)).isdisjoint(interpreter.tags):
        return
    platforms = {tag.rpartition("-")[2] for tag in interpreter.tags}
    if platforms.isdisjoint(name.platforms):
        hint = "leave out --import and --run, or run felloe on its own platform"
        raise Error(f"{name} cannot run on this machine", hint)
    hint = "pass --python with an interpreter that fits the wheel"
    raise Error(f"{name} does not install on Python {interpreter.version}", hint)


class VirtualEnvironment:
    """An environment in `folder` that starts with no package."""

    def __init__(self, interpreter: Interpreter, folder: Path) -> None:
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.packages = folder / "lib" / os.path.basename(interpreter.library_folders[0]) / "site-packages"
        self.has_borrowed = False
        self.python.parent.mkdir(parents=True)
        self.packages.mkdir(parents=True)
        self.python.symlink_to(interpreter.base_executable)
        (folder / "lib64").symlink_to("lib")
        home = os.path.dirname(interpreter.base_executable)
        (folder / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = false\n")

    def path_of(self, plan: Plan, member: str) -> str:
        """Return where a member of a wheel is installed."""
        if not member.startswith(f"{plan.data_folder}/"):
            return f"{self.packages}/{member}"
        key, _, path = member.removeprefix(f"{plan.data_folder}/").partition("/")
        return f"{self._scheme(plan).get(key, self.folder)}/{path}"

    def install(self, plan: Plan) -> None:
        """Install the wheel that a plan describes."""
        destination = SchemeDictionaryDestination(
            self._scheme(plan), str(self.python), "posix", overwrite_existing=True
        )
        try:
            installer.install(_Source(plan), destination, {})
        except (installer.exceptions.InstallerError, ValueError, AssertionError) as error:
            raise Error(f"{plan.name} cannot be installed: {error}", "build it again") from error

    def borrow(self, package: InstalledPackage) -> list[str]:
        """Link to another environment's package, after all wheels are installed. Returns its real paths."""
        self.has_borrowed = True
        home = package.dist_info.parent
        real_paths = {str(package.dist_info)}
        for row in package.record():
            if row.path.startswith("../"):
                real_paths.add(os.path.normpath(home / row.path))
                continue
            # A namespace may be there already, with a wheel's files in it.
            parts = Path(row.path).parts
            for end in range(1, len(parts) + 1):
                link, target = self.packages.joinpath(*parts[:end]), home.joinpath(*parts[:end])
                if str(target) in real_paths and os.path.lexists(link):
                    break
                if not os.path.lexists(link):
                    link.symlink_to(target)
                if link.is_symlink():
                    real_paths.add(str(target))
                    break
        return sorted(real_paths)

    def _scheme(self, plan: Plan) -> dict[str, str]:
        return {
            "purelib": str(self.packages),
            "platlib": str(self.packages),
            "scripts": str(self.python.parent),
            "data": str(self.folder),
            "headers": str(self.folder / "include" / plan.name.project),
        }


class _Source(WheelSource):
    """Lets `installer` read a wheel whose file name or RECORD it would refuse; other checks report those."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(*plan.dist_info.removesuffix(".dist-info").rpartition("-")[::2])
        self._plan = plan

    @property
    def dist_info_filenames(self) -> list[str]:
        prefix = f"{self._plan.dist_info}/"
        return [path.removeprefix(prefix) for path in self._plan.entries if path.startswith(prefix)]

    def read_dist_info(self, filename: str) -> str:
        return self._plan.entries[f"{self._plan.dist_info}/{filename}"].read().decode()

    def get_contents(self) -> Iterator[WheelContentElement]:
        for path, entry in self._plan.entries.items():
            stream = io.BufferedReader(_Stream(entry.blob), 1 << 16)
            is_executable = stat.S_ISREG(entry.mode) and bool(entry.mode & 0o111)
            yield (path, "", ""), cast(BinaryIO, stream), is_executable


class _Stream(io.RawIOBase):
    """A blob as a file."""

    def __init__(self, blob: Blob) -> None:
        self._reader = blob.reader()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._reader.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._reader.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
