"""One package uses of another only what that one's `__all__` lists."""

import ast
import importlib
import re
from pathlib import Path

import pytest

import felloe

SOURCE = Path(felloe.__file__).parent
PACKAGES = sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
# Parsing these statements alone is far quicker than parsing each file.
_IMPORT = re.compile(r"^ *((?:from|import) felloe\.[^(\n]*(?:\([^)]*\))?)", re.MULTILINE)


def imported_names(source):
    """Yield the full name of everything that `source` imports from felloe's packages."""
    for statement in ast.parse("\n".join(_IMPORT.findall(source))).body:
        prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
        for alias in statement.names:
            yield prefix + alias.name


def is_public(full_name):
    """Whether each package on the way to `full_name` lists the next step."""
    _, *steps = full_name.split(".")
    for depth in range(1, len(steps)):
        if SOURCE.joinpath(*steps[:depth], "__init__.py").exists():
            package = importlib.import_module(".".join(["felloe", *steps[:depth]]))
            if steps[depth] not in getattr(package, "__all__", ()):
                return False
        elif steps[depth].startswith("_"):
            return False
    return True


def private_imports(source, own_package):
    return [
        name for name in imported_names(source) if name.split(".")[1] != own_package and not is_public(name)
    ]


def test_no_package_imports_a_private_name_of_another():
    found = {}
    for path in SOURCE.rglob("*.py"):
        relative = path.relative_to(SOURCE)
        private = private_imports(path.read_text(encoding="utf-8"), relative.parts[0])
        if private:
            found[str(relative)] = private
    assert found == {}


@pytest.mark.parametrize(
    "statement",
    [
        "from felloe.wheel.view import Wheel",
        "from felloe.wheel import view",
        "import felloe.wheel.view",
        "    from felloe.binary.elf.layout import (\n        ELF_MAGIC,\n    )",
        "from felloe.wheel.write import _UNFIT",
    ],
)
def test_each_way_to_import_a_private_name_is_seen(statement):
    assert len(private_imports(statement, "backend")) == 1


@pytest.mark.parametrize("package", PACKAGES)
def test_every_listed_name_exists(package):
    names = {}
    exec(f"from felloe.{package} import *", names)
    assert set(importlib.import_module(f"felloe.{package}").__all__) <= names.keys()
