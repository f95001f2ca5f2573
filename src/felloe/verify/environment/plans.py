"""An installed package as the plan of the wheel that it came from. Nothing in it is imported."""

import base64
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from packaging.tags import parse_tag
from packaging.version import Version

from felloe.binary import read_binary
from felloe.blob import Blob, BytesBlob, Reader
from felloe.environment import InstalledPackage
from felloe.errors import Error
from felloe.findings import Place, codes
from felloe.platforms import Platform, Python, parse_extension_name
from felloe.verify.environment.editable import editable_files, package_files
from felloe.wheel import Entry, Plan, WheelName
from felloe.wheel.metadata import read_fields

_NEVER_LOADED = (".pyc", ".pyi", ".h", ".hpp", ".cuh")
_LIBRARY = re.compile(r"\.(?:so(?:\.\w+)*|dll|pyd|dylib)$", re.IGNORECASE)
_COMMAND = re.compile(r"(?:\.\./)+(?:bin|Scripts)/[^/]+$")
_BLOCK = 1 << 16
_GPU_CODE = (".cubin", ".fatbin", ".hsaco", ".co", ".kpack")


class _ReadAhead:
    """Reads a file in blocks, since its headers are walked in many small steps. An absent one is empty."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.size = os.path.getsize(path) if os.path.isfile(path) else 0
        self._start, self._block = 0, b""

    def read(self, offset: int, size: int) -> bytes:
        end = min(offset + size, self.size)
        if end <= offset:
            return b""
        if offset < self._start or end > self._start + len(self._block):
            try:
                with open(self._path, "rb", buffering=0) as file:
                    file.seek(offset)
                    self._start, self._block = offset, file.read(max(end - offset, _BLOCK))
            except OSError as error:
                raise Error(f"cannot read {self._path}: {error.strerror}", "check its permissions") from error
        return self._block[offset - self._start : end - self._start]


class _InstalledFile(Blob):
    """A file that is not looked at until it is read. Its hash is the one that RECORD gives."""

    __slots__ = ("_path", "_recorded")

    def __init__(self, path: str, recorded: str) -> None:
        self._path = path
        self._recorded = recorded

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.reader().size

    def reader(self) -> Reader:
        return _ReadAhead(self._path)

    def sha256(self) -> bytes:
        if re.fullmatch(r"sha256=[\w-]{43}", self._recorded, re.ASCII):
            return base64.urlsafe_b64decode(self._recorded.removeprefix("sha256=") + "=")
        return super().sha256()


def installed_plan(package: InstalledPackage, platform: Platform, python: Python, *, gpu_code: bool) -> Plan:
    """Return the plan of a package, in which each entry's `copied_from` is its place on disk.

    Its libraries and commands are read, and with `gpu_code` its loose files of GPU code too.
    """
    dist_info, findings = package.dist_info.name, []
    entries = _listed_entries(package)
    if not entries:
        message = "its files were not checked, since it has no RECORD"
        findings.append(
            codes.NOT_CHECKED.at(dist_info, message, "install it with pip or uv", severity="note")
        )
    metadata = "".join(f"Requires-Dist: {line}\n" for line in package.requires)
    entries[f"{dist_info}/METADATA"] = Entry(BytesBlob(metadata.encode("utf-8", "replace")))

    candidates = [path for path in entries if _LIBRARY.search(path) or _COMMAND.match(path)]
    if gpu_code:
        candidates += [path for path in entries if path.endswith(_GPU_CODE)]
    for path in _stale_builds(candidates, platform, python):
        candidates.remove(path)
        del entries[path]
    absent = []
    for path in candidates:
        if not os.path.isfile(entries[path].copied_from):
            del entries[path]
            absent += [path] if _LIBRARY.search(path) else []
            continue
        try:
            entries[path] = entries[path]._replace(binary=read_binary(entries[path].blob.reader()))
        except Error as error:
            message = f"it is not a valid binary: {error.message}"
            findings.append(codes.BINARY_MALFORMED.at(path, message, f"reinstall {package.project}"))
    if absent:
        message = "RECORD lists it and it is gone, as after uninstalling a package that shared the path"
        finding = codes.RECORD_MISSING_FILE.at("", message, f"reinstall {package.project}")
        findings.append(finding.about([Place(path) for path in absent]))
    return Plan(name=wheel_name(package), dist_info=dist_info, entries=entries, findings=tuple(findings))


def wheel_name(package: InstalledPackage) -> WheelName:
    """Return the name of the wheel that a package came from, as far as its WHEEL file tells."""
    try:
        lines = read_fields((package.dist_info / "WHEEL").read_bytes(), "Tag")
        tags = {tag for line in lines for tag in parse_tag(line)}
    except (OSError, ValueError):
        tags = set()
    # An editable install's tag says nothing of what its source tree holds.
    if package.is_editable or not tags:
        tags = set(parse_tag("py3-none-any"))
    return WheelName(
        distribution=package.project.replace("-", "_"),
        version=_labelled_version(package),
        pythons=tuple(sorted({tag.interpreter for tag in tags})),
        abis=tuple(sorted({tag.abi for tag in tags})),
        platforms=tuple(sorted({tag.platform for tag in tags})),
    )


def _labelled_version(package: InstalledPackage) -> Version:
    """Return a package's version, with the label that only its wheel's file name may have had."""
    try:
        origin = WheelName.parse(urlsplit(package.origin or "").path.rpartition("/")[2])
    except (Error, ValueError):
        return package.version
    is_its_wheel = origin.project == package.project and origin.version.public == str(package.version)
    return origin.version if is_its_wheel else package.version


def _listed_entries(package: InstalledPackage) -> dict[str, Entry]:
    root = os.path.realpath(package.dist_info.parent)
    places: dict[str, tuple[str, str]] = {}
    for path, *rest in package.record():
        if not path.endswith(_NEVER_LOADED) and "\0" not in path:
            places[path] = os.path.normpath(os.path.join(root, path)), "".join(rest[:1])
    unlisted: dict[str, str] = {}
    if package.is_editable:
        unlisted = editable_files(package.project, [Path(place) for place, _ in places.values()])
    elif not places:
        unlisted = _top_level_packages(package)
    for path, place in unlisted.items():
        if not path.endswith(_NEVER_LOADED):
            places.setdefault(path, (os.path.normpath(place), ""))
    return {
        path: Entry(_InstalledFile(place, recorded), origin=path, copied_from=place)
        for path, (place, recorded) in places.items()
    }


def _top_level_packages(package: InstalledPackage) -> dict[str, str]:
    """Return the files of a package that a distribution's installer, or `setup.py`, left without RECORD."""
    try:
        names = (package.dist_info / "top_level.txt").read_text("utf-8", "replace").split()
    except OSError:
        names = [package.project.replace("-", "_")]
    files: dict[str, str] = {}
    for name in filter(str.isidentifier, names):
        files |= package_files(package.dist_info.parent / name, name)
    return files


def _stale_builds(paths: list[str], platform: Platform, python: Python) -> list[str]:
    """Return the builds for other Pythons of the modules that have one for this Python."""
    modules: dict[tuple[str, str], dict[str, bool]] = {}
    for path in paths:
        folder, _, file_name = path.rpartition("/")
        name = parse_extension_name(file_name, platform.target)
        if name:
            modules.setdefault((folder, name.module), {})[path] = name.suits(python)
    stale = []
    for builds in modules.values():
        if any(builds.values()):
            stale += [path for path, suits in builds.items() if not suits]
    return stale
