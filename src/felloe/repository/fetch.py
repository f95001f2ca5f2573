"""Reading a URL, whole or a range at a time, from a server or from this machine's files."""

import io
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING, TypeVar

from felloe.errors import Error, FormatError
from felloe.repository.network import CHUNK, AbsentError, Network, Reply, UnreachableError
from felloe.repository.urls import local_path, redact_url

if TYPE_CHECKING:
    from felloe.repository.http_client import HttpClient

T = TypeVar("T")
_BLOCK = 1 << 16
# A ZIP directory of a million members.
_LARGEST_READ = 128 << 20
_FIRST_BYTE = {"Range": "bytes=0-0"}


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


@contextmanager
def open_url(fetcher: Fetcher, url: str) -> Iterator[tuple[IO[bytes], int]]:
    """Open a URL for seeking. If the server ignores ranges, the file is fetched whole.

    Yields the stream, and the size of the file if it was fetched whole, or else 0.
    """
    if url.startswith("file:"):
        size_of(fetcher, url)
        with local_path(url).open("rb") as file:
            yield file, 0
        return
    with tempfile.TemporaryFile() as copy:

        def size_or_copy(reply: Reply) -> int | None:
            if reply.status != 200:
                return _total_size(reply)
            _save(reply, copy)
            return None

        size = fetcher.get(url, size_or_copy, _FIRST_BYTE)
        if size is None:
            downloaded = copy.tell()
            copy.seek(0)
            yield copy, downloaded
        else:
            yield io.BufferedReader(_RangeReader(fetcher, url, size), _BLOCK), 0


def size_of(fetcher: Fetcher, url: str) -> int | None:
    """Return the size of a file, or None if the server does not say. Raises AbsentError."""

    def size(reply: Reply) -> int | None:
        if url.startswith("file:") and not local_path(url).is_file():
            raise AbsentError(url, 404)
        if reply.status != 200:
            return _total_size(reply)
        length = reply.headers.get("Content-Length", "")
        return int(length) if re.fullmatch(r"[0-9]{1,18}", length) else None

    return fetcher.get(url, size, _FIRST_BYTE)


def _save(reply: Reply, copy: IO[bytes]) -> None:
    # An earlier attempt may have left a part.
    copy.seek(0)
    copy.truncate()
    try:
        copy.writelines(reply.chunks)
        copy.flush()
    except OSError as error:
        raise Error(
            f"cannot keep a copy of {redact_url(reply.url)}: {error.strerror}",
            "set TMPDIR to a disk with room",
        ) from None


def _total_size(reply: Reply) -> int:
    reply.body(1 << 20)
    if reply.status == 416:
        return 0
    match = re.search(r"/([0-9]{1,18})$", reply.headers.get("Content-Range", ""))
    if match is None:
        raise FormatError(f"{redact_url(reply.url)} sent a range without the file's size", "check the server")
    return int(match[1])


class _RangeReader(io.RawIOBase):
    def __init__(self, fetcher: Fetcher, url: str, size: int) -> None:
        self._fetcher = fetcher
        self._url = url
        self._size = size
        self._position = 0
        self._tail: bytes | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        position = starts[whence] + offset
        if position < 0:
            raise OSError("a position lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        start, end = self._position, min(self._position + len(buffer), self._size)
        if start >= end:
            return 0
        # zipfile probes the end several times, and a wheel's metadata usually lies there too.
        tail_start = max(0, self._size - 2 * _BLOCK)
        if start >= tail_start:
            if self._tail is None:
                self._tail = self._fetch(tail_start, self._size)
            data = self._tail[start - tail_start : end - tail_start]
        else:
            data = self._fetch(start, end)
        buffer[: len(data)] = data
        self._position = end
        return len(data)

    def _fetch(self, start: int, end: int) -> bytes:
        if end - start > _LARGEST_READ:
            raise OSError(f"its directory is larger than the limit of {_LARGEST_READ >> 20} MiB")

        def part(reply: Reply) -> bytes:
            data = reply.body(_LARGEST_READ) if reply.status == 206 else b""
            if len(data) != end - start:
                raise Error(
                    f"{redact_url(self._url)} sent other bytes than were asked for", "check the server"
                )
            return data

        return self._fetcher.get(self._url, part, {"Range": f"bytes={start}-{end - 1}"})
