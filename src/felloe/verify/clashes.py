"""Two different files where a process, or an environment, has room for one."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations, product

from felloe.binary import HostBinary
from felloe.binary.symbol_names import demangle
from felloe.findings import Finding, Severity, codes
from felloe.platforms import Edge, Installed, InWheel
from felloe.sdk import unhashed
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Entry, Plan


def check_library_clashes(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report different libraries that are needed under one name: the first to load serves everybody."""
    graph = wheel_set.graph
    users: dict[str, dict[Installed, list[Edge]]] = {}
    for edge in graph.all_edges():
        key = graph.loader.reuse_key(edge.name)
        if key and isinstance(edge.target, Installed):
            users.setdefault(key, {}).setdefault(edge.target, []).append(edge)
    for name, copies in users.items():
        # A hash in the name vouches for the content, and runtimes have a check of their own.
        if len(copies) < 2 or name != unhashed(name) or graph.catalog.one_per_process(name):
            continue
        if not any(isinstance(copy, InWheel) for copy in copies):
            continue
        for one, other in _differing_pairs(list(copies)):
            if isinstance(other, InWheel) and not isinstance(one, InWheel):
                one, other = other, one
            if isinstance(one, InWheel):
                yield from _library_clash(wheel_set, one, other, copies)


def _differing_pairs(libraries: list[Installed]) -> list[tuple[Installed, Installed]]:
    """Return each two libraries with different content, in the order of the list."""
    sizes = Counter(library.entry.blob.size for library in libraries)
    by_content: dict[tuple[int, bytes], list[int]] = {}
    for position, library in enumerate(libraries):
        blob = library.entry.blob
        digest = blob.sha256() if sizes[blob.size] > 1 else b""
        by_content.setdefault((blob.size, digest), []).append(position)
    pairs: list[list[int]] = []
    for some, others in combinations(by_content.values(), 2):
        pairs += map(sorted, product(some, others))
    return [(libraries[one], libraries[other]) for one, other in sorted(pairs)]


def _library_clash(
    wheel_set: WheelSet, one: Installed, other: Installed, users: dict[Installed, list[Edge]]
) -> Iterator[Finding]:
    graph, name = wheel_set.graph, users[one][0].name
    message = f"it and {graph.label(other)} are different libraries under the name {name}"
    hint = "give each library a name of its own, or let all share one"
    for meant, loaded in ((one, other), (other, one)):
        for edge in users[meant]:
            symbol = wheel_set.symbols.lost_symbol(edge.needer, meant, loaded)
            if symbol:
                needer = graph.label(edge.needer)
                message += f"; once {graph.label(loaded)} is loaded, {needer} lacks {demangle(symbol)}"
                yield codes.LIBRARY_CLASH.at(graph.place(one), message, hint)
                return
    # Copies of the C++ runtime differ by release, and the check of symbols above is all that can be said.
    if not graph.catalog.is_compiler_runtime(name) and not graph.catalog.is_interpreter(name):
        message += ", and whichever loads first serves both"
        yield codes.LIBRARY_CLASH.at(graph.place(one), message, hint, severity="warning")


def check_file_clashes(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report packages that install different libraries or modules at one path."""
    site = wheel_set.site
    if len(site.plans) < 2:
        return
    owners: dict[str, tuple[Plan, str]] = {}
    shared: dict[tuple[str, str], list[tuple[Plan, str]]] = {}
    judged = {plan.dist_info for plan in site.wheels}
    for plan in site.plans:
        for path, entry in plan.entries.items():
            # The __init__.py of a namespace package differs only in its comments.
            is_module = path.endswith(".py") and not path.endswith("/__init__.py")
            if not is_module and not entry.binary and not wheel_set.graph.platform.is_library_name(path):
                continue
            location = wheel_set.graph.platform.fold_case(site.locate(plan, path))
            first, first_path = owners.setdefault(location, (plan, path))
            if first is not plan and first.dist_info in judged and differ(first.entries[first_path], entry):
                shared.setdefault((first.name.project, plan.name.project), []).append((first, first_path))
    for (one, other), files in shared.items():
        binaries = []
        for plan, path in files:
            if isinstance(plan.entries[path].binary, HostBinary):
                binaries.append((plan, path))
        severity: Severity = "error" if binaries else "warning"
        places = [wheel_set.site.place(plan, path) for plan, path in binaries or files]
        message = f"{one} and {other} install different files at this path, so one overwrites the other"
        hint = f"uninstall both, then install only one of {one} and {other}"
        yield codes.FILE_CLASH.at("", message, hint, severity=severity).about(places)


def differ(one: Entry, other: Entry) -> bool:
    """Return whether two files have different content."""
    return one.blob.size != other.blob.size or one.blob.sha256() != other.blob.sha256()
