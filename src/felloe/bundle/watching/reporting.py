"""What a watched run has to say: the files that stay out, and why a wheel was refused."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from felloe.bundle.checking import listed
from felloe.bundle.draft import Draft
from felloe.bundle.watching.trial import Outcome
from felloe.bundle.watching.usage import Usage
from felloe.cleanroom import CodeToRun, Observation, report_outcome
from felloe.errors import DefectError
from felloe.findings import Finding, codes
from felloe.platforms.built_in_paths import is_shared_folder

_MOST_LISTED = 6
_LINES_SHOWN = 15


def report_left_out(machines: Sequence[str], private: Sequence[str]) -> Iterator[Finding]:
    """Warn of the files that the first run used, and that are not bundled."""
    if machines:
        message = f"the run used {_listed(machines)}, which nothing shows to be a bundled library's"
        hint = "if users' machines have them, say so with --exclude PATH; otherwise add them with --include"
        yield codes.LEFT_TO_MACHINE.at("", message, hint)
    if private:
        message = f"the run read {_listed(private)}, and also passes without; settings are never bundled"
        yield codes.LEFT_TO_MACHINE.at("", message, "check that its results do not depend on them")


def list_users_own(usage: Usage) -> Iterator[str]:
    """Yield the clause that follows "felloe assumed that", if the code names files."""
    if usage.users:
        yield f"what the code names is your own, and stays out: {_listed(usage.users)}"


def describe_change(before: Observation, after: Observation) -> Finding | None:
    """Report the first line that differs in the output of two runs. A path in it is expected to differ."""
    outputs = [re.sub(r"\S*/\S*", "PATH", run.watched.output).splitlines() for run in (before, after)]
    for old, new in zip_longest(*outputs, fillvalue=""):
        if old != new:
            message = f"the code printed {old!r} before bundling, and prints {new!r} in the clean room"
            return codes.RUN_DIFFERS.at("", message, "check whether it depends on one of your variables")
    return None


def refusal(draft: Draft, outcome: Outcome, usage: Usage, code: CodeToRun) -> DefectError:
    """Return the error for a draft on which the code fails, or misses a file."""
    # If the run ended early, a file that it never asked for is a consequence, and no cause.
    unmet = [use for use in outcome.unmet if outcome.observation.has_passed or outcome.has_asked_for(use)]
    findings: list[Finding] = []
    hint = "the run's output may name what to --include"
    if unmet:
        exclusion = _exclusion([use.path for use in outcome.unmet])
        hint = (
            "if the library's manual has a variable for it, pass --set-env NAME=PATH; "
            f"if users' machines have it, {exclusion}; otherwise build the library to look beside itself"
        )
    for use in {posixpath.dirname(use.path): use for use in reversed(unmet)}.values():
        message = f"it used {use.path}, and does not find the copy; no variable that felloe tried moves it"
        findings.insert(0, codes.FILE_ON_HOST.at("", message, hint))
    if usage.private and not unmet:
        hint = f"if users' machines have it, pass {_exclusion(usage.private)}; --set-env would ship it"
        message = f"it used {_listed(usage.private)}, and nothing is taken from a home or settings folder"
        findings.append(codes.FILE_ON_HOST.at("", message, hint))
    lines = [f"{draft.plan.name} does not run as it did before bundling, so it was not written"]
    lines += [f"  [{finding.code}] {finding.message}" for finding in findings[:_MOST_LISTED]]
    message = describe_failure("\n".join(lines), outcome.observation, code)
    return DefectError(message, hint, findings=[*findings, *report_outcome(outcome.observation, code)])


def describe_failure(heading: str, observation: Observation, code: CodeToRun) -> str:
    """Return a heading, how the run ended, and the last lines that it printed."""
    lines = [heading]
    lines += [f"  [{finding.code}] {finding.message}" for finding in report_outcome(observation, code)]
    lines += [f"  | {line}" for line in observation.watched.output.splitlines()[-_LINES_SHOWN:]]
    return "\n".join(lines)


def _exclusion(paths: Sequence[str]) -> str:
    """Return the flags that leave some files to the machine, with the whole folder if it has several."""
    by_folder: dict[str, list[str]] = {}
    for path in map(os.path.normpath, paths):
        by_folder.setdefault(posixpath.dirname(path), []).append(path)
    patterns = []
    for folder, files in by_folder.items():
        patterns += files if len(files) == 1 or is_shared_folder(folder) else [f"{folder}/*"]
    return " ".join(f"--exclude {shlex.quote(pattern)}" for pattern in patterns[:_MOST_LISTED])


def _listed(paths: Sequence[str]) -> str:
    return listed(set(map(os.path.normpath, paths)))
