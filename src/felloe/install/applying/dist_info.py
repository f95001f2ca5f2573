"""Editing the .dist-info folder of an installed package, where pip and uv have no way to."""

import hashlib
import json
from collections.abc import Iterable

from felloe.atomic import replacing
from felloe.environment import ORIGIN_FILE, InstalledPackage
from felloe.repository import redact_url
from felloe.wheel.record import RecordRow, format_record

_ORIGIN_FORMAT = 1


def disown_shared_files(rival: InstalledPackage, kept: InstalledPackage) -> None:
    """Strike what `kept` has overwritten from a rival's RECORD, so that an uninstall spares them."""
    record = rival.record()
    if record and rival.dist_info.parent == kept.dist_info.parent:
        taken = {row.path for row in kept.record()}
        _write_record(rival, [row for row in record if row.path not in taken])


def record_origin(package: InstalledPackage) -> None:
    """Move the address out of direct_url.json, so that `pip freeze` and uv see a version from an index.

    The installer was given addresses only so that it could choose nothing else.
    """
    direct_url = package.dist_info / "direct_url.json"
    if package.origin is None or not direct_url.is_file():
        return
    content = json.dumps({"format": _ORIGIN_FORMAT, "url": redact_url(package.origin)}).encode() + b"\n"
    old_path = f"{package.dist_info.name}/{direct_url.name}"
    new_path = f"{package.dist_info.name}/{ORIGIN_FILE}"
    rows = [row for row in package.record() if row.path != new_path]
    rows.append(RecordRow.of(new_path, hashlib.sha256(content).digest(), len(content)))
    # In this order, RECORD lists every file at every moment, so an uninstall never leaves one behind.
    _write_record(package, rows)
    with replacing(package.dist_info / ORIGIN_FILE) as file:
        file.write(content)
    direct_url.unlink()
    _write_record(package, [row for row in rows if row.path != old_path])


def _write_record(package: InstalledPackage, rows: Iterable[RecordRow]) -> None:
    # Replaced and not rewritten: uv links installed files to its cache.
    with replacing(package.dist_info / "RECORD") as file:
        file.write(format_record(rows))
