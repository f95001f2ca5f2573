"""Editing Linux binaries so that each, loaded alone, finds its libraries in the wheel."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence

from felloe.binary import Elf
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.linkers.linker import Linker, command_home, launchers
from felloe.bundle.linkers.rpaths import loaded_first, rewire
from felloe.bundle.naming import Names, hashed_names, is_shared, own_names, requested_names
from felloe.bundle.options import BundleOptions
from felloe.bundle.start_up import StartUp, add_module_start_up, add_start_up, package_of
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.platforms import InWheel, Node, Site, relative_path
from felloe.wheel import Entry, Plan
from felloe.wheel.checksums import checksum_files


class LinuxLinker(Linker):
    """Gives ordinary libraries hashed names, and every binary an RPATH that leads to its own."""

    def choose_names(self, graph: BundleGraph, options: BundleOptions) -> Names:
        return hashed_names(graph, options, own_names(graph))

    def choose_path(self, graph: BundleGraph, node: InWheel) -> str:
        return command_home(graph, node)

    def strip(self, plan: Plan, paths: Iterable[str]) -> Plan:
        # Most runs do without the editors of `slim`.
        from felloe.slim.stripping import strip_binaries

        checked = checksum_files(plan)
        return strip_binaries(plan, [path for path in paths if path not in checked])

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout, options: BundleOptions) -> Plan:
        plan = plan.with_entries(launchers(plan, graph, layout))
        plan = plan.with_new_entries(self._aliases(plan, graph, layout))
        rewired = rewire(plan, graph, layout, options)
        if not options.peer_rules.may_edit_elf:
            _check_unedited(plan, rewired)
        first = loaded_first(rewired, graph, layout, runpath=options.runpath)
        plan = _preload_for_self_checking(rewired, graph, layout, first, options.namespace_pkg)
        return _preload_for_python(plan, graph, layout, first, options.namespace_pkg)

    def overridable_in_providers(self, graph: BundleGraph, provided: Sequence[Node]) -> set[Node]:
        overridable: set[Node] = set()
        for user in provided:
            if isinstance(user.binary, Elf) and user.binary.runpath is not None:
                overridable.update(edge.target for edge in graph.edges[user] if edge.target)
        return overridable

    def check_provided(self, graph: BundleGraph, provided: Sequence[Node]) -> Iterable[Finding]:
        # A library that was loaded by its path answers only to its SONAME.
        for node in provided:
            if node.binary.soname != node.name:
                message = (
                    "its SONAME is not its file name, so it is found only when both wheels are under one root"
                )
                hint = "make the two agree in that wheel"
                yield codes.NO_PRELOADER.at(graph.label(node), message, hint)

    def _aliases(self, plan: Plan, graph: BundleGraph, layout: Layout) -> dict[str, Entry]:
        """Return a file for each name by which a library is opened, and which is not its own."""
        aliases = {}
        for by_name in (_opened_by_python(graph), *map(graph.opens, graph.edges)):
            for name, node in by_name.items():
                if node not in layout.paths:
                    continue
                real_path = layout.paths[node]
                path = posixpath.join(posixpath.dirname(real_path), name)
                if path not in plan.entries:
                    aliases[path] = self.platform.alias(plan.entries[real_path], real_path, path)
        return aliases


def _check_unedited(before: Plan, after: Plan) -> None:
    for path, entry in before.entries.items():
        if path in after.entries and after.entries[path].blob is not entry.blob:
            hint = "leave out --patcher and AUDITWHEEL_PATCHER"
            raise Error(f"{path} must be edited, and the patcher is `none`", hint)


def _opened_by_python(graph: BundleGraph) -> dict[str, Node]:
    """Return what Python code may open, by name: the included libraries, and copies that it names."""
    opened = dict(graph.included)
    requested = requested_names(graph)
    for node in graph.copies():
        # Links give a library several names.
        needed_as = [name for name in requested.get(node, ()) if "/" not in name]
        for name in dict.fromkeys([graph.loaded[node].name, *needed_as]):
            if not is_shared(graph, node, name) and graph.python.naming(name):
                opened[name] = node
                unversioned = graph.platform.unversioned(name)
                if graph.python.spells(unversioned):
                    opened[unversioned] = node
    return opened


def _routes(site: Site, layout: Layout, libraries: Iterable[Node]) -> list[str]:
    """Return the paths of the wheel's own `libraries`, counted from the installed packages."""
    paths = [layout.paths[node] for node in libraries if node in layout.paths]
    return [relative_path(site.locate(site.wheels[0], path), site.packages) for path in paths]


def _preload_for_self_checking(
    plan: Plan,
    graph: BundleGraph,
    layout: Layout,
    first: Mapping[Node, list[Node]],
    namespaces: Collection[str],
) -> Plan:
    """Load at import what the wheel's own self-checking libraries cannot find, for Python may load them."""
    if not first:
        return plan
    site = Site([plan])
    for node in graph.own():
        package = package_of(plan, node.path, namespaces) if first.get(node) else None
        if package and not node.entry.is_new:
            plan = add_start_up(plan, package, StartUp(preload=_routes(site, layout, first[node])))
    return plan


def _preload_for_python(
    plan: Plan,
    graph: BundleGraph,
    layout: Layout,
    first: Mapping[Node, list[Node]],
    namespaces: Collection[str],
) -> Plan:
    """Load each library that Python code mentions before any module that could open it runs.

    `ctypes.CDLL("libx.so.1")` knows no search path of the wheel's, and finds a library that is loaded.
    """
    site = Site([plan])
    libraries: list[str] = []
    for name, node in _opened_by_python(graph).items():
        if node not in layout.paths or not graph.python.mentioning(name):
            continue
        location = site.locate(plan, posixpath.join(posixpath.dirname(layout.paths[node]), name))
        libraries += [*_routes(site, layout, first.get(node, ())), relative_path(location, site.packages)]
    if not libraries:
        return plan
    packages = []
    for module in graph.python.loading:
        package = package_of(plan, module, namespaces)
        if package:
            packages.append(package)
        elif site.in_packages(site.locate(plan, module)):
            plan = add_module_start_up(plan, module, StartUp(preload=libraries))
    for package in dict.fromkeys(packages):
        plan = add_start_up(plan, package, StartUp(preload=libraries))
    return plan
