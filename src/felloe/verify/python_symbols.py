"""Which CPythons export each symbol, for the binaries of a wheel whose interpreter is not at hand."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from felloe.binary import System
from felloe.platforms import Installed, InstalledGraph, Python, Source, parse_extension_name

_TABLE = Path(__file__).with_name("python_symbols.txt")
_DEBUG_BUILD = re.compile(r"(?:cp|cpython-)3\d+t?d")
_PYTHON_VERSION = re.compile(r"3[._]?\d")
_OF_OTHER_INTERPRETERS = ("HPy", "GraalPy", "PyPy")


@dataclass(frozen=True, slots=True)
class PythonSymbols:
    """What the CPythons export that may load one binary. With none, any name may be the interpreter's."""

    pythons: Sequence[Python] = ()
    # Each of them will load the file. Otherwise code may pick it for only one.
    serves_all: bool = True

    @classmethod
    def for_binary(cls, graph: InstalledGraph, node: Installed, served: Sequence[Python]) -> Self:
        """Return the symbols for a binary whose wheel may be installed for the `served` Pythons."""
        abis = node.plan.name.abis
        # A Windows module was linked against its Python's DLL, and a program brings a Python of its own.
        if graph.platform.target.system is System.WINDOWS or node.binary.role != "library":
            return cls()
        has_libpython = any(edge.source is Source.INTERPRETER for edge in graph.edges[node])
        if graph.interpreter_files or has_libpython or any(map(_DEBUG_BUILD.search, (node.name, *abis))):
            return cls()
        name = parse_extension_name(node.name, graph.platform.target)
        # The check of the stable ABI is stricter.
        if "abi3" in abis and len(served) > 1 and not (name and name.python):
            return cls()
        pythons = [python for python in served if name is None or name.suits(python)]
        listed = [python for python in pythons if python in _read_table()[0]]
        is_module = name is not None and (name.is_marked or not name.module.startswith("lib"))
        serves_all = is_module and not _PYTHON_VERSION.search(node.path)
        return cls(listed, serves_all)

    def lacking(self, symbol: str) -> list[Python]:
        """Return the Pythons under which the binary fails for want of a symbol that is named as theirs."""
        if not self.pythons or symbol.startswith(_OF_OTHER_INTERPRETERS):
            return []
        exporters = exporters_of(symbol)
        lacking = [python for python in self.pythons if python not in exporters]
        return lacking if self.serves_all or len(lacking) == len(self.pythons) else []


def exporters_of(symbol: str) -> Sequence[Python]:
    """Return the CPythons that export a symbol, oldest first."""
    return _read_table()[1].get(symbol, ())


@cache
def _read_table() -> tuple[list[Python], dict[str, list[Python]]]:
    """Return the Pythons that the table knows, and those that export each symbol."""
    groups: list[list[Python]] = []
    exporters = {}
    for line in _TABLE.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            versions = re.findall(r"3\.(\d+)(t?)", line)
            groups.append([Python("cp", int(minor), bool(threading)) for minor, threading in versions])
        elif not line.startswith("#"):
            exporters.update(dict.fromkeys(line.split(), groups[-1]))
    return max(groups, key=len), exporters
