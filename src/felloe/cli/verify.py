"""`felloe verify`."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from felloe.cli.invocation import Invocation, Operand, wheel_paths
from felloe.cli.terminal import Terminal, shortened
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.verify.options import VerifyOptions
from felloe.verify.report import EnvironmentSummary, Verification

if TYPE_CHECKING:
    from felloe.cleanroom import RunReport

OPTIONS = VerifyOptions
OPERANDS = [Operand("WHEEL", "*", "one wheel, or a set that is installed together")]
EXAMPLE = """\
felloe verify wheelhouse/*.whl --gpu gfx90a --import hipdemo --run 'hipdemo.compile()'
felloe verify dist/*.whl --with deps/ --gpu sm_90 --strict
felloe verify --env .venv --import torch"""

_DETAILS_SHOWN, _DETAILS_SHOWN_FOR_ENV = 10, 3
_LINES_SHOWN = 8
_FOR_WHEELS_ONLY = ("with_", "python", "no_sandbox")


def run(invocation: Invocation[VerifyOptions], terminal: Terminal) -> int:
    """Verify the wheels as one set, or an installed environment, and print the findings."""
    if invocation.operands:
        invocation.refuse_typed(["env"], "when wheels are named")
        verification = _verify_wheels(invocation, terminal)
    elif invocation.options.env is not None:
        invocation.refuse_typed(_FOR_WHEELS_ONLY, "with --env")
        verification = _verify_environment(invocation.options, terminal)
    else:
        raise SettingsError("there is nothing to verify", "name a wheel, or an environment with --env")
    terminal.json(verification)
    return 0 if verification.passed else 1


def _verify_wheels(invocation: Invocation[VerifyOptions], terminal: Terminal) -> Verification:
    from felloe.verify.wheels import verify_wheels

    wheels = wheel_paths(invocation.operands)
    with terminal.progress() as progress:
        verification = verify_wheels(wheels, invocation.options, progress=progress)
    if verification.trial:
        _print_run(verification.trial, terminal)
    terminal.findings([shortened(each, _DETAILS_SHOWN) for each in verification.findings], is_result=True)
    subject = wheels[0].name if len(wheels) == 1 else f"{len(wheels)} wheels"
    checked = "the files and a run" if verification.trial else "the files alone"
    terminal.line(f"{subject} {_verdict(verification)}; checked {checked}")
    return verification


def _verify_environment(options: VerifyOptions, terminal: Terminal) -> Verification:
    from felloe.verify.environment import verify_environment

    verification = verify_environment(options=options)
    summary = verification.environment
    assert summary is not None
    _print_summary(summary, terminal)
    if verification.trial:
        _print_loads(verification.trial, terminal)
    # The hints come once each, at the end.
    findings = [replace(shortened(each, _DETAILS_SHOWN_FOR_ENV), hint="") for each in verification.findings]
    terminal.findings(map(_without_files, findings), is_result=True)
    if summary.remedies:
        terminal.line("To mend it:")
    for line in summary.remedies:
        terminal.line(f"  {line}")
    subject = f"{summary.package_count} package{'' if summary.package_count == 1 else 's'}"
    if verification.passed:
        terminal.line(f"{subject} {_verdict(verification)}")
    elif summary.failed_packages:
        terminal.line(f"{len(summary.failed_packages)} of {subject} {_verdict(verification)}")
    else:
        terminal.line(f"the check of {subject} {_verdict(verification)}")
    return verification


def _without_files(finding: Finding) -> Finding:
    """Return a finding that names its first file and counts the others, which `--json` lists."""
    if len(finding.files) < 2:
        return finding
    details = [detail.removesuffix("\nin these files:") for detail in finding.details]
    path = f"{finding.path} and {len(finding.files) - 1} more"
    return replace(finding, path=path, files=()).reworded(finding.heading, details)


def _print_loads(report: "RunReport", terminal: Terminal) -> None:
    """Print the libraries that a run took from this machine, a count of the others, and its last lines."""
    counts = Counter(load.origin for load in report.loads)
    own = (
        f"{counts['wheel']} of packages, {counts['interpreter']} of Python, {counts['system']} of the system"
    )
    outside = [load for load in report.loads if load.origin in ("host", "driver")]
    terminal.line(f"libraries that the run loaded: {own}{', and these:' if outside else ''}")
    for load in outside[:_LINES_SHOWN]:
        terminal.line(f"  {load.origin:9}{load.path}")
    if len(outside) > _LINES_SHOWN:
        terminal.line(f"  and {len(outside) - _LINES_SHOWN} more, which --json lists")
    for line in report.output.splitlines()[-_LINES_SHOWN:]:
        terminal.line(f"  | {line}")


def _print_summary(summary: EnvironmentSummary, terminal: Terminal) -> None:
    terminal.line(f"{summary.path}: {summary.python} on {summary.platform}")
    gpus = (
        f"GPU: {', '.join(summary.gpus)}" if summary.gpus else "no GPU was found, so GPU code was not checked"
    )
    terminal.line("; ".join([*summary.frameworks, gpus]))


def _verdict(verification: Verification) -> str:
    counts = Counter(finding.severity for finding in verification.findings)
    tally = [f"{count} {severity}{'s' if count > 1 else ''}" for severity, count in counts.items()]
    verdict = f"{'passed' if verification.passed else 'failed'}: {', '.join(tally) or 'no findings'}"
    if any(finding.code == codes.NOT_CHECKED for finding in verification.findings):
        verdict += "; some of it was not checked"
    return verdict


def _print_run(report: "RunReport", terminal: Terminal) -> None:
    if report.isolation == "bubblewrap":
        terminal.line("clean room: a bubblewrap sandbox, and the load report")
    elif report.isolation == "watcher":
        terminal.line(f"clean room: a watcher hid this machine's files ({report.reason})")
    else:
        terminal.line(f"clean room: the load report alone, with no sandbox ({report.reason})")
    others = [load for load in report.loads if load.origin != "interpreter"]
    for load in others:
        terminal.line(f"  {load.origin:9}{load.path}")
    if len(others) < len(report.loads):
        terminal.line(f"  and {len(report.loads) - len(others)} of the interpreter's own")
    for line in report.output.splitlines():
        terminal.line(f"  | {line}")
