"""Turning plans into wheel files, and deciding which existing files those may replace."""

import csv
import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

from packaging.utils import canonicalize_name

from felloe.archive import Archive, Item, Member, Writer, dos_timestamp, has_plain_header
from felloe.atomic import Batch, Guard
from felloe.blob import Blob, BytesBlob, FileBlob
from felloe.errors import Error, FormatError, SettingsError
from felloe.wheel.plan import FILE, Plan
from felloe.wheel.record import RecordRow, format_record
from felloe.wheel.view import LARGEST_METADATA
from felloe.wheel.workers import Progress, working

_UNFIT = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
_HINT = "give -w another folder"
# The files of one run take their names together, well within this many seconds.
_SAME_RUN = 1.0


def write_wheel(
    plan: Plan,
    path: Path,
    *,
    level: int | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    durable: bool = False,
    before_rename: Callable[[BinaryIO], None] = lambda file: None,
    guard: Guard | None = None,
) -> None:
    """Write one wheel. `before_rename` gets the finished file, and may raise to keep it from appearing.

    Unless `guard` says otherwise, it replaces only a wheel that felloe wrote.
    """
    write_wheels(
        {path: plan},
        level=level,
        jobs=jobs,
        progress=progress,
        durable=durable,
        before_rename=lambda _, file: before_rename(file),
        guards=None if guard is None else {path: guard},
    )


def write_wheels(
    outputs: Mapping[Path, Plan | Blob],
    *,
    level: int | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    durable: bool = False,
    before_rename: Callable[[Path, BinaryIO], None] = lambda path, file: None,
    guards: Mapping[Path, Guard] | None = None,
) -> None:
    """Write several wheels, so that all of them appear or none does.

    A blob in place of a plan is a finished wheel, and is copied as it is. `before_rename` gets each
    file once it is written, positioned at its end, and may raise to keep all from appearing.
    `durable` waits for the disk first, for when an output replaces its own input. `guards` say what each may
    replace, by default only a wheel that felloe wrote.
    """
    guards = guards or guards_for(outputs, inputs=())
    for path, output in outputs.items():
        guards[path].check(path)
        if isinstance(output, Plan):
            _check_paths(output)
    source_date = _source_date()
    with Batch(durable=durable) as batch:
        for path, output in outputs.items():
            with batch.writing(path, guards[path]) as file:
                if isinstance(output, Plan):
                    _write_plan(output, file, source_date, level, jobs, progress)
                else:
                    file.writelines(output.chunks())
                file.flush()
                before_rename(path, file)


def _write_plan(
    plan: Plan,
    file: BinaryIO,
    source_date: int | None,
    level: int | None,
    jobs: int | None,
    progress: Progress | None,
) -> None:
    # New files take a date from the input, so that the same input always gives the same bytes.
    default = source_date or plan.entries[f"{plan.dist_info}/WHEEL"].timestamp or dos_timestamp(0)
    metadata = f"{plan.dist_info}/"
    # Metadata goes last and apart: it may describe the content, whose hashes are known by then.
    content: list[Item] = []
    closing: list[Item] = []
    for name, entry in sorted(plan.entries.items()):
        item = Item(name, entry.blob, _regular(entry.mode), source_date or entry.timestamp or default)
        if name.startswith(metadata):
            closing.append(item)
        else:
            content.append(item)
    with working("writing", sum(item.blob.size for item in content), jobs, progress) as workers:
        writer = Writer(file, workers.pool, workers.jobs, level, workers.advance)
        hashes = writer.write(content) | writer.write(closing)
        rows = [RecordRow.of(item.name, hashes[item.name], item.blob.size) for item in content + closing]
        record = format_record([*rows, RecordRow(f"{metadata}RECORD")])
        writer.write([Item(f"{metadata}RECORD", BytesBlob(record), FILE, default)])
        writer.finish()


def _regular(mode: int) -> int:
    """pip keeps a run bit only if the mode also says that this is a regular file."""
    return stat.S_IFREG | (mode & 0o777 or 0o644)


def _source_date() -> int | None:
    value = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return dos_timestamp(int(value)) if value else None
    except ValueError:
        raise SettingsError(f"SOURCE_DATE_EPOCH is {value!r}", "set it to whole seconds since 1970") from None


def _check_paths(plan: Plan) -> None:
    for path in plan.entries:
        if ("\\" in path or not path.isprintable()) and _UNFIT.search(path):
            raise Error(
                f"the name {path!r} cannot go into a wheel",
                "rename the file to plain UTF-8 text with no backslash",
            )
    folders = {path.rpartition("/")[0] for path in plan.entries}
    for folder in folders:
        while folder:
            if folder in plan.entries:
                raise Error(
                    f"{folder} would be both a file and a folder in {plan.name}", "rename one of them"
                )
            folder = folder.rpartition("/")[0]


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
