"""Reading URLs. urllib3 retries and redirects, and drops credentials on the way to another server."""

import netrc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass, url2pathname

import urllib3
from urllib3.exceptions import HTTPError, MaxRetryError

from felloe.errors import Error, FormatError
from felloe.repository.urls import basic_authorization, login_of, redact_url, with_login, without_login

T = TypeVar("T")

CONNECTIONS = 8
_CHUNK = 1 << 18
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)


class AbsentError(FormatError):
    """The server has nothing at a URL. Buckets say so with 403."""

    def __init__(self, url: str, status: int) -> None:
        super().__init__(f"{redact_url(url)} answered {status}", "check the address, and any credentials")
        self.status = status


@dataclass(frozen=True, slots=True)
class Reply:
    # After redirects.
    url: str
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]

    def body(self, limit: int) -> bytes:
        data = bytearray()
        for chunk in self.chunks:
            data += chunk
            if len(data) > limit:
                raise FormatError(
                    f"{redact_url(self.url)} is larger than the limit of {limit >> 20} MiB",
                    "check the address",
                )
        return bytes(data)


class Fetcher:
    """Reads what one index links to. Its credentials go to its own server only."""

    def __init__(self, address: str, *, timeout: float = 30, retries: int = 3) -> None:
        self._address = address
        self._timeout = timeout
        self._retries = retries
        self._pools: dict[str | None, urllib3.PoolManager] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for pool in self._pools.values():
            pool.clear()

    def get(self, url: str, consume: Callable[[Reply], T], headers: Mapping[str, str] | None = None) -> T:
        """Pass the reply to `consume`, again if the connection breaks in the body."""
        attempts_left = self._retries
        while True:
            try:
                with self._open(url, headers or {}) as reply:
                    return consume(reply)
            except HTTPError as error:
                attempts_left -= 1
                if isinstance(error, MaxRetryError) or attempts_left < 0:
                    raise _unreachable(url, error) from None

    @contextmanager
    def _open(self, url: str, headers: Mapping[str, str]) -> Iterator[Reply]:
        if url.startswith("file:"):
            if not self._address.startswith("file:"):
                raise FormatError(
                    f"{redact_url(self._address)} links to a local file", "tell the index's owner"
                )
            with _open_file(url) as reply:
                yield reply
            return
        bare = without_login(url)
        response = self._pool(bare).request(
            "GET",
            bare,
            headers={"User-Agent": "felloe", **self._authorization(url), **headers},
            preload_content=False,
            timeout=self._timeout,
            retries=self._retry_policy(),
        )
        try:
            for step in response.retries.history if response.retries else ():
                bare = urljoin(bare, step.redirect_location or "")
            _raise_for_status(url, response.status)
            yield Reply(bare, response.status, response.headers, response.stream(_CHUNK))
        finally:
            # A connection with a body left unread cannot be used again.
            if response.connection:
                response.close()
            response.release_conn()

    def _retry_policy(self) -> urllib3.Retry:
        count = self._retries
        return urllib3.Retry(
            total=None,
            connect=count,
            read=count,
            status=count,
            other=0,
            redirect=10,
            status_forcelist=_PASSING_FAULTS,
            backoff_factor=0.25,
            backoff_max=10,
            respect_retry_after_header=False,
            raise_on_status=False,
        )

    def _authorization(self, url: str) -> dict[str, str]:
        if login := login_of(with_login(url, self._address)):
            user, _, password = login.partition(":")
            return {"Authorization": basic_authorization(unquote(user), unquote(password))}
        with suppress(OSError, netrc.NetrcParseError, UnicodeDecodeError):
            # Not `authenticators`, which would give the file's default login to any host.
            if entry := netrc.netrc(os.environ.get("NETRC")).hosts.get(urlsplit(url).hostname or ""):
                return {"Authorization": basic_authorization(entry[0], entry[2] or "")}
        return {}

    def _pool(self, url: str) -> urllib3.PoolManager:
        parts = urlsplit(url)
        proxy = getproxies().get(parts.scheme)
        if proxy and proxy_bypass(parts.netloc):
            proxy = None
        if proxy not in self._pools:
            self._pools[proxy] = _new_pool(proxy)
        return self._pools[proxy]


def local_path(url: str) -> Path:
    parts = urlsplit(url)
    server = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(url2pathname(server + parts.path))


def certificate_file() -> str | None:
    """The user's own certificate authorities. Each tool reads another of these variables."""
    names = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
    # Absolute, since installers run in another folder.
    return next(map(os.path.abspath, filter(None, map(os.environ.get, names))), None)


def _new_pool(proxy: str | None) -> urllib3.PoolManager:
    certificates = certificate_file()
    if not proxy:
        return urllib3.PoolManager(maxsize=CONNECTIONS, ca_certs=certificates)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login_of(proxy)) or None)
    return urllib3.ProxyManager(
        without_login(proxy), proxy_headers=headers, maxsize=CONNECTIONS, ca_certs=certificates
    )


@contextmanager
def _open_file(url: str) -> Iterator[Reply]:
    path = local_path(url)
    with ExitStack() as stack:
        try:
            file = stack.enter_context((path / "index.html" if path.is_dir() else path).open("rb"))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise AbsentError(url, 404) from None
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}", "check its permissions") from None
        yield Reply(url, 200, {}, iter(partial(file.read, _CHUNK), b""))


def _raise_for_status(url: str, status: int) -> None:
    if status in (403, 404, 410):
        raise AbsentError(url, status)
    if status == 401:
        raise Error(
            f"{redact_url(url)} wants credentials, or refused the ones given (401)",
            "put them in the URL as https://USER:PASSWORD@HOST/, or in ~/.netrc",
        )
    # 416 is an empty file's answer to a range.
    if status >= 300 and status != 416:
        raise Error(f"{redact_url(url)} answered {status}", "try again later, or with a higher --retries")


def _unreachable(url: str, error: HTTPError) -> Error:
    cause = error.reason if isinstance(error, MaxRetryError) and error.reason else error
    hint = "check the address, the network and any proxy"
    if isinstance(cause, urllib3.exceptions.NewConnectionError):
        problem = str(getattr(cause.__cause__, "strerror", None) or "no connection")
    elif isinstance(cause, urllib3.exceptions.TimeoutError):
        problem, hint = "timed out", "try again, or with a higher --timeout"
    elif isinstance(cause, urllib3.exceptions.SSLError):
        problem, hint = str(cause), "name the server's certificate authority in SSL_CERT_FILE"
    elif isinstance(cause, urllib3.exceptions.ResponseError | urllib3.exceptions.ProtocolError):
        problem = str(cause.args[0]).rstrip(".")
    else:
        # Other messages repeat the URL, with whatever its query holds.
        problem = type(cause).__name__
    return Error(f"cannot read {redact_url(url)}: {problem}", hint)
