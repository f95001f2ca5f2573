"""Faults in single binaries, and libraries that a wheel should not hold."""

import posixpath
import re
import stat
from collections.abc import Iterator

from felloe.errors import FormatError
from felloe.findings import Finding, Severity, codes
from felloe.platforms import Installed, InstalledGraph, InWheel, Loaded, is_modelled
from felloe.sdk import unhashed
from felloe.verify.systems import checks_for
from felloe.verify.wheel_set import WheelSet

_EXTENSION = re.compile(r"\.(?:abi3|cpython-[\w-]+)\.so$|\.pyd$")


def check_binaries(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report faults in each binary's headers, and files that do not belong in a wheel."""
    graph = wheel_set.graph
    used = {edge.target for edge in graph.all_edges()}
    for node in wheel_set.judged:
        yield from checks_for(graph.platform).check_headers(graph, node)
        yield from _check_belongs(graph, node, is_used=node in used)
    yield from _check_runtimes(graph, is_installed=wheel_set.python is not None)
    yield from _check_non_binaries(graph)


def check_refusals(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the libraries that the loader finds, and then refuses."""
    graph = wheel_set.graph
    hint = "build it again, with a linker and flags that are meant for this platform"
    programs_load = set(graph.reachable(node for node in graph.nodes if node.binary.role == "program"))
    needers = {edge.target: edge.needer for edge in graph.all_edges() if edge.needer.binary.role == "library"}
    roots = (node for node in graph.nodes if node not in programs_load)
    opened = set(graph.reachable(roots))
    for node in wheel_set.judged:
        label = graph.place(node)
        if node.binary.role == "program" and node in needers:
            message = f"it is a program, and {graph.label(needers[node])} needs it as a library"
            yield codes.LOAD_REFUSED.at(label, message, "link it as a shared library")
        elif node.binary.role == "library":
            try:
                for reason in checks_for(graph.platform).load_refusals(node, is_opened=node in opened):
                    yield codes.LOAD_REFUSED.at(label, f"the loader refuses it: {reason}", hint)
            except FormatError as error:
                wheel_set.unreadable[node] = error.message


def _check_belongs(graph: InstalledGraph, node: Installed, *, is_used: bool) -> Iterator[Finding]:
    catalog, path, name, soname = graph.catalog, graph.place(node), node.name, node.binary.soname
    framework = catalog.framework(soname or name)
    if catalog.is_namesake(soname or name, node.binary.needed):
        framework = None
    if catalog.is_stub(node.path):
        severity: Severity = "error" if is_used else "warning"
        message = "it is a link stub, whose functions do nothing"
        yield codes.BUNDLED_STUB.at(path, message, "leave the stubs folder out", severity=severity)
    elif catalog.is_driver(name) or catalog.is_driver(soname):
        message = f"it is a copy of {unhashed(soname or name)}, which must come from the user's own driver"
        yield codes.BUNDLED_DRIVER.at(path, message, "leave it out of the wheel")
    elif framework and node.plan.name.project != framework and name != unhashed(name):
        message = f"it is a second copy of {framework}'s {unhashed(name)}, which aborts beside the first"
        hint = "bundle the original wheel with felloe, which leaves it out"
        yield codes.DUPLICATE_RUNTIME.at(path, message, hint)


def _check_non_binaries(graph: InstalledGraph) -> Iterator[Finding]:
    """Report files that will be loaded and are no binaries, such as links that were saved as text."""
    site = graph.site
    suspects = {
        site.locate(plan, path): graph.site.place(plan, path)
        for plan in site.wheels
        if is_modelled(plan.name.target)
        for path, entry in plan.entries.items()
        if entry.binary is None
        and (graph.platform.is_library_name(path) or _EXTENSION.search(path))
        and not stat.S_ISLNK(entry.mode)
        and not any(finding.path == path for finding in plan.findings)
    }
    for location, path in suspects.items():
        if _EXTENSION.search(location):
            message = "it is named as an extension, and is no binary"
            yield codes.BINARY_MALFORMED.at(path, message, "build it again")
    names = {posixpath.basename(location) for location in suspects}
    for edge in graph.all_edges():
        if edge.name not in names:
            continue
        tried = map(site.resolve, graph.loader.candidates(edge.name, Loaded.as_root(edge.needer)))
        first = next((path for path in tried if path in suspects or path in site.binaries), None)
        if first in suspects:
            needer = graph.label(edge.needer)
            message = f"it is no library, and the loader stops at it when {needer} needs that name"
            yield codes.BINARY_MALFORMED.at(suspects[first], message, "remove it from the wheel")


def _check_runtimes(graph: InstalledGraph, *, is_installed: bool) -> Iterator[Finding]:
    """Report second copies of the libraries of which a process should hold one, such as OpenMP's."""
    copies: dict[str, dict[Installed, str]] = {}
    for node in graph.nodes:
        name = posixpath.basename(node.binary.soname) or node.name
        runtime = graph.catalog.one_per_process(name)
        if runtime and not node.binary.is_alias:
            copies.setdefault(runtime, {})[node] = name
    for names in copies.values():
        first, *others = names
        path, plain = graph.place(first), unhashed(names[first])
        if not isinstance(first, InWheel):
            continue
        if others:
            requested = {edge.name for edge in graph.all_edges() if edge.target in names}
            # The loader shares one copy only if everybody asks for it by the same name.
            both_load = len({*names.values(), *requested}) > 1
            listed = ", ".join(map(graph.label, others))
            outcome = "both will load" if both_load else "whichever loads first serves both"
            message = f"a process may hold only one {plain}, and {listed} is another: {outcome}"
            hint = "let one wheel hold it, and give that wheel to `felloe bundle --provided-by` for the rest"
            severity: Severity = "error" if both_load else "warning"
            if is_installed:
                # Most environments have two OpenMP runtimes, which is slow and seldom fatal.
                severity, hint = "warning", ""
            yield codes.DUPLICATE_RUNTIME.at(path, message, hint, severity=severity)
        elif names[first] != plain:
            message = f"under this name it loads beside any other {plain} in the process"
            yield codes.RUNTIME_RENAMED.at(path, message, "bundle it under its own name")
