"""This machine's files, as a loader sees them."""

import os
from collections.abc import Collection
from pathlib import Path

from felloe.binary import HostBinary, read_binary
from felloe.blob import FileBlob
from felloe.errors import Error
from felloe.platforms.nodes import OnDisk
from felloe.platforms.site import is_on_paper
from felloe.wheel import Entry


class HostFiles:
    """Reads each binary once. A file that cannot be read counts as absent."""

    def __init__(self) -> None:
        self._nodes: dict[str, OnDisk | None] = {}

    def lookup(self, path: str) -> OnDisk | None:
        """Return the binary that opening `path` would give."""
        if not os.path.isfile(path):
            return None
        location = os.path.realpath(path)
        if location not in self._nodes:
            self._nodes[location] = _read(location)
        return self._nodes[location]

    def may_hold(self, name: str) -> bool:
        """Any name may be somewhere on this machine."""
        return True

    def names_in(self, folder: str) -> Collection[str]:
        """Return the names of the files in a folder."""
        if is_on_paper(folder):
            return ()
        try:
            return os.listdir(folder)
        except OSError:
            return ()


def split_path_list(text: str) -> list[str]:
    """Return the folders of a list such as LD_LIBRARY_PATH or PATH."""
    return [folder for folder in text.replace(";", os.pathsep).split(os.pathsep) if folder]


def _read(location: str) -> OnDisk | None:
    try:
        blob = FileBlob(Path(location))
        binary = read_binary(blob)
    except Error:
        return None
    if not isinstance(binary, HostBinary):
        return None
    return OnDisk(location, Entry(blob, binary=binary), binary)
