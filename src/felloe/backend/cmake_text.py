"""Writing values into CMake's language, so that it expands nothing in them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from felloe.errors import Error

Value = bool | str | Path | Sequence[str | Path]


def set_variables(variables: Mapping[str, Value]) -> str:
    """Return one `set` command for each variable. A sequence becomes a list."""
    return "".join(f"set({name} {_argument(value)})\n" for name, value in variables.items())


def _argument(value: Value) -> str:
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    items = [value] if isinstance(value, str | Path) else value
    for item in items:
        if isinstance(item, Path) and ";" in str(item):
            raise Error(f"CMake cannot work with the semicolon in {item}", "rename that folder")
    text = ";".join(map(str, items))
    # A bracket argument ends at the first ]=] with as many signs as it began with.
    fence = "="
    while f"]{fence}" in text:
        fence += "="
    return f"[{fence}[{text}]{fence}]"
