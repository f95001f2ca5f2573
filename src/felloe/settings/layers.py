"""Merging a command's settings from every source, and converting them once.

From weakest to strongest, the sources are environment variables, pyproject.toml, a recipe, and the command
line or a caller's arguments. A single value replaces a weaker one, and lists add up.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from felloe.commands import COMMAND_ALIASES, COMMANDS
from felloe.errors import SettingsError
from felloe.settings.flags import Flag, Setting, settings_of
from felloe.settings.tables import check_format, read_toml
from felloe.spelling import closest, did_you_mean
from felloe.text import parse_switch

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


T = TypeVar("T", bound=msgspec.Struct)

# The newest format of recipes and of `[tool.felloe.COMMAND]` tables.
FORMAT = 1
# The flags that every command has. They can be saved too, but are not fields of its options.
COMMON_SETTINGS = (
    Setting(
        "recipe", "recipe", Flag("take flags from a built-in recipe or a TOML file", "NAME|FILE"), "single"
    ),
    Setting("json", "json", Flag("print the result as one JSON object"), "switch", False),
    Setting("debug", "debug", Flag("show a traceback on failure"), "switch", False),
)


class Layer:
    """The values that one source gives, by field name, not yet converted."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        # How each was written there, for messages: `-j`, or `my.toml: jobs`.
        self.spellings: dict[str, str] = {}

    def add(self, setting: Setting, value: object, spelling: str) -> None:
        """Set a single value or a switch, or append one item to a list."""
        if setting.shape == "list":
            self.values.setdefault(setting.name, []).append(value)
        else:
            self.values[setting.name] = value
        self.spellings[setting.name] = spelling


class LoadedSettings(msgspec.Struct, Generic[T], frozen=True):
    """A command's options, and what else its sources said."""

    options: T
    # The names of the fields that some source set.
    given: frozenset[str]
    json: bool
    debug: bool
    warnings: tuple[str, ...]


def load_settings(kind: type[T], command: str, project: Path | None, top: Layer) -> LoadedSettings[T]:
    """Merge `top` over the recipe, the table of `command` in the file `project`, and the environment."""
    settings = {setting.name: setting for setting in (*COMMON_SETTINGS, *settings_of(kind))}
    keys = _keys(list(settings.values()))
    warnings: list[str] = []
    saved: dict[str, Layer] = {}

    recipe, recipe_folder = top.values.get("recipe"), Path()
    if project is not None:
        table, warnings = read_project_table(project, command, keys)
        source = f"[tool.felloe.{command}] in {project}"
        saved[source] = _read_table(table, keys, source)
        if recipe is None:
            recipe, recipe_folder = saved[source].values.get("recipe"), project.parent
    if recipe:
        path = find_recipe(recipe, recipe_folder)
        saved[str(path)] = _read_table(read_toml(path), keys, str(path))
        if saved[str(path)].values.pop("recipe", None):
            warnings.append(f"{path}: its key 'recipe' is not read, since a recipe cannot name another")

    merged = _merge([*saved.values(), top], settings)
    _fill_from_environment(merged, settings)
    values = {}
    for name, value in merged.values.items():
        if name in settings:
            value = _convert(settings[name], value, merged.spellings[name])
        values[name] = value
    values.pop("recipe", None)
    json, debug = values.pop("json", False), values.pop("debug", False)
    try:
        options = kind(**values)
    except SettingsError as error:
        # The record's own checks name a flag, which the user may not have typed.
        sources = [source for source, layer in saved.items() if layer.values]
        if not sources:
            raise
        hint = f"{error.hint}; settings were read from {' and '.join(sources)}"
        raise SettingsError(error.message, hint) from error
    return LoadedSettings(options, frozenset(values), json, debug, tuple(warnings))


def _keys(settings: list[Setting]) -> dict[str, tuple[Setting, bool]]:
    """Return each key that a table may have: its setting, and whether it is a switch's opposite."""
    keys = {}
    for setting in settings:
        if setting.shows_opposite:
            keys[setting.opposite_key] = (setting, True)
        for alias in setting.flag.aliases:
            if alias.startswith("--"):
                keys[alias.removeprefix("--")] = (setting, False)
    for setting in settings:
        keys[setting.key] = (setting, False)
    return keys


def _read_table(table: dict[str, Any], keys: dict[str, tuple[Setting, bool]], source: str) -> Layer:
    check_format(table, FORMAT, source)
    layer = Layer()
    for key, value in table.items():
        if key == "format":
            continue
        if key not in keys:
            hint = did_you_mean(key, keys)
            if isinstance(value, dict):
                hint = f"remove the heading of that table: the keys belong directly in {source}"
            raise SettingsError(f"{source}: unknown key {key!r}", hint)
        setting, is_opposite = keys[key]
        spelling = f"{source}: {key}"
        if setting.shape != "switch":
            for text in _saved_texts(setting, value, spelling):
                layer.add(setting, text, spelling)
        elif not isinstance(value, bool):
            raise SettingsError(f"{spelling} is {value!r}", "write true or false, without quotes")
        elif not is_opposite:
            layer.add(setting, value, spelling)
        elif value:
            layer.add(setting, False, spelling)
    return layer


def _saved_texts(setting: Setting, value: object, spelling: str) -> list[str]:
    """Return a saved value as the words that would follow its flag."""
    items = value if isinstance(value, list) else [value]
    if len(items) > 1 and setting.shape != "list":
        raise SettingsError(f"{spelling} has {len(items)} values", "give it one")
    texts = []
    for item in items:
        # TOML reads 7.10 as the number 7.1, so a fraction is never taken for text.
        is_fraction = type(item) is float and setting.value_type is not str
        if type(item) not in (str, int) and not is_fraction:
            hint = "write the value as text, in quotes" if setting.value_type is str else "write a number"
            raise SettingsError(f"{spelling} is {item!r}", hint)
        if "\0" in str(item):
            raise SettingsError(f"{spelling} has a NUL character", "remove it")
        if setting.is_path and re.search(r"[\b\t\n\f\r]", str(item)):
            hint = "a backslash in double quotes starts an escape, so a Windows path needs 'single quotes'"
            raise SettingsError(f"{spelling} is {item!r}, which has a control character", hint)
        text = expand_variables(str(item))
        # A value that expands to nothing leaves its flag out.
        if text or (item == "" and setting.flag.keep_empty):
            texts.append(text)
    return texts


def _merge(layers: list[Layer], settings: dict[str, Setting]) -> Layer:
    merged = Layer()
    for layer in layers:
        for name, value in layer.values.items():
            if name in settings and settings[name].shape == "list":
                value = [*merged.values.get(name, ()), *value]
            merged.values[name] = value
        merged.spellings.update(layer.spellings)
    return merged


def _fill_from_environment(layer: Layer, settings: dict[str, Setting]) -> None:
    for setting in settings.values():
        variable = setting.flag.env
        if not variable or setting.name in layer.values or not os.environ.get(variable):
            continue
        if setting.shape == "switch":
            layer.add(setting, parse_switch(variable, os.environ[variable]), variable)
        else:
            layer.add(setting, os.environ[variable], variable)


def _convert(setting: Setting, value: Any, spelling: str) -> object:
    if setting.shape == "list":
        return tuple(_convert_one(setting, item, spelling) for item in value)
    return _convert_one(setting, value, spelling)


def _convert_one(setting: Setting, value: object, spelling: str) -> object:
    if not isinstance(value, str):
        return value
    if setting.choices and value not in setting.choices:
        raise SettingsError(f"{spelling} is {value!r}", did_you_mean(value, setting.choices))
    try:
        return setting.value_type(value)
    except ValueError:
        hint = "give a whole number" if setting.value_type is int else "give a number"
        raise SettingsError(f"{spelling} is {value!r}", hint) from None
