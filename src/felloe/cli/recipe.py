"""Saved command lines: recipe files and `[tool.felloe.<command>]` tables."""

import argparse
from pathlib import Path
from typing import Any

from felloe.errors import SettingsError
from felloe.settings import (
    check_format,
    expand_variables,
    find_recipe,
    read_project_table,
    read_toml,
    suggest,
)

FORMAT = 1


def parse_with_saved_flags(
    command: str, parser: argparse.ArgumentParser, words: list[str]
) -> argparse.Namespace:
    """Parse `words` on top of pyproject.toml and then the recipe. Single values override; lists add up."""
    saved: list[str] = []
    project = Path("pyproject.toml")
    if "-h" not in words and "--help" not in words and (table := read_project_table(project, command)[0]):
        saved += _as_flags(table, parser, f"[tool.felloe.{command}] in {project}")
    args = _parse(parser, saved + words)
    if args.recipe:
        path = find_recipe(args.recipe)
        args = _parse(parser, saved + _as_flags(read_toml(path), parser, str(path)) + words)
    return args


def _parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    args, extra = parser.parse_known_args(words)
    if flags := [word.partition("=")[0] for word in extra if word.startswith("-")]:
        raise SettingsError(f"{parser.prog} has no flag {flags[0]}", suggest(flags[0], _long_flags(parser)))
    # What is left are operands that follow a flag, as in `A.whl -w DIR B.whl`.
    return parser.parse_intermixed_args(words) if extra else args


def _long_flags(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    return {
        flag: action for action in parser._actions for flag in action.option_strings if flag.startswith("--")
    }


def _as_flags(table: dict[str, Any], parser: argparse.ArgumentParser, source: str) -> list[str]:
    check_format(table, FORMAT, source)
    actions = _long_flags(parser)
    words: list[str] = []
    for key, value in table.items():
        if key == "format":
            continue
        flag = f"--{key}"
        if flag not in actions:
            hint = suggest(key, (known[2:] for known in actions))
            raise SettingsError(f"{source}: unknown key {key!r}", hint)
        if actions[flag].nargs == 0:
            if not isinstance(value, bool):
                raise SettingsError(f"{source}: {key} is {value!r}", "write true or false, without quotes")
            opposite = [other for other in actions[flag].option_strings if other == f"--no-{key}"]
            words += [flag] if value else opposite
            continue
        values = value if isinstance(value, list) else [value]
        if len(values) > 1 and not isinstance(actions[flag], argparse._AppendAction):
            raise SettingsError(f"{source}: {key} has {len(values)} values", "give it one")
        for item in values:
            if isinstance(item, bool) or not isinstance(item, str | int):
                raise SettingsError(f"{source}: {key} is {item!r}", "write the value as text, in quotes")
            # A value that expands to nothing leaves its flag out.
            if text := expand_variables(str(item)):
                words.append(f"{flag}={text}")
    return words
