"""Reading a published index: a simple index or a flat page of links, on a server or in a folder."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from felloe.errors import Error, FormatError
from felloe.findings import Finding
from felloe.repository.fetch import AbsentError, Fetcher, Reply, local_path
from felloe.repository.files import IndexFile, parse_file_name
from felloe.repository.metadata import (
    LARGEST_METADATA,
    PackageMetadata,
    metadata_in_wheel,
    parse_metadata,
    read_sdist,
)
from felloe.repository.pages import API_VERSION, LARGEST_PAGE, Page, parse_page
from felloe.repository.ranges import open_url
from felloe.repository.urls import join_url, redact_url

_SIMPLE = "application/vnd.pypi.simple.v1"
_PAGE_HEADERS = {
    "Accept": f"{_SIMPLE}+json, {_SIMPLE}+html;q=0.2, text/html;q=0.1",
    "Accept-Encoding": "gzip",
    "Cache-Control": "max-age=0",
}
_WORTH_MENTIONING = 16 << 20
_GLANCE = 1 << 20


class RemoteIndex:
    def __init__(self, address: str, *, timeout: float = 30, retries: int = 3) -> None:
        self.address = address
        self.fetcher = Fetcher(address, timeout=timeout, retries=retries)
        self.findings: list[Finding] = []
        # The pages that were not there, with each one's status.
        self.absent: dict[str, int] = {}
        self._files: dict[str, list[IndexFile]] = {}
        self._metadata: dict[str, PackageMetadata] = {}
        self._has_project_pages = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.fetcher.__exit__()

    @property
    def is_flat(self) -> bool:
        return not self._has_project_pages and bool(self._flat)

    @cached_property
    def root(self) -> Page | None:
        """A long list of projects reads as empty: a general index names a million, and none is needed."""
        return self.read_root(skims=True)

    @cached_property
    def _flat(self) -> dict[str, list[IndexFile]]:
        by_project = defaultdict(list)
        for file in self.root.files if self.root else ():
            by_project[file.name.project].append(file)
        return by_project

    def read_root(self, *, skims: bool = False) -> Page | None:
        page = self.page(self.address, skims=skims)
        if (
            page is None
            and self.address.startswith("file:")
            and (folder := local_path(self.address)).is_dir()
        ):
            page = _listing(self.address, folder)
        for text, proper in page.misnamed.items() if page else ():
            self._warn(
                "file-misnamed", f"{text} is skipped, as installers refuse that name; rename it {proper}"
            )
        return page

    def page(self, url: str, *, skims: bool = False) -> Page | None:
        def parse(reply: Reply) -> Page:
            if skims:
                head = b""
                while len(head) < _GLANCE and (chunk := next(reply.chunks, b"")):
                    head += chunk
                if len(head) >= _GLANCE and not re.search(rb"""-\w+\.whl["'#?]""", head):
                    return Page(url)
                reply = replace(reply, chunks=chain([head], reply.chunks))
            return parse_page(reply.url, reply.body(LARGEST_PAGE), reply.headers.get("Content-Type", ""))

        try:
            page = self.fetcher.get(url, parse, _PAGE_HEADERS)
        except AbsentError as error:
            self.absent[redact_url(url)] = error.status
            return None
        moved = _last_part(page.url) != _last_part(url)
        if not page.files and (page.asks_for_password or ((moved or page.has_form) and not page.folders)):
            raise Error(
                f"{redact_url(url)} gave a sign-in page or the like, and no list of packages",
                "check the address; put credentials in it as https://USER:PASSWORD@HOST/, or in ~/.netrc",
            )
        if page.api_version > API_VERSION:
            self._warn(
                "index-newer", f"{redact_url(self.address)} uses a newer index format than felloe knows"
            )
        return page

    def files(self, project: str) -> Sequence[IndexFile]:
        if project not in self._files:
            self._files[project] = self._read_project(project)
        return self._files[project]

    def _read_project(self, project: str) -> list[IndexFile]:
        # The root is looked at only once a project's own page has proved absent.
        if not (self._files and self.is_flat) and urlsplit(self.address).path.endswith("/"):
            page = self.page(join_url(self.address, project))
            if page is not None:
                self._has_project_pages = True
                if page.status != "active":
                    reason = page.meta.get("pypi:project-status-reason") or "no reason is given"
                    self._warn("project-status", f"{project} is {page.status} on this index: {reason}")
                own = [file for file in page.files if file.name.project == project]
                return [] if page.status == "quarantined" else own
        return self._flat.get(project, []) if self.is_flat else []

    def metadata(self, file: IndexFile) -> PackageMetadata:
        if file.url not in self._metadata:
            self._metadata[file.url] = self._read_metadata(file)
        return self._metadata[file.url]

    def _read_metadata(self, file: IndexFile) -> PackageMetadata:
        if file.name.wheel is None:
            with open_url(self.fetcher, file.url, []) as stream:
                return read_sdist(stream, file.name)
        if file.has_sidecar:
            try:
                return parse_metadata(self.sidecar(file), file.name)
            except FormatError as error:
                self._warn("sidecar-broken", f"{error.message}; reading the wheel's own metadata instead")
        return parse_metadata(self.inner_metadata(file), file.name)

    def sidecar(self, file: IndexFile) -> bytes:
        path, mark, query = file.url.partition("?")
        data = self.fetcher.get(f"{path}.metadata{mark}{query}", lambda reply: reply.body(LARGEST_METADATA))
        if (
            file.sidecar_digest
            and hashlib.new(file.sidecar_digest[0], data).hexdigest() != file.sidecar_digest[1]
        ):
            raise FormatError(f"{file.name.text}.metadata does not have the hash that its page lists")
        return data

    def inner_metadata(self, file: IndexFile) -> bytes:
        downloads: list[str] = []
        with open_url(self.fetcher, file.url, downloads) as stream:
            if downloads and stream.seek(0, 2) > _WORTH_MENTIONING:
                self._warn(
                    "no-ranges", "the server ignores ranges, so whole wheels are fetched for their metadata"
                )
            return metadata_in_wheel(stream, file.name)

    def measure(self, file: IndexFile, algorithm: str = "sha256") -> tuple[str, int]:
        """Fetch the whole file, for its digest and size."""

        def digest(reply: Reply) -> tuple[str, int]:
            hasher, size = hashlib.new(algorithm), 0
            for chunk in reply.chunks:
                hasher.update(chunk)
                size += len(chunk)
            return hasher.hexdigest(), size

        return self.fetcher.get(file.url, digest)

    def _warn(self, code: str, message: str) -> None:
        if (finding := Finding(code, "warning", "", message)) not in self.findings:
            self.findings.append(finding)


def _listing(address: str, folder: Path) -> Page | None:
    """A folder of wheels, as a flat page."""
    page = Page(address)
    for path in sorted(folder.iterdir()):
        if name := parse_file_name(path.name):
            page.files.append(IndexFile(name=name, url=path.as_uri()))
        else:
            page.note_if_misnamed(path.name)
    return page if page.files or page.misnamed else None


def _last_part(url: str) -> str:
    return unquote(urlsplit(url).path).removesuffix("index.html").rstrip("/").rpartition("/")[2]
