"""Parses the command line, runs one command and turns its outcome into an exit status.

A command is a line in `felloe.commands`, and a module of this package with:

- `OPTIONS`, its options record;
- `OPERANDS`, a list of `Operand`;
- `EXAMPLE`, command lines for --help;
- `run(invocation, terminal)`, which returns the exit status.
"""

import argparse
import errno
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, NoReturn

import felloe
from felloe.cli.peers.command_lines import expand_abbreviations, is_delocate_line
from felloe.cli.terminal import Terminal, open_closed_streams
from felloe.commands import COMMAND_ALIASES, COMMANDS, COMMANDS_BY_TASK, PEER_TOOLS
from felloe.errors import DefectError, Error, SettingsError
from felloe.spelling import did_you_mean

__all__ = ["COMMANDS", "Parser", "build_parser", "main"]


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are reported as felloe's others are."""

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message, f"see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Run felloe, and return its exit status: 0 done, 1 defects were found, 2 could not run."""
    open_closed_streams()
    words = list(sys.argv[1:] if argv is None else argv)
    program: list[str] = []
    if "--" in words and next((word for word in words if not word.startswith("-")), None) == "run":
        # No flag of the other program's is felloe's.
        words, program = words[: words.index("--")], words[words.index("--") + 1 :]
    # A mistake in the other flags is reported as these two ask.
    terminal = Terminal(json_mode="--json" in words, debug="--debug" in words, typed=words)
    try:
        status = _run(words, program, terminal)
    except SystemExit as request:
        # argparse has printed the help or the version.
        if request.code != 0:
            raise
        status = 0
    except KeyboardInterrupt:
        terminal.failure(Error("interrupted"))
        return 130
    except Exception as error:
        terminal.traceback(error)
        terminal.failure(_as_error(error))
        status = 1 if isinstance(error, DefectError) else 2
    if not terminal.finish():
        return 2
    return status


def _run(words: list[str], program: list[str], terminal: Terminal) -> int:
    if is_delocate_line(words):
        return _run_command("", words, terminal)
    names = [word for word in words if not word.startswith("-")]
    if not names or words[0].startswith("--completion"):
        return _run_without_command(words)
    words.remove(names[0])
    name = names[0]
    if name in PEER_TOOLS:
        from felloe.cli.peers.binary_tools import run_tool

        return run_tool(Parser(prog=f"felloe {name}", description=PEER_TOOLS[name]), name, words, terminal)
    if name not in COMMANDS and name not in COMMAND_ALIASES:
        raise SettingsError(f"there is no command {name!r}", did_you_mean(name, COMMANDS))
    return _run_command(name, words, terminal, program)


def _run_command(typed_name: str, words: list[str], terminal: Terminal, program: Sequence[str] = ()) -> int:
    """Run a command. `typed_name` may be another tool's word for it, or empty for delocate's lack of one."""
    # `felloe --help` and `felloe --version` need none of these.
    from pathlib import Path

    from felloe.cli.invocation import Invocation
    from felloe.cli.parser import long_flags, parse_command_line
    from felloe.settings import load_settings

    name = COMMAND_ALIASES.get(typed_name, typed_name) or "bundle"
    module = import_module(f"felloe.cli.{name}")
    parser = Parser(prog=f"felloe {name}", **_parser_style(name))
    _configure(parser, name)
    if typed_name != name:
        words = expand_abbreviations(words, long_flags(module.OPTIONS, hidden_too=True))
    typed, operands = parse_command_line(parser, module.OPTIONS, words)
    settings = load_settings(module.OPTIONS, name, Path("pyproject.toml"), typed)
    terminal.json_mode, terminal.debug = settings.json, settings.debug
    for message in settings.warnings:
        terminal.warn(message)
    invocation = Invocation(
        settings.options, operands, typed.spellings, settings.given, typed_name, tuple(words), tuple(program)
    )
    if not hasattr(settings.options, "gpu"):
        return int(module.run(invocation, terminal))
    with terminal.noting_gpu_names():
        return int(module.run(invocation, terminal))


def _run_without_command(words: list[str]) -> int:
    parser = _top_parser()
    shell = parser.parse_args(words).completion
    if shell is None:
        parser.print_help(sys.stderr)
        return 2
    import shtab

    with_commands, _ = build_parser(COMMANDS)
    sys.stdout.write(shtab.complete(with_commands, shell))
    return 0


def build_parser(loaded: Iterable[str]) -> tuple[Parser, dict[str, Parser]]:
    """Return the top parser and each command's. Only the commands in `loaded` are imported and get flags."""
    parser = _top_parser()
    subparsers = parser.add_subparsers(prog="felloe", title="commands", metavar="COMMAND")
    commands = {}
    for name, summary in COMMANDS.items():
        commands[name] = subparsers.add_parser(name, help=summary, **_parser_style(name))
    for name in loaded:
        _configure(commands[name], name)
    return parser, commands


def _top_parser() -> Parser:
    """Return the parser of `felloe --help`. argparse cannot group commands, so the text lists them."""
    width = max(map(len, COMMANDS))
    lines = [str(felloe.__doc__)]
    for task, commands in COMMANDS_BY_TASK.items():
        lines += ["", f"{task}:"]
        for name, summary in commands.items():
            lines.append(f"  {name:{width}}  {summary}")
    parser = Parser(
        prog="felloe",
        usage="%(prog)s COMMAND [FLAG...]",
        description="\n".join(lines),
        epilog=(
            "`felloe COMMAND --help` lists a command's flags.\n\n"
            "example:\n  felloe bundle dist/*.whl && felloe verify wheelhouse/*.whl"
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-V", "--version", action="version", version=f"felloe {felloe.__version__}")
    parser.add_argument("--completion", choices=["bash", "zsh", "tcsh"], help="print a completion script")
    return parser


def _parser_style(command: str) -> dict[str, Any]:
    summary = COMMANDS[command]
    return {
        "description": f"{summary[0].upper()}{summary[1:]}.",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }


def _configure(parser: Parser, command: str) -> None:
    from felloe.cli.parser import add_arguments

    module = import_module(f"felloe.cli.{command}")
    parser.epilog = "example:\n" + "\n".join(f"  {line}" for line in module.EXAMPLE.splitlines())
    add_arguments(parser, module.OPTIONS, module.OPERANDS)


def _as_error(error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    if isinstance(error, OSError):
        subject = f"{error.filename}: " if error.filename else ""
        hint = "check the path and its permissions"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            hint = "make room on the disk; temporary files go where TMPDIR says"
        return Error(f"{subject}{error.strerror or error}", hint)
    return Error(
        f"internal error: {type(error).__name__}: {error}", "run again with --debug, and report the output"
    )
