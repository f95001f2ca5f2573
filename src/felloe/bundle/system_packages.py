"""Which of the operating system's packages a file came from."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

_DPKG = Path("/var/lib/dpkg")


class SystemPackage(NamedTuple):
    kind: str
    name: str
    version: str

    @property
    def purl(self) -> str:
        return f"pkg:{self.kind}/{_distribution()}/{quote(self.name)}@{quote(self.version, safe='')}"

    @property
    def licence(self) -> Path:
        return Path("/usr/share/doc", self.name, "copyright")


def package_of_file(path: str) -> SystemPackage | None:
    if not path.startswith(("/usr/", "/lib", "/opt/")):
        return None
    return _from_dpkg(path) or _from_rpm(path) or _from_apk(path)


def _from_dpkg(path: str) -> SystemPackage | None:
    """Reads the database itself, likely packages first: `dpkg -S` can take longer than the whole run."""
    stem = re.split(r"[-_.\d]", os.path.basename(path).lower())[0]
    # With a merged /usr, a package may list its files without that prefix.
    lines = [os.fsencode(f"\n{spelling}\n") for spelling in (path, path.removeprefix("/usr"))]
    for listing in sorted(_dpkg_listings(), key=lambda name: not name.startswith(stem)):
        content = _dpkg_file(f"info/{listing}")
        if any(line in content for line in lines):
            name = listing.removesuffix(".list").partition(":")[0]
            stanza = rb"^Package: %b\n(?:.+\n)*?Version: (.+)" % re.escape(name.encode())
            status = _dpkg_file("status")
            match = re.compile(stanza, re.MULTILINE).search(
                status, max(0, status.find(b"Package: %b\n" % name.encode()))
            )
            return SystemPackage("deb", name, match[1].decode() if match else "")
    return None


@cache
def _dpkg_listings() -> list[str]:
    folder = _DPKG / "info"
    return sorted(name for name in os.listdir(folder) if name.endswith(".list")) if folder.is_dir() else []


@cache
def _dpkg_file(name: str) -> bytes:
    try:
        return (_DPKG / name).read_bytes()
    except OSError:
        return b""


def _from_rpm(path: str) -> SystemPackage | None:
    answer = _ask("rpm", "-qf", "--queryformat", "%{NAME} %{VERSION}-%{RELEASE}\n", path).split()
    return SystemPackage("rpm", *answer[:2]) if answer else None


def _from_apk(path: str) -> SystemPackage | None:
    match = re.search(r"owned by (.+)-([^-]+-r\d+)$", _ask("apk", "info", "--who-owns", path).strip())
    return SystemPackage("apk", match[1], match[2]) if match else None


def _ask(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return "" if done.returncode else done.stdout


@cache
def _distribution() -> str:
    import platform

    try:
        return quote(platform.freedesktop_os_release()["ID"])
    except OSError:
        return "linux"
