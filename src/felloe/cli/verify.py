import argparse
from collections import Counter
from typing import TYPE_CHECKING

from felloe.cli.flags import add_jobs, add_list, add_switch, options_from, wheel_paths
from felloe.cli.terminal import Terminal
from felloe.verify import VerifyOptions, verify_wheels

if TYPE_CHECKING:
    from felloe.cleanroom.run import Trial

EXAMPLE = "felloe verify wheelhouse/*.whl --gpu gfx90a --import hipdemo --run 'hipdemo.compile()'"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wheels", nargs="+", metavar="WHEEL", help="one wheel, or a set that is installed together"
    )
    add_list(parser, "--gpu", "TARGET", "check that the GPU code and kernel data cover this target")
    add_list(parser, "--exclude", "GLOB", "libraries that the user's machine supplies")
    add_list(parser, "--sdk", "PROFILE", "also apply this profile, a TOML file")
    add_list(parser, "--ignore", "CODE", "do not report findings with this code")
    add_switch(parser, "--strict", "fail on warnings too")
    add_jobs(parser)
    group = parser.add_argument_group("clean room")
    add_list(
        group, "--import", "MODULE", "install the wheels apart from this machine, and import this", "imports"
    )
    add_list(group, "--run", "CODE", "run this Python code there, after the imports")
    group.add_argument("--python", metavar="EXE", help="the interpreter to run (default: felloe's own)")
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="the time limit (default: 300)")
    add_switch(group, "--no-sandbox", "do not use bubblewrap; rely on the load report alone")


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    wheels = wheel_paths(args.wheels)
    with terminal.progress() as progress:
        verification = verify_wheels(wheels, options_from(args, VerifyOptions), progress=progress)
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
