"""Turning plans into wheel files."""

import os
import re
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from felloe.archive import Item, Writer, dos_timestamp
from felloe.atomic import Batch, Guard
from felloe.blob import Blob, BytesBlob
from felloe.errors import Error, SettingsError
from felloe.wheel.guards import guards_for
from felloe.wheel.plan import FILE, Plan
from felloe.wheel.record import RecordRow, format_record
from felloe.wheel.workers import Progress, working

_UNFIT = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")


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
    items = [
        Item(name, entry.blob, _regular(entry.mode), source_date or entry.timestamp or default)
        for name, entry in sorted(plan.entries.items())
    ]
    # Metadata goes last and apart: it may describe the content, whose hashes are known by then.
    content = [item for item in items if not item.name.startswith(metadata)]
    closing = [item for item in items if item.name.startswith(metadata)]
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
