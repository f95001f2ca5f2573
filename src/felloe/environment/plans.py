"""An installed package, editable or not, as the plan of the wheel that it came from. Nothing in it is run."""

import ast
import base64
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from packaging.tags import parse_tag

from felloe.binary import read_binary
from felloe.blob import Blob, BytesBlob, FileBlob, Reader
from felloe.environment.installed import InstalledPackage
from felloe.errors import Error, FormatError
from felloe.findings import Finding, Place, codes
from felloe.sdk import is_library_name
from felloe.wheel import Entry, Plan, WheelName

_NEVER_LOADED = (".pyc", ".pyi", ".h", ".hpp", ".cuh")
_NEVER_BINARY = (*_NEVER_LOADED, ".py", ".txt", ".json", ".cmake")
_COMMAND = re.compile(r"(?:\.\./)+(?:bin|Scripts)/[^/]+$")
_BLOCK = 1 << 16
_GPU_CODE = (".cubin", ".fatbin", ".hsaco", ".co", ".kpack")

# Takes the paths of a package's binaries, and gives the builds among them that are for other Pythons.
FindStale = Callable[[list[str]], list[str]]

MOST_FILES = 200_000
_NOT_PACKAGES = ("build", "dist", "__pycache__", "node_modules")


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

    def is_as_recorded(self) -> bool:
        """Return whether the file on disk has the hash that RECORD gives. It costs a reading of the file."""
        return self.sha256() == super().sha256()


def is_as_installed(entry: Entry) -> bool:
    """Return whether a file of an installed package is still what its installer wrote, as far as is known."""
    return not isinstance(entry.blob, _InstalledFile) or entry.blob.is_as_recorded()


def installed_plan(package: InstalledPackage, find_stale: FindStale, *, gpu_code: bool) -> Plan:
    """Return the plan of a package, in which each entry's `copied_from` is its place on disk.

    Its libraries and commands are read, and with `gpu_code` its loose files of GPU code too.
    The files that `find_stale` picks are left out.
    """
    dist_info = package.dist_info.name
    findings: list[Finding] = []
    entries = _listed_entries(package)
    if not entries:
        message = "its files were not checked, since it has no RECORD"
        hint = "install it with pip or uv"
        findings.append(codes.NOT_CHECKED.at(dist_info, message, hint, severity="note"))
    metadata = "".join(f"Requires-Dist: {line}\n" for line in package.requires)
    entries[f"{dist_info}/METADATA"] = Entry(BytesBlob(metadata.encode("utf-8", "replace")))

    candidates = [path for path in entries if is_library_name(path) or _COMMAND.match(path)]
    if gpu_code:
        candidates += [path for path in entries if path.endswith(_GPU_CODE)]
    for path in find_stale(candidates):
        candidates.remove(path)
        del entries[path]
    absent = []
    hint = f"reinstall {package.project}"
    for path in candidates:
        entry = entries[path]
        if not os.path.isfile(entry.copied_from):
            del entries[path]
            if is_library_name(path):
                absent.append(Place(path))
            continue
        try:
            entries[path] = entry._replace(binary=read_binary(entry.blob.reader()))
        except Error as error:
            message = f"it is not a valid binary: {error.message}"
            findings.append(codes.BINARY_MALFORMED.at(path, message, hint))
    if absent:
        message = "RECORD lists it and it is gone, as after uninstalling a package that shared the path"
        findings.append(codes.RECORD_MISSING_FILE.at("", message, hint).about(absent))
    return Plan(name=wheel_name(package), dist_info=dist_info, entries=entries, findings=tuple(findings))


def whole_plans(
    packages: Sequence[InstalledPackage], *, changeable: Sequence[InstalledPackage] | None = None
) -> list[Plan]:
    """Return the plan of each package, with every file that RECORD lists and every binary read.

    Unlike `installed_plan`, it is exact about sizes, so it looks at each file. A link to another file of the
    environment is left out. Of the `changeable` packages, so is what belongs to another package or place too.
    """
    places = {package.project: _places_of(package) for package in packages}
    owners = Counter(place for files in places.values() for place in files.values())
    plans = []
    for package in packages:
        files = {}
        for path, place in places[package.project].items():
            is_alias = os.path.islink(place) and os.path.realpath(place) in owners
            if not is_alias and os.path.isfile(place):
                files[path] = place
        if changeable is not None and package in changeable:
            site = os.path.realpath(package.dist_info.parent)
            for path, place in list(files.items()):
                if owners[place] > 1 or place != os.path.normpath(os.path.join(site, path)):
                    del files[path]
        plans.append(plan_of_files(wheel_name(package), package.dist_info.name, files))
    return plans


def plan_of_files(name: WheelName, dist_info: str, files: Mapping[str, str]) -> Plan:
    """Return a plan of files on disk, which are given by their paths in it.

    A damaged binary counts as data.
    """
    entries = {}
    for path, place in files.items():
        blob, binary = FileBlob(Path(place)), None
        if not path.endswith(_NEVER_BINARY) and os.access(place, os.R_OK):
            with suppress(FormatError):
                binary = read_binary(blob)
        entries[path] = Entry(blob, binary=binary, origin=path, copied_from=place)
    return Plan(name=name, dist_info=dist_info, entries=entries)


def _places_of(package: InstalledPackage) -> dict[str, str]:
    """Return where each of a package's files lies, with the links among its folders followed."""
    site = os.path.realpath(package.dist_info.parent)
    paths = [row.path for row in package.record() if "\0" not in row.path]
    real_folder = cache(os.path.realpath)
    places = {}
    for path in paths or _top_level_packages(package):
        folder, name = os.path.split(os.path.normpath(os.path.join(site, path)))
        places[path] = os.path.join(real_folder(folder), name)
    return places


def wheel_name(package: InstalledPackage) -> WheelName:
    """Return the name of the wheel that a package came from, as far as its WHEEL file tells."""
    tags = package.tags()
    # An editable install's tag says nothing of what its source tree holds.
    if package.is_editable or not tags:
        tags = set(parse_tag("py3-none-any"))
    return WheelName(
        distribution=package.project.replace("-", "_"),
        version=package.labelled_version(),
        pythons=tuple(sorted({tag.interpreter for tag in tags})),
        abis=tuple(sorted({tag.abi for tag in tags})),
        platforms=tuple(sorted({tag.platform for tag in tags})),
    )


def _listed_entries(package: InstalledPackage) -> dict[str, Entry]:
    root = os.path.realpath(package.dist_info.parent)
    places: dict[str, tuple[str, str]] = {}
    for row in package.record():
        if not row.path.endswith(_NEVER_LOADED) and "\0" not in row.path:
            places[row.path] = os.path.normpath(os.path.join(root, row.path)), row.hash
    unlisted: dict[str, str] = {}
    if package.is_editable:
        unlisted = editable_files(package.project, [Path(place) for place, _ in places.values()])
    elif not places:
        unlisted = _top_level_packages(package)
    for path, place in unlisted.items():
        if not path.endswith(_NEVER_LOADED):
            places.setdefault(path, (os.path.normpath(place), ""))
    entries = {}
    for path, (place, recorded) in places.items():
        entries[path] = Entry(_InstalledFile(place, recorded), origin=path, copied_from=place)
    return entries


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


def editable_files(project: str, installed: Iterable[Path]) -> dict[str, str]:
    """Return where each file of an editable install lies, by the path that it would have in a wheel.

    `installed` are the files that its RECORD lists.
    """
    files: dict[str, str] = {}
    for file in installed:
        if file.suffix == ".pth":
            for folder in _pth_folders(file):
                files |= _top_level_files(folder, project)
        elif file.suffix == ".py" and "editable" in file.name:
            files |= _hook_files(file)
    return files


def package_files(folder: Path, package: str) -> dict[str, str]:
    """Return the files below a package's folder, by their paths from the top of the import path."""
    files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _may_hold_code(Path(parent, name)))
        relative = Path(package.replace(".", "/"), os.path.relpath(parent, folder))
        for name in names:
            files[(relative / name).as_posix()] = os.path.join(parent, name)
        if len(files) > MOST_FILES:
            raise Error(f"{folder} holds over {MOST_FILES} files", "install that package as a wheel")
    return files


def _may_hold_code(folder: Path) -> bool:
    if folder.name in _NOT_PACKAGES or (folder.name.startswith(".") and folder.name != ".libs"):
        return False
    return not (folder / "pyvenv.cfg").exists()


def _pth_folders(file: Path) -> Iterator[Path]:
    try:
        lines = file.read_bytes().splitlines()
    except OSError:
        return
    for line in lines:
        if line.strip() and not line.startswith((b"#", b"import ", b"import\t")):
            folder = file.parent / os.fsdecode(line.rstrip())
            if folder.is_dir():
                yield folder


def _top_level_files(folder: Path, project: str) -> dict[str, str]:
    """Return the files of the packages and modules in a folder of the import path."""
    files: dict[str, str] = {}
    for child in sorted(folder.iterdir()):
        # A source tree also holds build folders and other projects, which no import reaches.
        is_package = (child / "__init__.py").exists() or child.name.lower() in project.split("-")
        if child.is_dir() and child.name.isidentifier() and (is_package or folder.name == "src"):
            files |= package_files(child, child.name)
        elif child.is_file() and child.name != "setup.py":
            files[child.name] = str(child)
    return files


def _hook_files(file: Path) -> dict[str, str]:
    """Return the files that an import hook maps modules to."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return {}
    files: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            # setuptools and scikit-build-core write a table from module to path.
            for key, value in zip(node.keys, node.values, strict=True):
                files |= _mapped_files(_text(key), _text(value))
        elif isinstance(node, ast.Call):
            texts = [_text(argument) for argument in node.args]
            # The `editables` package, which hatchling and pdm use, writes one call for each module.
            if len(texts) == 2:
                files |= _mapped_files(*texts)
            for text in filter(os.path.isabs, texts):
                files |= _meson_files(Path(text))
    return files


def _text(node: ast.AST | None) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and "\0" not in node.value:
        return node.value
    return ""


def _mapped_files(module: str, place: str) -> dict[str, str]:
    if not os.path.isabs(place) or not all(part.isidentifier() for part in module.split(".")):
        return {}
    path = Path(place)
    if path.name == "__init__.py":
        path = path.parent
    if path.is_dir():
        return package_files(path, module)
    # A single module may be given without its suffix.
    parent = Path(*module.split(".")[:-1])
    siblings = path.parent.glob(f"{module.rpartition('.')[2]}.*")
    return {(parent / sibling.name).as_posix(): str(sibling) for sibling in siblings}


def _meson_files(build_folder: Path) -> dict[str, str]:
    """Return what meson-python would install from a build folder."""
    files = {}
    try:
        install_plan = json.loads((build_folder / "meson-info/intro-install_plan.json").read_bytes())
        for group in install_plan.values():
            for source, details in group.items():
                scheme, _, path = details["destination"].partition("/")
                if scheme in ("{py_platlib}", "{py_purelib}"):
                    files[path] = source
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
    return files
