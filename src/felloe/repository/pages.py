"""Parsing a page of a simple index, in its HTML or JSON form."""

import html
import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import msgspec

from felloe.errors import FormatError
from felloe.repository.files import FileName, IndexFile, parse_file_name, restored_name
from felloe.repository.urls import URL_PUNCTUATION, redact_url
from felloe.sdk import Family
from felloe.wheel.gpu_record import GpuRecord, parse_gpu_record

LARGEST_PAGE = 64 << 20
MOST_LINKS = 250_000
API_VERSION = (1, 4)

# html.parser takes ten times as long, which for a vendor's page is longer than the rest of the command.
_MARKUP = re.compile(
    r"""
    <!--.*?(?:-->|\Z)
    | <(script|style)\b.*?(?:</\1|\Z)
    | <(?P<tag>/?[a-z][^\s/>]*+) (?P<attributes>(?:[^>=]++|=\s*+"[^"]*+"|=\s*+'[^']*+'|=)*+) (?P<end>>?)
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
# A relative link that needs no escaping and no check.
_PLAIN_LINK = re.compile(r"(?!//)[\w.%+!/-]+", re.ASCII)
_FOLDER_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_TRY_AGAIN = "try again; if it stays so, tell the index's owner"
# The key among the root page's `felloe:` metadata.
SPLIT_KEY = "split"


@dataclass(slots=True)
class Page:
    """Holds what one page of an index lists."""

    url: str
    files: list[IndexFile] = field(default_factory=list)
    # Links to the pages one level down, by name.
    folders: dict[str, str] = field(default_factory=dict)
    meta: dict[str, str] = field(default_factory=dict)
    # Files that a browser has renamed, which installers refuse, and the name that each should have.
    misnamed: dict[str, str] = field(default_factory=dict)
    has_form: bool = False
    asks_for_password: bool = False
    # It opens <html> or <body> and closes neither, as does a page that is cut short at the end of a line.
    is_unclosed: bool = False

    def note_if_misnamed(self, text: str) -> None:
        """Record a name that is not a package's, but would be without a browser's changes."""
        name = restored_name(text)
        if name is not None and name.text != text:
            self.misnamed[text] = name.text

    @property
    def api_version(self) -> tuple[int, int]:
        """Return the version of the index format that the page states."""
        match = re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", self.meta.get("pypi:repository-version", ""))
        return (int(match[1]), int(match[2])) if match else (1, 0)

    @property
    def status(self) -> str:
        """Return the project's status: active, archived, deprecated or quarantined."""
        return self.meta.get("pypi:project-status", "active")


def parse_page(url: str, data: bytes, content_type: str = "") -> Page:
    """Parse a page. One that is empty, cut short or malformed is an error, and never a shorter list."""
    page = Page(url)
    text = data.decode("utf-8-sig", "replace")
    if not text or text.isspace():
        raise FormatError(f"{redact_url(url)} is empty", _TRY_AGAIN)
    try:
        if "json" in content_type or text.lstrip().startswith("{"):
            _read_json(page, json.loads(text))
        else:
            _read_html(page, text)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise FormatError(
            f"{redact_url(url)} is not a page of a package index", "check the address"
        ) from None
    if page.api_version[0] > API_VERSION[0]:
        raise FormatError(
            f"{redact_url(url)} uses version {page.api_version[0]} of the index format, and felloe reads 1",
            "upgrade felloe",
        )
    return page


def cut_short_error(url: str) -> FormatError:
    """Return the error for a page whose end is missing."""
    return FormatError(f"{redact_url(url)} is cut short", _TRY_AGAIN)


def _read_html(page: Page, text: str) -> None:
    base = page.url
    links = 0
    has_tags = is_in_link = closes_links = is_opened = is_closed = False
    for match in _MARKUP.finditer(text):
        tag, attributes, end = match.group("tag", "attributes", "end")
        if tag is None:
            continue
        if not end:
            raise cut_short_error(page.url)
        has_tags = True
        tag = tag.lower()
        if tag == "a":
            links += 1
            _check_count(page, links)
            is_in_link = True
            _add_link(page, base, _parse_attributes(attributes))
        elif tag == "/a":
            is_in_link, closes_links = False, True
        elif tag in ("html", "body"):
            is_opened = True
        elif tag in ("/html", "/body"):
            is_closed = True
        elif tag == "base":
            base = _absolute_url(page.url, _parse_attributes(attributes).get("href", "")) or base
        elif tag in ("meta", "form", "input"):
            _note_tag(page, tag, _parse_attributes(attributes))
    if not has_tags:
        raise ValueError("it is not HTML")
    page.is_unclosed = is_opened and not is_closed
    # A page that states its format was written by a program, which closes what it opens.
    is_generated = "pypi:repository-version" in page.meta
    ends_in_link = is_in_link and (page.is_unclosed or (closes_links and not text.rstrip().endswith(">")))
    if ends_in_link or (page.is_unclosed and is_generated) or text.endswith(("<", "</")):
        raise cut_short_error(page.url)


def _parse_attributes(text: str) -> dict[str, str]:
    values = {}
    for name, double_quoted, single_quoted, bare in _ATTRIBUTE.findall(text):
        value = double_quoted or single_quoted or bare
        values[name.lower()] = _unescape(value) if "&" in value else value
    return values


@lru_cache(maxsize=256)
def _unescape(value: str) -> str:
    return html.unescape(value)


def _note_tag(page: Page, tag: str, values: dict[str, str]) -> None:
    if tag == "meta" and "name" in values:
        page.meta[values["name"]] = values.get("content", "")
    elif tag == "form":
        page.has_form = True
    elif tag == "input" and values.get("type") == "password":
        page.asks_for_password = True


def _add_link(page: Page, base: str, values: dict[str, str]) -> None:
    href, _, fragment = values.get("href", "").strip().partition("#")
    link = _checked_link(base, href)
    if link is None:
        return
    last_part = link.partition("?")[0].rstrip("/").rpartition("/")[2]
    file_name = last_part.replace("%2B", "+")
    if "%" in file_name:
        file_name = unquote(last_part)
    name = parse_file_name(file_name)
    if name is None:
        page.note_if_misnamed(file_name)
        _add_folder(page, urljoin(base, link))
    else:
        page.files.append(_file_from_attributes(name, base, link, fragment, values))


def _add_folder(page: Page, url: str) -> None:
    parent, _, name = urlsplit(url).path.rstrip("/").rpartition("/")
    is_below_page = parent == urlsplit(page.url).path.rpartition("/")[0]
    if is_below_page and _FOLDER_NAME.fullmatch(name) and not name.endswith((".html", ".json")):
        page.folders[name] = url


def _file_from_attributes(
    name: FileName, base: str, link: str, fragment: str, values: dict[str, str]
) -> IndexFile:
    sidecar = values.get("data-core-metadata", values.get("data-dist-info-metadata"))
    size = values.get("data-size", "")
    metadata_link, _, metadata_hashes = values.get("data-felloe-metadata", "").partition("#")
    return IndexFile(
        name=name,
        link=link,
        base=base,
        hashes=fragment,
        size=int(size) if size.isdecimal() and len(size) < 19 else None,
        requires_python=values.get("data-requires-python", ""),
        yanked=values.get("data-yanked"),
        has_sidecar=sidecar not in (None, "false"),
        sidecar_hashes=sidecar or metadata_hashes,
        metadata_link=(metadata_link and _checked_link(base, metadata_link)) or "",
        uploaded=values.get("data-upload-time", ""),
        gpu_record=_gpu_record(values.get("data-felloe-gpus"), name),
    )


def _read_json(page: Page, document: dict[str, Any]) -> None:
    meta = document["meta"]
    page.meta["pypi:repository-version"] = str(meta.get("api-version", "1.0"))
    if page.api_version[0] > API_VERSION[0]:
        return
    if "projects" not in document and "files" not in document:
        raise ValueError("it lists nothing")
    # The specification's text and its example put the status in different places.
    status = document.get("project-status") or meta.get("project-status") or {}
    if isinstance(status, str):
        status = {"status": status, "reason": meta.get("project-status-reason")}
    page.meta["pypi:project-status"] = str(status.get("status", "active"))
    page.meta["pypi:project-status-reason"] = str(status.get("reason") or "")
    for key, value in document.get("_felloe", {}).items():
        page.meta[f"felloe:{key}"] = str(value)
    projects = document.get("projects", [])
    files = document.get("files", [])
    _check_count(page, len(projects) + len(files))
    for project in projects:
        page.folders[project["name"]] = urljoin(page.url, f"{quote(project['name'], safe='')}/")
    for entry in files:
        name = parse_file_name(entry["filename"])
        link = _checked_link(page.url, entry["url"].strip().partition("#")[0])
        if name is not None and link is not None:
            page.files.append(_file_from_entry(name, page.url, link, entry))


def _file_from_entry(name: FileName, base: str, link: str, entry: dict[str, Any]) -> IndexFile:
    sidecar = entry.get("core-metadata", entry.get("dist-info-metadata"))
    yanked = entry.get("yanked")
    if not isinstance(yanked, str):
        yanked = "" if yanked else None
    size = entry.get("size")
    metadata_link, _, metadata_hashes = entry.get("_felloe-metadata", "").partition("#")
    return IndexFile(
        name=name,
        link=link,
        base=base,
        hashes=_join_hashes(entry.get("hashes") or {}),
        size=size if isinstance(size, int) else None,
        requires_python=str(entry.get("requires-python") or ""),
        yanked=yanked,
        has_sidecar=sidecar is True or isinstance(sidecar, dict),
        sidecar_hashes=_join_hashes(sidecar) if isinstance(sidecar, dict) else metadata_hashes,
        metadata_link=(metadata_link and _checked_link(base, metadata_link)) or "",
        uploaded=str(entry.get("upload-time") or ""),
        gpu_record=_gpu_record(entry.get("_felloe-gpus"), name),
    )


def _gpu_record(text: str | None, name: FileName) -> GpuRecord | None:
    if text is None:
        return None
    return parse_gpu_record(text.encode(), f"the index's entry for {name.text}")


def _checked_link(base: str, href: str) -> str | None:
    """Return a link that is safe to put in a requirements file, or None if it leads to no file."""
    if _PLAIN_LINK.fullmatch(href):
        return href
    return _absolute_url(base, href)


def _absolute_url(base: str, href: str) -> str | None:
    try:
        url = quote(urljoin(base, href.strip()), safe=URL_PUNCTUATION)
        parts = urlsplit(url)
        if parts.scheme in ("http", "https", "file") and parts.port != 0:
            return url
    except ValueError:
        pass
    return None


def _join_hashes(hashes: dict[str, Any]) -> str:
    return "&".join(f"{algorithm}={digest}" for algorithm, digest in hashes.items())


def _check_count(page: Page, links: int) -> None:
    if links > MOST_LINKS:
        raise FormatError(f"{redact_url(page.url)} has more than {MOST_LINKS} links", "check the address")


class SplitFolder(msgspec.Struct, frozen=True, kw_only=True):
    """Describes one folder of slimmed wheels, by the newest release of each project in it."""

    name: Family
    # The bytes to download.
    size: int
    records: tuple[GpuRecord, ...]


def read_split_folders(root: Page) -> list[SplitFolder]:
    """Return the folders of slimmed wheels that a root page lists."""
    try:
        return msgspec.json.decode(root.meta.get(f"felloe:{SPLIT_KEY}", "[]"), type=list[SplitFolder])
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise FormatError(
            f"the list of GPU folders on {redact_url(root.url)} is damaged",
            "name one folder with --family, or tell the index's owner",
        ) from None
