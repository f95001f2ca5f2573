"""`felloe merge`."""

from felloe.cli.changes import summarise
from felloe.cli.invocation import Invocation, Operand, wheel_paths
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.rewrite import MergeOptions
from felloe.rewrite.merge import merge_wheels

OPTIONS = MergeOptions
OPERANDS = [Operand("WHEEL", "+", "two macOS wheels of one release, or a folder that holds just those")]
EXAMPLE = "felloe merge wheelhouse/*_arm64.whl wheelhouse/*_x86_64.whl -w dist"


def run(invocation: Invocation[MergeOptions], terminal: Terminal) -> int:
    """Merge the two wheels, and print how the result differs from the first."""
    wheels = wheel_paths(invocation.operands)
    if len(wheels) != 2:
        raise SettingsError(
            f"merge takes two wheels, and got {len(wheels)}: {', '.join(wheel.name for wheel in wheels)}",
            "name one wheel for arm64 and one for x86_64",
        )
    with terminal.progress() as progress:
        result = merge_wheels(wheels[0], wheels[1], invocation.options, progress=progress)
    summarise(result, terminal, verbose=invocation.options.verbose)
    terminal.json({"wheels": [result]})
    return 0
