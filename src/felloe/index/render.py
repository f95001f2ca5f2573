"""The pages that installers read, in both forms."""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

import msgspec

from felloe.repository import IndexFile

API_VERSION = "1.1"
# The landing page begins in the same way.
_HTML_START = (
    '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta name="pypi:repository-version" content="'
)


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
    if file.gpu_record:
        record["_felloe-gpus"] = msgspec.json.encode(file.gpu_record).decode()
    return record


def _as_table(one_hash: str) -> dict[str, str]:
    algorithm, _, digest = one_hash.partition("=")
    return {algorithm: digest}


def _json(document: Mapping[str, object]) -> bytes:
    return json.dumps({"meta": {"api-version": API_VERSION}, **document}).encode() + b"\n"
