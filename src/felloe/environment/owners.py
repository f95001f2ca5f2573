"""Which package a file belongs to: a wheel, conda's, the system's, or just a folder."""

import glob
import os
import posixpath
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from urllib.parse import quote

import msgspec
from packaging.utils import canonicalize_name

from felloe.environment.packages import Kind, Package, SystemPackages, is_licence
from felloe.wheel.record import parse_record

# An SDK's files lie around a folder of one of these names, and not only in it.
_LIBRARY_FOLDERS = ("lib", "lib64", "bin")
_SHARED_PREFIXES = ("/", "/usr", "/usr/local", "/opt")
_NOT_AT_RUN_TIME = {"include", "doc", "docs", "man", "cmake", "pkgconfig", "site-packages", "__pycache__"}
# From a prefix to its packages: on Unix, with `--home`, on Windows, and with `--user` there.
_SITES = (
    "lib/py*/*-packages",
    "lib64/py*/*-packages",
    "lib/python",
    "[Ll]ib/site-packages",
    "Python*/site-packages",
)
DEEPEST_FOLDER = 4
MOST_FILES = 20_000


def wheel_package(root: str, dist_info: str, members: Iterable[str]) -> Package:
    """Return the package whose metadata is in `dist_info`, and whose `members` lie below `root`."""
    distribution, _, version = dist_info.removesuffix(".dist-info").rpartition("-")
    name = canonicalize_name(distribution)
    members = list(members)
    metadata = [path for path in members if path.startswith(f"{dist_info}/")]
    declared = [path for path in metadata if path.startswith(f"{dist_info}/licenses/") or is_licence(path)]
    licences = {}
    for path in declared or filter(is_licence, members):
        licence_name = path.removeprefix(f"{dist_info}/").removeprefix("licenses/")
        # A wheel's data is installed above its packages.
        parts = [part for part in licence_name.split("/") if part not in ("", "..")]
        licences["/".join(parts)] = _installed_path(root, path)
    return Package(
        kind=Kind.WHEEL,
        name=name,
        version=version,
        purl=f"pkg:pypi/{name}@{quote(version)}",
        root=root,
        files=tuple(_installed_path(root, path) for path in members),
        licences=licences,
    )


def _installed_path(root: str, member: str) -> str:
    """Return where a file lies that a RECORD in `root` lists, which it may do by an absolute path."""
    if os.path.isabs(member):
        return posixpath.normpath(member)
    path = posixpath.normpath(f"{root}/{member}")
    if member.startswith("../") and not root.endswith("-packages") and not os.path.lexists(path):
        # `pip install --target` records its packages as in lib/python, and then moves them to the top.
        return posixpath.normpath(f"{root}/lib/python/{member}")
    return path


class InstalledWheels:
    """The RECORD files in one folder, such as site-packages or an unpacked wheel."""

    def __init__(self, root: str, dist_infos: list[str]) -> None:
        self._root = root
        self._records = {name: _read(f"{root}/{name}/RECORD") for name in dist_infos}
        self._package = cache(self._read_package)

    def package_of(self, path: str) -> Package | None:
        """Return the wheel whose RECORD lists `path`."""
        folder, name = posixpath.split(path)
        encoded = os.fsencode(name)
        for dist_info, record in self._records.items():
            if encoded not in record:
                continue
            package = self._package(dist_info)
            for file in package.files:
                # The listed path may lead through a link, such as lib64.
                if file.endswith(f"/{name}") and _is_same_folder(posixpath.dirname(file), folder):
                    return package
        return None

    def _read_package(self, dist_info: str) -> Package:
        members = [row.path.replace("\\", "/") for row in parse_record(self._records[dist_info])]
        return wheel_package(self._root, dist_info, members)


def _is_same_folder(listed: str, real: str) -> bool:
    return listed == real or Path(os.path.realpath(listed)) == Path(real)


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


class _Link(msgspec.Struct):
    source: str = ""


class _Record(msgspec.Struct):
    """What felloe uses of a file in `conda-meta`."""

    name: str
    version: str = ""
    build: str = ""
    subdir: str = ""
    files: list[str] = []
    extracted_package_dir: str | None = None
    link: _Link | None = None


class CondaPrefix:
    """The records in one `conda-meta` folder."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._records = [file.read_bytes() for file in sorted(Path(root, "conda-meta").glob("*.json"))]

    def package_of(self, path: str) -> Package | None:
        """Return the package whose record lists `path`."""
        member = path.removeprefix(f"{self._root}/")
        file_name = os.fsencode(posixpath.basename(member))
        for content in self._records:
            if file_name not in content:
                continue
            try:
                record = msgspec.json.decode(content, type=_Record)
            except msgspec.DecodeError:
                continue
            members = [name.replace("\\", "/") for name in record.files]
            if member in members:
                return self._package(record, members)
        return None

    def _package(self, record: _Record, members: list[str]) -> Package:
        qualifiers = {"build": record.build, "subdir": record.subdir}
        query = "&".join(f"{key}={quote(value)}" for key, value in qualifiers.items() if value)
        installed = {member: f"{self._root}/{member}" for member in filter(is_licence, members)}
        return Package(
            kind=Kind.CONDA,
            name=record.name,
            version=record.version,
            purl=f"pkg:conda/{quote(record.name)}@{quote(record.version)}?{query}".removesuffix("?"),
            root=self._root,
            files=tuple(f"{self._root}/{member}" for member in members),
            licences=_cached_licences(record) or installed,
        )


def _cached_licences(record: _Record) -> dict[str, str]:
    """Return the licences that stay in conda's package cache, since they are not installed."""
    extracted = record.extracted_package_dir or (record.link and record.link.source)
    if not extracted:
        return {}
    folder = Path(extracted, "info", "licenses")
    files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
    return {file.relative_to(folder).as_posix(): file.as_posix() for file in files}


def folder_package(folder: str, sdk_root: str | None = None) -> Package:
    """Return the files in and around a folder of libraries, nearest first, up to MOST_FILES."""
    parent = posixpath.dirname(folder)
    root = folder
    if sdk_root:
        root = sdk_root
    elif posixpath.basename(folder) in _LIBRARY_FOLDERS and parent not in _SHARED_PREFIXES:
        root = parent
    files = _files_below(list(dict.fromkeys([folder, root])))
    beside = [path for path in files if posixpath.dirname(path) in (root, folder)]
    return Package(
        kind=Kind.FOLDER,
        name=posixpath.basename(root) or "root",
        root=root,
        files=tuple(files),
        licences={posixpath.basename(path): path for path in beside if is_licence(path)},
    )


def _files_below(tops: list[str]) -> list[str]:
    files: list[str] = []
    seen = set(tops)
    pending = deque((top, 0) for top in tops)
    while pending and len(files) < MOST_FILES:
        folder, depth = pending.popleft()
        try:
            items = sorted(os.scandir(folder), key=lambda item: item.name)
        except OSError:
            continue
        for item in items:
            path = f"{folder}/{item.name}"
            if not os.path.isdir(path):
                files.append(path)
            elif depth < DEEPEST_FOLDER and not (
                item.is_symlink() or path in seen or item.name in _NOT_AT_RUN_TIME
            ):
                pending.append((path, depth + 1))
    return files[:MOST_FILES]


class Owners:
    """Answers from the nearest record around a file, and then from the system's. Each is read once."""

    def __init__(self) -> None:
        self._known: dict[str, Package | None] = {}
        self._system = SystemPackages()
        self._records_in = cache(_records_in)
        self._sites_below = cache(_sites_below)
        self.folder_package = cache(folder_package)

    def add_wheel(self, root: str, dist_info: str, members: Iterable[str]) -> None:
        """Make known a wheel that is not unpacked, whose members are seen below `root`."""
        self._remember(wheel_package(root, dist_info, members))

    def package_of(self, path: str, *, may_run_tools: bool = True) -> Package | None:
        """Return the package that a record says `path` belongs to. `path` leads through no link."""
        if path not in self._known:
            package = self._from_records(path) or self._system.package_of(path, may_run_tools=may_run_tools)
            if package:
                self._remember(package)
                # With a merged /usr, a package's list may spell its paths otherwise.
                package = self._known.get(path.removeprefix("/usr")) or package
            self._known[path] = package
        return self._known[path]

    def _remember(self, package: Package) -> None:
        for path in package.files:
            self._known.setdefault(path, package)

    def _from_records(self, path: str) -> Package | None:
        for folder in self._folders_with_records(path):
            for records in self._records_in(folder):
                package = records.package_of(path)
                if package:
                    return package
        return None

    def _folders_with_records(self, path: str) -> Iterator[str]:
        """Yield the folders above a file, and then the site-packages of each that is a Python's prefix."""
        yield from _folders_above(path)
        for prefix in _folders_above(path):
            yield from self._sites_below(prefix)


def _sites_below(prefix: str) -> list[str]:
    """Return the folders of packages whose wheels install their data into `prefix`."""
    sites: dict[str, str] = {}
    if prefix != "/":
        for pattern in _SITES:
            for site in sorted(glob.glob(pattern, root_dir=prefix)):
                path = posixpath.join(prefix, Path(site).as_posix())
                sites.setdefault(os.path.realpath(path), path)
    return list(sites.values())


def _folders_above(path: str) -> Iterator[str]:
    folder = posixpath.dirname(path)
    while folder != path:
        yield folder
        path, folder = folder, posixpath.dirname(folder)


def _records_in(folder: str) -> list[InstalledWheels | CondaPrefix]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    records: list[InstalledWheels | CondaPrefix] = []
    dist_infos = sorted(name for name in names if name.endswith(".dist-info"))
    if dist_infos:
        records.append(InstalledWheels(folder, dist_infos))
    if "conda-meta" in names:
        records.append(CondaPrefix(folder))
    return records
