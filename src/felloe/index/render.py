"""The pages that installers read, in both forms."""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from felloe.repository.files import IndexFile

API_VERSION = "1.1"


def project_pages(project: str, files: Sequence[IndexFile]) -> dict[str, bytes]:
    files = sorted(files, key=lambda file: (file.name.version, file.name.text))
    links = "".join(f"{_link(file)}<br>\n" for file in files)
    html = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="{API_VERSION}">\n'
        f"<title>Links for {project}</title>\n</head>\n<body>\n<h1>Links for {project}</h1>\n"
        f"{links}</body>\n</html>\n"
    )
    versions = list(dict.fromkeys(str(file.name.version) for file in files))
    listing = {"name": project, "versions": versions, "files": [_record(file) for file in files]}
    return {"index.json": _json(listing), "index.html": html.encode("utf-8", "replace")}


def root_json(names: Iterable[str], notes: Mapping[str, str]) -> bytes:
    return _json({"_felloe": notes, "projects": [{"name": name} for name in names]})


def _link(file: IndexFile) -> str:
    attributes = {"href": f"{file.url}#{'='.join(file.digest or ())}"}
    if file.requires_python:
        attributes["data-requires-python"] = file.requires_python
    if file.sidecar_digest:
        # Older installers know only the second name.
        attributes["data-core-metadata"] = attributes["data-dist-info-metadata"] = "=".join(
            file.sidecar_digest
        )
    if file.yanked is not None:
        attributes["data-yanked"] = file.yanked
    attributes |= {"data-size": str(file.size), "data-upload-time": file.uploaded}
    listed = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {listed}>{file.name.text}</a>"


def _record(file: IndexFile) -> dict[str, object]:
    record: dict[str, object] = {
        "filename": file.name.text,
        "url": file.url,
        "hashes": dict([file.digest]) if file.digest else {},
        "size": file.size,
        "upload-time": file.uploaded,
        "yanked": file.yanked or file.yanked is not None,
    }
    if file.requires_python:
        record["requires-python"] = file.requires_python
    # The older key, dist-info-metadata, makes some releases of pip crash.
    if file.sidecar_digest:
        record["core-metadata"] = dict([file.sidecar_digest])
    return record


def _json(document: Mapping[str, object]) -> bytes:
    return json.dumps({"meta": {"api-version": API_VERSION}, **document}).encode() + b"\n"
