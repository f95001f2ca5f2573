"""Where packages come from, apart from the set's own index: links, extra indexes and the user's mirrors."""

from collections.abc import Container, Iterable, Sequence
from functools import partial

from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.install.request import Request
from felloe.repository import (
    IndexFile,
    InstallerSettings,
    Mirror,
    RefusedError,
    RemoteIndex,
    index_address,
    join_url,
    links_address,
    redact_url,
    run_in_background,
)
from felloe.requirements import Dependency, Environment
from felloe.resolve import PackageBuild, Release, ReleaseCatalog


class PackageSources:
    """Opens each address once, under the settings of the installer that will run."""

    def __init__(self, request: Request, settings: InstallerSettings) -> None:
        self.settings = settings
        self._is_index_named = request.index_url is not None
        self._network = settings.network.with_patience(request.timeout, request.retries)
        self._opened: dict[tuple[str, bool], RemoteIndex] = {}
        self.links = [self.open(links_address(each), flat=True) for each in request.find_links]
        self.extra_indexes = [self.open(index_address(url)) for url in request.extra_index_urls]
        self.mirrors = {mirror: self._open_mirror(mirror) for mirror in settings.mirrors}

    def open(self, address: str, *, flat: bool = False) -> RemoteIndex:
        """Return the reader of an index, which remembers what it has fetched."""
        if self.settings.no_index and not flat and not address.startswith("file:"):
            raise SettingsError(
                f"{redact_url(address)} was not asked, since {self.settings.no_index} sets no-index",
                "name a page or a folder of wheels with --find-links, or take that setting away",
            )
        if (address, flat) not in self._opened:
            self._opened[address, flat] = RemoteIndex(address, self._network, flat=flat)
        return self._opened[address, flat]

    def reader_of(self, address: str) -> RemoteIndex:
        """Return the reader of an address that may be one of the links."""
        return self._opened.get((address, True)) or self.open(address)

    def close(self) -> None:
        """Close idle connections."""
        for index in self._opened.values():
            index.fetcher.close()

    @property
    def set_links(self) -> list[RemoteIndex]:
        """Return the links that may hold the set. With no index to ask, the user's own count too."""
        if not (self.settings.no_index or self.settings.network.offline) or self._is_index_named:
            return self.links
        configured = [index for mirror, index in self.mirrors.items() if mirror.is_flat]
        return list(dict.fromkeys([*self.links, *configured]))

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
        if not self._is_index_named or index is None:
            return True
        return index.is_flat and not self.extra_indexes

    def suppliers(self, project: str) -> list[RemoteIndex]:
        """Return the extra indexes and mirrors that the installer would take a project from.

        pip takes the best file of them all. uv stops at the first index that lists the project, so that
        a stranger's package cannot displace one of the same name on an earlier index.
        """
        indexes = [(Mirror(index.address, "--extra-index-url"), index) for index in self.extra_indexes]
        indexes += self.mirrors.items()
        found = []
        has_index = False
        for mirror, index in indexes:
            if mirror.is_index and has_index and self.settings.takes_first_index:
                continue
            if self._lists(mirror, index, project):
                found.append(index)
                has_index = has_index or mirror.is_index
        return found

    def require_absent(self, project: str) -> None:
        """Raise an error if a mirror that seems to lack a project has only refused to say."""
        for index in self.mirrors.values():
            page = redact_url(join_url(index.address, project))
            if index.absent.get(page) == 403:
                raise RefusedError(
                    f"{page} answered 403, so it may have a {project} of its own",
                    "give its login, or if it is a bucket, pass the set's index to --extra-index-url",
                )

    def find(
        self, build: PackageBuild, first: Sequence[RemoteIndex], environment: Environment
    ) -> tuple[RemoteIndex, IndexFile] | None:
        """Return where an installed package can be had again: on one of `first`, or from a supplier."""

        def search(indexes: Sequence[RemoteIndex]) -> tuple[RemoteIndex, IndexFile] | None:
            for index in indexes:
                files = [file for file in index.files(build.project) if file.name.version == build.version]
                release = Release(build.project, build.version, build.label, files, index)
                file = release.file_for(environment, allow_yanked=True)
                if file is not None:
                    return index, file
            return None

        return search(first) or search(self.suppliers(build.project))

    def _lists(self, mirror: Mirror, index: RemoteIndex, project: str) -> bool:
        """Return whether an index lists a project. A refusal is an error, since it may hide that project."""
        try:
            if index.files(project):
                return True
        except RefusedError as error:
            if error.status in mirror.ignored_statuses:
                return False
            raise
        page = redact_url(join_url(index.address, project))
        if index.absent.get(page) == 403 and mirror.stops_at_403:
            raise RefusedError(
                f"{page} answered 403, and uv looks no further than an index that refuses",
                "give its login, or for a bucket, set `ignore-error-codes = [403]` on that index",
            )
        return False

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
        findings = []
        for index in list(self._opened.values()):
            findings += index.findings
        return findings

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


def offers_of(
    catalog: ReleaseCatalog,
    dependencies: Iterable[Dependency],
    environment: Environment,
    apart_from: Container[str],
) -> dict[str, Release]:
    """Return the newest release that a catalog has for each dependency, and for what those need in turn."""
    offers = {}
    pending = list(dependencies)
    seen = set()
    while pending:
        dependency = pending.pop()
        if dependency in seen or dependency.url or dependency.project in apart_from:
            continue
        seen.add(dependency)
        for release in catalog[dependency.project].allowed_by(dependency):
            file = release.file_for(environment, allow_sdist=False)
            if file is not None:
                offers[dependency.project] = release
                for extra in ("", *dependency.extras):
                    pending += environment.dependencies(release.source.metadata(file), extra)
                break
    return offers
