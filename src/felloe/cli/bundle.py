"""`felloe bundle`."""

from felloe.bundle import BundleOptions, bundle_wheel
from felloe.cli.changes import change_each
from felloe.cli.invocation import Invocation, Operand
from felloe.cli.operands import wheel_paths
from felloe.cli.terminal import Terminal

OPTIONS = BundleOptions
OPERANDS = [Operand("WHEEL", "+", "a wheel, or a folder of wheels")]
EXAMPLE = """\
felloe bundle dist/hipdemo-1.0-cp311-cp311-linux_x86_64.whl
felloe bundle torch-2.14.1-cp311-cp311-win_amd64.whl --sdk rocm=/opt/rocm --tree"""


def run(invocation: Invocation[BundleOptions], terminal: Terminal) -> int:
    """Bundle each wheel, and list what was added."""
    return change_each(wheel_paths(invocation.operands), bundle_wheel, invocation.options, terminal)
