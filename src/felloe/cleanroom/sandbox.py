"""A bubblewrap sandbox that shows only an interpreter, the platform's libraries and the driver."""

import glob
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from felloe.binary import Elf
from felloe.cleanroom.environment import clean_variables, own_library_path
from felloe.environment import Interpreter
from felloe.platforms import HostFiles, InstalledGraph, Loaded, Node, Source, is_on_paper
from felloe.platforms.linux import ElfLoader, SystemLibraries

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
    tools = [f"{folder}/{tool}" for folder in _TOOL_FOLDERS for tool in _TOOLS.split()]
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
    present = {name for folder in system.folders for name in files.names_in(folder) if ".so" in name}
    for name in sorted(present):
        if _is_the_hosts(graph, name):
            roots.append(loader.first_usable(system.paths(name), program))

    settled: set[Node] = set()
    for root in filter(None, roots):
        loaded = [root, *(lookup.found for lookup in loader.load(root, settled=settled) if lookup.found)]
        for file in loaded:
            path = os.path.normpath(file.path)
            if not _is_in_standard_library(interpreter, path):
                yield path
