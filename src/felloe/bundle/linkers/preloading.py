"""Loading libraries at start-up for Python code that opens them by name.

`ctypes.CDLL("libx.so.1")` knows no search path of the wheel's, and finds a library that is loaded.
"""

import posixpath
from collections.abc import Collection

from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.naming import is_shared
from felloe.bundle.start_up import StartUp, add_module_start_up, add_start_up, package_of
from felloe.platforms import Node, Site, relative_path
from felloe.wheel import Plan


def opened_by_python(graph: BundleGraph) -> dict[str, Node]:
    """Return what Python code may open, by name: the included libraries, and copies that it names."""
    opened = dict(graph.included)
    for node in graph.copies():
        name = graph.loaded[node].name
        if not is_shared(graph, node, name) and graph.python.naming(name):
            opened[name] = node
            unversioned = graph.platform.unversioned(name)
            if graph.python.spells(unversioned):
                opened[unversioned] = node
    return opened


def preload_for_python(plan: Plan, graph: BundleGraph, layout: Layout, namespaces: Collection[str]) -> Plan:
    """Load each library that Python code mentions before any module that could open it runs."""
    site = Site([plan])
    by_module: dict[str, list[str]] = {}
    for name, node in opened_by_python(graph).items():
        if node not in layout.paths or not graph.python.mentioning(name):
            continue
        location = site.locate(plan, posixpath.join(posixpath.dirname(layout.paths[node]), name))
        for module in graph.python.loading:
            by_module.setdefault(module, []).append(relative_path(location, site.packages))
    by_package: dict[str, list[str]] = {}
    for module, libraries in by_module.items():
        package = package_of(plan, module, namespaces)
        if package:
            by_package[package] = libraries
        elif site.in_packages(site.locate(plan, module)):
            plan = add_module_start_up(plan, module, StartUp(preload=libraries))
    for package, libraries in by_package.items():
        plan = add_start_up(plan, package, StartUp(preload=libraries))
    return plan
