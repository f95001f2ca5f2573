"""Parsing a page of a simple index, in its HTML or JSON form."""

import json
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from felloe.errors import FormatError
from felloe.repository.files import IndexFile, parse_file_name, restored_name
from felloe.repository.urls import redact_url

LARGEST_PAGE = 64 << 20
MOST_LINKS = 250_000
API_VERSION = (1, 4)

_DIGEST_LENGTHS = {"sha256": 64, "sha512": 128, "sha384": 96, "sha224": 56, "sha1": 40, "md5": 32}


@dataclass(slots=True)
class Page:
    url: str
    files: list[IndexFile] = field(default_factory=list)
    # Links to the pages one level down, by name.
    folders: dict[str, str] = field(default_factory=dict)
    meta: dict[str, str] = field(default_factory=dict)
    # Files that a browser has renamed, which installers refuse, and the name that each should have.
    misnamed: dict[str, str] = field(default_factory=dict)
    has_form: bool = False
    asks_for_password: bool = False

    def note_if_misnamed(self, text: str) -> None:
        if (name := restored_name(text)) and name.text != text:
            self.misnamed[text] = name.text

    @property
    def api_version(self) -> tuple[int, int]:
        match = re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", self.meta.get("pypi:repository-version", ""))
        return (int(match[1]), int(match[2])) if match else (1, 0)

    @property
    def status(self) -> str:
        return self.meta.get("pypi:project-status", "active")


def parse_page(url: str, data: bytes, content_type: str = "") -> Page:
    page = Page(url)
    text = data.decode("utf-8-sig", "replace")
    try:
        if "json" in content_type or text.lstrip().startswith("{"):
            _read_json(page, json.loads(text))
        else:
            # Not closed: some Pythons take quadratic time over an unfinished tag at the end.
            _LinkReader(page).feed(text)
    except (ValueError, TypeError, KeyError, AttributeError, AssertionError, RecursionError):
        raise FormatError(
            f"{redact_url(url)} is not a page of a package index", "check the address"
        ) from None
    if page.api_version[0] > API_VERSION[0]:
        raise FormatError(
            f"{redact_url(url)} uses version {page.api_version[0]} of the index format, and felloe reads 1",
            "upgrade felloe",
        )
    return page


class _LinkReader(HTMLParser):
    def __init__(self, page: Page) -> None:
        super().__init__()
        self._page = page
        self._base = page.url
        self._links = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag == "meta" and "name" in values:
            self._page.meta[values["name"]] = values.get("content", "")
        elif tag == "base" and "href" in values:
            self._base = _resolve(self._page.url, values["href"]) or self._base
        elif tag == "form":
            self._page.has_form = True
        elif tag == "input" and values.get("type") == "password":
            self._page.asks_for_password = True
        elif tag == "a":
            self._links += 1
            _check_count(self._page, self._links)
            if link := _resolve(self._base, values.get("href", "")):
                self._add(link, values)

    def _add(self, link: str, values: dict[str, str]) -> None:
        url, _, fragment = link.partition("#")
        parent, _, last = urlsplit(url).path.rstrip("/").rpartition("/")
        name = parse_file_name(unquote(last))
        if name is None:
            self._page.note_if_misnamed(unquote(last))
            here = urlsplit(self._page.url).path.rpartition("/")[0]
            if (
                parent == here
                and re.fullmatch(r"[A-Za-z0-9][\w.-]*", last)
                and not last.endswith((".html", ".json"))
            ):
                self._page.folders[last] = url
            return
        sidecar = values.get("data-core-metadata", values.get("data-dist-info-metadata"))
        size = values.get("data-size", "")
        self._page.files.append(
            IndexFile(
                name=name,
                url=url,
                digest=_best_digest(dict(pair.partition("=")[::2] for pair in fragment.split("&"))),
                size=int(size) if re.fullmatch(r"[0-9]{1,18}", size) else None,
                requires_python=values.get("data-requires-python", ""),
                yanked=values.get("data-yanked"),
                has_sidecar=sidecar not in (None, "false"),
                sidecar_digest=_best_digest(dict([(sidecar or "").partition("=")[::2]])),
                uploaded=values.get("data-upload-time", ""),
            )
        )


def _read_json(page: Page, document: dict[str, Any]) -> None:
    meta = document["meta"]
    page.meta["pypi:repository-version"] = str(meta.get("api-version", "1.0"))
    if page.api_version[0] > API_VERSION[0]:
        return
    # The specification's text and its example put the status in different places.
    status = document.get("project-status") or meta.get("project-status") or {}
    if isinstance(status, str):
        status = {"status": status, "reason": meta.get("project-status-reason")}
    page.meta["pypi:project-status"] = str(status.get("status", "active"))
    page.meta["pypi:project-status-reason"] = str(status.get("reason") or "")
    page.meta |= {f"felloe:{key}": str(value) for key, value in document.get("_felloe", {}).items()}
    projects, files = document.get("projects", []), document.get("files", [])
    _check_count(page, len(projects) + len(files))
    for project in projects:
        page.folders[project["name"]] = urljoin(page.url, f"{quote(project['name'], safe='')}/")
    for entry in files:
        name, url = parse_file_name(entry["filename"]), _resolve(page.url, entry["url"])
        if name is None or url is None:
            continue
        sidecar = entry.get("core-metadata", entry.get("dist-info-metadata"))
        yanked = entry.get("yanked")
        page.files.append(
            IndexFile(
                name=name,
                url=url.partition("#")[0],
                digest=_best_digest(entry.get("hashes") or {}),
                size=entry["size"] if isinstance(entry.get("size"), int) else None,
                requires_python=str(entry.get("requires-python") or ""),
                yanked=yanked if isinstance(yanked, str) else "" if yanked else None,
                has_sidecar=sidecar is True or isinstance(sidecar, dict),
                sidecar_digest=_best_digest(sidecar) if isinstance(sidecar, dict) else None,
                uploaded=str(entry.get("upload-time") or ""),
            )
        )


def _resolve(base: str, href: str) -> str | None:
    """An absolute URL with nothing in it that could end a line or a word of a requirements file."""
    try:
        url = quote(urljoin(base, href.strip()), safe="%/:@?#[]!$&'()*+,;=")
        parts = urlsplit(url)
        return url if parts.scheme in ("http", "https", "file") and parts.port != 0 else None
    except ValueError:
        return None


def _best_digest(digests: dict[str, Any]) -> tuple[str, str] | None:
    for algorithm, length in _DIGEST_LENGTHS.items():
        if re.fullmatch(f"[0-9a-f]{{{length}}}", value := str(digests.get(algorithm, "")).lower()):
            return algorithm, value
    return None


def _check_count(page: Page, links: int) -> None:
    if links > MOST_LINKS:
        raise FormatError(f"{redact_url(page.url)} has more than {MOST_LINKS} links", "check the address")
