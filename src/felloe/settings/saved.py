"""Finding saved settings: recipe files, and the `[tool.felloe.COMMAND]` tables of pyproject.toml."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from felloe.commands import COMMAND_ALIASES, COMMANDS
from felloe.errors import SettingsError
from felloe.settings.tables import read_toml
from felloe.spelling import closest, did_you_mean

_BUILT_IN_RECIPES = Path(__file__).with_name("recipes")
_TABLES = (*COMMANDS, "backend")
# ${NAME:-text} or ${NAME:+text}. ${ORIGIN} belongs to the loader, and may occur inside the text.
_VARIABLE = re.compile(r"\$\{(?!ORIGIN[}:])(\w+):([-+])((?:\$\{\w+\}|[^{}])*)\}")


def expand_variables(text: str) -> str:
    """Expand `${VAR:-default}` and `${VAR:+value}` as a shell does. Everything else stays."""

    def expand(match: re.Match[str]) -> str:
        name, operator, alternative = match.groups()
        value = os.environ.get(name, "")
        if operator == "-":
            return value or alternative
        return alternative if value else ""

    return _VARIABLE.sub(expand, text)


def find_recipe(name: str, folder: Path = Path()) -> Path:
    """Return the file of a built-in recipe, or else the file `name` in `folder`."""
    built_in = {path.stem: path for path in _BUILT_IN_RECIPES.glob("*.toml")}
    if name in built_in:
        return built_in[name]
    path = folder / name
    if not path.is_file():
        nearby = [other.name for other in folder.glob("*.toml") if other.name != "pyproject.toml"]
        hint = did_you_mean(name, [*built_in, *nearby])
        raise SettingsError(f"{name!r} is neither a built-in recipe nor a file", hint)
    return path


def read_project_table(
    path: Path, command: str, keys: Collection[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Return the table `[tool.felloe.COMMAND]` of a pyproject.toml, and warnings about the tables around it.

    What looks like a mistyped table is refused, since its settings would be lost. So is one of the
    command's `keys` that is written directly under `[tool.felloe]`.
    """
    if not path.is_file():
        return {}, []
    try:
        document = read_toml(path)
    except SettingsError:
        # A broken pyproject.toml that says nothing about felloe is none of our business.
        if b"felloe" in path.read_bytes().replace(b"\0", b""):
            raise
        return {}, []

    warnings = []
    for misplaced in _misplaced_tables(document, command):
        warnings.append(f"[{misplaced}] in {path} is not read; did you mean [tool.felloe.{command}]?")
    tool = document.get("tool")
    tables = tool.get("felloe", {}) if isinstance(tool, dict) else {}
    if not isinstance(tables, dict):
        raise SettingsError(f"tool.felloe in {path} is not a table", f"write [tool.felloe.{command}]")
    for name, value in tables.items():
        if name in _TABLES:
            continue
        if name in keys and not isinstance(value, dict):
            raise SettingsError(
                f"[tool.felloe] in {path} has the key {name!r}, which belongs to a command",
                f"move it to [tool.felloe.{command}]",
            )
        meant = COMMAND_ALIASES.get(name) or closest(name, _TABLES)
        if meant and isinstance(value, dict):
            raise SettingsError(
                f"{path} has a table [tool.felloe.{name}], and felloe has none of that name",
                f"did you mean [tool.felloe.{meant}]?",
            )
        # It may be for a later release, so it does not stop this one.
        warnings.append(f"tool.felloe.{name} in {path} is not read; the tables are {', '.join(_TABLES)}")
    table = tables.get(command, {})
    if not isinstance(table, dict):
        raise SettingsError(f"{command} in {path} is not a table", f"write [tool.felloe.{command}]")
    return table, warnings


def _misplaced_tables(document: dict[str, Any], command: str) -> list[str]:
    """Return tables such as `tools.felloe.bundle` and `tool.feloe.bundle`. They might be another tool's."""
    parents: dict[str, Any] = {"": document}
    for name, table in document.items():
        if isinstance(table, dict):
            parents[f"{name}."] = table
    misplaced = []
    for prefix, parent in parents.items():
        for name, table in parent.items():
            if not isinstance(table, dict) or command not in table or prefix + name == "tool.felloe":
                continue
            if name == "felloe" or closest(name, ["felloe", "tool.felloe"]):
                misplaced.append(f"{prefix}{name}.{command}")
    return misplaced
