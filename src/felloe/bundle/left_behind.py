"""What the bundled libraries' packages hold besides, and the paths into them that are built in."""

import glob
import os
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from felloe.binary import HostBinary
from felloe.bundle.driver_loaders import driver_loaders, moved_strings
from felloe.bundle.graph import BundleGraph
from felloe.bundle.locating import prefix_of
from felloe.bundle.sources import LibrarySources
from felloe.environment import Kind, Package
from felloe.environment.packages import is_licence
from felloe.findings import Finding, codes
from felloe.globs import Patterns
from felloe.platforms import Node, relative_path
from felloe.platforms.built_in_paths import (
    SUITS_THE_PATH,
    is_in_standard_place,
    is_shared_folder,
    likelihood,
    names_a_file,
    variable_names,
)
from felloe.sizes import format_size

# What only a build, a reader, a shell or Python itself uses.
_NOT_FOR_A_RUN = re.compile(
    r"\.(?:[ch]|[ch]pp|[ch]xx|hh|cc|cuh?|f90|f|mod|inc|inl|def|a|la|lib|pdb|o|pc|cmake|m4|mk|py[ci]?|md|rst|pdf"
    r"|html?|mo|whl|debug|dbg|gir|log|png|svg|desktop|settings)$|Config\.sh$"
    r"|/(?:include|docs?|doc-base|man|info|locale|examples?|samples?|tests?|cmake|pkgconfig|aclocal|stubs|lintian|bug"
    r"|licen[sc]es|licensing|[\w-]*completions?|zsh|fish|gdb|gtk-doc|conda|conda-meta|CMakeFiles|var"
    r"|[^/]*\.dist-info|\.[^/]+)/|/(?:README|AUTHORS|NEWS|CHANGE|Makefile|third-party|\.)[^/]*$",
    re.IGNORECASE,
)
_MOST_GUESSES = 2
_MOST_NAMES = 4
_SHORTEST_STEM = 4


class _Leftover(NamedTuple):
    size: int
    # What `--include` takes to add it: its own path from the library, or its folder's.
    route: str


def report_left_behind(
    graph: BundleGraph, placed: Mapping[str, str], sources: LibrarySources, excluded: Patterns
) -> Iterator[Finding]:
    """List, by folder, the files of the copies' packages that a run could need and that are not bundled."""
    libraries: dict[Package, list[Node]] = {}
    for node in graph.copies():
        libraries.setdefault(sources.sdks.package_of(node.location), []).append(node)
    # By folder. What lies beside the libraries themselves is in the folder "", and is named file by file.
    folders: dict[str, list[_Leftover]] = {}
    for package, nodes in libraries.items():
        home = _linked_folder(nodes[0], graph)
        for path, size in _unbundled(package, nodes, placed, graph, sources):
            named = _folder_to_name(path, home, package)
            route = relative_path(named, home)
            if not excluded.match(path, route):
                is_loose = named == path and "/" not in route
                folders.setdefault("" if is_loose else route, []).append(_Leftover(size, route))
    groups = sorted(folders.values(), key=lambda files: -sum(file.size for file in files))
    if groups:
        heading = "the bundled libraries' packages hold more that a run could need:"
        hint = "add what yours does, or let --import and --run find out"
        yield codes.LEFT_BEHIND.at("", heading, hint, details=map(_describe, groups))


def _linked_folder(node: Node, graph: BundleGraph) -> str:
    """Return the folder that a flag's path counts from: a library's own, or for a plug-in its opener's."""
    while True:
        opener, _ = graph.routes.get(node, (None, ""))
        if opener is None:
            return node.folder
        node = opener


def _describe(files: list[_Leftover]) -> str:
    """Return the flag that adds some files, with their number and size."""
    routes = list(dict.fromkeys(file.route for file in sorted(files, reverse=True)))
    text = ", ".join(map(shlex.quote, routes[:_MOST_NAMES]))
    if len(routes) > _MOST_NAMES:
        text += f" or {len(routes) - _MOST_NAMES} more beside the libraries"
    count = "1 file" if len(files) == 1 else f"{len(files)} files"
    return f"--include {text}  ({count}, {format_size(sum(file.size for file in files))})"


def _unbundled(
    package: Package,
    nodes: list[Node],
    placed: Mapping[str, str],
    graph: BundleGraph,
    sources: LibrarySources,
) -> Iterator[tuple[str, int]]:
    """Yield the path and size of each file of a package that its bundled libraries could still reach."""
    opens_libraries = any(node.binary.opens_libraries for node in nodes)
    prefix = prefix_of(package)
    stems = tuple({re.split(r"[-_.\d]", node.name)[0] for node in nodes})
    seen = set()
    for path in (*package.files, *_in_namesake_folders(package, nodes, sources)):
        route = path.removeprefix(prefix)
        if _NOT_FOR_A_RUN.search(route) or is_licence(path):
            continue
        is_library = graph.platform.is_library_name(posixpath.basename(path))
        # A library cannot load another without dlopen, and the commands are for people.
        is_command = posixpath.dirname(route).endswith(("/bin", "/sbin")) and not is_library
        if (is_library and not opens_libraries) or is_command or path.startswith("/etc/"):
            continue
        location = sources.files.location_of(path)
        if location is None or location in placed or location in seen:
            continue
        # A folder may hold other packages' files too.
        if package.kind is Kind.FOLDER and sources.sdks.owners.package_of(location, may_run_tools=False):
            continue
        seen.add(location)
        # With no record, what lies right beside a library is as likely the rest of a build folder.
        is_loose = package.kind is Kind.FOLDER and posixpath.dirname(path) in (prefix, nodes[0].folder)
        if is_library and is_loose and not posixpath.basename(path).startswith(stems):
            continue
        if os.path.isfile(location):
            yield path, os.path.getsize(location)
        else:
            yield path, sources.files.entry(location).blob.size


def _in_namesake_folders(package: Package, nodes: list[Node], sources: LibrarySources) -> Iterator[str]:
    """Yield the files in folders that are named after a library. Its data is often a package of its own."""
    if package.kind not in (Kind.DEB, Kind.RPM, Kind.APK, Kind.CONDA):
        return
    places = {f"{prefix_of(package)}/share", f"{prefix_of(package)}/lib", nodes[0].folder}
    stems = {re.sub(r"^lib|[-.]?\d.*|\.so.*", "", node.name) for node in nodes}
    starts = [start for stem in stems if len(stem) >= _SHORTEST_STEM for start in (stem, f"lib{stem}")]
    for place in sorted(places):
        for name in sources.files.names_in(place):
            if re.sub(r"-data$|[-.]?\d[\d.]*$", "", name) in starts:
                for folder, _, files in os.walk(f"{place}/{name}"):
                    yield from (f"{folder}/{file}" for file in sorted(files))


def _folder_to_name(path: str, library_folder: str, package: Package) -> str:
    """Return the outermost folder around a file that is the package's own, or the file if there is none."""
    prefix = prefix_of(package)
    named = path
    folder = posixpath.dirname(path)
    while folder != "/" and not f"{library_folder}/".startswith(f"{folder}/"):
        if is_shared_folder(folder) or is_shared_folder(folder.removeprefix(prefix)):
            break
        named, folder = folder, posixpath.dirname(folder)
    return named


def report_built_in_paths(
    graph: BundleGraph, moved: Collection[str], sources: LibrarySources, excluded: Patterns
) -> Iterator[Finding]:
    """Warn of each path that leads a library to files of this machine. Those at `moved` are found anyway."""
    loaders = driver_loaders(graph)
    for node, built_in in graph.built_in_paths.items():
        if not built_in:
            continue
        prefix = prefix_of(sources.sdks.package_of(node.location))
        to_machine = moved_strings(node, graph) if node in loaders else {}
        for old, new in to_machine.items():
            if not any(_overlap(old, other) for other in moved):
                machines = re.sub("/+", "/", new)
                message = (
                    f"it now finds the drivers that the user's machine lists in {machines}, and none of {old}"
                )
                hint = "to bundle a driver from there, pass --import and --run with code that uses it"
                yield codes.HOST_COUPLED.at(graph.label(node), message, hint)
        paths, absent = [], []
        for path in built_in:
            path = posixpath.normpath(path.partition("*")[0].rpartition("/")[0] if "*" in path else path)
            is_moved = any(_overlap(path, other) for other in moved) or any(path in old for old in to_machine)
            is_shared = is_shared_folder(path) or is_shared_folder(path.removeprefix(prefix))
            is_left_out = excluded.match(path) or (node in loaders and path.startswith("/usr/share/"))
            if is_moved or is_shared or is_left_out:
                continue
            if _holds_something(path, node):
                paths.append(path)
            elif not os.path.exists(path) and not is_in_standard_place(path) and "/var/" not in path:
                absent.append(path)
        if absent:
            message = f"it has paths built in that this machine lacks too, such as {absent[0]}"
            yield codes.EMBEDDED_PATH.at(graph.label(node), message, severity="note")
        outermost = [path for path in paths if not any(path.startswith(f"{other}/") for other in paths)]
        names = variable_names(node.entry.blob) if outermost and _reads_variables(node.binary) else []
        for path in dict.fromkeys(outermost):
            message = f"it has the path {path} built in, which other machines lack"
            yield codes.EMBEDDED_PATH.at(
                graph.label(node), message, _how_to_move(path, names, _linked_folder(node, graph))
            )


def _overlap(one: str, other: str) -> bool:
    one, other = os.path.realpath(one), os.path.realpath(other)
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _holds_something(path: str, holder: Node) -> bool:
    """Whether a path leads to a file that a run could need, and that is not the library itself."""
    if os.path.isfile(path):
        return not _NOT_FOR_A_RUN.search(f"/{posixpath.basename(path)}") and not os.path.samefile(
            path, holder.location
        )
    if posixpath.basename(path) in ("locale", "doc", "man", "debug") or "/var/" in path[1:]:
        return False
    # The library may add a suffix.
    return any(files for _, _, files in os.walk(path)) or bool(glob.glob(f"{glob.escape(path)}.*"))


def _reads_variables(binary: HostBinary) -> bool:
    imports = getattr(binary, "imports", None)
    return imports is None or any("getenv" in name or name.endswith("environ") for name in imports)


def _how_to_move(path: str, names: list[str], home: str) -> str:
    names = [name for name in names if os.path.isfile(path) or not names_a_file(name)]
    scores = {name: likelihood(name, path) for name in names}
    best = max(scores.values(), default=0)
    likely = [name for name in names if best and scores[name] == best]
    # Among many names that only suggest some path, a guess would mislead.
    if best < SUITS_THE_PATH and (sum(map(bool, scores.values())) > _MOST_GUESSES or "/bin/" in path):
        likely = []
    likely = sorted(likely, key=len)[:_MOST_GUESSES]
    if not likely:
        return "felloe sees no variable that moves it; a run that uses that feature shows whether it matters"
    route = min(relative_path(path, home), path, key=len)
    flag = shlex.quote(f"{likely[0]}={route}")
    return f"{' or '.join(likely)} may move it: try --set-env {flag}, or --run code that uses that feature"
