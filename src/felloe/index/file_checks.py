"""Checking one published file against what its page says of it."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from felloe.errors import FormatError
from felloe.findings import Finding, codes
from felloe.repository import AbsentError, IndexFile, RemoteIndex, size_of

# Without `deep`, a larger file on a server is not fetched for its hash.
LARGEST_FETCHED = 16 << 20
REPUBLISH = "publish or upload the site again"


@dataclass(frozen=True, slots=True)
class FileVerdict:
    """Holds what is wrong with a file, and whether its hash went unchecked."""

    findings: list[Finding]
    is_hash_unchecked: bool = False


def check_file(index: RemoteIndex, file: IndexFile, *, deep: bool) -> FileVerdict:
    """Check a file's link, size, hash, sidecar and metadata."""
    name, url = file.name.text, file.url
    findings = []
    if "+" in urlsplit(url).path.rpartition("/")[2]:
        message = "its link holds a +, which buckets read as a space"
        findings.append(codes.LINK_UNESCAPED.at(name, message, "write it as %2B"))
    try:
        size = size_of(index.fetcher, url)
    except FormatError as error:
        return FileVerdict([*findings, codes.INDEX_LINK_BROKEN.at(name, error.message, REPUBLISH)])
    may_fetch = deep or url.startswith("file:") or (size or 0) <= LARGEST_FETCHED
    if size is not None and file.size is not None and size != file.size:
        message = f"has {size} bytes, and its page says {file.size}"
        findings.append(codes.HASH_MISMATCH.at(name, message, REPUBLISH))
    elif file.digest and may_fetch:
        algorithm, listed = file.digest
        if index.measure(file, algorithm)[0] != listed:
            message = f"does not have the {algorithm} that its page lists"
            findings.append(codes.HASH_MISMATCH.at(name, message, REPUBLISH))
    try:
        findings += _check_metadata(index, file)
    except FormatError as error:
        findings.append(codes.INDEX_FILE_DAMAGED.at(name, error.message, REPUBLISH))
    return FileVerdict(findings, is_hash_unchecked=file.digest is not None and not may_fetch)


def _check_metadata(index: RemoteIndex, file: IndexFile) -> list[Finding]:
    findings = []
    if file.has_sidecar and file.name.wheel:
        problem = _sidecar_problem(index, file)
        if problem:
            findings.append(codes.INDEX_SIDECAR_BROKEN.at(file.name.text, problem, REPUBLISH))
    if file.name.is_installable:
        stated = index.metadata(file).requires_python
        if file.requires_python and _clauses(stated) != _clauses(file.requires_python):
            message = f"its Requires-Python is {stated!r}, and its page says {file.requires_python!r}"
            findings.append(codes.REQUIRES_PYTHON_MISMATCH.at(file.name.text, message, REPUBLISH))
    return findings


def _sidecar_problem(index: RemoteIndex, file: IndexFile) -> str | None:
    try:
        sidecar = index.sidecar(file)
    except AbsentError as error:
        return f"its page lists a metadata file, and {error.message}"
    except FormatError as error:
        return error.message
    inner, _ = index.inner_metadata(file)
    return None if sidecar == inner else "its metadata file differs from the wheel's METADATA"


def _clauses(specifiers: str) -> set[str]:
    return set(specifiers.replace(" ", "").split(","))
