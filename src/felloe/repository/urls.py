"""Index addresses, and keeping the credentials in them out of sight."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

from felloe.credentials import hide_secrets, redact_typed
from felloe.errors import SettingsError

# What may stand in a URL unescaped. None of it can end a line or a word of a requirements file.
URL_PUNCTUATION = "%/:@?#[]!$&'()*+,;="
_DEFAULT_PORTS = {"http": 80, "https": 443}


def index_address(location: str | os.PathLike[str]) -> str:
    """Return the URL of an index, given as a URL or a folder. It ends in a slash, unless it names a page."""
    parts = _parse_location(location)
    if not parts.path.endswith((".html", ".htm")):
        parts = parts._replace(path=parts.path.rstrip("/") + "/")
    return parts.geturl()


def links_address(location: str | os.PathLike[str]) -> str:
    """Return the URL of a page of links, a folder or one wheel. As in pip, a server's gets no slash added."""
    parts = _parse_location(location)
    if parts.scheme == "file" and local_path(parts.geturl()).is_dir():
        return index_address(location)
    return parts.geturl()


def _parse_location(location: str | os.PathLike[str]) -> SplitResult:
    text = os.fspath(location).strip()
    if "://" not in text:
        path = os.path.expanduser(text)
        if not os.path.exists(path):
            raise SettingsError(
                f"{redact_typed(text)!r} is neither a URL nor a folder", "a URL begins with https://"
            )
        text = Path(path).resolve().as_uri()
    try:
        parts = urlsplit(quote(text, safe=URL_PUNCTUATION, errors="surrogateescape"))
        is_valid = _is_file_address(parts) or _is_server_address(parts)
    except ValueError:
        is_valid = False
    if not is_valid:
        # The text is not repeated, since part of it may be a password.
        raise SettingsError(
            "an index address is not an http, https or file URL",
            "write it as https://HOST/PATH/, with any / @ # ? or % in a password percent-encoded",
        )
    return parts._replace(fragment="")


def _is_file_address(parts: SplitResult) -> bool:
    if parts.scheme != "file":
        return False
    return "@" not in parts.netloc + parts.path or os.path.exists(local_path(parts.geturl()))


def _is_server_address(parts: SplitResult) -> bool:
    # An unescaped / in a password makes the rest of the password look like a path, and its start like a port.
    rest = parts.path + parts.query + parts.fragment
    if re.search(r"[^/]@", rest) or (parts.port is not None and re.match(r"/*@[^/]*[.:]", rest)):
        return False
    return parts.scheme in _DEFAULT_PORTS and bool(parts.hostname) and parts.port != 0


def local_path(url: str) -> Path:
    """Return the path that a file: URL names, whatever the encoding of its folders' names."""
    parts = urlsplit(url)
    path = os.fsdecode(unquote_to_bytes(parts.path))
    if parts.netloc not in ("", "localhost"):
        return Path(f"//{parts.netloc}{path}")
    if os.name == "nt" and re.match(r"/[A-Za-z]:", path):
        return Path(path[1:])
    return Path(path)


def join_url(address: str, folder: str) -> str:
    """Return the address of a folder below `address`, with the same login and query."""
    parts = urlsplit(address)
    parent = parts.path.rpartition("/")[0]
    return parts._replace(path=f"{parent}/{quote(folder)}/").geturl()


def without_login(url: str) -> str:
    """Return the URL without its `user:password@`."""
    return re.sub(r"^([\w+.-]*:?//)[^/]*@", r"\1", url)


def redact_url(url: str) -> str:
    """Return the URL as it may be printed or stored. The query goes too, as it often holds a token."""
    return without_login(url).partition("?")[0]


def login_of(url: str) -> str:
    """Return the `user:password` of a URL, still percent-encoded."""
    return urlsplit(url).netloc.rpartition("@")[0]


def login_for(url: str, addresses: Iterable[str]) -> str:
    """Return the login of the address that is on the same server as `url`, and nearest above it."""
    own = _origin(url)
    on_server = [address for address in addresses if own and _origin(address) == own and login_of(address)]

    def closeness(address: str) -> int:
        place = redact_url(address)
        return len(place) if without_login(url).startswith(place) else 0

    return login_of(max(on_server, key=closeness, default=""))


def with_login(url: str, address: str) -> str:
    """Return `url` with the login of the index at `address`, if both are on the same server."""
    login = login_for(url, [address])
    if not login:
        return url
    return without_login(url).replace("://", f"://{login}@", 1)


def _origin(url: str) -> tuple[str, str | None, int | None] | None:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return None


def redact_text(text: str, addresses: Iterable[str]) -> str:
    """Take credentials out of another program's output: those in any URL, and those of `addresses`."""
    for address in addresses:
        text = hide_secrets(text, address)
    text = re.sub(r"(?<=://)\S*[^/\s]@", "", text)
    # A setting that is too mistyped to be a URL is quoted as it stands.
    text = re.sub(r"[^\s'\"`]*:[^\s'\"`]*[^\s'\"`/]@(?=[\w\[])", "****@", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s#)`'\"]*", r"\1", text)
