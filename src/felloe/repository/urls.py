"""Index addresses, and keeping the credentials in them out of sight."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit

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
            safe_text = redact_url(f"//{text}").removeprefix("//")
            raise SettingsError(f"{safe_text!r} is neither a URL nor a folder", "a URL begins with https://")
        text = Path(path).resolve().as_uri()
    try:
        parts = urlsplit(quote(text, safe=URL_PUNCTUATION, errors="surrogateescape"))
        is_valid = parts.scheme == "file" or _is_server_address(parts)
    except ValueError:
        is_valid = False
    if not is_valid:
        # The text is not repeated, since part of it may be a password.
        raise SettingsError(
            "an index address is not an http, https or file URL",
            "write it as https://HOST/PATH/, with any / @ # ? or % in a password percent-encoded",
        )
    return parts._replace(fragment="")


def _is_server_address(parts: SplitResult) -> bool:
    # An unescaped / in a password makes the rest of the password look like a path.
    if re.search(r"[^/]@", parts.path + parts.query + parts.fragment):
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


def with_login(url: str, address: str) -> str:
    """Return `url` with the login of the index at `address`, if both are on the same server."""
    login = login_of(address)
    if not login or _origin(url) != _origin(address):
        return url
    return without_login(url).replace("://", f"://{login}@", 1)


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)


def redact_text(text: str, addresses: Iterable[str]) -> str:
    """Take credentials out of another program's output: those in any URL, and those of `addresses`."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    text = re.sub(r"(https?://[^\s?]*)\?[^\s#)`'\"]*", r"\1", text)
    for address in addresses:
        user, _, password = login_of(address).partition(":")
        query_values = [pair.rpartition("=")[2] for pair in urlsplit(address).query.split("&")]
        for secret in (password or user, *query_values):
            # Blanking a very short one would garble every word that holds it.
            if len(secret) > 3:
                text = text.replace(secret, "****").replace(unquote(secret), "****")
    return text
