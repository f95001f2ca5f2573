"""`felloe relocate`."""

from felloe.cli.changes import change_each
from felloe.cli.invocation import Invocation, Operand, wheel_paths
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.rewrite import RelocateOptions
from felloe.rewrite.relocate import relocate_wheel

OPTIONS = RelocateOptions
OPERANDS = [Operand("WHEEL|DIR", "+", "a wheel, or a folder of wheels")]
EXAMPLE = """\
felloe relocate wheelhouse --recipe triton-rocm --in-place
felloe relocate demo.whl --set-rpath 'demo/*.so=$ORIGIN/lib' --unversion 'demo/lib/*'"""


def run(invocation: Invocation[RelocateOptions], terminal: Terminal) -> int:
    """Relocate each wheel that --match selects."""
    options = invocation.options
    if options.in_place and "wheel_dir" in invocation.given:
        raise SettingsError("--in-place and -w contradict each other", "pass one of them")
    wheels = [path for path in wheel_paths(invocation.operands) if options.selects(path)]
    if not wheels:
        terminal.warn(f"--match {', '.join(options.match)} matched nothing", "no wheel was changed")
    return change_each(wheels, relocate_wheel, options, terminal)
