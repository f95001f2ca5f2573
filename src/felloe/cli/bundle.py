"""`felloe bundle`, which is also auditwheel's and delvewheel's `repair` and `show`."""

from felloe.bundle import RepairFlags, bundle_wheel
from felloe.cli.changes import change_each
from felloe.cli.invocation import Invocation, Operand, check_not_expanded, wheel_paths
from felloe.cli.peers.repair import show, translate
from felloe.cli.terminal import Terminal

OPTIONS = RepairFlags
OPERANDS = [Operand("WHEEL", "+", "a wheel, or a folder of wheels")]
EXAMPLE = """\
felloe bundle dist/hipdemo-1.0-cp311-cp311-linux_x86_64.whl
felloe bundle torch-2.14.1-cp311-cp311-win_amd64.whl --sdk rocm=/opt/rocm --tree"""


def run(invocation: Invocation[RepairFlags], terminal: Terminal) -> int:
    """Bundle each wheel, and list what was added."""
    options = translate(invocation, terminal)
    wheels = wheel_paths(invocation.operands)
    if "provided_by" in invocation.typed:
        doubts = check_not_expanded(
            "--provided-by", options.provided_by, invocation.words, invocation.operands
        )
        for doubt in doubts:
            terminal.warn(doubt)
    if invocation.command == "show":
        return show(wheels, options, terminal)
    return change_each(wheels, bundle_wheel, options, terminal)
