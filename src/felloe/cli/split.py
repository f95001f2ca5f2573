"""`felloe split`."""

from felloe.cli.invocation import Invocation, Operand, wheel_paths
from felloe.cli.slim import finish, print_findings, print_left_alone, print_wheel
from felloe.cli.terminal import Terminal
from felloe.slim import LeftAlone, SplitOptions, split_wheels

OPTIONS = SplitOptions
OPERANDS = [Operand("WHEEL", "+", "a wheel, or a folder of wheels that are installed together")]
EXAMPLE = """\
felloe split dist/*.whl -w out
felloe split dist/*.whl --gpu sm_80,sm_86 --gpu sm_90 -w out
felloe index out -o site --per-family"""

_MOST_LISTED = 5


def run(invocation: Invocation[SplitOptions], terminal: Terminal) -> int:
    """Split the wheels, and report each result on a line."""
    with terminal.progress() as progress:
        results = split_wheels(wheel_paths(invocation.operands), invocation.options, progress=progress)
    print_findings(results, terminal)
    # Each folder leaves much the same alone, so a file is listed once, with the most that is at stake.
    largest: dict[tuple[str, str], LeftAlone] = {}
    for left in sorted(
        (left for result in results for left in result.left_alone), key=lambda left: left.size
    ):
        largest[left.path, left.reason] = left
    print_left_alone(list(largest.values()), _MOST_LISTED, terminal)
    for result in results:
        print_wheel(result, terminal)
    finish(results, terminal)
    return 0
