"""The room: a throw-away virtual environment with one set of wheels, and a bubblewrap sandbox around it."""

import glob
import io
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO, cast

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelContentElement, WheelSource

from felloe.binary import Elf
from felloe.blob import Blob
from felloe.environment import Interpreter
from felloe.errors import Error
from felloe.platforms import HostFiles, InstalledGraph, Loaded, Node, Source, is_on_paper, split_path_list
from felloe.platforms.linux import ElfLoader, SystemLibraries
from felloe.wheel import Wheel

_DEVICE_VARIABLES = ("_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")

_SYSTEM_FILES = (
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/group",
    "/etc/localtime",
    "/etc/os-release",
    "/sys",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
    "/usr/lib/locale",
)
# Scripts and the standard library expect these. The load report still judges the libraries that they bring.
_TOOLS = "sh bash env ldconfig uname getconf dirname basename readlink cat grep sed"
_TOOL_FOLDERS = ("/bin", "/usr/bin", "/sbin")


def own_library_path(interpreter: Interpreter) -> tuple[str, ...]:
    """Return the interpreter's folder of libraries, if it finds that only through LD_LIBRARY_PATH."""
    folder = os.path.join(interpreter.base_prefix, "lib")
    is_listed = folder in split_path_list(os.environ.get("LD_LIBRARY_PATH", ""))
    if is_listed and interpreter.base_prefix not in ("/usr", "/usr/local"):
        return (folder,)
    return ()


def clean_variables(interpreter: Interpreter, room: Path) -> dict[str, str]:
    """Return the variables of a run. None that could lead to an SDK survives."""
    variables = {name: value for name, value in os.environ.items() if name.endswith(_DEVICE_VARIABLES)}
    variables["PATH"] = f"{room}/env/bin:/usr/bin:/bin"
    variables["HOME"] = variables["TMPDIR"] = f"{room}/home"
    variables["LANG"] = "C.UTF-8"
    for folder in own_library_path(interpreter):
        variables["LD_LIBRARY_PATH"] = folder
    return variables


def check_fits(interpreter: Interpreter, wheel: Wheel) -> None:
    """Raise Error unless an installer would take the wheel for this interpreter."""
    name = wheel.name
    if not set(map(str, name.tags)).isdisjoint(interpreter.tags):
        return
    platforms = {tag.rpartition("-")[2] for tag in interpreter.tags}
    if platforms.isdisjoint(name.platforms):
        hint = "leave out --import and --run, or verify it on its own platform"
        raise Error(f"{name} cannot run on this machine", hint)
    hint = "pass --python with an interpreter that fits the wheel"
    raise Error(f"{name} does not install on Python {interpreter.version}", hint)


def create_environment(interpreter: Interpreter, wheels: Sequence[Wheel], folder: Path) -> Path:
    """Make a virtual environment with `wheels` in it, and return its Python."""
    python = folder / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.symlink_to(interpreter.base_executable)
    (folder / "lib64").symlink_to("lib")
    home = os.path.dirname(interpreter.base_executable)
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
            is_executable = stat.S_ISREG(member.mode) and bool(member.mode & 0o111)
            yield (name, "", ""), cast(BinaryIO, stream), is_executable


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


def sandbox_command(
    interpreter: Interpreter, graph: InstalledGraph, room: Path, python: Path
) -> tuple[list[str], str]:
    """Return the words to put before a command; or none, and the reason why."""
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        return [], "bubblewrap is not installed"
    # The real /dev is there so that a GPU can be used.
    command = [bwrap, "--die-with-parent", "--unshare-pid", "--proc", "/proc", "--dev-bind", "/dev", "/dev"]
    command += ["--tmpfs", "/tmp"]
    visible = [*_SYSTEM_FILES, *interpreter.library_folders, *_visible_files(interpreter, graph)]
    for path in dict.fromkeys(visible):
        if os.path.exists(path):
            command += ["--ro-bind", os.path.realpath(path), path]
    # The base interpreter's own packages may lie inside its standard library.
    for folder in interpreter.base_package_folders:
        if _is_in_standard_library(interpreter, folder) and os.path.isdir(folder):
            command += ["--tmpfs", folder]
    command += ["--bind", str(room), str(room)]
    probe = subprocess.run(
        [*command, str(python), "-I", "-c", ""],
        env=clean_variables(interpreter, room),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if probe.returncode:
        return [], f"bubblewrap does not work here: {probe.stderr.strip()}"
    return command, ""


def _is_the_hosts(graph: InstalledGraph, name: str) -> bool:
    is_system = graph.platform.is_system_library(name)
    return is_system or graph.catalog.is_driver(name) or graph.excluded.match(name)


def _is_in_standard_library(interpreter: Interpreter, path: str) -> bool:
    return any(path.startswith(f"{folder}/") for folder in interpreter.library_folders)


def _visible_files(interpreter: Interpreter, graph: InstalledGraph) -> Iterator[str]:
    """Yield the interpreter, the tools, the libraries that the host supplies, and all that they load."""
    files = HostFiles()
    found = files.lookup(interpreter.base_executable)
    if found is None or not isinstance(found.binary, Elf):
        return
    program = Loaded(interpreter.base_executable, found)
    system = SystemLibraries(program.binary.architecture, musl=False)
    loader = ElfLoader(files, system=system, library_path=own_library_path(interpreter))
    tools = [f"{folder}/{tool}" for folder, tool in product(_TOOL_FOLDERS, _TOOLS.split())]
    yield from (interpreter.base_executable, found.binary.interpreter, *tools)
    yield from (f"{folder}/gconv" for folder in system.folders)

    paths = list(tools)
    for folder in interpreter.library_folders:
        paths += glob.glob(f"{glob.escape(folder)}/lib-dynload/*.so")
    for edge in graph.all_edges():
        if edge.source is Source.EXCLUDED:
            candidates = loader.candidates(edge.name, Loaded.as_root(edge.needer))
            paths += [path for path in candidates if not is_on_paper(path)]
    roots = [program, *(loader.first_usable([path], program) for path in paths)]
    present: set[str] = set()
    for folder in system.folders:
        present.update(files.names_in(folder))
    for name in sorted(present):
        if ".so" in name and _is_the_hosts(graph, name):
            roots.append(loader.first_usable(system.paths(name), program))

    settled: set[Node] = set()
    for root in filter(None, roots):
        loaded = [root, *(lookup.found for lookup in loader.load(root, settled=settled) if lookup.found)]
        for file in loaded:
            path = os.path.normpath(file.path)
            if not _is_in_standard_library(interpreter, path):
                yield path
