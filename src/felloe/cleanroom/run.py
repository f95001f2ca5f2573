"""Running code against a set of wheels, and judging every library and file that it uses."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from felloe.cleanroom.host_files import missed_on_host, report_absent, report_missed, report_unwatched
from felloe.cleanroom.installing import check_fits
from felloe.cleanroom.loads import Load, LoadClassifier
from felloe.cleanroom.room import CodeToRun, Isolation, Observation, Room, interpreter_for, open_room
from felloe.cleanroom.view import host_view
from felloe.environment import InstalledPackage
from felloe.findings import Finding, codes
from felloe.platforms import InstalledGraph
from felloe.platforms.built_in_paths import is_system_command
from felloe.wheel import Plan

_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception): .*", re.MULTILINE)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunReport:
    """How the code was isolated, what it loaded, and the end of what it printed."""

    isolation: Isolation
    # Why there was no bubblewrap sandbox, if there was none.
    reason: str
    loads: tuple[Load, ...]
    output: str


class Run(NamedTuple):
    """The outcome of a run."""

    report: RunReport
    findings: list[Finding]
    # The names of the libraries, and the paths of the files, that were asked for.
    asked_names: list[str]


def run_in_clean_room(
    plans: Sequence[Plan],
    graph: InstalledGraph,
    code: CodeToRun,
    *,
    python: str | None,
    use_sandbox: bool,
    borrowed: Sequence[InstalledPackage] = (),
) -> Run:
    """Run the code with only `plans` and the `borrowed` packages installed, and judge what it uses."""
    interpreter = interpreter_for(python)
    for plan in plans:
        check_fits(interpreter, plan.name)
    with open_room(interpreter, host_view(interpreter, graph), plans, borrowed) as room:
        observation = room.run_apart(code) if use_sandbox else room.run_in_sight(code)
        commands: list[str] = []
        if observation.isolation != "load-report":
            observation, commands = _with_system_commands(room, code, observation)
        watched = observation.watched
        classifier = LoadClassifier(interpreter, graph, room.environment.folder, room.view, watched.probes)
        for trace in observation.traces:
            classifier.add(trace)
        findings = list(report_outcome(observation, code))
        findings += classifier.findings(failed=not observation.has_passed)

        if commands:
            message = f"the code runs {', '.join(commands)}, which not every machine has"
            hint = "tell your users so, and pass its path to --exclude"
            findings.append(codes.LEFT_TO_MACHINE.at("", message, hint))
        missed = missed_on_host(observation)
        were_needed = bool(missed) and _depends_on_host(room, code, observation)
        findings += report_missed(missed, observation, graph, were_needed=were_needed)
        findings += report_absent(observation, graph)
        findings += report_unwatched(observation)
    report = RunReport(
        isolation=observation.isolation,
        reason=observation.reason,
        loads=tuple(classifier.loads.values()),
        output=watched.output,
    )
    paths = [access.path for access in watched.accesses if not access.path.startswith(str(room.folder))]
    return Run(report, findings, [*classifier.asked_names, *paths])


def _with_system_commands(room: Room, code: CodeToRun, first: Observation) -> tuple[Observation, list[str]]:
    """Run code that failed again, with the system's commands that it starts. No wheel would bundle those.

    Returns the run that counts, and the commands that it needed.
    """
    if first.has_passed or not any(is_system_command(access.path) for access in missed_on_host(first)):
        return first, []
    in_sight = room.run_in_sight(code)
    started = [access.path for access in missed_on_host(in_sight) if access.action == "run"]
    commands = list(filter(is_system_command, started))
    if not commands or not in_sight.has_passed:
        return first, []
    libraries = []
    for trace in in_sight.traces:
        if trace and os.path.basename(trace[0].caller) in map(os.path.basename, commands):
            libraries += [request.path for request in trace if request.path]
    room.show([*commands, *libraries])
    return room.run_apart(code), commands


def _depends_on_host(room: Room, code: CodeToRun, first: Observation) -> bool:
    """Run the code the other way, with this machine's files or without, and return whether that matters."""
    was_apart = first.isolation != "load-report"
    if first.watched.status is None:
        return False
    other = room.run_in_sight(code) if was_apart else room.run_apart(code)
    in_sight, apart = (other, first) if was_apart else (first, other)
    if not in_sight.has_passed or not apart.has_passed:
        return in_sight.has_passed
    if in_sight.watched.output == apart.watched.output:
        return False
    # Output that changes from one run to the next, as a time does, proves nothing.
    return room.run_apart(code).watched.output == apart.watched.output


def report_outcome(observation: Observation, code: CodeToRun) -> Iterator[Finding]:
    """Report that the code failed, crashed or ran out of time, if it did."""
    status = observation.watched.status
    if status is None:
        message = f"the code did not finish in {code.timeout:g} s"
        yield codes.RUN_TIMED_OUT.at("", message, "raise --timeout if it needs longer")
    elif -status in set(signal.Signals):
        message = f"the process was ended by {signal.Signals(-status).name}"
        yield codes.RUN_CRASHED.at("", message, "a library that failed to open is the usual cause")
    elif status:
        output = observation.watched.output.strip()
        # An exception's message may go on for many lines.
        raised = _EXCEPTION.findall(output)
        last_line = raised[-1] if raised else output.rpartition("\n")[2] or "it printed nothing"
        hint = "see its output"
        if "ModuleNotFoundError" in last_line:
            hint = "give the wheels of its requirements with --with: nothing else is installed"
        yield codes.RUN_FAILED.at("", f"the code exited with status {status}: {last_line}", hint)
