"""How to reach a server: proxies, certificates and ~/.netrc, by pip's rules."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from felloe.errors import SettingsError
from felloe.repository.urls import without_login
from felloe.settings import Flag

if TYPE_CHECKING:
    import ssl

_LONGEST_TIMEOUT = 24 * 60 * 60

Timeout = Annotated[float, Flag("how long a request may stall", "SECONDS")]
Retries = Annotated[int, Flag("how often to try a request again", "N")]


def check_network_options(timeout: float, retries: int) -> None:
    """Refuse values of `--timeout` and `--retries` that cannot be used."""
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise SettingsError(
            f"--timeout {timeout} is not a number of seconds", "give one above 0, up to a day"
        )
    if retries < 0:
        raise SettingsError(f"--retries {retries} is not a count", "give a whole number from 0 up")


@dataclass(frozen=True, kw_only=True)
class Network:
    """Holds the settings of every request."""

    timeout: float = 30
    retries: int = 3
    # pip's own setting, which outranks the proxy variables. It may hold a password.
    proxy: str | None = field(default=None, repr=False)
    # Files and folders of certificate authorities. They add to the system's and the public ones.
    authorities: tuple[str, ...] = ()
    client_certificate: str | None = None
    # HOST or HOST:PORT, whose certificates are not verified.
    trusted_hosts: tuple[str, ...] = ()

    def proxy_for(self, url: str) -> str | None:
        """Return the URL of the proxy through which to fetch `url`, if there is one."""
        proxy = self.proxy or _proxy_from_system(without_login(url))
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


def write_certificate_bundle(network: Network, path: Path) -> bool:
    """Write all that felloe trusts as one PEM file, for an installer that takes nothing else.

    Returns False, and writes nothing, if that would be only the public authorities.
    """
    import ssl

    import certifi

    locations = list(network.authorities)
    system_file = ssl.get_default_verify_paths().openssl_cafile
    if os.path.isfile(system_file):
        locations.append(system_file)
    if not locations:
        return False
    with path.open("wb") as bundle:
        for location in (certifi.where(), *locations):
            for file in _certificate_files(location):
                if file.is_file():
                    bundle.write(file.read_bytes() + b"\n")
    return True


def netrc_login(host: str) -> str | None:
    """Return the `user:password` that the user's netrc file has for this very host."""
    import netrc

    named = os.environ.get("NETRC")
    candidates = [named] if named else ["~/.netrc", "~/_netrc"]
    for candidate in candidates:
        try:
            # Given a path, the module does not insist on mode 600, and neither does pip.
            entries = netrc.netrc(os.path.expanduser(candidate)).hosts
        except (OSError, netrc.NetrcParseError, UnicodeDecodeError):
            continue
        # Not `authenticators`, which would give the file's default login to any host.
        if host in entries:
            user, account, password = entries[host]
            return f"{user or account}:{password or ''}"
    return None
