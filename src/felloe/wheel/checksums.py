"""The files against which a library checks itself: its checksum or signature, which lies beside it."""

import posixpath
from collections.abc import Iterable, Iterator

from felloe.wheel.plan import Plan

# Those of libfipscheck, OpenSSL, GnuTLS and NSS. No download leaves one of these behind.
CERTAIN_SUFFIXES = (".hmac", ".chk")
SUFFIXES = (
    *CERTAIN_SUFFIXES,
    *(".asc", ".p7s", ".sig", ".sign", ".signature"),
    *(".checksum", ".cksum", ".crc", ".crc32", ".digest", ".hash", ".mac", ".sum"),
    *(".md5", ".md5sum", ".sha", ".sha1", ".sha1sum", ".sha256", ".sha256sum", ".sha384", ".sha512"),
    ".sha512sum",
)
# From the library's folder.
FOLDERS = ("", "fipscheck", "hmaccalc", ".hmac")


def checksum_names(library_name: str) -> Iterator[str]:
    """Yield the file names that a library's checksum may have, always in the same order."""
    stem, ending = posixpath.splitext(library_name)
    for suffix in SUFFIXES:
        yield f"{library_name}{suffix}"
        yield f".{library_name}{suffix}"
        # NSS replaces the library's suffix, as in libsoftokn3.chk. A version is no suffix.
        yield f"{library_name if ending[1:].isdigit() else stem}{suffix}"


def checksum_files(plan: Plan, paths: Iterable[str] | None = None) -> dict[str, list[str]]:
    """Return the checksum files of each binary, or each of `paths`, by their paths from its folder."""
    ignores_case = plan.target.system.ignores_case

    def key(path: str) -> str:
        return path.lower() if ignores_case else path

    present = {key(path): path for path in plan.entries if key(path).endswith(SUFFIXES)}
    if not present:
        return {}
    found: dict[str, list[str]] = {}
    for path in plan.host_binaries() if paths is None else paths:
        folder, name = posixpath.split(path)
        for checksum_name in dict.fromkeys(checksum_names(name)):
            for below in FOLDERS:
                stored = present.get(key(posixpath.join(folder, below, checksum_name)))
                if stored:
                    found.setdefault(path, []).append(stored[len(folder) :].lstrip("/"))
    return found
