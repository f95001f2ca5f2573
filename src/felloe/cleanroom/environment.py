"""A throw-away virtual environment that holds one set of wheels and nothing else."""

import io
import json
import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelContentElement, WheelSource

from felloe.blob import Blob
from felloe.errors import Error
from felloe.platforms import split_path_list
from felloe.wheel import Wheel

_DESCRIBE = """
import json, os, site, sys, sysconfig
paths = sysconfig.get_paths(vars={"base": sys.base_prefix, "platbase": sys.base_exec_prefix})
print(json.dumps({
    "executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "prefix": sys.base_prefix,
    "library_folders": sorted({paths["stdlib"], paths["platstdlib"]}),
    "package_folders": site.getsitepackages([sys.base_prefix]),
    "version": "%d.%d" % sys.version_info[:2],
    "abi": sysconfig.get_config_var("SOABI") or "",
    "machine": os.uname().machine,
}))
"""
_DEVICE_VARIABLES = ("_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


@dataclass(frozen=True, slots=True, kw_only=True)
class Interpreter:
    executable: str
    prefix: str
    library_folders: list[str]
    package_folders: list[str]
    version: str
    abi: str
    machine: str

    @classmethod
    def describe(cls, python: str | None) -> "Interpreter":
        try:
            answer = subprocess.run(
                [python or sys.executable, "-I", "-c", _DESCRIBE], capture_output=True, check=True
            )
            return cls(**json.loads(answer.stdout))
        except (OSError, subprocess.CalledProcessError, ValueError) as error:
            raise Error(f"{python} is not a Python that runs here", "correct --python") from error

    @property
    def library_path(self) -> tuple[str, ...]:
        """Some builds of Python find their own library only through LD_LIBRARY_PATH."""
        own = os.path.join(self.prefix, "lib")
        needs_it = self.prefix not in ("/usr", "/usr/local") and own in split_path_list(
            os.environ.get("LD_LIBRARY_PATH", "")
        )
        return (own,) if needs_it else ()

    def environment(self, room: Path) -> dict[str, str]:
        """No variable that could lead to an SDK survives."""
        variables = {name: value for name, value in os.environ.items() if name.endswith(_DEVICE_VARIABLES)}
        variables |= {
            "PATH": f"{room}/env/bin:/usr/bin:/bin",
            "HOME": f"{room}/home",
            "TMPDIR": f"{room}/home",
        }
        return (
            variables
            | {"LANG": "C.UTF-8"}
            | ({"LD_LIBRARY_PATH": self.library_path[0]} if self.library_path else {})
        )

    def check_fits(self, wheel: Wheel) -> None:
        name, (major, minor) = wheel.name, map(int, self.version.split("."))
        pythons = {f"py{major}", *(f"py{major}{older}" for older in range(minor + 1))}
        pythons |= {f"cp{major}{older}" for older in range(0 if "abi3" in name.abis else minor, minor + 1)}
        pythons |= {f"pp{major}{minor}"} if "pypy" in self.abi else set()
        if not pythons & set(name.pythons):
            message = f"{name} does not install on Python {self.version}"
            raise Error(message, "pass --python with an interpreter that fits the wheel")
        if name.system != "any" and (name.system, name.architecture) != ("linux", self.machine):
            raise Error(
                f"{name} cannot run on this machine",
                "leave out --import and --run, or verify it on its own platform",
            )


def create_environment(interpreter: Interpreter, wheels: list[Wheel], folder: Path) -> Path:
    """Returns its Python."""
    python = folder / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.symlink_to(interpreter.executable)
    (folder / "lib64").symlink_to("lib")
    home = os.path.dirname(interpreter.executable)
    (folder / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = false\n")
    packages = folder / "lib" / os.path.basename(interpreter.library_folders[0]) / "site-packages"
    for wheel in wheels:
        scheme = {"purelib": packages, "platlib": packages, "scripts": python.parent, "data": folder}
        scheme["headers"] = folder / "include" / wheel.name.project
        destination = SchemeDictionaryDestination(
            {key: str(path) for key, path in scheme.items()}, str(python), "posix", overwrite_existing=True
        )
        try:
            installer.install(_Source(wheel), destination, {})
        except (installer.exceptions.InstallerError, ValueError, AssertionError) as error:
            raise Error(f"{wheel.name} cannot be installed: {error}", "build it again") from error
    return python


class _Source(WheelSource):
    """Lets `installer` read a wheel whose file name or RECORD it would refuse; other checks report those."""

    def __init__(self, wheel: Wheel) -> None:
        super().__init__(*wheel.dist_info.removesuffix(".dist-info").rpartition("-")[::2])
        self._wheel = wheel

    @property
    def dist_info_filenames(self) -> list[str]:
        prefix = f"{self._wheel.dist_info}/"
        return [name.removeprefix(prefix) for name in self._wheel.members if name.startswith(prefix)]

    def read_dist_info(self, filename: str) -> str:
        return self._wheel.read(f"{self._wheel.dist_info}/{filename}").decode()

    def get_contents(self) -> Iterator[WheelContentElement]:
        for name, member in self._wheel.members.items():
            stream = io.BufferedReader(_Stream(member), 1 << 16)
            yield (
                (name, "", ""),
                cast(BinaryIO, stream),
                stat.S_ISREG(member.mode) and bool(member.mode & 0o111),
            )


class _Stream(io.RawIOBase):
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
