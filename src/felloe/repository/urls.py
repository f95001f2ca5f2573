"""Index addresses, and keeping the credentials in them out of sight."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from felloe.errors import SettingsError


def index_address(location: str | os.PathLike[str]) -> str:
    """The URL of an index that is given as a URL or a folder. It ends in a slash, unless it names a page."""
    text = os.fspath(location).strip()
    if "://" not in text:
        if not text or not os.path.exists(text):
            raise SettingsError(
                f"{redact_url(f'//{text}')[2:]!r} is neither a URL nor a folder", "a URL begins with https://"
            )
        text = Path(text).resolve().as_uri()
    hint = "write it as https://HOST/PATH/, with any / @ # ? or % in a password percent-encoded"
    try:
        parts = urlsplit(quote(text, safe="%/:@?#[]!$&'()*+,;="))
        valid = parts.scheme == "file" or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        )
    except ValueError:
        valid = False
    # An unescaped / in a password makes the rest of it look like a path, so none of the text is repeated.
    if not valid or (
        parts.scheme != "file" and re.search(r"[^/]@", parts.path + parts.query + parts.fragment)
    ):
        raise SettingsError("an index address is not an http, https or file URL", hint)
    path = parts.path if parts.path.endswith((".html", ".htm")) else parts.path.rstrip("/") + "/"
    return parts._replace(path=path, fragment="").geturl()


def join_url(address: str, folder: str) -> str:
    parts = urlsplit(address)
    return parts._replace(path=f"{parts.path.rpartition('/')[0]}/{quote(folder)}/").geturl()


def without_login(url: str) -> str:
    return re.sub(r"^([\w+.-]*:?//)[^/]*@", r"\1", url)


def redact_url(url: str) -> str:
    """The URL as it may be printed or stored: a query often holds a token too."""
    return without_login(url).partition("?")[0]


def login_of(url: str) -> str:
    """The `user:password` of a URL, still percent-encoded."""
    return urlsplit(url).netloc.rpartition("@")[0]


def origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def with_login(url: str, address: str) -> str:
    """`url` with the login of the index at `address`, if both are on the same server."""
    login = login_of(address)
    if not login or origin(url) != origin(address):
        return url
    return without_login(url).replace("://", f"://{login}@", 1)


def basic_authorization(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def redact(text: str, addresses: Iterable[str]) -> str:
    """Take credentials out of another program's output."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    text = re.sub(r"(https?://[^\s?]*)\?[^\s#)`'\"]*", r"\1", text)
    for address in addresses:
        user, _, password = login_of(address).partition(":")
        values = [pair.rpartition("=")[2] for pair in urlsplit(address).query.split("&")]
        for secret in (password or user, *values):
            # Blanking a very short one would garble every word that holds it.
            if len(secret) > 3:
                text = text.replace(secret, "****").replace(unquote(secret), "****")
    return text
