"""Reading a source as its editor saved it."""

from typing import NamedTuple

from felloe.errors import Error
from felloe.includes import line_directive
from felloe.jit.inputs import digest_of
from felloe.text import decode_text


class Source(NamedTuple):
    """One file to compile."""

    path: str
    # Of the file as it was read. None for a source that was given as text.
    digest: str | None
    text: str
    # What is compiled in the file's place, if the file itself will not do.
    stand_in: bytes | None


def read_source(path: str) -> Source:
    """Read a source. Bytes that are not UTF-8 survive in its text as they are."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}", "check its permissions") from error
    try:
        text = decode_text(data, "surrogateescape")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not valid {error.encoding}", "save it as UTF-8") from error
    # Compilers take the bytes for UTF-8, and cannot read a file that is in UTF-16.
    is_readable = data.endswith(encode(text))
    text = text.replace("\r\n", "\n")
    return Source(path, digest_of(data), text, None if is_readable else with_line_directive(path, text))


def with_line_directive(path: str, text: str) -> bytes:
    """Return the bytes to compile in the place of a file, so that messages name the file."""
    return encode(line_directive(1, path) + text)


def encode(text: str) -> bytes:
    """Return a source's text as the bytes that a compiler is given."""
    return text.encode("utf-8", "surrogateescape")
