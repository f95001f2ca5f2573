"""What the clean room shows of this machine: the interpreter, what every machine has, and the drivers."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Self

from felloe.binary import Elf
from felloe.environment import Interpreter
from felloe.platforms import (
    HostFiles,
    InstalledGraph,
    InWheel,
    Loaded,
    Node,
    Source,
    is_on_paper,
    split_path_list,
)
from felloe.platforms.built_in_paths import BuiltInPaths
from felloe.platforms.linux import ElfLoader, SystemLibraries

_SYSTEM_FILES = """
/sys /etc/ld.so.cache /etc/passwd /etc/group /etc/os-release /usr/lib/os-release /etc/machine-id /etc/selinux
/etc/hosts /etc/hostname /etc/host.conf /etc/gai.conf /etc/nsswitch.conf /etc/resolv.conf /etc/services
/etc/protocols /etc/mime.types /etc/localtime /etc/timezone /usr/share/zoneinfo /usr/lib/locale
/usr/share/locale /etc/locale.alias /etc/inputrc /etc/terminfo /lib/terminfo /usr/share/terminfo
/etc/ssl/certs /etc/ssl/openssl.cnf /usr/lib/ssl /usr/share/ca-certificates
/etc/pki/tls/certs /etc/pki/tls/openssl.cnf /etc/pki/ca-trust /etc/crypto-policies
"""
# What the standard library reads below its own prefix, where that is conda's.
_INTERPRETERS_DATA = ("ssl/cacert.pem", "ssl/cert.pem", "ssl/certs", "share/zoneinfo", "share/terminfo")
# Each file in these names a driver's library, for a loader such as OpenCL's.
_DRIVER_LISTS = (
    "/etc/OpenCL/vendors",
    "/etc/vulkan/icd.d",
    "/usr/share/vulkan/icd.d",
    "/etc/glvnd/egl_vendor.d",
    "/usr/share/glvnd/egl_vendor.d",
)
_DRIVERS_DATA = ("/etc/nvidia", "/usr/share/nvidia")
# Scripts and the standard library expect these. The load report still judges the libraries that they bring.
_TOOLS = "sh bash env ldconfig uname getconf dirname basename readlink cat grep sed"
_TOOL_FOLDERS = ("/bin", "/usr/bin", "/sbin")


@dataclass(frozen=True, slots=True, kw_only=True)
class HostView:
    """The files and folders of this machine that a run may use."""

    shown: tuple[str, ...]
    # Folders inside those, which stay out of sight.
    hidden: tuple[str, ...] = ()
    # Those of the shown paths that the standard library reads, and a library from its prefix may too.
    interpreters_data: tuple[str, ...] = ()
    # The libraries that this machine lists as its drivers.
    listed_drivers: frozenset[str] = frozenset()
    # The drivers and excluded libraries that only LD_LIBRARY_PATH leads to.
    on_library_path: tuple[str, ...] = ()

    def shows(self, path: str) -> bool:
        """Return whether a path is one of the view's, or lies in one of its folders."""
        spellings = f"{os.path.normpath(path)}/", f"{os.path.realpath(path)}/"
        shown = tuple(f"{each}/" for path in self.shown for each in (path, os.path.realpath(path)))
        return any(spelling.startswith(shown) for spelling in spellings)

    def with_paths(self, paths: Iterable[str]) -> Self:
        """Return the view that shows `paths` too."""
        return replace(self, shown=tuple(dict.fromkeys([*self.shown, *paths])))


def own_library_path(interpreter: Interpreter) -> tuple[str, ...]:
    """Return the interpreter's folder of libraries, if it finds that only through LD_LIBRARY_PATH."""
    folder = os.path.join(interpreter.base_prefix, "lib")
    is_listed = folder in split_path_list(os.environ.get("LD_LIBRARY_PATH", ""))
    if is_listed and interpreter.base_prefix not in ("/usr", "/usr/local"):
        return (folder,)
    return ()


def host_view(interpreter: Interpreter, graph: InstalledGraph) -> HostView:
    """Return what a set of wheels may take from a user's machine, as this one has it."""
    shown = [*_SYSTEM_FILES.split(), *_DRIVER_LISTS, *_DRIVERS_DATA, *interpreter.library_folders]
    interpreters_data = tuple(_interpreters_data(interpreter, graph))
    shown += [*interpreters_data, f"{interpreter.base_prefix}/ssl/openssl.cnf"]
    shown.append(interpreter.base_executable)
    for pattern in graph.excluded.patterns:
        if pattern.startswith("/"):
            shown += glob.glob(pattern, recursive=True)
    # The base interpreter's own packages may lie inside its standard library.
    hidden = [each for each in interpreter.base_package_folders if _is_in_standard_library(interpreter, each)]
    view = HostView(shown=tuple(shown), hidden=tuple(hidden), interpreters_data=interpreters_data)

    files = HostFiles()
    found = files.lookup(interpreter.base_executable)
    if found is None or not isinstance(found.binary, Elf):
        return view
    program = Loaded(interpreter.base_executable, found)
    system = SystemLibraries(program.binary.architecture, musl=False)
    loader = ElfLoader(files, system=system, library_path=own_library_path(interpreter))
    tools = [f"{folder}/{tool}" for folder, tool in product(_TOOL_FOLDERS, _TOOLS.split())]
    view = view.with_paths([found.binary.interpreter, *tools, *(f"{each}/gconv" for each in system.folders)])

    paths = [*tools, *_standard_modules(interpreter), *_excluded_on_own_paths(graph, loader)]
    roots = [program, *(loader.first_usable([path], program) for path in paths)]
    present: set[str] = set()
    for folder in system.folders:
        present.update(files.names_in(folder))
    for name in sorted(present):
        if ".so" in name and (graph.platform.is_system_library(name) or _is_supplied(graph, name)):
            roots.append(loader.first_usable(system.paths(name), program))
    view = view.with_paths(_with_needs(roots, loader, interpreter))

    # The user's own search path counts for the drivers alone.
    user_folders = list(map(os.path.abspath, split_path_list(os.environ.get("LD_LIBRARY_PATH", ""))))
    loader = ElfLoader(files, system=system, library_path=user_folders)
    listed = list(filter(None, (loader.find(name, program) for name in _listed_drivers())))
    drivers: list[Loaded | None] = list(listed)
    for folder in user_folders:
        for name in sorted(files.names_in(folder)):
            if _is_supplied(graph, name):
                drivers.append(loader.find(name, program))
    driver_files = _with_needs(drivers, loader, interpreter)
    on_library_path = []
    for path in driver_files:
        folder, name = os.path.split(path)
        if folder in user_folders and not graph.platform.is_system_library(name):
            on_library_path.append(path)
    return replace(
        view.with_paths(driver_files),
        listed_drivers=frozenset(driver.name for driver in listed),
        on_library_path=tuple(on_library_path),
    )


def _interpreters_data(interpreter: Interpreter, graph: InstalledGraph) -> Iterator[str]:
    """Yield the data in the interpreter's prefix, but for what a wheel's library from there reads as well."""
    judged = [node for node in graph.nodes if isinstance(node, InWheel)]
    built_in = BuiltInPaths()
    for route in _INTERPRETERS_DATA:
        path = f"{interpreter.base_prefix}/{route}"
        if os.path.exists(path) and not built_in.holder_of(path, judged):
            yield path


def _is_supplied(graph: InstalledGraph, name: str) -> bool:
    return graph.catalog.is_driver(name) or graph.excluded.match(name)


def _is_in_standard_library(interpreter: Interpreter, path: str) -> bool:
    return any(path.startswith(f"{folder}/") for folder in interpreter.library_folders)


def _standard_modules(interpreter: Interpreter) -> Iterator[str]:
    for folder in interpreter.library_folders:
        yield from glob.glob(f"{glob.escape(folder)}/lib-dynload/*.so")


def _excluded_on_own_paths(graph: InstalledGraph, loader: ElfLoader) -> Iterator[str]:
    for edge in graph.all_edges():
        if edge.source is Source.EXCLUDED:
            candidates = loader.candidates(edge.name, Loaded.as_root(edge.needer))
            yield from (path for path in candidates if not is_on_paper(path))


def _listed_drivers() -> Iterator[str]:
    for folder in _DRIVER_LISTS:
        for file in sorted(Path(folder).glob("*")):
            if os.path.isfile(file) and os.access(file, os.R_OK):
                yield from re.findall(r"[^\s\"]+\.so[\d.]*", file.read_text("utf-8", "replace"))


def _with_needs(roots: Iterable[Loaded | None], loader: ElfLoader, interpreter: Interpreter) -> list[str]:
    """Return the paths of some binaries, and of all that they load."""
    paths = []
    settled: set[Node] = set()
    for root in filter(None, roots):
        needs = [lookup.found for lookup in loader.load(root, settled=settled) if lookup.found]
        for file in (root, *needs):
            path = os.path.normpath(file.path)
            if not _is_in_standard_library(interpreter, path):
                paths.append(path)
    return list(dict.fromkeys(paths))
