"""Loading libraries at start-up for Python code that opens them by name."""

import posixpath
from collections.abc import Collection

from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.start_up import MODULE, StartUp, add_start_up, package_of
from felloe.platforms import Site, opens_libraries, relative_path
from felloe.wheel import Plan


def preload_for_python(plan: Plan, graph: BundleGraph, layout: Layout, namespaces: Collection[str]) -> Plan:
    """Load the included libraries that Python code names, when its package is imported.

    `ctypes.CDLL("libx.so.1")` knows no search path of the wheel's, and finds a library that is loaded.
    """
    included = {name: layout.paths[node] for name, node in graph.included.items() if node in layout.paths}
    if not included:
        return plan
    site = Site([plan])
    stems = {}
    for name, path in included.items():
        location = site.locate(plan, posixpath.join(posixpath.dirname(path), name))
        stem = graph.platform.library_stem(name)
        stems[relative_path(location, site.packages)] = stem.encode("utf-8", "surrogateescape")
    for path, entry in plan.entries.items():
        if not path.endswith(".py") or path.endswith(f"/{MODULE}.py"):
            continue
        package = package_of(plan, path, namespaces)
        source = entry.read()
        if package and opens_libraries(source):
            named = [library for library, stem in stems.items() if stem in source]
            plan = add_start_up(plan, package, StartUp(preload=named))
    return plan
