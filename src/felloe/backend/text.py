"""Reading and writing small text files."""

from pathlib import Path

from felloe.atomic import replacing
from felloe.errors import SettingsError
from felloe.settings import decode_text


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
