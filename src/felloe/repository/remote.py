"""Reading a published index: a simple index or a flat page of links, on a server or in a folder."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urljoin, urlsplit

import msgspec

from felloe.errors import Error, FormatError
from felloe.findings import Code, Finding, codes
from felloe.repository.background import SharedCache
from felloe.repository.fetch import Fetcher, open_url
from felloe.repository.files import IndexFile, parse_file_name
from felloe.repository.metadata import LARGEST_METADATA, metadata_in_wheel, parse_metadata, read_sdist
from felloe.repository.network import AbsentError, Network, Reply
from felloe.repository.pages import API_VERSION, LARGEST_PAGE, Page, cut_short_error, parse_page
from felloe.repository.urls import join_url, local_path, redact_url, without_login
from felloe.requirements import PackageMetadata
from felloe.wheel.gpu_record import GpuRecord

_SIMPLE = "application/vnd.pypi.simple.v1"
_PAGE_HEADERS = {
    "Accept": f"{_SIMPLE}+json, {_SIMPLE}+html;q=0.2, text/html;q=0.1",
    "Accept-Encoding": "gzip",
    "Cache-Control": "max-age=0",
}
# Fetching a smaller wheel whole, for its metadata, is not worth a warning.
_LARGE_WHEEL = 16 << 20
# A root page with no wheel in so many bytes is a list of projects.
_SNIFF_BYTES = 1 << 20
_WHEEL_LINK = re.compile(rb"""-\w+\.whl["'#?]""")


class RemoteIndex:
    """Reads one index, each page and each file's metadata at most once. Threads may share it.

    `flat` says that the address is a page of links, so that no project's page is asked for.
    """

    def __init__(self, address: str, network: Network, *, flat: bool = False) -> None:
        self.address = address
        self.fetcher = Fetcher(address, network)
        self.findings: list[Finding] = []
        # The pages that were not there, with each one's status.
        self.absent: dict[str, int] = {}
        self._is_known_flat = flat
        self._has_project_pages = False
        self._root: SharedCache[Page | None] = SharedCache()
        self._flat_files: SharedCache[dict[str, list[IndexFile]]] = SharedCache()
        self._files: SharedCache[list[IndexFile]] = SharedCache()
        self._metadata: SharedCache[PackageMetadata] = SharedCache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.fetcher.close()

    @property
    def is_flat(self) -> bool:
        """Return whether the address is one page of links, with no page for each project."""
        if self._has_project_pages:
            return False
        if not self._is_known_flat:
            self._is_known_flat = bool(self._files_on_root())
        return self._is_known_flat

    @property
    def is_one_wheel(self) -> bool:
        """Return whether the address is that of a wheel, and so no place to look for others."""
        return redact_url(self.address).endswith(".whl")

    @property
    def root(self) -> Page | None:
        """Return the root page. A long list of projects reads as empty: a general index names a million."""
        return self._root.get("root", partial(self.read_root, skims=not self._is_known_flat))

    def read_root(self, *, skims: bool = False) -> Page | None:
        """Fetch the root page, or list the folder. With `skims`, a long list of projects is not read."""
        page = self._list_without_page()
        if page is None:
            page = self.page(self.address, skims=skims)
        if page is not None:
            for text, proper in page.misnamed.items():
                message = f"{text} is skipped, as installers refuse that name; rename it {proper}"
                self._warn(codes.FILE_MISNAMED, message)
        return page

    def page(self, url: str, *, skims: bool = False) -> Page | None:
        """Fetch and parse one page. Return None if the server has nothing there."""
        try:
            page = self.fetcher.get(url, partial(_parse_reply, skims=skims), _PAGE_HEADERS)
        except AbsentError as error:
            self.absent[redact_url(url)] = error.status
            return None
        if _is_sign_in_page(page, url):
            raise Error(
                f"{redact_url(url)} gave a sign-in page or the like, and no list of packages",
                "check the address; put credentials in it as https://USER:PASSWORD@HOST/, or in ~/.netrc",
            )
        if page.is_unclosed:
            self._warn(codes.PAGE_UNCLOSED, f"{redact_url(url)} has no </html>, so it may be cut short")
        if page.api_version > API_VERSION:
            self._warn(
                codes.INDEX_NEWER, f"{redact_url(self.address)} uses a newer index format than felloe knows"
            )
        return page

    def files(self, project: str) -> Sequence[IndexFile]:
        """Return the files that the index lists for a project."""
        return self._files.get(project, partial(self._read_project, project))

    def metadata(self, file: IndexFile) -> PackageMetadata:
        """Return a file's metadata: from its sidecar if it has one, and else from the file by ranges."""
        return self._metadata.get(file.url, partial(self._read_metadata, file))

    def sidecar(self, file: IndexFile) -> bytes:
        """Fetch the copy of a wheel's METADATA that is published beside it."""
        path, mark, query = file.url.partition("?")
        url = (
            urljoin(file.base, file.metadata_link) if file.metadata_link else f"{path}.metadata{mark}{query}"
        )
        data = self.fetcher.get(url, lambda reply: reply.body(LARGEST_METADATA))
        if file.sidecar_digest:
            algorithm, listed = file.sidecar_digest
            if hashlib.new(algorithm, data).hexdigest() != listed:
                raise FormatError(f"{file.name.text}.metadata does not have the hash that its page lists")
        return data

    def inner_metadata(self, file: IndexFile) -> tuple[bytes, GpuRecord | None]:
        """Read METADATA, and any record of GPUs, out of the wheel itself."""
        with open_url(self.fetcher, file.url) as (stream, downloaded):
            if downloaded > _LARGE_WHEEL:
                self._warn(
                    codes.NO_RANGES,
                    "the server ignores ranges, so whole wheels are fetched for their metadata",
                )
            return metadata_in_wheel(stream, file.name)

    def measure(self, file: IndexFile, algorithm: str = "sha256") -> tuple[str, int]:
        """Fetch the whole file, and return its digest and its size."""

        def digest(reply: Reply) -> tuple[str, int]:
            hasher = hashlib.new(algorithm)
            size = 0
            for chunk in reply.chunks:
                hasher.update(chunk)
                size += len(chunk)
            return hasher.hexdigest(), size

        return self.fetcher.get(file.url, digest)

    def _list_without_page(self) -> Page | None:
        """Return a page for an address that is one wheel, or a folder of them."""
        name = parse_file_name(_last_part(self.address))
        if name is not None and not urlsplit(self.address).path.endswith("/"):
            return Page(self.address, [IndexFile(name=name, link=without_login(self.address))])
        if not self.address.startswith("file:") or not local_path(self.address).is_dir():
            return None
        folder = local_path(self.address)
        page = _list_folder(self.address, folder)
        has_index_page = (folder / "index.html").is_file()
        if self._is_known_flat and (page.files or not has_index_page):
            return page
        return page if (page.files or page.misnamed) and not has_index_page else None

    def _files_on_root(self) -> dict[str, list[IndexFile]]:
        def group() -> dict[str, list[IndexFile]]:
            by_project = defaultdict(list)
            if self.root is not None:
                for file in self.root.files:
                    by_project[file.name.project].append(file)
            return by_project

        return self._flat_files.get("root", group)

    def _read_project(self, project: str) -> list[IndexFile]:
        # The root is looked at only once a project's own page has proved absent.
        if not self._is_known_flat and urlsplit(self.address).path.endswith("/"):
            page = self.page(join_url(self.address, project))
            if page is not None:
                self._has_project_pages = True
                return self._own_files(page, project)
        return self._files_on_root().get(project, []) if self.is_flat else []

    def _own_files(self, page: Page, project: str) -> list[IndexFile]:
        if page.status != "active":
            reason = page.meta.get("pypi:project-status-reason") or "no reason is given"
            self._warn(codes.PROJECT_STATUS, f"{project} is {page.status} on this index: {reason}")
        if page.status == "quarantined":
            return []
        return [file for file in page.files if file.name.project == project]

    def _read_metadata(self, file: IndexFile) -> PackageMetadata:
        if file.name.wheel is None:
            with open_url(self.fetcher, file.url) as (stream, _):
                return read_sdist(stream, file.name)
        if file.has_sidecar or file.metadata_link:
            try:
                metadata = parse_metadata(self.sidecar(file), file.name)
                return msgspec.structs.replace(metadata, gpu_record=file.gpu_record)
            except FormatError as error:
                self._warn(codes.SIDECAR_BROKEN, f"{error.message}; reading the wheel's own metadata instead")
        data, gpu_record = self.inner_metadata(file)
        return msgspec.structs.replace(parse_metadata(data, file.name), gpu_record=gpu_record)

    def _warn(self, code: Code, message: str) -> None:
        finding = code.at("", message)
        if finding not in self.findings:
            self.findings.append(finding)


def _parse_reply(reply: Reply, *, skims: bool) -> Page:
    if skims:
        head = b""
        for chunk in reply.chunks:
            head += chunk
            if len(head) >= _SNIFF_BYTES:
                break
        if len(head) >= _SNIFF_BYTES and not _WHEEL_LINK.search(head):
            return Page(reply.url)
        reply = replace(reply, chunks=chain([head], reply.chunks))
    page = parse_page(reply.url, reply.body(LARGEST_PAGE), reply.headers.get("Content-Type", ""))
    # Without a length, a broken connection looks like the end of the page. So does the end of half a gzip.
    has_length = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
    if page.is_unclosed and (not has_length or "Content-Encoding" in reply.headers):
        raise cut_short_error(reply.url)
    return page


def _is_sign_in_page(page: Page, asked_url: str) -> bool:
    if page.files:
        return False
    has_moved = _last_part(page.url) != _last_part(asked_url)
    return page.asks_for_password or ((has_moved or page.has_form) and not page.folders)


def _list_folder(address: str, folder: Path) -> Page:
    page = Page(address)
    for path in sorted(folder.iterdir()):
        name = parse_file_name(path.name)
        if name is None:
            page.note_if_misnamed(path.name)
        else:
            page.files.append(IndexFile(name=name, link=path.as_uri()))
    return page


def _last_part(url: str) -> str:
    return unquote(urlsplit(url).path).removesuffix("index.html").rstrip("/").rpartition("/")[2]
