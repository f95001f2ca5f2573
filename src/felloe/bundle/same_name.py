"""Choosing among the libraries of a set that have one name."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property

from felloe.bundle.graph import differ
from felloe.platforms import Installed, InWheel, Node


class SameName:
    """The libraries of a set that have one name. Of several that fit equally well, the first counts."""

    def __init__(self, libraries: Sequence[Installed]) -> None:
        self._libraries = libraries
        self._positions = {library: position for position, library in enumerate(libraries)}
        self.own: list[Installed] = [library for library in libraries if isinstance(library, InWheel)]
        self._by_location = {library.location: library for library in self.own or libraries}
        self._locations = sorted(self._by_location)
        self._nearest: dict[str, Installed] = {}
        self._by_origin: dict[str, list[Installed]] = {}
        self._by_size: dict[int, list[Installed]] = {}
        for library in libraries:
            self._by_origin.setdefault(library.entry.copied_from, []).append(library)
            self._by_size.setdefault(library.entry.blob.size, []).append(library)
        self._by_hash: dict[int, dict[bytes, list[Installed]]] = {}
        self._copies: dict[tuple[bytes, tuple[Installed, ...]], SameName] = {}

    @cached_property
    def rivals(self) -> list[Installed]:
        """The real libraries among those that `nearest` chooses from, or none if they are all alike."""
        real = [library for library in self._by_location.values() if not library.binary.is_alias]
        return real if differ(real) else []

    def nearest(self, location: str) -> Installed:
        """Return the library whose location has the longest start in common with this, the wheel's if any."""
        at = bisect_left(self._locations, location)
        neighbours = self._locations[max(at - 1, 0) : at + 1]
        start = max((posixpath.commonprefix([location, other]) for other in neighbours), key=len)
        if start not in self._nearest:
            first = end = bisect_left(self._locations, start)
            while end < len(self._locations) and self._locations[end].startswith(start):
                end += 1
            libraries = [self._by_location[other] for other in self._locations[first:end]]
            self._nearest[start] = min(libraries, key=self._positions.__getitem__)
        return self._nearest[start]

    def ending_like(self, path: str) -> tuple[Installed, int]:
        """Return the library whose path shares the most last parts with `path`, and how many those are."""
        best, shared = self._libraries[0], 0
        for ending in _endings(path):
            if ending in self._by_ending:
                best, shared = self._by_ending[ending], len(ending)
        return best, shared

    def copies_of(self, file: Node) -> "SameName | None":
        """Return the libraries that were copied from a file of this machine or have its content, if any."""
        blob = file.entry.blob
        copied = self._by_origin.get(file.location, [])
        digest = blob.sha256() if blob.size in self._by_size else b""
        alike = self._with_content(blob.size).get(digest, []) if digest else []
        if not copied and not alike:
            return None
        key = digest, tuple(copied)
        if key not in self._copies:
            self._copies[key] = SameName(sorted({*copied, *alike}, key=self._positions.__getitem__))
        return self._copies[key]

    def _with_content(self, size: int) -> dict[bytes, list[Installed]]:
        """Return the libraries of one size by their hashes, which are too costly to take of the others."""
        if size not in self._by_hash:
            self._by_hash[size] = {}
            for library in self._by_size[size]:
                self._by_hash[size].setdefault(library.entry.blob.sha256(), []).append(library)
        return self._by_hash[size]

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], Installed]:
        by_ending: dict[tuple[str, ...], Installed] = {}
        for library in self._libraries:
            for ending in _endings(library.path):
                by_ending.setdefault(ending, library)
        return by_ending


def _endings(path: str) -> Iterator[tuple[str, ...]]:
    """Yield the last part of a path, then the last two, and so on."""
    parts = tuple(posixpath.normpath(path).split("/"))
    for count in range(1, len(parts) + 1):
        yield parts[-count:]
