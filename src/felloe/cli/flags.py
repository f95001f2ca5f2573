"""Flags that several commands share, and turning parsed flags into options."""

import argparse
import glob
import os
from pathlib import Path
from typing import TypeVar

from felloe.errors import SettingsError
from felloe.settings import Options

T = TypeVar("T", bound=Options)


def add_list(
    group: argparse._ActionsContainer, flag: str, metavar: str, help: str, dest: str | None = None
) -> None:
    group.add_argument(flag, action="append", metavar=metavar, help=help, dest=dest)


def add_switch(group: argparse._ActionsContainer, flag: str, help: str) -> None:
    group.add_argument(flag, action="store_true", help=help)


def add_jobs(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "-j", "--jobs", type=int, metavar="N", help="threads to use (default: one for each core)"
    )


def add_output_flags(parser: argparse.ArgumentParser, plat_help: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("output")
    group.add_argument("-w", "--wheel-dir", metavar="DIR", help="where to write (default: wheelhouse)")
    group.add_argument("--output-path", metavar="FILE", help="the file to write; its name must fit the wheel")
    group.add_argument("--plat", metavar="TAG", help=plat_help)
    add_switch(group, "--force", "grant --plat even if it is not earned")
    group.add_argument("--local", metavar="LABEL", help="add a local version label, as in 1.0+LABEL")
    group.add_argument("--max-size", metavar="SIZE", help="fail if the wheel is larger, as in 900MB")
    group.add_argument(
        "-z",
        "--zip-compression-level",
        type=int,
        metavar="LEVEL",
        help="compress every file anew, at level 0 to 9",
    )
    add_list(group, "--ignore", "CODE", "go on past findings with this code, and do not show them")
    add_jobs(group)
    add_switch(group, "--dry-run", "list the changes, and write nothing")
    return group


def options_from(args: argparse.Namespace, kind: type[T]) -> T:
    given = {name: getattr(args, name, None) for name in kind.__struct_fields__}
    return kind(**{name: value for name, value in given.items() if value is not None})


def wheel_paths(operands: list[str]) -> list[Path]:
    """A folder stands for the wheels in it. Globs are expanded here because shells on Windows do not."""
    paths: list[Path] = []
    for operand in operands:
        if os.path.isdir(operand):
            found = sorted(Path(operand).glob("*.whl"))
        elif glob.has_magic(operand) and not os.path.exists(operand):
            found = sorted(map(Path, glob.glob(operand)))
        else:
            found = [Path(operand)]
        if not found:
            raise SettingsError(f"there is no wheel at {operand}", "check the path, or build the wheel first")
        paths += found
    return list(dict.fromkeys(paths))
