"""Finding the files of a package that RECORD does not list, as for an editable install.

Import hooks are read as syntax trees, and never run.
"""

import ast
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from felloe.errors import Error

MOST_FILES = 200_000
_NOT_PACKAGES = ("build", "dist", "__pycache__", "node_modules")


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
