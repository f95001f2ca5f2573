"""A package with the files that it ships, and the operating system's own: dpkg, rpm and apk."""

import os
import posixpath
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote

_LICENCE = re.compile(
    r"(?:.*[-_.])?(?:licen[cs]es?|copying|copyright|notice|eula)(?:[-_.].*)?", re.IGNORECASE
)
_SOURCE_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".c", ".cpp", ".cmake", ".json", ".dll", ".so")


class Kind(StrEnum):
    """Where the record of a package's files is kept. The values are purl types where there is one."""

    WHEEL = "pypi"
    CONDA = "conda"
    DEB = "deb"
    RPM = "rpm"
    APK = "apk"
    # Nothing records it: the files that lie together are taken for one package.
    FOLDER = "folder"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Package:
    """Paths are absolute, with forward slashes, and may lead through links."""

    kind: Kind
    name: str
    version: str = ""
    purl: str = ""
    # The folder that it was installed into, which other packages may share.
    root: str
    files: tuple[str, ...]
    # From the name that each licence file gets in a wheel to its path.
    licences: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def is_licence(path: str) -> bool:
    """Whether a file's name is that of a licence."""
    name = posixpath.basename(path)
    return _LICENCE.fullmatch(name) is not None and not name.endswith(_SOURCE_SUFFIXES) and ".so." not in name


_DPKG = Path("/var/lib/dpkg")
_SYSTEM_FOLDERS = ("/usr/", "/lib", "/opt/")


class SystemPackages:
    """Reads dpkg's database itself, since `dpkg -S` can take longer than a whole run."""

    def __init__(self) -> None:
        self._contents = cache(_dpkg_file)
        self._listing_folder = cache(self._listings_with_folder)

    def package_of(self, path: str, *, may_run_tools: bool = True) -> Package | None:
        """Return the package that installed `path`. Only dpkg answers without running a tool."""
        if not path.startswith(_SYSTEM_FOLDERS):
            return None
        package = self._from_dpkg(path)
        if package is None and may_run_tools:
            return rpm_package_of(path) or _apk_package_of(path)
        return package

    def _from_dpkg(self, path: str) -> Package | None:
        stem = re.split(r"[-_.\d]", posixpath.basename(path).lower())[0]
        likely = [listing for listing in self._listings if stem and listing.startswith(stem)]
        found = self._listing(likely, path) or self._listing(
            self._listing_folder(posixpath.dirname(path)), path
        )
        if not found:
            return None
        name = found[0].removesuffix(".list").partition(":")[0]
        files = os.fsdecode(self._contents(f"info/{found[0]}")).splitlines()
        # Packages of one source may share a documentation folder, through a link that lists no file.
        return _package(Kind.DEB, name, self._dpkg_version(name), files, [f"/usr/share/doc/{name}/copyright"])

    def _dpkg_version(self, name: str) -> str:
        status = self._contents("status")
        start = max(0, status.find(b"Package: %b\n" % name.encode()))
        stanza = re.compile(
            rb"^Package: %b\n(?:.+\n)*?Version: (.+)" % re.escape(name.encode()), re.MULTILINE
        )
        match = stanza.search(status, start)
        return match[1].decode() if match else ""

    @cached_property
    def _listings(self) -> list[str]:
        folder = _DPKG / "info"
        if not folder.is_dir():
            return []
        return sorted(name for name in os.listdir(folder) if name.endswith(".list"))

    def _listings_with_folder(self, folder: str) -> Sequence[str]:
        """A package lists the folders above its files too, which narrows the search for a whole tree."""
        if folder.count("/") <= 1:
            return self._listings
        return self._listing(self._listing_folder(posixpath.dirname(folder)), folder)

    def _listing(self, listings: Sequence[str], path: str) -> list[str]:
        # With a merged /usr, a package may list its files without that prefix.
        lines = {os.fsencode(f"\n{spelling}\n") for spelling in (path, path.removeprefix("/usr"))}
        found = []
        for name in listings:
            content = self._contents(f"info/{name}")
            if any(line in content for line in lines):
                found.append(name)
        return found


def rpm_package_of(path: str) -> Package | None:
    """Ask rpm which package installed `path`."""
    lines = _ask("rpm", "-qf", "--queryformat", "%{NAME} %{VERSION}-%{RELEASE}\n[%{FILENAMES}\n]", path)
    if not lines:
        return None
    name, version = lines[0].split()
    files = [line for line in lines if line.startswith("/")]
    licences = [file for file in files if file.startswith("/usr/share/licenses/")]
    return _package(Kind.RPM, name, version, files, licences)


def _apk_package_of(path: str) -> Package | None:
    match = re.search(r"owned by (.+)-([^-]+-r\d+)$", "".join(_ask("apk", "info", "--who-owns", path)))
    if match is None:
        return None
    listed = _ask("apk", "info", "--contents", match[1])[1:]
    return _package(Kind.APK, match[1], match[2], [f"/{line}" for line in listed if line], [])


def _package(kind: Kind, name: str, version: str, files: list[str], usual_licences: list[str]) -> Package:
    licences = list(filter(os.path.isfile, usual_licences)) or list(filter(is_licence, files))
    return Package(
        kind=kind,
        name=name,
        version=version,
        purl=f"pkg:{kind}/{_distribution()}/{quote(name)}@{quote(version, safe='')}",
        root="/",
        files=tuple(files),
        licences={posixpath.basename(path): path for path in licences},
    )


def _dpkg_file(name: str) -> bytes:
    try:
        return (_DPKG / name).read_bytes()
    except OSError:
        return b""


def _ask(*command: str) -> list[str]:
    """Return the lines that a tool prints, or none if it is absent or fails."""
    if not shutil.which(command[0]):
        return []
    import subprocess

    done = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape")
    return [] if done.returncode else done.stdout.splitlines()


@cache
def _distribution() -> str:
    import platform

    try:
        return quote(platform.freedesktop_os_release()["ID"])
    except OSError:
        return "linux"
