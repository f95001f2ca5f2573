"""Faults in single binaries, libraries that a wheel should not hold, and binaries that were not read."""

import posixpath
import re
import stat
from collections.abc import Iterator

from felloe.binary import HostBinary, System
from felloe.errors import FormatError
from felloe.findings import Finding, Place, Severity, codes
from felloe.platforms import Installed, InstalledGraph, InWheel, Loaded, is_modelled
from felloe.sdk import is_library_name, unhashed
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Entry, Plan

_EXTENSION = re.compile(r"\.(?:abi3|cpython-[\w-]+)\.so$|(?i:\.pyd)$")


def check_binaries(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report faults in each binary's headers, and files that do not belong in a wheel."""
    graph = wheel_set.graph
    used = {edge.target for edge in graph.all_edges()}
    for node in wheel_set.judged:
        yield from wheel_set.system.check_headers(graph, node)
        yield from _check_belongs(graph, node, is_used=node in used)
    yield from _check_runtimes(wheel_set)
    yield from _check_non_binaries(graph)


def check_refusals(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the libraries and programs that the loader finds, and then refuses."""
    graph = wheel_set.graph
    hint = "build it again, with a linker and flags that are meant for this platform"
    programs = [node for node in graph.nodes if node.binary.role == "program"]
    programs_load = set(graph.reachable(programs))
    needers = {}
    for edge in graph.all_edges():
        if edge.needer.binary.role == "library":
            needers[edge.target] = edge.needer
    roots = (node for node in graph.nodes if node not in programs_load)
    opened = set(graph.reachable(roots))
    for node in wheel_set.judged:
        label = graph.place(node)
        if node.binary.role == "program" and node in needers:
            message = f"it is a program, and {graph.label(needers[node])} needs it as a library"
            yield codes.LOAD_REFUSED.at(label, message, "link it as a shared library")
        elif node.binary.role == "program":
            for reason in wheel_set.system.start_refusals(node):
                yield codes.LOAD_REFUSED.at(label, f"the loader refuses it: {reason}", hint)
        else:
            try:
                for reason in wheel_set.system.load_refusals(node, is_opened=node in opened):
                    yield codes.LOAD_REFUSED.at(label, f"the loader refuses it: {reason}", hint)
            except FormatError as error:
                wheel_set.symbols.unreadable[node] = error.message


def check_jumps(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the binaries in which the loader calls an address that holds no code."""
    hint = "an editor such as an old patchelf leaves this; start from the original file"
    for node in wheel_set.judged:
        try:
            jump = min(wheel_set.system.stray_jumps(node), key=lambda each: each.is_at_exit, default=None)
        except FormatError as error:
            wheel_set.symbols.unreadable[node] = error.message
            continue
        if jump:
            moment = "at exit" if jump.is_at_exit else "as it is loaded"
            message = f"it crashes {moment}: its {jump.name} is at {jump.address:#x}, where it has no code"
            yield codes.LOAD_REFUSED.at(wheel_set.graph.place(node), message, hint)


def _check_belongs(graph: InstalledGraph, node: Installed, *, is_used: bool) -> Iterator[Finding]:
    catalog, path = graph.catalog, graph.place(node)
    name, soname = node.name, node.binary.soname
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
    suspects = _named_as_binaries(graph)
    for location, place in suspects.items():
        if _EXTENSION.search(location):
            message = "it is named as an extension, and is no binary"
            yield codes.BINARY_MALFORMED.at(place, message, "build it again")
    key = graph.platform.fold_case
    suspects = {key(location): place for location, place in suspects.items()}
    names = {posixpath.basename(location) for location in suspects}
    for edge in graph.all_edges():
        if key(edge.name) not in names:
            continue
        for candidate in graph.loader.candidates(edge.name, Loaded.as_root(edge.needer)):
            tried = key(graph.site.resolve(candidate) or "")
            if tried in suspects:
                needer = graph.label(edge.needer)
                message = f"it is no library, and the loader stops at it when {needer} needs that name"
                yield codes.BINARY_MALFORMED.at(suspects[tried], message, "remove it from the wheel")
            if tried in suspects or graph.site.lookup(candidate):
                break


def _named_as_binaries(graph: InstalledGraph) -> dict[str, Place]:
    """Return, by location, the files that are named as libraries, are none, and have no finding yet."""
    site = graph.site
    suspects = {}
    for plan in site.wheels:
        if not is_modelled(plan.name.target):
            continue
        reported = {finding.path for finding in plan.findings}
        for path, entry in plan.entries.items():
            if entry.binary is not None or stat.S_ISLNK(entry.mode) or path in reported:
                continue
            if graph.platform.is_library_name(path) or _EXTENSION.search(path):
                suspects[site.locate(plan, path)] = site.place(plan, path)
    return suspects


def _check_runtimes(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report second copies of the libraries of which a process should hold one, such as OpenMP's."""
    graph = wheel_set.graph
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
            both_load = len(set(map(graph.platform.fold_case, (*names.values(), *requested)))) > 1
            listed = ", ".join(map(graph.label, others))
            outcome = "both will load" if both_load else "whichever loads first serves both"
            message = f"a process may hold only one {plain}, and {listed} is another: {outcome}"
            hint = "let one wheel hold it, and give that wheel to `felloe bundle --provided-by` for the rest"
            severity: Severity = "error" if both_load else "warning"
            finding = codes.DUPLICATE_RUNTIME.at(path, message, hint, severity=severity)
            yield wheel_set.audience.second_runtime(finding)
        elif names[first] != plain:
            message = f"under this name it loads beside any other {plain} in the process"
            yield codes.RUNTIME_RENAMED.at(path, message, "bundle it under its own name")


def check_unread_files(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the binaries that no check could look at, so that "passed" never stands for "not read"."""
    for plan in wheel_set.site.wheels:
        reported = {finding.path for finding in plan.findings}
        for path, entry in plan.entries.items():
            reason = _why_unread(plan, path, entry)
            if reason and path not in reported:
                severity, why = reason
                place = wheel_set.site.place(plan, path)
                hint = "try it on its own platform"
                yield codes.NOT_CHECKED.at(place, f"it was not checked: {why}", hint, severity=severity)


def check_unread_symbols(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the binaries whose symbols were not checked. It comes after the checks that read symbols."""
    graph = wheel_set.graph
    for node, fault in wheel_set.symbols.unreadable.items():
        message = f"its symbols were not checked, since they cannot be read: {fault}"
        yield codes.NOT_CHECKED.at(graph.place(node), message, "build or copy it again")
    if graph.platform.binder() is None and is_modelled(graph.platform.target):
        for node in wheel_set.judged:
            message = f"its symbols were not checked: felloe does not bind those of {node.binary.system}"
            hint = "import it on its own platform"
            yield codes.NOT_CHECKED.at(graph.place(node), message, hint, severity="note")


def _why_unread(plan: Plan, path: str, entry: Entry) -> tuple[Severity, str] | None:
    system = plan.target.system
    if isinstance(entry.binary, HostBinary):
        if is_modelled(plan.target) or entry.binary.role not in ("library", "program"):
            return None
        if system is not System.ANY:
            return "warning", f"felloe has no model of the loader of {plan.name.platforms[0]}"
        # Launchers for several machines are usual in a wheel for any. Libraries are loaded, somewhere.
        if entry.binary.role == "library":
            return "note", "the wheel is for any machine, and holds libraries for several"
        return None
    is_suspect = entry.binary is None and is_library_name(path, numbered_only=True)
    if is_suspect and b"\0" in entry.blob.reader().read(0, 64):
        is_native = not is_modelled(plan.target) and system is not System.ANY
        return "warning" if is_native else "note", "felloe cannot read its format"
    return None
