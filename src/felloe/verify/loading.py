"""Whether the loader finds every library that a set's binaries need."""

import string
from collections.abc import Iterator
from itertools import product

from felloe.findings import Finding, Severity, codes
from felloe.platforms import Edge, Installed, InstalledGraph, Node, Source
from felloe.verify.audience import Advice
from felloe.verify.wheel_set import WheelSet

NOT_ALWAYS = "which is installed only with an extra, or not on every Python that the wheel serves"
_FROM_ELSEWHERE = (
    Source.UNDECLARED,
    Source.COMPILER_RUNTIME,
    Source.REQUIREMENT,
    Source.DRIVER,
    Source.EXCLUDED,
)


def check_libraries(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report each library that is missing or off the search path, and those that come from elsewhere."""
    graph = wheel_set.graph
    supplied: dict[tuple[Source, str, str], list[Edge]] = {}
    for node in wheel_set.judged:
        for edge in graph.edges[node]:
            if edge.source is Source.MISSING:
                yield _missing(wheel_set, node, edge)
            elif edge.source is Source.OFF_PATH:
                if not _is_loaded_for_self_checking(wheel_set, node, edge):
                    yield _off_path(wheel_set, node, edge)
            elif edge.source in _FROM_ELSEWHERE:
                supplied.setdefault((edge.source, edge.project, node.plan.dist_info), []).append(edge)
    for edges in supplied.values():
        places = dict.fromkeys(graph.place(edge.needer) for edge in edges)
        yield _supplied(graph, edges).about(list(places))
    for node in wheel_set.judged:
        yield from wheel_set.system.check_edges(graph, node)


def _missing(wheel_set: WheelSet, needer: Installed, edge: Edge) -> Finding:
    graph = wheel_set.graph
    severity: Severity = "error"
    need = f"it needs {edge.name}"
    if graph.platform.is_optional_need(needer.binary, edge.name):
        severity = "warning"
        need += " for some of its functions"
    elif edge.name in needer.binary.deferred_needs:
        severity = "warning"
        need += " at its first use"
    advice = _other_build(wheel_set, needer, edge.name)
    if advice is None:
        advice = wheel_set.audience.library_missing(graph, edge, need)
    message, hint, details = advice
    return codes.LIBRARY_MISSING.at(graph.place(needer), message, hint, details=details, severity=severity)


def _other_build(wheel_set: WheelSet, needer: Installed, name: str) -> Advice | None:
    """Return what to say if the set has another build or version of a missing library."""
    platform, framework = wheel_set.graph.platform, wheel_set.graph.catalog.framework(name)
    project = needer.plan.name.project
    if len(wheel_set.site.plans) == 1:
        return None
    alike = wheel_set.libraries_by_unversioned.get(platform.unversioned(name), [])
    versions = [(plan, other) for plan, other in alike if other != name]
    # Few libraries are a framework's, so few searches go through every wheel.
    for plan in wheel_set.site.plans if framework else [plan for plan, _ in versions]:
        if plan is needer.plan:
            continue
        supplier = f"{plan.name.project} {plan.name.version}"
        if plan.name.project == framework:
            heading = f"it was built for another build of {framework}; {supplier} lacks:"
            hint = f"rebuild {project} against {supplier}, or install the one it was built for"
            return Advice(heading, hint, (name,))
        for holder, other in versions:
            if holder is plan:
                owner = wheel_set.graph.catalog.owner(name)
                release = f"release of {owner.label}" if owner else plan.name.project
                heading = f"it was built for another {release} than is at hand, and needs:"
                hint = f"rebuild {project}, or install its build for the {release} at hand"
                return Advice(heading, hint, (f"{name}  ({supplier} has {other})",))
    return None


def _is_loaded_for_self_checking(wheel_set: WheelSet, needer: Installed, edge: Edge) -> bool:
    """Return whether another file loads the need of a library that may not be given a search path."""
    assert edge.target is not None
    if needer.path not in wheel_set.contents(needer.plan).checksums:
        return False
    if _is_loaded_without(wheel_set.graph, edge.target, needer):
        return True
    return wheel_set.contents(needer.plan).code.loader_holds(edge.target.name)


def _off_path(wheel_set: WheelSet, needer: Installed, edge: Edge) -> Finding:
    graph, audience = wheel_set.graph, wheel_set.audience
    assert edge.target is not None
    library = graph.installed(edge.target)
    detail, hint, may_be_found = wheel_set.system.explain_off_path(graph, edge)
    message = f"it needs {edge.name}, which is at {graph.label(library)} but off its search path{detail}"
    advice = audience.off_path(Advice(message, hint), needer, library)
    severity: Severity = "error"
    # It works if something loads the library first, which only running the code can show.
    would_answer = graph.platform.answers_once_loaded(library.binary, edge.name)
    can_be_helped = would_answer and not wheel_set.is_command(needer.location)
    if can_be_helped and (may_be_found or _may_be_loaded_first(wheel_set, needer, library, edge.name)):
        severity = "warning"
        if needer.binary.role == "library":
            advice = audience.loads_only_after(advice, needer, graph.label(library))
        else:
            advice = Advice(f"{message}, so it does not start by itself", advice.hint)
    message, hint, details = advice
    return codes.LIBRARY_OFF_PATH.at(graph.place(needer), message, hint, details=details, severity=severity)


def _may_be_loaded_first(wheel_set: WheelSet, needer: Installed, library: Installed, name: str) -> bool:
    graph = wheel_set.graph
    holder = library.plan.name.project
    if any(graph.catalog.framework(other) == holder for other in needer.binary.needed):
        return True
    if _is_loaded_without(graph, library, needer):
        return True
    stem = graph.platform.library_stem(name)
    plans = [*wheel_set.audience.preloaders(wheel_set.site, needer), library.plan]
    bare = stem.removeprefix("lib")
    spellings = product(plans, (stem, f'"{bare}"', f"'{bare}'"))
    if any(wheel_set.contents(plan).code.loader_holds(text) for plan, text in spellings):
        return True
    # Code that loads one of several numbered builds joins the number to the name.
    start, own_code = stem.rstrip(string.digits), wheel_set.contents(library.plan).code
    return start != stem and own_code.loader_holds(start) and own_code.completes(start)


def _is_loaded_without(graph: InstalledGraph, library: Node, needer: Node) -> bool:
    """Return whether some process loads the library without the needer, which would fail before it."""
    for process in graph.processes_with(library):
        if library is not process.root and needer not in process.files:
            return True
    return False


def _supplied(graph: InstalledGraph, edges: list[Edge]) -> Finding:
    """Return one finding for all the libraries that one wheel takes from one place."""
    source, project = edges[0].source, edges[0].project
    needs = f"it needs {', '.join(sorted({edge.name for edge in edges}))}"
    if source is Source.UNDECLARED:
        message = f"{needs} from {project}, and METADATA does not require {project}"
        return codes.REQUIREMENT_MISSING.at("", message, f"depend on the {project} it was built against")
    if source is Source.COMPILER_RUNTIME:
        hint = "users may have to install the Visual C++ runtime; `felloe bundle --add-path` can bundle it"
        return codes.MSVC_RUNTIME_MISSING.at("", f"{needs}, which Python does not supply", hint)
    if source is Source.REQUIREMENT:
        partial = {edge.name for edge in edges if not graph.is_always_supplied(edge.needer, edge.name)}
        if partial:
            message = f"it needs {', '.join(sorted(partial))} from {project}, {NOT_ALWAYS}"
            return codes.REQUIREMENT_MISSING.at("", message, f"require {project} with no extra or marker")
        message = f"{needs}, expected from {project}; their symbols were not checked"
        hint = f"to be sure, give {project}'s wheel to `felloe verify --with`"
        return codes.LIBRARY_FROM_REQUIREMENT.at("", message, hint)
    if source is Source.DRIVER:
        return codes.LIBRARY_FROM_DRIVER.at("", f"{needs} from the driver", "users need the driver installed")
    message = f"{needs}, declared to be the host's; their symbols were not checked"
    return codes.LIBRARY_EXCLUDED.at("", message, "users must install that")
