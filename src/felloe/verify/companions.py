"""Whether everything is there that a library opens or reads at run time."""

from collections.abc import Iterator

from felloe.findings import Finding, Severity, codes
from felloe.platforms import Installed, InstalledGraph, Process, names_matching
from felloe.sdk import is_exact, unhashed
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
    given: set[str] = set()
    for plan in wheel_set.site.providers:
        for name in wheel_set.contents(plan).library_names:
            given.update(map(graph.platform.fold_case, (name, graph.platform.unversioned(name))))
    for node in wheel_set.judged:
        # What an SDK's or a framework's own libraries open is the profile's to say.
        if catalog.owner(node.name) or catalog.is_framework(node.plan.name.project):
            continue
        names = []
        for name in wheel_set.opened(node).outside:
            if catalog.owner(name) is None or catalog.is_driver(name):
                continue
            is_given = graph.platform.fold_case(name) in given
            is_supplied = is_given or graph.excluded.match(name) or graph.declared_supplier(node, name)
            if not is_supplied:
                names.append(name)
        if names:
            listed = ", ".join(names)
            message = f"it may open {listed} by name, which neither the wheel nor a requirement holds"
            hint = "if users need it, require its wheel, or add it with `felloe bundle --include`"
            yield codes.OPENS_UNBUNDLED.at(graph.place(node), message, hint)


def companion_names(wheel_set: WheelSet) -> Iterator[str]:
    """Yield every spelling under which `--exclude` can name something that a profile requires."""
    for node in wheel_set.judged:
        for pattern, spelled in _required_names(wheel_set, node).items():
            yield from (pattern.rstrip("*"), *spelled)
        yield from _required_data(wheel_set.graph, node)


def opened_in_set(graph: InstalledGraph, node: Installed) -> dict[Installed, str]:
    """Return each library in the set that a profile says this one may open, with the name that it uses."""
    opened = {}
    for companion in graph.catalog.companions(node.location, node.binary.soname):
        patterns = (*companion.opens, *companion.may_open)
        for name, nodes in graph.by_name.items():
            if graph.catalog.matches(name, patterns):
                opened[nodes[0]] = name
    return opened


def required_companions(graph: InstalledGraph, node: Installed) -> list[Installed]:
    """Return the libraries in the set that a profile says this one must be able to open."""
    patterns = _required_patterns(graph, node)
    if not patterns:
        return []
    return [other for other in graph.nodes if graph.catalog.matches(unhashed(other.name), patterns)]


def _required_patterns(graph: InstalledGraph, node: Installed) -> list[str]:
    patterns: list[str] = []
    if not node.binary.is_alias:
        for companion in graph.catalog.companions(node.location, node.binary.soname):
            patterns += companion.opens
    return patterns


def _required_names(wheel_set: WheelSet, node: Installed) -> dict[str, list[str]]:
    """Return each glob that a profile requires of a library, with the names that it spells out."""
    graph = wheel_set.graph
    patterns = _required_patterns(graph, node)
    if patterns and not wheel_set.audience.doubts_packaging:
        for other in wheel_set.contents(node.plan).binaries:
            if other.folder == node.folder:
                patterns = [each for each in patterns if not graph.catalog.matches(other.name, [each])]
    return names_matching(node.entry, patterns, graph.platform)


def _required_data(graph: InstalledGraph, node: Installed) -> list[str]:
    patterns: list[str] = []
    if not node.binary.is_alias:
        for companion in graph.catalog.companions(node.location, node.binary.soname):
            patterns += companion.data
    return patterns


def _check_opened(
    wheel_set: WheelSet, node: Installed, pattern: str, spelled: list[str]
) -> Iterator[Finding]:
    graph = wheel_set.graph
    similar = [name for name in graph.by_name if graph.catalog.matches(unhashed(name), [pattern])]
    exact = [name for name in spelled if is_exact(name)]
    acceptable = spelled
    if not exact:
        acceptable = [name for name in similar if name == unhashed(name)]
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
        severity: Severity = "error" if graph.edges_to(node) else "warning"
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
    if all(_opens_in(graph, process, node, name) for process in graph.processes_with(node)):
        return True
    plans = [*wheel_set.site.wheels, graph.named(name)[0].plan]
    return any(wheel_set.contents(plan).code.loader_holds(name) for plan in plans)


def _opens_in(graph: InstalledGraph, process: Process, node: Installed, name: str) -> bool:
    """Return whether, in one process, an inherited search path or a loaded library answers the name."""
    if graph.loader.find(name, process.files[node]):
        return True
    return any(other.binary.soname == name for other in process.files)
