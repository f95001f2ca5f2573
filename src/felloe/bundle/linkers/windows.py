"""Making a Windows wheel find its DLLs."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from felloe.binary import Pe
from felloe.blob import FileBlob
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.linkers.dll_names import choose_dll_names, edit_importers
from felloe.bundle.linkers.linker import Linker
from felloe.bundle.naming import Names
from felloe.bundle.options import BundleOptions
from felloe.bundle.source_files import real_path
from felloe.bundle.start_up import (
    StartUp,
    add_start_up,
    importable_path,
    main_package,
    package_of,
    with_start_up_module,
)
from felloe.errors import Error, SettingsError
from felloe.findings import Finding, codes
from felloe.platforms import (
    START_UP_MODULE,
    Files,
    Installed,
    Loader,
    Node,
    OnDisk,
    Site,
    Source,
    relative_path,
    split_path_list,
)
from felloe.platforms.windows import AddedFolders
from felloe.wheel import Entry, Plan
from felloe.wheel.checksums import checksum_files

# delvewheel's lists are separated by ; on Windows and by : elsewhere. A drive's colon separates nothing.
_SEPARATOR = re.compile(r";|(?<!^[A-Za-z])(?<![;: ][A-Za-z]):|:(?![\\/])")
_MARK = re.compile(rb"(?:^|(?<=\r)|(?<=^\xef\xbb\xbf))# *delvewheel *: *patch *(?=\r|$)", re.MULTILINE)
_ADDED = "  # noqa: E402, F401  (added by felloe)"


class _Needs(NamedTuple):
    # The DLLs whose folders must be searched.
    searched: list[Node]
    # Those that must be loaded by full path, each after what it needs.
    preloaded: list[Node]


class _Placement:
    """Where the files of a layout lie in a plan."""

    def __init__(self, plan: Plan, layout: Layout) -> None:
        self._plan = plan
        self.layout = layout
        self._copies: dict[str, list[str]] = {}
        for path, entry in plan.entries.items():
            self._copies.setdefault(entry.copied_from, []).append(path)

    def paths_of(self, node: Node) -> list[str]:
        """Return a file's path, and those of its copies under the names that --mangle or a link has left."""
        path = self.layout.paths[node]
        folder = posixpath.dirname(path)
        own_path = posixpath.join(folder, node.name)
        paths = [path]
        if own_path != path and own_path in self._plan.entries:
            paths.append(own_path)
        if isinstance(node, OnDisk):
            paths += [
                copy for copy in self._copies.get(node.location, ()) if posixpath.dirname(copy) == folder
            ]
        return list(dict.fromkeys(paths))


class WindowsLinker(Linker):
    """Gives ordinary DLLs hashed names, and adds start-up code that makes their folders known."""

    def split_values(self, values: Sequence[str]) -> tuple[str, ...]:
        items: list[str] = []
        for value in values:
            items += map(str.strip, _SEPARATOR.split(value))
        return tuple(filter(None, items))

    def adapt_options(self, options: BundleOptions) -> BundleOptions:
        if options.runpath or options.clear_execstack:
            raise SettingsError(
                "--runpath and --clear-execstack are for ELF files, and this is a Windows wheel",
                "leave them out",
            )
        paths = []
        for value in options.add_path:
            if os.path.exists(value):
                paths.append(value)
            else:
                paths += self.split_values([value])
        return super().adapt_options(structs.replace(options, add_path=tuple(paths)))

    def added_paths(self, options: BundleOptions) -> Sequence[str]:
        # One list often serves every machine of a build matrix, so a path that is absent is passed over.
        return [path for path in options.add_path if os.path.exists(path)]

    def host_loader(self, files: Files, options: BundleOptions) -> Loader:
        folders = []
        if options.use_path:
            for folder in split_path_list(os.environ.get("PATH", "")):
                folders.append(real_path(folder.strip('"')))
        return self.platform.host_loader(files, folders)

    def roots(self, site: Site, options: BundleOptions) -> list[Installed]:
        """Leave out extension modules that are installed as data, where nothing imports them."""
        roots = []
        for node in super().roots(site, options):
            is_data = (
                node.path.startswith(f"{node.plan.data_folder}/data/")
                and "/site-packages/" not in node.path.lower()
            )
            if not (is_data and node.name.lower().endswith(".pyd")):
                roots.append(node)
        return roots

    def choose_names(self, graph: BundleGraph, options: BundleOptions) -> Names:
        return choose_dll_names(graph, options)

    def strip(self, plan: Plan, paths: Iterable[str]) -> Plan:
        message = "--strip is not needed: felloe renames a DLL's imports without removing its overlay"
        return plan.with_findings([codes.NOT_STRIPPED.at("", message, severity="note")])

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout, options: BundleOptions) -> Plan:
        site, paths = Site([plan]), layout.paths
        own = [node for node, path in paths.items() if not plan.entries[path].is_new]
        by_package = _by_package(plan, graph, layout, own, options.namespace_pkg)
        loose = by_package.get(None, [])
        plan = edit_importers(plan, graph, layout, set(graph.reachable(loose)))
        plan = plan.with_new_entries(_build_files(graph, layout, options))

        # A wheel with code of its own for a folder is trusted with the DLLs that it came with there.
        added_folders = AddedFolders(site, apart_from=f"{START_UP_MODULE}.py")
        trusted = set()
        for node in own:
            if added_folders.includes(site.node(plan, paths[node]).folder):
                trusted.add(node)
        placement = _Placement(plan, layout)
        always = _always_preloaded(plan, graph, layout)
        hooks = []
        for profile in graph.catalog.profiles:
            if profile.windows.start_up_hook:
                hooks.append(profile.windows.start_up_hook)

        if options.peer_rules.starts_up_at_marks:
            needs = _needs_of(plan, graph, layout, own, always, trusted)
            if needs.searched or layout.tree_folders:
                plan = _patch_at_marks(plan, _start_up(site, placement, needs))
            programs = [node for node in loose if node.binary.role == "program"]
            return _copy_beside(plan, graph, layout, programs, move=False)

        for package, roots in by_package.items():
            extra = always if package or len(by_package) == 1 else []
            needs = _needs_of(plan, graph, layout, roots, extra, trusted)
            if package is not None:
                plan = add_start_up(plan, package, _start_up(site, placement, needs), hooks)
            elif needs.preloaded and any(root.binary.role == "library" for root in roots):
                _check_needs_no_code(graph, layout, roots, needs)
        return _copy_beside(plan, graph, layout, loose, move=len(by_package) == 1)

    def finish(self, plan: Plan, graph: BundleGraph, options: BundleOptions) -> Plan:
        findings = _check_second_vcruntime(plan, graph)
        for path in options.add_path:
            if not os.path.exists(path):
                message = f"--add-path names {path}, which does not exist"
                findings.append(codes.PATTERN_UNUSED.at("", message, "it was passed over"))
        return plan.with_findings(findings)

    def unreachable_in_providers(self, graph: BundleGraph, provided: Sequence[Node]) -> set[Node]:
        # The start-up code adds the folder of every provided DLL to the search.
        return set()

    def check_loose_module(self, path: str) -> Iterable[Finding]:
        raise Error(
            f"{path} is in no package, so no code can lead it to another wheel's DLLs",
            "put it in a package with an __init__.py",
        )


def _build_files(graph: BundleGraph, layout: Layout, options: BundleOptions) -> dict[str, Entry]:
    """Return the symbol files and import libraries that lie beside the copies, if they are asked for."""
    suffixes = []
    if options.include_symbols:
        suffixes.append(".pdb")
    if options.include_imports:
        suffixes.append(".lib")
    files = {}
    listings: dict[str, dict[str, list[str]]] = {}
    for node in graph.copies():
        if not suffixes or not os.path.isdir(node.folder):
            continue
        if node.folder not in listings:
            listings[node.folder] = {}
            for name in os.listdir(node.folder):
                listings[node.folder].setdefault(name.lower(), []).append(name)
        stem = posixpath.splitext(node.name)[0].lower()
        names = [name for suffix in suffixes for name in listings[node.folder].get(stem + suffix, ())]
        for file in sorted(Path(node.folder, name) for name in names):
            if file.is_file():
                path = posixpath.join(posixpath.dirname(layout.paths[node]), file.name)
                files[path] = Entry(FileBlob(file), reason=f"belongs to {node.name}")
    return files


def _by_package(
    plan: Plan, graph: BundleGraph, layout: Layout, own: list[Node], namespaces: Collection[str]
) -> dict[str | None, list[Node]]:
    """Group the wheel's binaries by the package whose code runs before them, or under None."""
    by_package: dict[str | None, list[Node]] = {}
    for node in own:
        package = None
        if node.binary.role != "program":
            package = package_of(plan, layout.paths[node], namespaces)
        by_package.setdefault(package, []).append(node)
    has_library = any(node.binary.role == "library" for node in own)
    if layout.tree_folders or (graph.included and not has_library):
        by_package.setdefault(main_package(plan, namespaces), [])
    return by_package


def _check_second_vcruntime(plan: Plan, graph: BundleGraph) -> list[Finding]:
    """Warn if the wheel counts on vcruntime140_1.dll, and is for a Python that comes without it."""
    lacking = [python for python in plan.name.pythons if re.fullmatch(r"pp\d+|cp3[0-8]", python)]
    for edge in graph.all_edges():
        if lacking and edge.source is Source.INTERPRETER and edge.name.lower() == "vcruntime140_1.dll":
            message = f"it needs {edge.name}, which the Python {lacking[0]} does not supply"
            hint = "put that DLL beside the module, or ask users to install the Visual C++ runtime"
            return [codes.MSVC_RUNTIME_MISSING.at(graph.label(edge.needer), message, hint)]
    return []


def _start_up(site: Site, placement: _Placement, needs: _Needs) -> StartUp:
    layout = placement.layout

    def in_packages(path: str) -> str:
        return relative_path(site.locate(site.wheels[0], path), site.packages)

    folders = [posixpath.dirname(in_packages(layout.paths[node])) for node in needs.searched]
    preload: list[str] = []
    for node in needs.preloaded:
        preload += map(in_packages, placement.paths_of(node))
    return StartUp(folders=[*layout.tree_folders, *folders], preload=preload)


def _check_needs_no_code(graph: BundleGraph, layout: Layout, roots: list[Node], needs: _Needs) -> None:
    """Raise an error if modules outside any package need a DLL that only start-up code could load."""
    # The loader looks for a forwarder's target as it does for an import, so a copy beside them will do.
    forwarded: set[str] = set()
    for node in graph.reachable(roots):
        forwarded.update(map(str.lower, graph.platform.forwards_to(node)))
    for node in needs.preloaded:
        if node.name.lower() not in forwarded:
            raise Error(
                f"{layout.paths[node]} must be loaded at start-up, and no package is there to do so",
                "put the module in a package with an __init__.py",
            )


def _always_preloaded(plan: Plan, graph: BundleGraph, layout: Layout) -> list[Node]:
    preloaded = list(graph.included.values())
    # Anything in a tree may be loaded, so whatever it opens by name has to be there first.
    if layout.tree_folders:
        for node, path in layout.paths.items():
            if plan.entries[path].is_new:
                preloaded += graph.opens(node).values()
    return preloaded


def _needs_of(
    plan: Plan, graph: BundleGraph, layout: Layout, roots: list[Node], extra: list[Node], trusted: set[Node]
) -> _Needs:
    paths = layout.paths
    in_wheel = [node for node in graph.reachable([*roots, *extra]) if node in paths]
    searched, by_full_path, root_set = [], set(extra), set(roots)
    for node in in_wheel:
        as_edited = plan.entries[paths[node]].binary
        assert isinstance(as_edited, Pe)
        by_full_path.update(graph.opens(node).values())
        deferred = set(node.binary.deferred_needs)
        for name, other in graph.needs(node).items():
            # Neither kind of import looks in added folders.
            if name in deferred or as_edited.load_flags:
                by_full_path.add(other)
            if other not in paths:
                continue
            is_beside = posixpath.dirname(paths[other]).lower() == posixpath.dirname(paths[node]).lower()
            is_beside_root = is_beside and node in root_set
            if not is_beside_root and other not in trusted:
                searched.append(other)
    preloaded = [node for node in in_wheel if node in by_full_path and node not in trusted]
    return _Needs(searched + preloaded, preloaded)


def _copy_beside(plan: Plan, graph: BundleGraph, layout: Layout, roots: list[Node], *, move: bool) -> Plan:
    """Put DLLs beside programs and modules outside any package, before which no code runs."""
    copies, moved = {}, set()
    placement = _Placement(plan, layout)
    # A folder holds one file of a name, in whatever case.
    stored = {path.lower(): path for path in plan.entries}
    for root in roots:
        root_path = layout.paths[root]
        loaded = [node for node in graph.reachable([root]) if node in layout.paths]
        for node in loaded:
            for path in placement.paths_of(node):
                beside = posixpath.join(posixpath.dirname(root_path), posixpath.basename(path))
                beside = stored.setdefault(beside.lower(), beside)
                entry = plan.entries[path]
                if beside == path:
                    continue
                if entry.is_new:
                    copies[beside] = entry
                    # A tree's file stays in the tree.
                    if move and isinstance(node, OnDisk):
                        moved.add(path)
                elif root_path.lower().endswith(".pyd"):
                    copies[beside] = entry._replace(origin="", reason=f"a copy of {path}, for {root_path}")
    for path, checksums in checksum_files(plan).items():
        for beside, entry in list(copies.items()):
            if entry.blob is plan.entries[path].blob:
                for checksum in checksums:
                    original = plan.entries[posixpath.join(posixpath.dirname(path), checksum)]
                    copies[posixpath.join(posixpath.dirname(beside), checksum)] = original._replace(origin="")
    return plan.with_new_entries(copies).with_entries({}, removed=moved)


def _patch_at_marks(plan: Plan, start_up: StartUp) -> Plan:
    """Replace every line `# delvewheel: patch` by an import of the start-up code."""
    marked = {}
    for path, entry in plan.entries.items():
        is_importable = not importable_path(plan, path).startswith((plan.data_folder, plan.dist_info))
        if path.endswith(".py") and is_importable and _MARK.search(entry.read()):
            marked[path] = entry.read()
    if not marked:
        raise Error(
            "--custom-patch was given, and no module has the line `# delvewheel: patch`",
            "put that comment, not indented, where the DLLs must become available",
        )
    for path, source in marked.items():
        if "/" in importable_path(plan, path):
            module, statement = START_UP_MODULE, f"from . import {START_UP_MODULE}"
        else:
            # The top folder is shared with every other wheel.
            module = f"{START_UP_MODULE}_{plan.name.project.replace('-', '_')}"
            statement = f"import {module}"
        plan = with_start_up_module(plan, posixpath.join(posixpath.dirname(path), f"{module}.py"), start_up)
        patched = _MARK.sub((statement + _ADDED).encode(), source)
        plan = plan.with_file(path, patched, "runs the start-up code")
    return plan
