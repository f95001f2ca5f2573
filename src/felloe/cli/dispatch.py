"""Parses the command line, runs one command and turns its outcome into an exit status.

A command is a module of this package with `EXAMPLE`, `configure(parser)` and `run(args, terminal)`.
"""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import NoReturn

import felloe
from felloe.cli.terminal import Terminal
from felloe.errors import DefectError, Error, SettingsError

COMMANDS = {
    "bundle": "copy the libraries that a wheel needs into it",
    "relocate": "edit the search paths and names of libraries that a wheel already holds",
    "retag": "change a wheel's platform tag or local version",
    "inspect": "show what a wheel or binary needs and holds",
    "verify": "check that wheels will work on another machine",
    "index": "publish a folder of wheels as a static package index, or check one",
    "detect": "list this machine's GPUs",
    "install": "install a matching set of PyTorch and SDK packages",
    "jit": "fill, list or prune the cache of compiled custom ops",
    "new": "start a PyTorch device backend project",
}
# What auditwheel and delvewheel call it, so that a build script changes by one word.
_ALIASES = {"repair": "bundle"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(message, f"see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 defects were found and reported, 2 could not run."""
    words = list(sys.argv[1:] if argv is None else argv)
    terminal = Terminal(json_mode="--json" in words)
    try:
        return _run(words, terminal)
    except KeyboardInterrupt:
        terminal.failure(Error("interrupted"))
        return 130
    except BrokenPipeError:
        # The reader has gone; keep the interpreter's last flush from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except Exception as error:
        if "--debug" in words:
            import traceback

            traceback.print_exc()
        terminal.failure(_as_error(error))
        return 1 if isinstance(error, DefectError) else 2


def _run(words: list[str], terminal: Terminal) -> int:
    position = next((at for at, word in enumerate(words) if not word.startswith("-")), None)
    completing = any(word.startswith("--completion") for word in words[:1])
    if position is None or completing:
        parser = build_parser(COMMANDS if completing else ())[0]
        if shell := parser.parse_args(words).completion:
            import shtab

            sys.stdout.write(shtab.complete(parser, shell))
            return 0
        parser.print_help(sys.stderr)
        return 2
    from felloe.cli.recipe import parse_with_saved_flags
    from felloe.settings import suggest

    name = words.pop(position)
    name = _ALIASES.get(name, name)
    if name not in COMMANDS:
        raise SettingsError(f"there is no command {name!r}", suggest(name, COMMANDS))
    args = parse_with_saved_flags(name, build_parser([name])[1][name], words)
    terminal.json_mode = args.json
    status: int = import_module(f"felloe.cli.{name}").run(args, terminal)
    return status


def build_parser(loaded: Iterable[str]) -> tuple[Parser, dict[str, Parser]]:
    """The top parser and each command's. Only the commands in `loaded` are imported and get flags."""
    parser = Parser(
        prog="felloe",
        description=felloe.__doc__,
        epilog="example:\n  felloe bundle dist/*.whl && felloe verify wheelhouse/*.whl",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-V", "--version", action="version", version=f"felloe {felloe.__version__}")
    parser.add_argument("--completion", choices=["bash", "zsh", "tcsh"], help="print a completion script")
    group = parser.add_subparsers(title="commands", metavar="COMMAND")
    commands = {
        name: group.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for name, summary in COMMANDS.items()
    }
    for name in loaded:
        module = import_module(f"felloe.cli.{name}")
        command = commands[name]
        command.epilog = "example:\n" + "\n".join(f"  {line}" for line in module.EXAMPLE.splitlines())
        module.configure(command)
        command.add_argument("--recipe", metavar="R", help="take flags from a built-in recipe or a TOML file")
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
        command.add_argument("--debug", action="store_true", help="show a traceback on failure")
    return parser, commands


def _as_error(error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    if isinstance(error, OSError):
        subject = f"{error.filename}: " if error.filename else ""
        return Error(f"{subject}{error.strerror or error}", "check the path and its permissions")
    return Error(
        f"internal error: {type(error).__name__}: {error}", "run again with --debug, and report the output"
    )
