"""`felloe run`."""

import os
import shlex
import signal
import sys

from felloe.build.options import RunOptions
from felloe.build.running import toolchain_variables
from felloe.cli.invocation import Invocation, Operand
from felloe.cli.terminal import Terminal
from felloe.errors import Error, SettingsError

OPTIONS = RunOptions
OPERANDS = [Operand("-- COMMAND", "*", "the command to run, with its own flags")]
EXAMPLE = """\
felloe run -- pip install --no-build-isolation gsplat
felloe run --gpu h100 -- python serve.py
eval "$(felloe run --gpu 9.0 --print-env)\""""

# What a shell exits with if it cannot find a command, or cannot start it.
_NOT_FOUND, _NOT_STARTED = 127, 126


def run(invocation: Invocation[RunOptions], terminal: Terminal) -> int:
    """Become the command, so that its signals and its exit status are the caller's."""
    options, program = invocation.options, invocation.program
    if invocation.operands:
        raise SettingsError(
            "the command must come after --", f"write: felloe run -- {shlex.join(invocation.operands)}"
        )
    if program:
        invocation.refuse_typed(["print_env"], "with a command")
    elif not options.print_env:
        raise SettingsError("there is no command to run", "give one after --, or pass --print-env")
    variables = toolchain_variables(options, say=terminal.status, has_terminal=sys.stderr.isatty())
    if not program:
        for name, value in variables.items():
            terminal.line(_export_line(name, value))
        terminal.json({"variables": variables})
        return 0

    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(program[0], program, os.environ | variables)
    except OSError as error:
        terminal.failure(Error(f"cannot run {program[0]}: {error.strerror}", "check its name and PATH"))
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_STARTED


def _export_line(name: str, value: str) -> str:
    """Return a line for the shell. A search path extends whatever it is where the line is read."""
    present = os.environ.get(name)
    if present and value.endswith(f":{present}"):
        return f'export {name}={shlex.quote(value.removesuffix(f":{present}"))}"${{{name}:+:${name}}}"'
    return f"export {name}={shlex.quote(value)}"
