"""Reading and writing small text files, and the words for on and off."""

from pathlib import Path
from typing import TYPE_CHECKING

from felloe.errors import SettingsError

if TYPE_CHECKING:
    from felloe.atomic import Guard

_ON = ("on", "1", "yes", "true", "y")
_OFF = ("off", "0", "no", "false", "n")


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode a file that a person saved: UTF-8, or whatever its byte order mark declares."""
    import webencodings

    text, _ = webencodings.decode(data, webencodings.UTF8, errors)
    return text


def read_text(path: Path, hint: str = "check the path") -> str:
    """Return the text of a user's file. If it cannot be opened, the error carries `hint`."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}", hint) from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"{path}, line {line}, is not UTF-8 text", "save the file as UTF-8") from error


def write_if_changed(
    path: Path, content: str | bytes, guard: "Guard | None" = None, *, durable: bool = False
) -> None:
    """Replace the file atomically, unless it already has this content.

    An unchanged file keeps its date, so a build tool or a sync to a bucket passes over it.
    """
    from felloe.atomic import replacing

    if isinstance(content, str):
        content = content.encode("utf-8", "surrogateescape")
    try:
        if path.read_bytes() == content:
            return
    except OSError:
        pass
    with replacing(path, guard, durable=durable) as file:
        file.write(content)


def is_off(value: str) -> bool:
    """Return whether `value` is empty or one of the words for off."""
    return value.strip().lower() in ("", *_OFF)


def parse_switch(name: str, value: str) -> bool:
    """Return whether the variable or setting `name` is on. An empty value is off."""
    if is_off(value):
        return False
    if value.strip().lower() in _ON:
        return True
    raise SettingsError(
        f"{name} is {value!r}, which is neither on nor off",
        f"use one of {', '.join(_ON).upper()}, or one of {', '.join(_OFF).upper()}",
    )
