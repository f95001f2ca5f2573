"""The way to a server, with its proxies, certificates and logins, and what comes back."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self
from urllib.parse import urlsplit

from felloe.errors import Error, FormatError, SettingsError
from felloe.repository.urls import login_for, redact_url, without_login
from felloe.settings import Flag

if TYPE_CHECKING:
    import ssl

_LONGEST_TIMEOUT = 24 * 60 * 60

Timeout = Annotated[
    float | None,
    Flag(
        "how long a request may stall (default: the installer's setting, or 30)", "SECONDS", group="network"
    ),
]
Retries = Annotated[
    int | None,
    Flag("how often to try a request again (default: the installer's setting, or 3)", "N", group="network"),
]
CHUNK = 1 << 18


def check_network_options(timeout: float | None, retries: int | None) -> None:
    """Refuse values of `--timeout` and `--retries` that cannot be used."""
    if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
        raise SettingsError(
            f"--timeout {timeout} is not a number of seconds", "give one above 0, up to a day"
        )
    if retries is not None and retries < 0:
        raise SettingsError(f"--retries {retries} is not a count", "give a whole number from 0 up")


@dataclass(frozen=True, slots=True)
class Proxies:
    """Holds the proxy for each scheme. An address may hold a password."""

    http: str | None = field(repr=False)
    https: str | None = field(repr=False)
    # Hosts, domains and CIDR ranges, as in NO_PROXY.
    exceptions: str = ""

    def select(self, url: str) -> str | None:
        """Return the proxy for a URL, if it has one."""
        from requests.utils import should_bypass_proxies

        exceptions = self.exceptions
        if re.fullmatch(r"[0-9.]+|.*:.*", urlsplit(url).hostname or ""):
            # In uv, a star stands for any name, and for no IP address.
            exceptions = exceptions.replace("*", "")
        if exceptions and should_bypass_proxies(url, exceptions):
            return None
        return self.https if url.startswith("https:") else self.http


@dataclass(frozen=True, kw_only=True)
class Network:
    """Holds the settings of every request."""

    timeout: float = 30
    retries: int = 3
    # The file or variable that forbids every request to a server.
    offline: str | None = None
    # None leaves the choice to the proxy variables and the system.
    proxies: Proxies | None = None
    # The addresses of the user's indexes, whose logins also serve other URLs of the same servers.
    logins: tuple[str, ...] = field(default=(), repr=False)
    # Files and folders of certificate authorities. They add to the system's and the public ones.
    authorities: tuple[str, ...] = ()
    client_certificate: str | None = None
    # HOST or HOST:PORT, whose certificates are not verified.
    trusted_hosts: tuple[str, ...] = ()

    def with_patience(self, timeout: float | None, retries: int | None) -> Self:
        """Return these settings with `--timeout` and `--retries`, where those were given."""
        network = self
        if timeout is not None:
            network = replace(network, timeout=timeout)
        if retries is not None:
            network = replace(network, retries=retries)
        return network

    def with_patience_from(self, timeout: str | None, retries: str | None) -> Self:
        """Do the same with an installer's settings. It is for the installer to refuse a faulty one."""
        network = self
        with suppress(ValueError):
            if 0 < float(timeout or "") <= _LONGEST_TIMEOUT:
                network = replace(network, timeout=float(timeout or ""))
        if retries and retries.isdecimal():
            network = replace(network, retries=int(retries))
        return network

    def login_for(self, url: str, index_address: str) -> str:
        """Return the percent-encoded `user:password` for a URL: its own, its index's or a mirror's."""
        return login_for(url, [url]) or login_for(url, [index_address]) or login_for(url, self.logins)

    def proxy_for(self, url: str) -> str | None:
        """Return the URL of the proxy through which to fetch `url`, if there is one."""
        select = self.proxies.select if self.proxies else _proxy_from_system
        proxy = select(without_login(url))
        if proxy and "://" not in proxy:
            return f"http://{proxy}"
        return proxy

    def trusts(self, url: str) -> bool:
        """Return whether the user has switched off the check of this server's certificate."""
        parts = urlsplit(without_login(url))
        return parts.hostname in self.trusted_hosts or parts.netloc in self.trusted_hosts

    def tls_context(self, *, verify: bool) -> "ssl.SSLContext":
        """Return a context that trusts the system's authorities, the public ones and the user's own."""
        import ssl

        import certifi
        import truststore

        context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        context.load_verify_locations(certifi.where())
        for location in self.authorities:
            _load_authorities(context, location)
        if self.client_certificate:
            try:
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.client_certificate, password="")
            except OSError as error:
                raise SettingsError(
                    f"cannot use the client certificate {self.client_certificate}: {error.strerror}",
                    "name one PEM file that holds the certificate and its unencrypted key",
                ) from None
        return context


def _proxy_from_system(url: str) -> str | None:
    has_variable = any(name.lower().endswith("_proxy") for name in os.environ)
    # Only Windows and macOS have proxy settings apart from the variables, and requests is slow to import.
    if not has_variable and os.name == "posix" and os.uname().sysname != "Darwin":
        return None
    from requests.utils import get_environ_proxies, select_proxy

    return select_proxy(url, get_environ_proxies(url))


def _load_authorities(context: "ssl.SSLContext", location: str) -> None:
    try:
        for path in _certificate_files(location):
            context.load_verify_locations(path)
    except OSError as error:
        raise SettingsError(
            f"cannot read certificates from {location}: {error.strerror}",
            "correct PIP_CERT, REQUESTS_CA_BUNDLE, SSL_CERT_FILE or pip's `cert`: each names PEM files",
        ) from None


def _certificate_files(location: str) -> list[Path]:
    """Return the file itself, or the PEM files in the folder, whether or not they have hashed names."""
    if not os.path.isdir(location):
        return [Path(location)]
    files = {path.resolve() for path in Path(location).iterdir() if path.is_file()}
    readable = [path for path in sorted(files) if os.access(path, os.R_OK)]
    return [path for path in readable if b"-----BEGIN CERTIFICATE-----" in path.read_bytes()]


@dataclass(frozen=True, slots=True)
class Netrc:
    """Holds the logins in the user's netrc file."""

    # `user:password` by host. The file's default login is left out, since it would go to any host.
    logins: dict[str, str] = field(default_factory=dict, repr=False)
    # Why the file gave no login at all. pip and uv pass over such a file too.
    fault: str | None = None


def read_netrc() -> Netrc:
    """Read the file that NETRC names, or else ~/.netrc."""
    import netrc

    named = os.environ.get("NETRC")
    for candidate in [named] if named else ["~/.netrc", "~/_netrc"]:
        path = os.path.expanduser(candidate)
        try:
            # Given a path, the module does not insist on mode 600, and neither does pip.
            entries = netrc.netrc(path).hosts
        except OSError:
            continue
        except netrc.NetrcParseError as error:
            # Its message quotes the word, which may be part of a password.
            return Netrc(fault=f"{path} has a word near line {error.lineno} that is no part of the format")
        except UnicodeDecodeError:
            return Netrc(fault=f"{path} is not UTF-8 text")
        logins = {}
        for host, (user, account, password) in entries.items():
            logins[host] = f"{user or account}:{password or ''}"
        logins.pop("default", None)
        return Netrc(logins)
    return Netrc()


class AbsentError(FormatError):
    """Says that the server has nothing at a URL. Buckets say so with 403."""

    def __init__(self, url: str, status: int) -> None:
        super().__init__(f"{redact_url(url)} answered {status}", "check the address, and any credentials")
        self.status = status


class RefusedError(Error):
    """Says that the server wants credentials, or refused the ones that it got."""

    def __init__(self, message: str, hint: str | None = None, *, status: int = 401) -> None:
        super().__init__(message, hint)
        self.status = status


class UnreachableError(Error):
    """Says that no connection to the server could be made."""


@dataclass(frozen=True, slots=True)
class Reply:
    """Holds a server's answer, whose body has yet to be read."""

    # After redirects.
    url: str
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]

    def body(self, limit: int) -> bytes:
        """Read the whole body, which may not be larger than `limit`."""
        data = bytearray()
        for chunk in self.chunks:
            data += chunk
            if len(data) > limit:
                raise FormatError(
                    f"{redact_url(self.url)} is larger than the limit of {limit >> 20} MiB",
                    "check the address",
                )
        return bytes(data)
