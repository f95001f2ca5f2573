"""The base of every command's options."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from msgspec.structs import force_setattr

from felloe.errors import SettingsError
from felloe.settings.flags import Flag, settings_of
from felloe.settings.layers import Layer, load_settings
from felloe.settings.tables import Table

Jobs = Annotated[int | None, Flag("threads to use (default: one for each core)", "N", short="-j")]


class Options(Table, frozen=True):
    """The settings of one command, from which come its flags, its keys and its table in the manual.

    Each keyword is a long flag, with `_` for `-`. A list may be given as its one value, and a path as a
    `Path`. A subclass checks its values in `__post_init__`.
    """

    # The command whose `[tool.felloe.COMMAND]` table this reads.
    COMMAND: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for setting in settings_of(type(self)):
            value = getattr(self, setting.name)
            if setting.shape == "list" and value is not None:
                force_setattr(self, setting.name, tuple(map(_path_as_text, _as_list(value))))
            elif isinstance(value, os.PathLike):
                force_setattr(self, setting.name, os.fspath(value))
        jobs = getattr(self, "jobs", None)
        if jobs is not None and jobs < 1:
            raise SettingsError(f"-j is {jobs}", "give a number of threads from 1 up")

    @classmethod
    def load(
        cls,
        *,
        recipe: str | os.PathLike[str] | None = None,
        project: str | os.PathLike[str] | None = None,
        **values: Any,
    ) -> Self:
        """Make the options as the command does, with `values` in the place of its flags.

        `recipe` is a built-in recipe's name or a file. `project` is a pyproject.toml or its folder; without
        it, none is read. A table that felloe does not read draws a `UserWarning`.
        """
        top = Layer()
        lists = {setting.name for setting in settings_of(cls) if setting.shape == "list"}
        for name, value in values.items():
            top.values[name] = _as_list(value) if name in lists else value
            top.spellings[name] = name
        if recipe is not None:
            top.values["recipe"] = os.fspath(recipe)
            top.spellings["recipe"] = "recipe"
        loaded = load_settings(cls, cls.COMMAND, _project_file(project), top)
        for message in loaded.warnings:
            warnings.warn(message, stacklevel=2)
        return loaded.options


def _project_file(project: str | os.PathLike[str] | None) -> Path | None:
    if project is None:
        return None
    path = Path(project)
    if not path.exists():
        raise SettingsError(f"there is no project at {path}", "give a pyproject.toml, or its folder")
    return path / "pyproject.toml" if path.is_dir() else path


def _as_list(value: object) -> list[object]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
