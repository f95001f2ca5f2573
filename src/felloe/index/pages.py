"""The pages that installers read, in both forms, and what a root page says of its site."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from felloe.errors import Error
from felloe.index.state import FORMAT, SiteIndex, SiteProfile, State, listed_in
from felloe.repository import SPLIT_KEY, IndexFile, Page, SplitFolder
from felloe.requirements import parse_requirement
from felloe.resolve import Rules
from felloe.sdk import Profile
from felloe.settings import check_format

API_VERSION = "1.1"
# The landing page begins in the same way.
_HTML_START = (
    '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta name="pypi:repository-version" content="'
)
T = TypeVar("T")


def project_pages(project: str, files: Sequence[IndexFile]) -> dict[str, bytes]:
    """Return a project's pages by file name."""
    files = sorted(files, key=lambda file: (file.name.version, file.name.text))
    links = "".join(f"{_link(file)}<br>\n" for file in files)
    html = (
        f'{_HTML_START}{API_VERSION}">\n'
        f"<title>Links for {project}</title>\n</head>\n<body>\n<h1>Links for {project}</h1>\n"
        f"{links}</body>\n</html>\n"
    )
    versions = list(dict.fromkeys(str(file.name.version) for file in files))
    listing = {"name": project, "versions": versions, "files": [_record(file) for file in files]}
    return {"index.json": _json(listing), "index.html": html.encode("utf-8", "replace")}


def root_json(names: Iterable[str], metadata: Mapping[str, str]) -> bytes:
    """Return the JSON form of a root page."""
    return _json({"_felloe": metadata, "projects": [{"name": name} for name in names]})


def is_site_page(path: Path) -> bool:
    """Return whether a file begins as the pages of a site do, in either form."""
    with path.open("rb") as file:
        # A checkout on Windows may have changed the line endings.
        start = file.read(256).replace(b"\r\n", b"\n")
    return start.startswith((_HTML_START.encode(), b'{"meta": {"api-version": '))


def _link(file: IndexFile) -> str:
    attributes = {"href": f"{file.link}#{file.hashes}"}
    if file.requires_python:
        attributes["data-requires-python"] = file.requires_python
    if file.has_sidecar:
        # Older installers know only the second name.
        for name in ("data-core-metadata", "data-dist-info-metadata"):
            attributes[name] = file.sidecar_hashes
    if file.metadata_link:
        attributes["data-felloe-metadata"] = f"{file.metadata_link}#{file.sidecar_hashes}"
    if file.yanked is not None:
        attributes["data-yanked"] = file.yanked
    if file.gpu_record:
        attributes["data-felloe-gpus"] = msgspec.json.encode(file.gpu_record).decode()
    attributes |= {"data-size": str(file.size), "data-upload-time": file.uploaded}
    listed = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {listed}>{file.name.text}</a>"


def _record(file: IndexFile) -> dict[str, object]:
    record: dict[str, object] = {
        "filename": file.name.text,
        "url": file.link,
        "hashes": _as_table(file.hashes),
        "size": file.size,
        "upload-time": file.uploaded,
        # The reason, or else whether it is yanked at all.
        "yanked": file.yanked or file.yanked is not None,
    }
    if file.requires_python:
        record["requires-python"] = file.requires_python
    # The older key, dist-info-metadata, makes some releases of pip crash.
    if file.has_sidecar:
        record["core-metadata"] = _as_table(file.sidecar_hashes)
    if file.metadata_link:
        record["_felloe-metadata"] = f"{file.metadata_link}#{file.sidecar_hashes}"
    if file.gpu_record:
        record["_felloe-gpus"] = msgspec.json.encode(file.gpu_record).decode()
    return record


def _as_table(one_hash: str) -> dict[str, str]:
    algorithm, _, digest = one_hash.partition("=")
    return {algorithm: digest}


def _json(document: Mapping[str, object]) -> bytes:
    return json.dumps({"meta": {"api-version": API_VERSION}, **document}).encode() + b"\n"


@dataclass(frozen=True, slots=True)
class SiteMetadata:
    """Holds the flags that a site was published with."""

    packages: tuple[str, ...] = ()
    pairs: tuple[str, ...] = ()
    profile: Profile | None = None
    extra_index_urls: tuple[str, ...] = ()

    @classmethod
    def read(cls, root: Page) -> Self:
        """Read them from a root page. Another generator's has none, and damaged ones count as none."""

        def decode(key: str, kind: type[T]) -> T:
            return msgspec.json.decode(root.meta.get(f"felloe:{key}", "[]"), type=kind)

        stated = root.meta.get("felloe:format", "1")[:9]
        check_format({"format": int(stated) if stated.isdecimal() else stated}, FORMAT, "the site")
        try:
            packages = tuple(str(parse_requirement(text)) for text in decode("packages", tuple[str, ...]))
            pairs = decode("pairs", tuple[str, ...])
            profile = decode("profile", SiteProfile).whole() if "felloe:profile" in root.meta else None
            # Making the rules checks the pairs.
            Rules(profile, pairs)
            return cls(packages, pairs, profile, decode("extra-index-urls", tuple[str, ...]))
        except (msgspec.MsgspecError, ValueError, RecursionError, Error):
            return cls()


def root_metadata(state: State, *, is_overview: bool) -> dict[str, str]:
    """Return the `felloe:` metadata of a root page. The overview of a split site lists its folders."""
    metadata = {
        "format": str(FORMAT),
        "packages": json.dumps(state.packages),
        "pairs": json.dumps(state.pairs),
        "extra-index-urls": json.dumps(state.extra_index_urls),
    }
    if state.profile:
        metadata["profile"] = msgspec.json.encode(state.profile).decode()
    if is_overview and any(entry.metadata.gpu_record for entry in state.files):
        metadata[SPLIT_KEY] = msgspec.json.encode(list(_split_folders(state))).decode()
    return metadata


def _split_folders(state: State) -> Iterator[SplitFolder]:
    for family in state.indexes:
        newest = _newest_files(listed_in(state, family))
        records = dict.fromkeys(file.gpu_record for file in newest if file.gpu_record)
        # One install takes one file of each project, however many Pythons it is built for.
        sizes: dict[str, int] = {}
        for file in newest:
            sizes[file.name.project] = max(sizes.get(file.name.project, 0), file.size or 0)
        if records:
            yield SplitFolder(name=family, size=sum(sizes.values()), records=tuple(records))


def _newest_files(index: SiteIndex) -> list[IndexFile]:
    newest = []
    for files in index.projects.values():
        live = [file for file in files if file.yanked is None] or files
        version = max(file.name.version for file in live)
        newest += [file for file in live if file.name.version == version]
    return newest
