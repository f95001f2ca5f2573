"""Where packages come from, apart from the set's own index: links, extra indexes and the user's mirrors."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.install.request import Request
from felloe.repository import (
    Mirror,
    RemoteIndex,
    index_address,
    links_address,
    read_installer_settings,
    redact_url,
    run_in_background,
)


class Sources:
    """Opens each address once, with the network settings that pip and uv would use."""

    def __init__(self, request: Request, python: str | None, project: Path | None) -> None:
        self._request = request
        self.settings = read_installer_settings(
            timeout=request.timeout,
            retries=request.retries,
            prefix=_prefix_of(python) if python else None,
            project=project,
            prefers_uv=request.installer == "uv",
        )
        self._opened: dict[tuple[str, bool], RemoteIndex] = {}
        self.links = [self.open(links_address(each), flat=True) for each in request.find_links]
        self.extra_indexes = [self.open(index_address(url)) for url in request.extra_index_urls]
        self.mirrors: dict[Mirror, RemoteIndex] = {}
        for mirror in self.settings.mirrors:
            # pip passes over a folder that is not there.
            if "://" in mirror.location or os.path.exists(os.path.expanduser(mirror.location)):
                self.mirrors[mirror] = self._open_mirror(mirror)

    def open(self, address: str, *, flat: bool = False) -> RemoteIndex:
        """Return the reader of an index, which remembers what it has fetched."""
        if (address, flat) not in self._opened:
            self._opened[address, flat] = RemoteIndex(address, self.settings.network, flat=flat)
        return self._opened[address, flat]

    def close(self) -> None:
        """Close idle connections."""
        for index in self._opened.values():
            index.fetcher.close()

    @property
    def default_mirror(self) -> Mirror | None:
        """Return the mirror that stands in for the installer's default index."""
        return next((mirror for mirror in self.mirrors if mirror.is_default), None)

    def uses_default_index(self, index: RemoteIndex | None) -> bool:
        """Return whether the installer's own default index supplies ordinary packages.

        As in pip, an index that was named takes its place, and a page of links does not.
        """
        if self.default_mirror or self.settings.no_index:
            return False
        if self._request.index_url is None or index is None:
            return True
        return index.is_flat and not self.extra_indexes

    def prefetch(self, indexes: Iterable[RemoteIndex], projects: Iterable[str]) -> None:
        """Start to fetch the pages of these projects."""
        names = list(projects)
        for index in indexes:
            for name in names:
                run_in_background(partial(index.files, name))

    def check_links(self) -> None:
        """Refuse a `--find-links` that is not there. Going on without it could give another set."""
        for index in self.links:
            if index.root is None:
                status = index.absent[redact_url(index.address)]
                raise Error(
                    f"{redact_url(index.address)}, which --find-links gives, answered {status}",
                    "check the address, and any credentials",
                )

    def findings(self) -> list[Finding]:
        """Return the warnings of every index that was read."""
        return [finding for index in self._opened.values() for finding in index.findings]

    def explain(self, error: Error) -> Error:
        """Return a failure to read a mirror, with the setting that led there."""
        for mirror, index in self.mirrors.items():
            if redact_url(index.address) in error.message:
                return type(error)(f"{error.message}\n  that mirror is set in {mirror.source}", error.hint)
        return error

    def _open_mirror(self, mirror: Mirror) -> RemoteIndex:
        try:
            if mirror.is_flat:
                return self.open(links_address(mirror.location), flat=True)
            return self.open(index_address(mirror.location))
        except SettingsError as error:
            raise SettingsError(f"{mirror.source}: {error.message}", error.hint) from None


def _prefix_of(python: str) -> Path:
    """Return the environment's folder without running its Python, so that requests need not wait for that."""
    folder = Path(python).parent
    return folder.parent if folder.name in ("bin", "Scripts") else folder
