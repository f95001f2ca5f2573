"""Is everything there that a profile says a library opens or reads at run time?"""

from collections.abc import Iterator

from felloe.findings import Finding, Severity
from felloe.platforms import Installed, InstalledGraph, Loaded
from felloe.sdk import is_exact, unhashed


def check_companions(graph: InstalledGraph) -> Iterator[Finding]:
    """Report the libraries and data that a profile requires of a binary, and that the set lacks."""
    for node in graph.nodes:
        for pattern, spelled in _required_names(graph, node).items():
            yield from _check_opened(graph, node, pattern, spelled)
        for pattern in _required_data(graph, node):
            if not graph.site.files_matching(node.folder, pattern) and not graph.excluded.match(pattern):
                message = f"it reads {pattern} from beside itself at run time, and no such file is there"
                hint = "run `felloe bundle` on a machine that has the SDK's data"
                yield Finding("data-missing", "error", graph.label(node), message, hint)


def companion_names(graph: InstalledGraph) -> Iterator[str]:
    """Yield every spelling under which `--exclude` can name something that a profile requires."""
    for node in graph.nodes:
        for pattern, spelled in _required_names(graph, node).items():
            yield from (pattern.rstrip("*"), *spelled)
        yield from _required_data(graph, node)


def opened_in_set(graph: InstalledGraph, node: Installed) -> Iterator[tuple[str, Installed]]:
    """Yield the name and node of each library in the set that a profile says this one may open."""
    for companion in graph.catalog.companions(node.location, node.binary.soname):
        found = {
            nodes[0]: name
            for name, nodes in graph.by_name.items()
            if graph.catalog.matches(name, (*companion.opens, *companion.may_open))
        }
        yield from ((name, opened) for opened, name in found.items())


def _required_names(graph: InstalledGraph, node: Installed) -> dict[str, list[str]]:
    companions = [] if node.binary.is_alias else graph.catalog.companions(node.location, node.binary.soname)
    patterns = [pattern for companion in companions for pattern in companion.opens]
    return graph.catalog.opened_names(node.entry.blob, patterns)


def _required_data(graph: InstalledGraph, node: Installed) -> list[str]:
    companions = [] if node.binary.is_alias else graph.catalog.companions(node.location, node.binary.soname)
    return [pattern for companion in companions for pattern in companion.data]


def _check_opened(
    graph: InstalledGraph, node: Installed, pattern: str, spelled: list[str]
) -> Iterator[Finding]:
    similar = [name for name in graph.by_name if graph.catalog.matches(unhashed(name), [pattern])]
    exact = [name for name in spelled if is_exact(name)]
    acceptable = spelled if exact else [name for name in similar if name == unhashed(name)]
    if any(_can_open(graph, node, name) for name in acceptable):
        return
    if graph.excluded.match(*spelled, pattern.rstrip("*")):
        return
    path = graph.label(node)
    opens = f"it opens {' or '.join(exact) or pattern} at run time"
    present = [name for name in acceptable if graph.named(name)]
    if present:
        place = graph.label(graph.named(present[0])[0])
        message = f"{opens}, which is at {place} but cannot be found by that name"
        # In a wheel of libraries, whoever loads this one may well pass down a search path that leads there.
        is_loaded_here = any(edge.target is node for edge in graph.all_edges())
        severity: Severity = "error" if is_loaded_here else "warning"
        hint = "load that library first, or give the caller an RPATH to it; `felloe bundle` does so"
        yield Finding("companion-missing", severity, path, message, hint)
        return
    if similar:
        message = f"{opens}, and the wheel has it only as {graph.label(graph.by_name[similar[0]][0])}"
        hint = "bundle the original wheel with felloe, which keeps the name"
        yield Finding("companion-renamed", "error", path, message, hint)
        return
    supplier = graph.declared_supplier(node, (exact or [pattern.rstrip("*")])[0])
    if supplier:
        hint = f"verify {supplier}'s wheel together with this one to be sure"
        yield Finding("library-from-requirement", "note", path, f"{opens}, expected from {supplier}", hint)
    else:
        hint = "bundle the original wheel with felloe, which adds it"
        yield Finding("companion-missing", "error", path, f"{opens}, and the wheel does not hold it", hint)


def _can_open(graph: InstalledGraph, node: Installed, name: str) -> bool:
    if not graph.named(name):
        return False
    if graph.platform.opens_anywhere() or graph.loader.find(name, Loaded.as_root(node)):
        return True
    processes = [process.files for process in graph.processes if node in process.files]
    if all(
        graph.loader.find(name, process[node]) or any(other.binary.soname == name for other in process)
        for process in processes
    ):
        return True
    return any(name.encode() in source for source in graph.loading_code)
