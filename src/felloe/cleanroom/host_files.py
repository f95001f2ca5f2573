"""The files of this machine that a run looked for, other than the libraries that the load report covers."""

import os
from collections.abc import Iterable, Iterator, Sequence

from felloe.cleanroom.room import Observation
from felloe.cleanroom.watcher import Access
from felloe.findings import Finding, Severity, codes
from felloe.platforms import InstalledGraph, InWheel, Node
from felloe.platforms.built_in_paths import BuiltInPaths, is_in_standard_place

_VERBS = {"open": "read", "list": "listed", "run": "started", "write": "wrote to", "look": "looked for"}


def beyond_the_loader(observation: Observation, accesses: Iterable[Access]) -> list[Access]:
    """Return the accesses that are not the loader's, with each path once and normalised."""
    tried: set[str] = set()
    for request in observation.requests:
        tried.update(map(os.path.normpath, request.tried))
    searched = set(map(os.path.dirname, tried))
    by_path: dict[str, Access] = {}
    for access in accesses:
        path = os.path.normpath(access.path)
        if path in tried or (path in searched and access.action == "look"):
            continue
        if path not in by_path or by_path[path].action == "look":
            by_path[path] = access._replace(path=path)
    return list(by_path.values())


def missed_on_host(observation: Observation) -> list[Access]:
    """Return what the run asked for that this machine has, and that is outside the view."""
    accesses = [access for access in observation.watched.accesses if access.state == "host"]
    missed = beyond_the_loader(observation, accesses)
    folders = {os.path.dirname(access.path) for access in missed}
    return [access for access in missed if access.action != "look" or access.path not in folders]


def report_missed(
    missed: Sequence[Access], observation: Observation, graph: InstalledGraph, *, were_needed: bool
) -> Iterator[Finding]:
    """Report each file that only this machine has. `were_needed` says that the run differs with them."""
    opened = _opened_names(observation)
    built_in = BuiltInPaths()
    for access in missed:
        holder = built_in.holder_of(access.path, _judged(graph))
        severity: Severity = "warning"
        if were_needed:
            severity = "error"
        elif os.path.basename(access.path) in opened or (access.action in ("look", "run") and holder is None):
            # It found a copy of its own, or it only looks around, as for a compiler.
            severity = "note"
        verb = _VERBS[access.action] if observation.isolation == "load-report" else "looked for"
        message = f"{'it' if holder else 'the code'} {verb} {access.path}, which only this machine has"
        if were_needed:
            message += "; the run ends or prints otherwise without this machine's files"
        hint = (
            "pass the same --import and --run to `felloe bundle`, or its path to --exclude if users have it"
        )
        yield codes.FILE_ON_HOST.at(graph.place(holder) if holder else "", message, hint, severity=severity)


def report_absent(observation: Observation, graph: InstalledGraph) -> Iterator[Finding]:
    """Report the built-in paths that a run tried in vain, as where the build machine is another."""
    absent = [access for access in observation.watched.accesses if access.state == "absent"]
    opened = _opened_names(observation)
    built_in = BuiltInPaths()
    by_holder: dict[Node, list[str]] = {}
    for access in beyond_the_loader(observation, absent):
        is_found_elsewhere = os.path.basename(access.path) in opened
        # Such as /opt/rh, which a library probes on every machine.
        is_usual = is_in_standard_place(access.path) or access.path.count("/") <= 2
        if access.action != "write" and not is_found_elsewhere and not is_usual:
            holder = built_in.holder_of(access.path, _judged(graph))
            if holder:
                by_holder.setdefault(holder, []).append(access.path)
    for holder, paths in by_holder.items():
        message = f"it looked for {', '.join(paths)}, by a path of its build machine that this one lacks"
        hint = "if that machine has it, pass the same --import and --run to `felloe bundle` there"
        yield codes.FILE_ON_HOST.at(graph.place(holder), message, hint, severity="warning")


def report_unwatched(observation: Observation) -> Iterator[Finding]:
    """Report that the files of a run, or of some of its programs, were not seen."""
    watched = observation.watched
    hint = "run felloe where seccomp listeners are allowed, as in Docker's default profile"
    if watched.refusal:
        message = f"only the libraries of the run were seen, and no data or program: {watched.refusal}"
        yield codes.NOT_WATCHED.at("", message, hint)
    if watched.unread:
        message = f"the files that {', '.join(watched.unread)} used were not seen"
        yield codes.NOT_WATCHED.at("", message, "felloe reads only 64-bit programs that allow a debugger")


def _opened_names(observation: Observation) -> set[str]:
    """Return the names of the files and folders that the run did get."""
    names = set()
    for access in observation.watched.accesses:
        if access.state == "shown" and access.action in ("open", "list") and os.path.exists(access.path):
            names.add(os.path.basename(access.path.rstrip("/")))
    return names


def _judged(graph: InstalledGraph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node, InWheel)]
