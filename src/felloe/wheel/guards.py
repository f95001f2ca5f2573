"""Which existing files a new wheel may replace."""

import csv
import os
import sys
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from felloe.archive import Archive, Member, has_plain_header
from felloe.atomic import Guard
from felloe.blob import Blob, FileBlob
from felloe.errors import FormatError
from felloe.wheel.plan import FILE, Plan
from felloe.wheel.view import LARGEST_METADATA

_HINT = "give -w another folder"
# The files of one run take their names together, well within this many seconds.
_SAME_RUN = 1.0


def guards_for(
    outputs: Mapping[Path, Plan | Blob], inputs: Collection[str | os.PathLike[str]]
) -> dict[Path, Guard]:
    """Return a guard for each of the wheels that one run writes. A blob is a wheel that is copied as it is.

    A wheel replaces one that felloe wrote, and no other tool's.
    """
    guards = {}
    for path, output in outputs.items():
        if isinstance(output, Plan):
            is_own = partial(is_written_by_felloe, project=output.name.project)
        else:
            others = [other for other in outputs if other != path]
            is_own = partial(_is_earlier_copy, source=output, others=others)
        guards[path] = Guard(is_own, inputs, _HINT)
    return guards


def is_written_by_felloe(path: Path, project: str) -> bool:
    """Return whether the file is a wheel of `project` that is laid out exactly as `write_wheel` does it.

    A wheel carries no mark of felloe, so the archive's form tells: sorted files with plain headers and
    no folders, the sorted metadata after them, and last a RECORD in that order, with WHEEL's date.
    """
    try:
        with closing(Archive(path)) as archive:
            if archive.irregularities or not _has_writers_layout(archive.members, project):
                return False
            return _is_writers_record(archive.members)
    except FormatError:
        return False


def _is_writers_record(members: list[Member]) -> bool:
    record = members[-1]
    if record.size > LARGEST_METADATA:
        return False
    text = record.reader().read(0, record.size).decode(errors="replace")
    if "\r" in text or not text.endswith(",,\n"):
        return False
    try:
        listed = [row[:1] for row in csv.reader(text.split("\n")[:-1])]
    except csv.Error:
        return False
    return listed == [[member.name] for member in members]


def _has_writers_layout(members: list[Member], project: str) -> bool:
    if not members or not all(map(has_plain_header, members)):
        return False
    *files, record = members
    dist_info, _, name = record.name.partition("/")
    if name != "RECORD" or record.attributes != FILE << 16 or project_of(dist_info) != project:
        return False
    dates = {member.name: member.timestamp for member in files}
    if dates.get(f"{dist_info}/WHEEL") != record.timestamp:
        return False
    names = [member.name for member in files]
    return names == sorted(names, key=lambda name: (name.startswith(f"{dist_info}/"), name))


def project_of(name: str) -> str:
    """Return the project that the name of a wheel or of a .dist-info folder begins with."""
    return canonicalize_name(name.partition("-")[0])


def _is_earlier_copy(path: Path, source: Blob, others: list[Path]) -> bool:
    """Return whether an earlier run put `path` there. A copy of another tool's wheel looks like any other.

    It is known by equal bytes or, once the source was rebuilt, by having appeared together with a wheel
    that felloe wrote and that this run also replaces.
    """
    if is_written_by_felloe(path, project_of(path.name)):
        return True
    existing = FileBlob(path)
    if existing.size == source.size and existing.sha256() == source.sha256():
        return True
    for other in others:
        if not other.is_file() or not _appeared_together(path, other):
            continue
        if is_written_by_felloe(other, project_of(other.name)):
            return True
    return False


def _appeared_together(one: Path, other: Path) -> bool:
    if sys.platform == "win32":
        # There st_ctime is when the writing began, and no date records a rename.
        return True
    return abs(one.stat().st_ctime - other.stat().st_ctime) < _SAME_RUN
