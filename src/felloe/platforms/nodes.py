"""The binaries that a graph is made of, typed by where each lies."""

import posixpath
from dataclasses import dataclass

from felloe.binary import HostBinary
from felloe.wheel import Entry, Plan


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One library or program. Every path that leads to a file gives the same node."""

    # Its one absolute path: on this machine, or in a `Site`.
    location: str
    entry: Entry
    binary: HostBinary

    @property
    def name(self) -> str:
        """The file's name."""
        return posixpath.basename(self.location)

    @property
    def folder(self) -> str:
        """The folder that holds the file."""
        return posixpath.dirname(self.location)


@dataclass(frozen=True, slots=True, eq=False)
class Installed(Node):
    """A member of a wheel, at the place where an installer will put it."""

    plan: Plan
    path: str


@dataclass(frozen=True, slots=True, eq=False)
class InWheel(Installed):
    """A member of a wheel that is being changed or judged."""


@dataclass(frozen=True, slots=True, eq=False)
class InProvider(Installed):
    """A member of a wheel that is installed alongside. It is used, and neither changed nor judged."""


@dataclass(frozen=True, slots=True, eq=False)
class OnDisk(Node):
    """A file on this machine, or in an SDK's wheel that stands for a folder."""
