"""A file on a server, read a range at a time."""

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from felloe.errors import Error, FormatError
from felloe.repository.fetch import Fetcher
from felloe.repository.replies import AbsentError, Reply
from felloe.repository.urls import local_path, redact_url

_BLOCK = 1 << 16
# A ZIP directory of a million members.
_LARGEST_READ = 128 << 20
_FIRST_BYTE = {"Range": "bytes=0-0"}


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
