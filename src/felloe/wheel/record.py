"""RECORD: the list of a wheel's files with their hashes and sizes."""

import binascii
import csv
import hashlib
import io
from collections.abc import Iterable, Iterator

from felloe.blob import Blob
from felloe.findings import Finding, codes
from felloe.wheel.view import Wheel

# RECORD cannot list its own hash, and a signature of the old RECORD is void for a new one.
UNLISTED = ("RECORD", "RECORD.jws", "RECORD.p7s")
_OTHER_ALGORITHMS = {"sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_HINT = "`felloe retag` writes a true RECORD"


def format_record(files: Iterable[tuple[str, bytes, int]], own_path: str) -> bytes:
    """`files` are (path, SHA-256, size)."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows((path, f"sha256={_encode(sha256)}", size) for path, sha256, size in files)
    writer.writerow((own_path, "", ""))
    return text.getvalue().encode()


def check_record(wheel: Wheel, damaged: frozenset[str] = frozenset()) -> Iterator[Finding]:
    own_path = f"{wheel.dist_info}/RECORD"
    if own_path not in wheel.members:
        yield codes.RECORD_MALFORMED.at(own_path, "the wheel has no RECORD", _HINT)
        return
    if own_path in damaged:
        return
    try:
        rows = [
            row
            for row in csv.reader(io.StringIO(wheel.read(own_path).decode("utf-8-sig"), newline=""))
            if row
        ]
    except (UnicodeDecodeError, csv.Error) as error:
        yield codes.RECORD_MALFORMED.at(own_path, f"it is not UTF-8 CSV: {error}", _HINT)
        return
    unchecked = {f"{wheel.dist_info}/{name}" for name in UNLISTED} | damaged
    listed = set(unchecked)
    for row in rows:
        if len(row) != 3:
            message = f"the line {','.join(row)!r} has {len(row)} fields instead of 3"
            yield codes.RECORD_MALFORMED.at(own_path, message, _HINT)
            continue
        path, recorded, size = row
        path = path if path in wheel.members else path.replace("\\", "/")
        listed.add(path)
        member = wheel.members.get(path)
        if member is None and path.endswith("/"):
            yield codes.RECORD_LISTS_FOLDER.at(path, "RECORD lists this folder", _HINT)
        elif member is None:
            yield codes.RECORD_MISSING_FILE.at(path, "RECORD lists it, and the wheel lacks it", _HINT)
        elif path not in unchecked and (problem := _mismatch(member, recorded, size)):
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
