"""Asking the dynamic loader what this process holds. Nothing here loads a library."""

from __future__ import annotations

import ctypes
import os

from felloe.jit.request import absolute

_RTLD_DI_LINKMAP = 2
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 0, 1, 5, 15, 29


class _LinkMap(ctypes.Structure):
    _fields_ = (
        ("base", ctypes.c_size_t),
        ("path", ctypes.c_char_p),
        ("dynamic", ctypes.POINTER(ctypes.c_size_t)),
    )


class _AddressInfo(ctypes.Structure):
    _fields_ = (("path", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


_process = ctypes.CDLL(None)
_process.dlopen.restype = _process.dlsym.restype = ctypes.c_void_p


class HeldLibrary:
    """A library as it is in memory, whatever has become of its file."""

    def __init__(self, handle: int) -> None:
        pointer = ctypes.POINTER(_LinkMap)()
        _process.dlinfo(ctypes.c_void_p(handle), _RTLD_DI_LINKMAP, ctypes.byref(pointer))
        self._map = pointer.contents
        self.handle = handle
        # As it was spelled when the library was loaded.
        self.path = os.fsdecode(self._map.path)

    def needed(self) -> list[str]:
        """Return the names of the libraries that it links."""
        return self._strings(_DT_NEEDED)

    def rpath(self) -> list[str]:
        """Return the folders that it wants searched before any other."""
        return ":".join(self._strings(_DT_RPATH)).split(":")

    def has_runpath(self) -> bool:
        """Return whether it has the kind of search path that keeps its users' RPATH from applying."""
        return bool(self._strings(_DT_RUNPATH))

    def _strings(self, wanted_tag: int) -> list[str]:
        entries = self._map.dynamic
        table, offsets, index = 0, [], 0
        while entries[index] != _DT_NULL:
            if entries[index] == _DT_STRTAB:
                table = entries[index + 1]
            elif entries[index] == wanted_tag:
                offsets.append(entries[index + 1])
            index += 2
        # Only some loaders turn this offset into an address.
        if table < self._map.base:
            table += self._map.base
        return [os.fsdecode(ctypes.string_at(table + offset)) for offset in offsets]


def handle_of(name: str) -> int | None:
    """Return the handle that opening `name` would give, if that library is loaded already.

    The loader compares names first, so this may not be the file that is now at that path. If the file
    is one that it holds under another name, it answers to this name too from now on.
    """
    handle: int | None = _process.dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD)
    if handle:
        _process.dlclose(ctypes.c_void_p(handle))
    return handle


def handle_of_file(path: str) -> int | None:
    """Return the handle of the file that is now at `path`, if that very file is loaded."""
    # The loader has not seen this spelling, so it must look at the file.
    folder, name = os.path.split(absolute(path))
    return handle_of(f"{folder}/././{name}")


def address_of(symbol: str, handle: int | None = None) -> int | None:
    """Return where `symbol` is in a library and those that it links, or else among the global ones."""
    scope = ctypes.c_void_p(handle or _process._handle)
    address: int | None = _process.dlsym(scope, os.fsencode(symbol))
    return address


def file_at(address: int) -> str | None:
    """Return the path of the library that holds an address. A thread's own variable is in none."""
    info = _AddressInfo()
    if not _process.dladdr(ctypes.c_void_p(address), ctypes.byref(info)) or not info.path:
        return None
    return os.fsdecode(info.path)
