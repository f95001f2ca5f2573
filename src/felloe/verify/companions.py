"""Whether everything is there that a library opens or reads at run time."""

from collections.abc import Iterator

from felloe.findings import Finding, Severity, codes
from felloe.platforms import Installed, InstalledGraph
from felloe.sdk import is_exact, unhashed
from felloe.verify.python_code import encode
from felloe.verify.wheel_set import WheelSet


def check_companions(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the libraries and data that a profile requires of a binary, and that the set lacks."""
    graph = wheel_set.graph
    for node in wheel_set.judged:
        for pattern, spelled in _required_names(wheel_set, node).items():
            yield from _check_opened(wheel_set, node, pattern, spelled)
        for pattern in _required_data(graph, node):
            if not graph.site.files_matching(node.folder, pattern) and not graph.excluded.match(pattern):
                message = f"it reads {pattern} from beside itself at run time, and no such file is there"
                hint = "run `felloe bundle` on a machine that has the SDK's data"
                yield codes.DATA_MISSING.at(graph.place(node), message, hint)


def check_opened(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the libraries of an SDK that a wheel's own binaries open by name, and that nothing brings."""
    graph, catalog = wheel_set.graph, wheel_set.graph.catalog
    given = {name for plan in wheel_set.site.providers for name in wheel_set.library_names(plan)}
    for node in wheel_set.judged:
        # What an SDK's or a framework's own libraries open is the profile's to say.
        if catalog.owner(node.name) or catalog.is_framework(node.plan.name.project):
            continue
        names = []
        for name in wheel_set.opened(node).outside:
            is_the_sdks = catalog.owner(name) is not None and not catalog.is_driver(name)
            is_given = name in given or any(graph.platform.unversioned(each) == name for each in given)
            if is_the_sdks and not (
                is_given or graph.excluded.match(name) or graph.declared_supplier(node, name)
            ):
                names.append(name)
        if names:
            message = (
                f"it may open {', '.join(names)} by name, which neither the wheel nor a requirement holds"
            )
            hint = "if users need it, require its wheel, or add it with `felloe bundle --include`"
            yield codes.OPENS_UNBUNDLED.at(graph.place(node), message, hint)


def companion_names(wheel_set: WheelSet) -> Iterator[str]:
    """Yield every spelling under which `--exclude` can name something that a profile requires."""
    for node in wheel_set.judged:
        for pattern, spelled in _required_names(wheel_set, node).items():
            yield from (pattern.rstrip("*"), *spelled)
        yield from _required_data(wheel_set.graph, node)


def opened_in_set(graph: InstalledGraph, node: Installed) -> Iterator[tuple[str, Installed]]:
    """Yield the name and node of each library in the set that a profile says this one may open."""
    for companion in graph.catalog.companions(node.location, node.binary.soname):
        found = {
            nodes[0]: name
            for name, nodes in graph.by_name.items()
            if graph.catalog.matches(name, (*companion.opens, *companion.may_open))
        }
        yield from ((name, opened) for opened, name in found.items())


def required_companions(graph: InstalledGraph, node: Installed) -> list[Installed]:
    """Return the libraries in the set that a profile says this one must be able to open."""
    patterns = _required_patterns(graph, node)
    if not patterns:
        return []
    return [other for other in graph.nodes if graph.catalog.matches(unhashed(other.name), patterns)]


def _required_patterns(graph: InstalledGraph, node: Installed) -> list[str]:
    companions = [] if node.binary.is_alias else graph.catalog.companions(node.location, node.binary.soname)
    return [pattern for companion in companions for pattern in companion.opens]


def _required_names(wheel_set: WheelSet, node: Installed) -> dict[str, list[str]]:
    """Return each glob that a profile requires of a library, with the names that it spells out."""
    graph = wheel_set.graph
    patterns = _required_patterns(graph, node)
    if patterns and wheel_set.python:
        # Searching a large library takes longer than an import. Trust what its own package put beside it.
        beside = [each.name for each in wheel_set.binaries_of(node.plan) if each.folder == node.folder]
        patterns = [
            each for each in patterns if not any(graph.catalog.matches(name, [each]) for name in beside)
        ]
    return graph.catalog.opened_names(node.entry.blob, patterns)


def _required_data(graph: InstalledGraph, node: Installed) -> list[str]:
    companions = [] if node.binary.is_alias else graph.catalog.companions(node.location, node.binary.soname)
    return [pattern for companion in companions for pattern in companion.data]


def _check_opened(
    wheel_set: WheelSet, node: Installed, pattern: str, spelled: list[str]
) -> Iterator[Finding]:
    graph = wheel_set.graph
    similar = [name for name in graph.by_name if graph.catalog.matches(unhashed(name), [pattern])]
    exact = [name for name in spelled if is_exact(name)]
    acceptable = spelled if exact else [name for name in similar if name == unhashed(name)]
    if any(_can_open(wheel_set, node, name) for name in acceptable):
        return
    if graph.excluded.match(*spelled, pattern.rstrip("*")):
        return
    path = graph.place(node)
    opens = f"it opens {' or '.join(exact) or pattern} at run time"
    present = [name for name in acceptable if graph.named(name)]
    if present:
        place = graph.label(graph.named(present[0])[0])
        message = f"{opens}, which is at {place} but cannot be found by that name"
        # In a wheel of libraries, whoever loads this one may well pass down a search path that leads there.
        is_loaded_here = any(edge.target is node for edge in graph.all_edges())
        severity: Severity = "error" if is_loaded_here else "warning"
        hint = "load that library first, or give the caller an RPATH to it; `felloe bundle` does so"
        yield codes.COMPANION_MISSING.at(path, message, hint, severity=severity)
        return
    if similar:
        message = f"{opens}, and the wheel has it only as {graph.label(graph.by_name[similar[0]][0])}"
        hint = "bundle the original wheel with felloe, which keeps the name"
        yield codes.COMPANION_RENAMED.at(path, message, hint)
        return
    supplier = graph.declared_supplier(node, (exact or [pattern.rstrip("*")])[0])
    if supplier:
        hint = f"to be sure, give {supplier}'s wheel to `felloe verify --with`"
        yield codes.LIBRARY_FROM_REQUIREMENT.at(path, f"{opens}, expected from {supplier}", hint)
    else:
        hint = "bundle the original wheel with felloe, which adds it"
        yield codes.COMPANION_MISSING.at(path, f"{opens}, and the wheel does not hold it", hint)


def _can_open(wheel_set: WheelSet, node: Installed, name: str) -> bool:
    graph = wheel_set.graph
    if graph.loader.find(name, graph.as_root(node)):
        return True
    if not graph.named(name):
        return False
    if graph.platform.opens_anywhere():
        return True
    processes = [process.files for process in graph.processes if node in process.files]
    if all(
        graph.loader.find(name, process[node]) or any(other.binary.soname == name for other in process)
        for process in processes
    ):
        return True
    plans = [*wheel_set.site.wheels, graph.named(name)[0].plan]
    return any(encode(name) in source for plan in plans for source in wheel_set.code(plan).loaders)
