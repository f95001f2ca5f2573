"""Reading a URL, from a server or from this machine's files."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from felloe.errors import Error, FormatError
from felloe.repository.network import Network
from felloe.repository.replies import CHUNK, AbsentError, Reply, UnreachableError
from felloe.repository.urls import local_path, redact_url

if TYPE_CHECKING:
    from felloe.repository.http_client import HttpClient

T = TypeVar("T")


class Fetcher:
    """Reads what one index links to. Only an index on this machine may link to a local file."""

    def __init__(self, address: str, network: Network) -> None:
        self._address = address
        self._network = network
        self._client: HttpClient | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        """Close idle connections. A later request opens new ones."""
        if self._client is not None:
            self._client.close()

    def get(self, url: str, consume: Callable[[Reply], T], headers: Mapping[str, str] | None = None) -> T:
        """Pass the reply to `consume`, and return its result. It is called again if the body breaks off."""
        if not url.startswith("file:"):
            if self._network.offline:
                raise UnreachableError(
                    f"{redact_url(url)} was not asked, since {self._network.offline} sets uv offline",
                    "name a folder of wheels with --find-links, or take that setting away",
                )
            return self._http_client().get(url, consume, headers or {})
        if not self._address.startswith("file:"):
            raise FormatError(f"{redact_url(self._address)} links to a local file", "tell the index's owner")
        with _open_file(url) as reply:
            return consume(reply)

    def _http_client(self) -> "HttpClient":
        with self._lock:
            if self._client is None:
                # urllib3 takes longer to import than all the rest, and a folder needs none of it.
                from felloe.repository.http_client import HttpClient

                self._client = HttpClient(self._address, self._network)
            return self._client


@contextmanager
def _open_file(url: str) -> Iterator[Reply]:
    path = local_path(url)
    with ExitStack() as stack:
        try:
            if path.is_dir():
                path /= "index.html"
            file = stack.enter_context(path.open("rb"))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise AbsentError(url, 404) from None
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}", "check its permissions") from None
        headers = {"Content-Length": str(path.stat().st_size)}
        yield Reply(url, 200, headers, iter(partial(file.read, CHUNK), b""))
