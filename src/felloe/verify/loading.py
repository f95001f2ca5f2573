"""Whether the loader finds every library that a set's binaries need."""

from collections.abc import Iterator

from felloe.findings import Finding, Severity, codes
from felloe.platforms import Edge, Installed, InstalledGraph, Node, Source
from felloe.verify.python_code import encode
from felloe.verify.systems import checks_for
from felloe.verify.wheel_set import WheelSet

NOT_ALWAYS = "which is installed only with an extra, or not on every Python that the wheel serves"
_FROM_ELSEWHERE = (
    Source.UNDECLARED,
    Source.COMPILER_RUNTIME,
    Source.REQUIREMENT,
    Source.DRIVER,
    Source.EXCLUDED,
)


def check_loading(graph: InstalledGraph) -> Iterator[Finding]:
    """Report each library that is missing or off the search path, and those that come from elsewhere."""
    return check_libraries(WheelSet(graph))


def check_libraries(wheel_set: WheelSet) -> Iterator[Finding]:
    """Like `check_loading`, with what other checks have learnt about the set."""
    graph = wheel_set.graph
    supplied: dict[tuple[Source, str, str], list[Edge]] = {}
    for node in wheel_set.judged:
        for edge in graph.edges[node]:
            if edge.source is Source.MISSING:
                yield _missing(wheel_set, node, edge)
            elif edge.source is Source.OFF_PATH:
                yield _off_path(wheel_set, node, edge)
            elif edge.source in _FROM_ELSEWHERE:
                supplied.setdefault((edge.source, edge.project, node.plan.dist_info), []).append(edge)
    for edges in supplied.values():
        places = dict.fromkeys(graph.place(edge.needer) for edge in edges)
        yield _supplied(graph, edges).about(list(places))
    for node in wheel_set.judged:
        yield from checks_for(graph.platform).check_edges(graph, node)


def _missing(wheel_set: WheelSet, needer: Installed, edge: Edge) -> Finding:
    graph = wheel_set.graph
    severity: Severity = "error"
    when = ""
    if graph.platform.is_optional_need(needer.binary, edge.name):
        severity, when = "warning", " for some of its functions"
    elif edge.name in needer.binary.deferred_needs:
        severity, when = "warning", " at its first use"
    if wheel_set.python:
        message = f"it needs {edge.name}{when}, which neither the environment nor this machine has"
        hint = f"install {edge.project or _description(graph, edge.name)}"
    else:
        message = f"it needs {edge.name}{when}, which neither the wheel nor the platform has"
        hint = "run `felloe bundle`, or declare it the host's with --exclude"
        owner = graph.catalog.owner(edge.name)
        if owner:
            hint = f"it belongs to {owner.label}; {hint}"
    message, details, hint = _other_build(wheel_set, needer, edge.name) or (message, [], hint)
    return codes.LIBRARY_MISSING.at(graph.place(needer), message, hint, details=details, severity=severity)


def _description(graph: InstalledGraph, name: str) -> str:
    """Return what to install for a library that a machine lacks."""
    if graph.catalog.is_driver(name):
        return "the GPU's driver"
    if graph.platform.is_system_library(name):
        return f"the system's package that holds {name}"
    owner = graph.catalog.owner(name)
    return f"the part of {owner.label} that holds {name}" if owner else f"the package that holds {name}"


def _other_build(wheel_set: WheelSet, needer: Installed, name: str) -> tuple[str, list[str], str] | None:
    """Return a heading, details and a hint if the set has another build or version of a missing library."""
    platform, framework = wheel_set.graph.platform, wheel_set.graph.catalog.framework(name)
    project = needer.plan.name.project
    for plan in wheel_set.site.plans:
        if plan is needer.plan:
            continue
        supplier = f"{plan.name.project} {plan.name.version}"
        if plan.name.project == framework:
            heading = f"it was built for another build of {framework}; {supplier} lacks:"
            hint = f"rebuild {project} against {supplier}, or install the one it was built for"
            return heading, [name], hint
        for other in wheel_set.library_names(plan):
            if other != name and platform.unversioned(other) == platform.unversioned(name):
                owner = wheel_set.graph.catalog.owner(name)
                release = f"release of {owner.label}" if owner else plan.name.project
                heading = f"it was built for another {release} than is at hand, and needs:"
                hint = f"rebuild {project}, or install its build for the {release} at hand"
                return heading, [f"{name}  ({supplier} has {other})"], hint
    return None


def _off_path(wheel_set: WheelSet, needer: Installed, edge: Edge) -> Finding:
    graph = wheel_set.graph
    assert edge.target is not None
    library = graph.installed(edge.target)
    detail, hint, may_be_found = checks_for(graph.platform).explain_off_path(graph, edge)
    message = f"it needs {edge.name}, which is at {graph.label(library)} but off its search path{detail}"
    if wheel_set.python:
        hint = (
            f"load {library.name} before {needer.plan.name.project}, or rebuild that with a search path to it"
        )
    severity: Severity = "error"
    details: list[str] = []
    # It works if something loads the library first, which only running the code can show.
    can_be_helped = graph.platform.answers_once_loaded(
        library.binary, edge.name
    ) and not wheel_set.is_command(needer.location)
    if can_be_helped and (may_be_found or _may_be_loaded_first(wheel_set, needer, library, edge.name)):
        severity = "warning"
        if needer.binary.role != "library":
            message += ", so it does not start by itself"
        elif wheel_set.python:
            # A user has one thing to do about all of a file's libraries, so they share a heading.
            message = "it loads only after these libraries, which are off its search path:"
            details = [graph.label(library)]
            hint = f"load what {needer.plan.name.project} needs before it, or rebuild it with a search path"
        else:
            message += ", so it loads only after that library"
    return codes.LIBRARY_OFF_PATH.at(graph.place(needer), message, hint, details=details, severity=severity)


def _may_be_loaded_first(wheel_set: WheelSet, needer: Installed, library: Installed, name: str) -> bool:
    graph = wheel_set.graph
    holder = library.plan.name.project
    if any(graph.catalog.framework(other) == holder for other in needer.binary.needed):
        return True
    if _is_loaded_without(graph, library, needer):
        return True
    stem = encode(graph.platform.library_stem(name))
    plans = (
        (*wheel_set.site.wheels, library.plan) if wheel_set.python is None else (needer.plan, library.plan)
    )
    return any(stem in source for plan in plans for source in wheel_set.code(plan).loaders)


def _is_loaded_without(graph: InstalledGraph, library: Node, needer: Node) -> bool:
    """Return whether some process loads the library without the needer, which would fail before it."""
    return any(
        library in process.files and library is not process.root and needer not in process.files
        for process in graph.processes
    )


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
        partial = sorted(
            {edge.name for edge in edges if not graph.is_always_supplied(edge.needer, edge.name)}
        )
        if partial:
            message = f"it needs {', '.join(partial)} from {project}, {NOT_ALWAYS}"
            return codes.REQUIREMENT_MISSING.at("", message, f"require {project} with no extra or marker")
        message = f"{needs}, expected from {project}; their symbols were not checked"
        hint = f"to be sure, give {project}'s wheel to `felloe verify --with`"
        return codes.LIBRARY_FROM_REQUIREMENT.at("", message, hint)
    if source is Source.DRIVER:
        return codes.LIBRARY_FROM_DRIVER.at("", f"{needs} from the driver", "users need the driver installed")
    message = f"{needs}, declared to be the host's; their symbols were not checked"
    return codes.LIBRARY_EXCLUDED.at("", message, "users must install that")
