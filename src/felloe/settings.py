"""Reading users' TOML into typed records, with errors that name the key."""

import codecs
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from felloe.errors import SettingsError

T = TypeVar("T")


class Table(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """Base of every record that mirrors a TOML table."""


class Options(Table, frozen=True):
    """Base of a command's options, whose keys are its long flags. A list may be given as its one value."""

    def __post_init__(self) -> None:
        for name in _list_fields(type(self)):
            value = getattr(self, name)
            values = [value] if isinstance(value, str | os.PathLike) else value
            msgspec.structs.force_setattr(self, name, tuple(map(os.fspath, values)))
        if (jobs := getattr(self, "jobs", None)) is not None and jobs < 1:
            raise SettingsError(f"-j is {jobs}", "give a number of threads from 1 up")


def _list_fields(kind: type[Options]) -> list[str]:
    defaults = zip(reversed(kind.__struct_fields__), reversed(kind.__struct_defaults__), strict=False)
    return [name for name, default in defaults if default == ()]


def decode_text(data: bytes) -> str:
    """Decode text as editors save it: UTF-8, or UTF-16 behind a byte order mark."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if utf16 else "utf-8-sig")


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(decode_text(path.read_bytes()))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}", "check the path") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"{path}, line {line}, is not UTF-8 text", "save the file as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(
            f"{path} is not valid TOML: {error}",
            "mend that line; quotes must be straight, and a Windows path needs 'single quotes'",
        ) from error


def convert(table: object, kind: type[T], source: str) -> T:
    """Check `table` against the record type `kind`. `source` names it in errors."""
    if isinstance(table, dict) and isinstance(kind, type) and issubclass(kind, Options):
        lists = {name.replace("_", "-") for name in _list_fields(kind)}
        table = {
            key: [value] if key in lists and isinstance(value, str) else value for key, value in table.items()
        }
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        place = place.strip(".`")
        where = f"{source}, at {place}" if place else source
        if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            hint = suggest(unknown[1], _keys_at(kind, place))
            raise SettingsError(f"{where}: unknown key {unknown[1]!r}", hint) from error
        problem = problem.replace("Object missing required field", "missing key")
        raise SettingsError(f"{where}: {problem[0].lower()}{problem[1:]}", "correct that key") from error


def check_format(table: dict[str, Any], newest: int, source: str) -> None:
    """Refuse a stored file from a later release. An absent `format` key means 1."""
    found = table.get("format", 1)
    if type(found) is not int:
        raise SettingsError(f"{source} has format {found!r}", "write a whole number, without quotes")
    if not 1 <= found <= newest:
        raise SettingsError(
            f"{source} has format {found!r}, and this felloe reads up to format {newest}",
            "upgrade felloe, or correct the `format` key",
        )


def suggest(typed: str, known: Iterable[str]) -> str:
    """A hint for a name that is not one of `known`."""
    import difflib

    choices = sorted(known)
    if close := difflib.get_close_matches(typed.lower(), choices, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(choices)}"


def _keys_at(kind: type, place: str) -> list[str]:
    from msgspec import inspect

    def fields(node: object) -> dict[str, object]:
        if isinstance(node, inspect.StructType):
            return {field.encode_name: field.type for field in node.fields}
        inner = [getattr(node, name, None) for name in ("item_type", "value_type")]
        inner += getattr(node, "types", ())
        return {key: value for child in inner if child for key, value in fields(child).items()}

    node: object = inspect.type_info(kind)
    for key in re.findall(r"[\w-]+", re.sub(r"\[.*?\]", "", place)):
        node = fields(node).get(key)
    return list(fields(node))
