"""RECORD, the list of a package's files with their hashes and sizes: reading, writing and checking it."""

import binascii
import csv
import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from felloe.archive import DamageError
from felloe.blob import Blob
from felloe.findings import Finding, codes
from felloe.wheel.view import Wheel

# RECORD cannot list its own hash, and a signature of the old RECORD is void for a new one.
UNLISTED = ("RECORD", "RECORD.jws", "RECORD.p7s")
_OTHER_ALGORITHMS = {"sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_HINT = "`felloe retag` writes a true RECORD"


class RecordRow(NamedTuple):
    """One line of RECORD. The hash, such as `sha256=...`, and the size may be empty."""

    path: str
    hash: str = ""
    size: str = ""

    @classmethod
    def of(cls, path: str, sha256: bytes, size: int) -> Self:
        """Return the row for a file with that SHA-256 digest and that many bytes."""
        return cls(path, f"sha256={_encode(sha256)}", str(size))


def format_record(rows: Iterable[RecordRow]) -> bytes:
    """Return the content of a RECORD that holds `rows`. Its own row, which has no hash, is among them."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="surrogateescape")


def parse_record(content: bytes) -> list[RecordRow]:
    """Return the rows of a RECORD, or none if it is not CSV. A row with too few fields counts, as for pip."""
    # Importing any of installer imports zipfile and email too, and most commands never get here.
    from installer.records import InvalidRecordEntry, parse_record_file

    lines = io.StringIO(content.decode("utf-8-sig", "surrogateescape"), newline="")
    rows = []
    while True:
        try:
            for fields in parse_record_file(lines):
                rows.append(RecordRow(*fields))
        except InvalidRecordEntry as error:
            # The next round goes on after this line.
            irregular = list(error.elements)[:3]
            if irregular:
                rows.append(RecordRow(*irregular))
        except csv.Error:
            return []
        else:
            return rows


def read_record(dist_info: str | os.PathLike[str]) -> list[RecordRow]:
    """Return the rows of the RECORD in an installed .dist-info folder, or none if it cannot be read."""
    try:
        return parse_record(Path(dist_info, "RECORD").read_bytes())
    except OSError:
        return []


def check_record(wheel: Wheel) -> Iterator[Finding]:
    """Yield each way in which a wheel's RECORD is malformed or untrue. Damaged members are passed over."""
    own_path = f"{wheel.dist_info}/RECORD"
    if own_path not in wheel.members:
        yield codes.RECORD_MALFORMED.at(own_path, "the wheel has no RECORD", _HINT)
        return
    try:
        # Unlike `parse_record`, this forgives nothing.
        text = wheel.read(own_path).decode("utf-8-sig")
        rows = list(filter(None, csv.reader(io.StringIO(text, newline=""))))
    except (UnicodeDecodeError, csv.Error) as error:
        yield codes.RECORD_MALFORMED.at(own_path, f"it is not UTF-8 CSV: {error}", _HINT)
        return
    except DamageError:
        return
    unchecked = {f"{wheel.dist_info}/{name}" for name in UNLISTED}
    listed = set(unchecked)
    for row in rows:
        if len(row) != 3:
            message = f"the line {','.join(row)!r} has {len(row)} fields instead of 3"
            yield codes.RECORD_MALFORMED.at(own_path, message, _HINT)
            continue
        path, recorded, size = row
        path = path.replace("\\", "/")
        listed.add(path)
        member = wheel.members.get(path)
        if member is None and path.endswith("/"):
            yield codes.RECORD_LISTS_FOLDER.at(path, "RECORD lists this folder", _HINT)
        elif member is None:
            yield codes.RECORD_MISSING_FILE.at(path, "RECORD lists it, and the wheel lacks it", _HINT)
        elif path not in unchecked:
            try:
                problem = _mismatch(member, recorded, size)
            except DamageError:
                continue
            if problem:
                yield codes.RECORD_MISMATCH.at(path, problem, _HINT)
    for path in wheel.members:
        if path not in listed:
            yield codes.RECORD_UNLISTED_FILE.at(path, "RECORD does not list it", _HINT)


def _mismatch(blob: Blob, recorded: str, size: str) -> str | None:
    algorithm, _, value = recorded.partition("=")
    if algorithm == "sha256":
        actual = _encode(blob.sha256())
    elif algorithm in _OTHER_ALGORITHMS:
        digest = hashlib.new(algorithm)
        for chunk in blob.chunks():
            digest.update(chunk)
        actual = _encode(digest.digest())
    else:
        return f"RECORD gives the hash {recorded!r}, and it must be sha256 or stronger"
    if value.rstrip("=") != actual:
        return f"RECORD gives {recorded}, and its content is {algorithm}={actual}"
    if size and size != str(blob.size):
        return f"RECORD gives the size {size}, and it has {blob.size} bytes"
    return None


def _encode(digest: bytes) -> str:
    return binascii.b2a_base64(digest).translate(_URL_SAFE, b"=\n").decode()
