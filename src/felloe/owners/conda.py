"""The packages of a conda environment."""

import os
import posixpath
from pathlib import Path
from urllib.parse import quote

import msgspec

from felloe.owners.package import Kind, Package, is_licence


class _Link(msgspec.Struct):
    source: str = ""


class _Record(msgspec.Struct):
    """What felloe uses of a file in `conda-meta`."""

    name: str
    version: str = ""
    build: str = ""
    subdir: str = ""
    files: list[str] = []
    extracted_package_dir: str | None = None
    link: _Link | None = None


class CondaPrefix:
    """The records in one `conda-meta` folder."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._records = [file.read_bytes() for file in sorted(Path(root, "conda-meta").glob("*.json"))]

    def package_of(self, path: str) -> Package | None:
        """Return the package whose record lists `path`."""
        member = path.removeprefix(f"{self._root}/")
        file_name = os.fsencode(posixpath.basename(member))
        for content in self._records:
            if file_name not in content:
                continue
            try:
                record = msgspec.json.decode(content, type=_Record)
            except msgspec.DecodeError:
                continue
            members = [name.replace("\\", "/") for name in record.files]
            if member in members:
                return self._package(record, members)
        return None

    def _package(self, record: _Record, members: list[str]) -> Package:
        qualifiers = {"build": record.build, "subdir": record.subdir}
        query = "&".join(f"{key}={quote(value)}" for key, value in qualifiers.items() if value)
        installed = {member: f"{self._root}/{member}" for member in filter(is_licence, members)}
        return Package(
            kind=Kind.CONDA,
            name=record.name,
            version=record.version,
            purl=f"pkg:conda/{quote(record.name)}@{quote(record.version)}?{query}".removesuffix("?"),
            root=self._root,
            files=tuple(f"{self._root}/{member}" for member in members),
            licences=_cached_licences(record) or installed,
        )


def _cached_licences(record: _Record) -> dict[str, str]:
    """Return the licences that stay in conda's package cache, since they are not installed."""
    extracted = record.extracted_package_dir or (record.link and record.link.source)
    if not extracted:
        return {}
    folder = Path(extracted, "info", "licenses")
    files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
    return {file.relative_to(folder).as_posix(): file.as_posix() for file in files}
