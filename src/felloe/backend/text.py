"""Users' text on its way in and out: small files, and templates with `{name}` placeholders."""

import re
from collections.abc import Mapping
from pathlib import Path

from felloe.atomic import replacing
from felloe.errors import SettingsError
from felloe.settings import decode_text, suggest


def read_text(path: Path, named_by: str) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}", f"correct {named_by}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text", "save the file as UTF-8") from error


def write_if_changed(path: Path, text: str) -> None:
    """An unchanged file keeps its date, so that Ninja sees nothing to do."""
    data = text.encode("utf-8", "surrogateescape")
    if not path.is_file() or path.read_bytes() != data:
        with replacing(path) as file:
            file.write(data)


def fill(template: str, values: Mapping[str, object], key: str) -> str:
    """Replace each `{name}`. `{{` and `}}` give one brace; `${NAME}` and other braces stay as they are."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        if match[1] not in values:
            raise SettingsError(
                f"{key} has the placeholder {match[0]}, which has no value here", suggest(match[1], values)
            )
        return str(values[match[1]])

    return re.sub(r"\{\{|\}\}|(?<!\$)\{([A-Za-z_][\w-]*)\}", value, template)
