"""A bubblewrap sandbox that shows only an interpreter, the platform's libraries and the driver."""

import glob
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from felloe.binary import Elf
from felloe.cleanroom.environment import Interpreter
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
    """The words to put before a command; or none, and the reason why."""
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        return [], "bubblewrap is not installed"
    # The real /dev is there so that a GPU can be used.
    command = [bwrap, "--die-with-parent", "--unshare-pid", "--proc", "/proc", "--dev-bind", "/dev", "/dev"]
    command += ["--tmpfs", "/tmp"]
    for path in dict.fromkeys(
        (*_SYSTEM_FILES, *interpreter.library_folders, *_visible_files(interpreter, graph))
    ):
        if os.path.exists(path):
            command += ["--ro-bind", os.path.realpath(path), path]
    for folder in interpreter.package_folders:
        if any(folder.startswith(f"{shown}/") for shown in interpreter.library_folders) and os.path.isdir(
            folder
        ):
            command += ["--tmpfs", folder]
    command += ["--bind", str(room), str(room)]
    probe = subprocess.run(
        [*command, str(python), "-I", "-c", ""],
        env=interpreter.environment(room),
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


def _visible_files(interpreter: Interpreter, graph: InstalledGraph) -> Iterator[str]:
    files = HostFiles()
    found = files.lookup(interpreter.executable)
    if found is None or not isinstance(found.binary, Elf):
        return
    program = Loaded(interpreter.executable, found)
    system = SystemLibraries(program.binary.architecture, musl=False)
    loader = ElfLoader(files, system=system, library_path=interpreter.library_path)
    yield from (interpreter.executable, found.binary.interpreter)

    modules = [
        path
        for folder in interpreter.library_folders
        for path in glob.glob(f"{glob.escape(folder)}/lib-dynload/*.so")
    ]
    present = {
        name
        for folder in system.folders
        if os.path.isdir(folder)
        for name in os.listdir(folder)
        if ".so" in name
    }
    names = [name for name in present if _is_the_hosts(graph, name)]
    yield from (f"{folder}/gconv" for folder in system.folders)
    tools = [f"{folder}/{tool}" for folder in _TOOL_FOLDERS for tool in _TOOLS.split()]
    yield from tools
    excluded = (edge for edge in graph.all_edges() if edge.source is Source.EXCLUDED)
    elsewhere = [
        path
        for edge in excluded
        for path in loader.candidates(edge.name, Loaded.as_root(edge.needer))
        if not is_on_paper(path)
    ]
    roots = [loader.first_usable([path], program) for path in modules + tools + elsewhere]
    roots += [loader.first_usable(system.paths(name), program) for name in sorted(names)]
    settled: set[Node] = set()
    for root in filter(None, (program, *roots)):
        loaded = (root, *(edge.found for edge in loader.load(root, settled=settled) if edge.found))
        for path in (os.path.normpath(file.path) for file in loaded):
            if not any(path.startswith(f"{folder}/") for folder in interpreter.library_folders):
                yield path
