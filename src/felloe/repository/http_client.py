"""Reading from servers with urllib3. Each step of a redirect gets its own proxy and its own credentials."""

import http.client
import io
import socket
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from queue import LifoQueue
from typing import Any, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

import urllib3
from urllib3 import exceptions

from felloe.errors import Error, SettingsError
from felloe.repository.background import CONNECTIONS, SharedCache
from felloe.repository.network import (
    CHUNK,
    AbsentError,
    Netrc,
    Network,
    RefusedError,
    Reply,
    UnreachableError,
    read_netrc,
)
from felloe.repository.urls import login_of, redact_url, without_login

T = TypeVar("T")
# The connections that one request at a time may use, by scheme and server. Lanes share no TLS context:
# truststore lets one make a single handshake at a time, which deadlocks with a server that does the same.
_Lane = dict[tuple[str, str], urllib3.PoolManager]

# A server that asks for a longer pause than this is not waited for.
LONGEST_RETRY_AFTER = 120
_MOST_REDIRECTS = 10
# 520 to 527 are a CDN's reports of trouble with the server behind it.
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504, *range(520, 528))
# A reply that brings less than this in the time of one timeout has stalled.
LEAST_PROGRESS = 1024


class HttpClient:
    """Reads what one index links to. The credentials in its address go to its own server only."""

    def __init__(self, address: str, network: Network) -> None:
        self._address = address
        self._network = network
        self._opened: list[urllib3.PoolManager] = []
        self._netrc: SharedCache[Netrc] = SharedCache()
        self._free_lanes: LifoQueue[_Lane] = LifoQueue()
        for _ in range(CONNECTIONS):
            self._free_lanes.put({})

    def close(self) -> None:
        """Close idle connections. A later request opens new ones."""
        for manager in self._opened:
            manager.clear()

    def get(self, url: str, consume: Callable[[Reply], T], headers: Mapping[str, str]) -> T:
        """Pass the reply to `consume` and return its result. If the body breaks off, start again."""
        retries_left = self._network.retries
        while True:
            lane = self._free_lanes.get()
            try:
                with self._open(url, headers, lane) as reply:
                    return consume(reply)
            except exceptions.HTTPError as error:
                # urllib3 has already retried whatever went wrong before the body.
                if isinstance(error, exceptions.MaxRetryError) or retries_left == 0:
                    raise _explain_failure(url, error) from None
                retries_left -= 1
            finally:
                self._free_lanes.put(lane)

    @contextmanager
    def _open(self, url: str, headers: Mapping[str, str], lane: _Lane) -> Iterator[Reply]:
        current = url
        for _ in range(_MOST_REDIRECTS + 1):
            response = self._request(current, headers, lane)
            try:
                location = response.get_redirect_location()
                if not location:
                    self._raise_if_refused(url, current, response.status)
                    _raise_for_status(url, response)
                    yield Reply(
                        without_login(current), response.status, response.headers, response.stream(CHUNK)
                    )
                    return
            finally:
                # A connection with a body left unread cannot be used again.
                if response.connection:
                    response.close()
                response.release_conn()
            current = _redirect_target(url, current, location)
        raise Error(f"cannot read {redact_url(url)}: too many redirects", "check the address")

    def _request(self, url: str, headers: Mapping[str, str], lane: _Lane) -> urllib3.BaseHTTPResponse:
        count = self._network.retries
        retries = _Retry(
            total=None,
            connect=count,
            read=count,
            status=count,
            other=0,
            status_forcelist=_PASSING_FAULTS,
            backoff_factor=0.25,
            backoff_max=10,
            raise_on_status=False,
        )
        return self._manager_for(url, lane).request(
            "GET",
            without_login(url),
            headers={"User-Agent": "felloe", **self._authorization(url), **headers},
            preload_content=False,
            redirect=False,
            timeout=self._network.timeout,
            retries=retries,
        )

    def _authorization(self, url: str) -> dict[str, str]:
        login = self._network.login_for(url, self._address)
        if login:
            user, _, password = login.partition(":")
            return _basic_authorization("Authorization", f"{unquote(user)}:{unquote(password)}")
        saved = self._netrc.get("netrc", read_netrc).logins.get(urlsplit(url).hostname or "")
        return _basic_authorization("Authorization", saved) if saved else {}

    def _raise_if_refused(self, url: str, last_url: str, status: int) -> None:
        """Stop at a server that wants credentials, or refuses them. Without any, 403 is a bucket's 404."""
        if status not in (401, 403):
            return
        if self._authorization(last_url):
            raise RefusedError(
                f"{redact_url(url)} refused the credentials that were given ({status})",
                "check the login in the address, in the installer's settings or in ~/.netrc",
                status=status,
            )
        if status == 403:
            return
        hint = "put them in the URL as https://USER:PASSWORD@HOST/, or under `machine HOST` in ~/.netrc"
        fault = self._netrc.get("netrc", read_netrc).fault
        if fault:
            hint = f"{fault}, so none of its logins is used; mend it, and quote a password that has spaces"
        raise RefusedError(f"{redact_url(url)} wants credentials (401)", hint, status=status)

    def _manager_for(self, url: str, lane: _Lane) -> urllib3.PoolManager:
        parts = urlsplit(without_login(url))
        server = (parts.scheme, parts.netloc)
        if server not in lane:
            lane[server] = self._new_manager(url)
        return lane[server]

    def _new_manager(self, url: str) -> urllib3.PoolManager:
        options: dict[str, Any] = {}
        proxy = self._network.proxy_for(url)
        if url.startswith("https:"):
            is_verified = not self._network.trusts(url)
            options["ssl_context"] = self._network.tls_context(verify=is_verified)
            if not is_verified:
                options["cert_reqs"] = "CERT_NONE"
                urllib3.disable_warnings(exceptions.InsecureRequestWarning)
        manager = self._proxy_manager(proxy, options) if proxy else urllib3.PoolManager(**options)
        watch_for_stalls(manager)
        self._opened.append(manager)
        return manager

    def _proxy_manager(self, proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
        try:
            login = unquote(login_of(proxy))
            if proxy.startswith("socks"):
                from urllib3.contrib.socks import SOCKSProxyManager

                user, _, password = login.partition(":")
                return SOCKSProxyManager(without_login(proxy), user or None, password or None, **options)
            if proxy.startswith("https:"):
                options["proxy_ssl_context"] = self._network.tls_context(verify=True)
            headers = _basic_authorization("Proxy-Authorization", login) if login else {}
            return urllib3.ProxyManager(without_login(proxy), proxy_headers=headers, **options)
        except ImportError:
            raise SettingsError("a SOCKS proxy needs PySocks", "install pysocks beside felloe") from None
        except ValueError:
            # The text is not repeated, since part of it may be a password.
            raise SettingsError(
                "the proxy's address is not a URL",
                "write it as http://HOST:PORT in HTTPS_PROXY, ALL_PROXY, or the installer's settings",
            ) from None


class _Retry(urllib3.Retry):
    """Waits as long as Retry-After asks, within a limit, and does without one that cannot be read."""

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        try:
            return super().get_retry_after(response)
        except exceptions.InvalidHeader:
            return None

    def increment(self, *arguments: Any, **options: Any) -> Any:
        response = options.get("response")
        if response is not None and (self.get_retry_after(response) or 0) > LONGEST_RETRY_AFTER:
            # With no retries left, urllib3 hands the reply over as it is.
            return urllib3.Retry.increment(self.new(status=0), *arguments, **options)
        return super().increment(*arguments, **options)


def _basic_authorization(header: str, login: str) -> dict[str, str]:
    # Not urllib3's helper, which cannot encode a password outside Latin-1.
    return {header: f"Basic {b64encode(login.encode()).decode()}"}


def _redirect_target(first: str, current: str, location: str) -> str:
    try:
        target = urljoin(current, location)
        parts = urlsplit(target)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return target
    except ValueError:
        pass
    raise Error(
        f"{redact_url(first)} redirects to something that is no web address", "tell the index's owner"
    )


def _raise_for_status(url: str, response: urllib3.BaseHTTPResponse) -> None:
    status = response.status
    # 416 is an empty file's answer to a range.
    if status < 300 or status == 416:
        return
    if status in (403, 404, 410):
        raise AbsentError(url, status)
    if status == 407:
        raise Error(
            f"the proxy wants credentials for {redact_url(url)} (407)",
            "put them in its address, as http://USER:PASSWORD@HOST:PORT",
        )
    pause = _Retry().get_retry_after(response) or 0
    if pause > LONGEST_RETRY_AFTER:
        raise Error(f"{redact_url(url)} answered {status}, and asks to wait {pause:.0f} s", "try again then")
    raise Error(f"{redact_url(url)} answered {status}", "try again later, or with a higher --retries")


def _explain_failure(url: str, error: exceptions.HTTPError) -> Error:
    cause: Exception = error
    if isinstance(error, exceptions.MaxRetryError) and error.reason:
        cause = error.reason
    subject = f"cannot read {redact_url(url)}"
    check_network = "check the address, the network and any proxy"
    if isinstance(cause, exceptions.ProxyError):
        return UnreachableError(f"{subject}: the proxy cannot be reached, or refused", check_network)
    if isinstance(cause, exceptions.NewConnectionError):
        problem = getattr(cause.__cause__, "strerror", None) or "no connection"
        return UnreachableError(f"{subject}: {problem}", check_network)
    if isinstance(cause, exceptions.ConnectTimeoutError):
        return UnreachableError(f"{subject}: timed out while connecting", check_network)
    if isinstance(cause, exceptions.TimeoutError):
        return Error(f"{subject}: timed out", "try again, or with a higher --timeout")
    if isinstance(cause, exceptions.SSLError):
        return Error(f"{subject}: {cause}", "name the server's certificate authority in SSL_CERT_FILE")
    if isinstance(cause, exceptions.ProtocolError):
        return Error(f"{subject}: {str(cause.args[0]).rstrip('.')}", check_network)
    if isinstance(cause, exceptions.DecodeError):
        return Error(f"{subject}: its compressed body is damaged", "try again, or tell the index's owner")
    # Other messages repeat the URL, with whatever its query holds.
    return Error(f"{subject}: {type(cause).__name__}", check_network)


def watch_for_stalls(manager: urllib3.PoolManager) -> None:
    """Make every connection of `manager` time out on a reply that only trickles, headers included."""
    watched = {}
    pools: dict[str, Any] = manager.pool_classes_by_scheme
    for scheme, pool in pools.items():
        connection = type("Connection", (pool.ConnectionCls,), {"response_class": _WatchedResponse})
        watched[scheme] = type(pool.__name__, (pool,), {"ConnectionCls": connection})
    manager.pool_classes_by_scheme = watched


class _WatchedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_WatchedStream(self.fp, sock.gettimeout()))


class _WatchedStream(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader, timeout: float | None) -> None:
        self._stream = stream
        self._timeout = timeout
        self._received = 0
        self._waited = 0.0

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def close(self) -> None:
        self._stream.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        if self._timeout is not None and self._waited > self._timeout:
            raise TimeoutError("the reply has stalled")
        # Only the time spent waiting counts, so a slow reader is not blamed on the server.
        start = time.monotonic()
        data = self._stream.read1(len(buffer))
        self._waited += time.monotonic() - start
        self._received += len(data)
        if self._received >= LEAST_PROGRESS:
            self._received, self._waited = 0, 0.0
        buffer[: len(data)] = data
        return len(data)
