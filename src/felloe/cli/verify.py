"""`felloe verify`."""

from collections import Counter
from typing import TYPE_CHECKING

from felloe.cli.invocation import Invocation, Operand
from felloe.cli.operands import wheel_paths
from felloe.cli.terminal import Terminal
from felloe.verify import VerifyOptions, verify_wheels

if TYPE_CHECKING:
    from felloe.cleanroom.run import Trial

OPTIONS = VerifyOptions
OPERANDS = [Operand("WHEEL", "+", "one wheel, or a set that is installed together")]
EXAMPLE = "felloe verify wheelhouse/*.whl --gpu gfx90a --import hipdemo --run 'hipdemo.compile()'"


def run(invocation: Invocation[VerifyOptions], terminal: Terminal) -> int:
    """Verify the wheels as one set, and print the findings."""
    wheels = wheel_paths(invocation.operands)
    with terminal.progress() as progress:
        verification = verify_wheels(wheels, invocation.options, progress=progress)
    if verification.trial:
        _report_trial(verification.trial, terminal)
    terminal.findings(verification.findings, is_result=True)
    counts = Counter(finding.severity for finding in verification.findings)
    tally = ", ".join(f"{count} {severity}{'s' * (count > 1)}" for severity, count in counts.items())
    subject = wheels[0].name if len(wheels) == 1 else f"{len(wheels)} wheels"
    terminal.line(f"{subject} {'passed' if verification.passed else 'failed'}: {tally or 'no findings'}")
    terminal.json(verification)
    return 0 if verification.passed else 1


def _report_trial(trial: "Trial", terminal: Terminal) -> None:
    if trial.isolation == "bubblewrap":
        terminal.line("clean room: a bubblewrap sandbox, and the load report")
    else:
        terminal.line(f"clean room: the load report alone, with no sandbox ({trial.reason})")
    for load in trial.loads:
        if load.origin != "interpreter":
            terminal.line(f"  {load.origin:9}{load.path}")
    if own := sum(load.origin == "interpreter" for load in trial.loads):
        terminal.line(f"  and {own} of the interpreter's own")
    for line in trial.output.splitlines():
        terminal.line(f"  | {line}")
