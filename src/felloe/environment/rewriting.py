"""Writing a changed plan back over the installed package that it was read from, with a true RECORD."""

import glob
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from felloe.atomic import copy_permissions
from felloe.blob import Blob, BytesBlob, is_same_content
from felloe.environment.installed import InstalledPackage
from felloe.environment.switching import new_file, switching
from felloe.wheel import Plan
from felloe.wheel.record import RecordRow, format_record
from felloe.wheel.workers import Workers


def changes_between(old: Plan, new: Plan) -> dict[str, Blob | None]:
    """Return the new content of each file that differs, or None for one that goes."""
    changes: dict[str, Blob | None] = dict.fromkeys(old.entries.keys() - new.entries.keys())
    for path, entry in new.entries.items():
        was = old.entries[path].blob if path in old.entries else None
        blob = entry.blob
        if was is not blob and (
            was is None or was.size != blob.size or not is_same_content(was, 0, blob, 0, blob.size)
        ):
            changes[path] = blob
    return changes


def rewrite_package(package: InstalledPackage, changes: dict[str, Blob | None], workers: Workers) -> None:
    """Make `changes` to a package's files, all at once or not at all. Call it within `changing`."""
    site = package.dist_info.parent.resolve()

    def place_of(path: str) -> Path:
        place = Path(os.path.normpath(site / path))
        return place.parent.resolve() / place.name

    changes = dict(changes)
    for path in [path for path in changes if path.endswith(".py")]:
        # Bytecode may be of the kind that Python never holds against its source.
        folder, _, name = path.rpartition("/")
        pattern = os.path.join(glob.escape(folder), "__pycache__", f"{glob.escape(name[:-3])}.*.pyc")
        changes |= dict.fromkeys(glob.glob(pattern, root_dir=site))
    record = f"{package.dist_info.name}/RECORD"
    written = {path: blob for path, blob in changes.items() if blob is not None}
    with switching(site, [place_of(path) for path in (*changes, record)]):
        largest_first = sorted(written, key=lambda path: -written[path].size)
        jobs = [
            workers.pool.submit(_write, written[path], place_of(path), workers.advance)
            for path in largest_first
        ]
        try:
            digests = dict(zip(largest_first, [job.result() for job in jobs], strict=True))
        except BaseException:
            # Nothing may still be writing when the new files are removed.
            workers.stopped = True
            workers.pool.shutdown(cancel_futures=True)
            raise
        by_place = {place_of(path): path for path in written}
        rows = {}
        for row in package.record():
            place = site / row.path
            target = by_place.get(place.resolve()) if row.hash and place.is_symlink() else None
            if target is not None:
                row = RecordRow.of(row.path, digests[target], written[target].size)
            if row.path not in changes or row.path in written:
                rows[row.path] = row
        rows |= {path: RecordRow.of(path, digest, written[path].size) for path, digest in digests.items()}
        _write(BytesBlob(format_record(rows.values())), place_of(record), lambda count: None)


def _write(blob: Blob, path: Path, advance: Callable[[int], None]) -> bytes:
    """Write the file that will replace `path`, and return its SHA-256."""
    digest = hashlib.sha256()
    with new_file(path).open("xb") as file:
        copy_permissions(path, file)
        for chunk in blob.chunks():
            digest.update(chunk)
            file.write(chunk)
            advance(len(chunk))
        # The only other copy is about to go.
        file.flush()
        os.fsync(file.fileno())
    return digest.digest()
