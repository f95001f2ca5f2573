"""Giving up on a server that sends too little, where a socket's timeout notices only silence."""

import http.client
import io
import socket
import time
from typing import Any

import urllib3

# A reply that brings less than this in the time of one timeout has stalled.
LEAST_PROGRESS = 1024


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
