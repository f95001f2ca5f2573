"""Reading users' TOML into typed records, with errors that name the key."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from felloe.errors import SettingsError
from felloe.spelling import did_you_mean
from felloe.text import read_text

T = TypeVar("T")

# What editors, shells and web pages do to TOML, by what the failing line then holds.
_SYNTAX_HINTS = {
    r"\x00": "it has NUL bytes, as UTF-16 and UTF-32 have; save the file as UTF-8",
    r"\r(?!$)": "its lines end in a bare carriage return; save it with LF or CRLF line ends",
    r"^\s*```": "remove the ``` lines that were pasted with it",
    r"[\u2018\u2019\u201c\u201d]": "that line has curly quotes, and quotes must be straight",
    r"[\xa0\u2000-\u200d\u202f\u3000\ufeff]": "that line has a no-break or invisible space; type it again",
    r'"[^"]*\\': "a backslash in double quotes starts an escape, so a Windows path needs 'single quotes'",
}


class Table(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """Base of every record that mirrors a TOML table."""


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, or raise a `SettingsError` that says what is wrong with it."""
    import tomllib

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}", _syntax_hint(text, str(error))) from error


def _syntax_hint(text: str, problem: str) -> str:
    """Name the cause of a syntax error if it is one that is hard to see."""
    place = re.search(r"\(at line (\d+)", problem)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
    for pattern, hint in _SYNTAX_HINTS.items():
        if re.search(pattern, line):
            return hint
    return "mend that line; text needs quotes, and a key may be set only once"


def convert(table: object, kind: type[T], source: str) -> T:
    """Check `table` against the record type `kind`, and return the record. `source` names it in errors."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        place = place.strip(".`")
        where = f"{source}, at {place}" if place else source
        unknown = re.match(r"Object contains unknown field `(.*)`", problem, re.DOTALL)
        if unknown:
            hint = did_you_mean(unknown[1], _keys_at(kind, place))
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


def _keys_at(kind: type, place: str) -> list[str]:
    """Return the keys of the table at `place`, a path in msgspec's words such as `linux.companions[0]`."""
    from msgspec.inspect import type_info

    path_without_indexes = re.sub(r"\[.*?\]", "", place)
    node: object = type_info(kind)
    for key in re.findall(r"[\w-]+", path_without_indexes):
        node = _fields_in(node).get(key)
    return list(_fields_in(node))


def _fields_in(node: object) -> dict[str, object]:
    """Return the fields of the record that a type holds, looking through lists, maps and unions."""
    from msgspec.inspect import StructType

    if node is None:
        return {}
    if isinstance(node, StructType):
        return {field.encode_name: field.type for field in node.fields}
    children = [getattr(node, "item_type", None), getattr(node, "value_type", None)]
    children += getattr(node, "types", ())
    fields: dict[str, object] = {}
    for child in children:
        fields.update(_fields_in(child))
    return fields
