"""Will every binary's libraries be found?"""

from collections.abc import Iterator

from felloe.findings import Finding, Severity
from felloe.platforms import Edge, InstalledGraph, Node, Source

_NOT_REPORTED = (Source.WHEEL, Source.INHERITED, Source.SYSTEM, Source.INTERPRETER)


def check_loading(graph: InstalledGraph) -> Iterator[Finding]:
    """Report each library that is missing or off the search path, and those that come from elsewhere."""
    edges = graph.all_edges()
    reached = {edge.target for edge in edges if edge.source in (Source.WHEEL, Source.INHERITED)}
    supplied: dict[tuple[Source, str], list[Edge]] = {}
    for edge in edges:
        if edge.source is Source.MISSING:
            yield _missing(graph, edge)
        elif edge.source is Source.OFF_PATH:
            yield _off_path(graph, edge, is_reached=edge.target in reached)
        elif edge.source not in _NOT_REPORTED:
            supplied.setdefault((edge.source, edge.project), []).append(edge)
    for (source, project), group in supplied.items():
        yield _supplied(graph, source, project, group)
    for node in graph.nodes:
        yield from graph.platform.check_edges(graph, node)


def _missing(graph: InstalledGraph, edge: Edge) -> Finding:
    severity: Severity = "error"
    when = ""
    if graph.platform.is_optional_need(edge.needer.binary, edge.name):
        severity, when = "warning", " for some of its functions"
    elif edge.name in edge.needer.binary.deferred_needs:
        severity, when = "warning", " at its first use"
    message = f"it needs {edge.name}{when}, which neither the wheel nor the platform has"
    hint = "run `felloe bundle`, or declare it the host's with --exclude"
    owner = graph.catalog.owner(edge.name)
    if owner:
        hint = f"it belongs to {owner.label}; {hint}"
    return Finding("library-missing", severity, graph.label(edge.needer), message, hint)


def _off_path(graph: InstalledGraph, edge: Edge, *, is_reached: bool) -> Finding:
    needer, library = graph.installed(edge.needer), edge.target
    assert library is not None
    detail, hint, may_be_found = graph.platform.explain_off_path(graph, edge)
    message = f"it needs {edge.name}, which is at {graph.label(library)} but off its search path{detail}"
    # It works if something loads the library first, which only running the code can show.
    may_work = graph.platform.answers_once_loaded(library.binary, edge.name) and (
        may_be_found
        or (is_reached and _may_come_first(graph, library, needer))
        or _is_preloaded(graph, edge.name)
        or _extends_holder(graph, needer, library)
    )
    severity: Severity = "error"
    if may_work and needer.binary.role == "library":
        message += ", so it loads only after that library"
        severity = "warning"
    elif may_work:
        message += ", so it does not start by itself"
        is_command = ".data/scripts/" in needer.path
        severity = "error" if is_command else "warning"
    return Finding("library-off-path", severity, graph.label(needer), message, hint)


def _may_come_first(graph: InstalledGraph, library: Node, needer: Node) -> bool:
    """Whether some process loads the library without the needer, which would fail before it got there."""
    return any(
        library in process.files and library is not process.root and needer not in process.files
        for process in graph.processes
    )


def _extends_holder(graph: InstalledGraph, needer: Node, library: Node) -> bool:
    holder = graph.installed(library).plan.name.project
    return any(graph.catalog.framework(name) == holder for name in needer.binary.needed)


def _is_preloaded(graph: InstalledGraph, name: str) -> bool:
    stem = graph.platform.library_stem(name).encode("utf-8", "surrogateescape")
    return any(stem in source for source in graph.loading_code)


def _supplied(graph: InstalledGraph, source: Source, project: str, edges: list[Edge]) -> Finding:
    """Make one finding for all the libraries that come from one place."""
    names = ", ".join(sorted({edge.name for edge in edges}))
    needers = list(dict.fromkeys(edge.needer for edge in edges))
    path = graph.label(needers[0])
    needs = f"it and {len(needers) - 1} more need {names}" if len(needers) > 1 else f"it needs {names}"
    if source is Source.UNDECLARED:
        message = f"{needs} from {project}, and METADATA does not require {project}"
        hint = f"depend on the {project} it was built against"
        return Finding("requirement-missing", "error", path, message, hint)
    if source is Source.COMPILER_RUNTIME:
        message = f"{needs}, which Python does not supply"
        hint = "users may have to install the Visual C++ runtime; `felloe bundle --add-path` can bundle it"
        return Finding("msvc-runtime-missing", "warning", path, message, hint)
    if source is Source.REQUIREMENT:
        hint = f"verify {project}'s wheel together with this one to be sure"
        if not graph.requirements(graph.installed(needers[0]).plan)[project]:
            message = f"{needs}, expected from {project}, which only an extra installs"
            return Finding("library-from-requirement", "warning", path, message, hint)
        return Finding("library-from-requirement", "note", path, f"{needs}, expected from {project}", hint)
    if source is Source.DRIVER:
        message = f"{needs} from the driver"
        return Finding("library-from-driver", "note", path, message, "users need the driver installed")
    message = f"{needs}, declared to be the host's"
    return Finding("library-excluded", "note", path, message, "users must install that")
