"""`felloe retag`."""

from felloe.cli.changes import change_each
from felloe.cli.invocation import Invocation, Operand, wheel_paths
from felloe.cli.terminal import Terminal
from felloe.rewrite import RetagOptions, retag_wheel

OPTIONS = RetagOptions
OPERANDS = [Operand("WHEEL", "+", "a wheel, or a folder of wheels")]
EXAMPLE = "felloe retag dist/*.whl --plat manylinux_2_28_x86_64 --local rocm"


def run(invocation: Invocation[RetagOptions], terminal: Terminal) -> int:
    """Retag each wheel."""
    return change_each(wheel_paths(invocation.operands), retag_wheel, invocation.options, terminal)
