"""A network of the test's own, in which only loopback exists."""

import ctypes
import fcntl
import os
import socket
import struct

import pytest

from support.rigs import missing

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


@pytest.fixture
def own_network():
    """Moves the test's thread, with the threads and processes that it starts, into a new network namespace.

    An installer that falls back to its default index then reaches nothing.
    """
    libc = ctypes.CDLL(None)
    outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        if libc.unshare(_CLONE_NEWNET) != 0:
            missing("the right to make a network namespace", "unshare --map-root-user --net make test")
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        yield
        assert libc.setns(outside, _CLONE_NEWNET) == 0
    finally:
        os.close(outside)
