"""A set of wheels under examination, with what the checks learn about it on the way."""

import posixpath
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from felloe.binary.symbol_names import Scope, lies_in
from felloe.errors import FormatError
from felloe.platforms import (
    Exports,
    ExtensionName,
    Installed,
    InstalledGraph,
    InWheel,
    Node,
    Python,
    parse_extension_name,
)
from felloe.verify.opened import Opened, opened_by
from felloe.verify.python_code import PythonCode
from felloe.wheel import Plan

if TYPE_CHECKING:
    from felloe.verify.requirements import Markers, Requirements

# Enough of a scope's names to tell its own library from one that has only a few inline functions of it.
_SAMPLE = 300


class WheelSet:
    """A load graph, and facts about its files that are read only when a check asks for them.

    `python` and `markers` are given for an installed environment, whose interpreter is known.
    """

    def __init__(
        self, graph: InstalledGraph, python: Python | None = None, markers: "Markers | None" = None
    ) -> None:
        self.graph = graph
        self.site = graph.site
        self.python = python
        self._markers = markers
        # The binaries that are judged. The others are context.
        self.judged: Sequence[Installed] = [node for node in graph.nodes if isinstance(node, InWheel)]
        # Why the symbols of these files could not be read.
        self.unreadable: dict[Node, str] = {}
        self._code: dict[str, PythonCode] = {}
        self._exports: dict[Node, Exports | None] = {}
        self._counts: dict[tuple[Node, Scope], int] = {}
        self._opened: dict[Installed, Opened] = {}
        self._library_names: dict[str, list[str]] = {}
        self._binaries: dict[str, list[Installed]] = {}
        for node in graph.nodes:
            self._binaries.setdefault(node.plan.dist_info, []).append(node)

    @cached_property
    def requirements(self) -> "Requirements":
        """What the wheels require of each other."""
        # Its parser is slow to import, and `bundle` seldom gets here.
        from felloe.verify.requirements import Requirements

        return Requirements(self.site, self._markers)

    def code(self, plan: Plan) -> PythonCode:
        """Return the Python sources of one wheel."""
        if plan.dist_info not in self._code:
            self._code[plan.dist_info] = PythonCode(plan)
        return self._code[plan.dist_info]

    def exports(self, node: Node) -> Exports | None:
        """Return what a binary defines, or None if that cannot be read."""
        if node not in self._exports:
            self._exports[node] = self.read_exports(node)
        return self._exports[node]

    def read_exports(self, node: Node) -> Exports | None:
        """Like `exports`, for a file that is asked once and need not be kept."""
        binder = self.graph.platform.binder()
        if node in self._exports or binder is None:
            return self._exports.get(node)
        try:
            return binder.read_exports(node.entry.blob, node.binary)
        except FormatError as error:
            self.unreadable[node] = error.message
            return None

    def count_in_scope(self, node: Node, scope: Scope) -> int:
        """Return how many names a library exports in a namespace or class, counting no more than a sample."""
        if (node, scope) not in self._counts:
            exports = self.exports(node)
            names = exports.names_containing(scope.needle) if exports else iter(())
            self._counts[node, scope] = sum(lies_in(name, scope) for name in islice(names, _SAMPLE))
        return self._counts[node, scope]

    def opened(self, node: Installed) -> Opened:
        """Return the libraries whose names a binary spells out."""
        if node not in self._opened:
            self._opened[node] = opened_by(self.graph, node)
        return self._opened[node]

    def extension_name(self, node: Node) -> ExtensionName | None:
        """Return what the file's name says if Python would take it for a module."""
        return parse_extension_name(node.name, self.graph.platform.target)

    def binaries_of(self, plan: Plan) -> Sequence[Installed]:
        """Return the libraries and programs of one wheel."""
        return self._binaries.get(plan.dist_info, ())

    def library_names(self, plan: Plan) -> list[str]:
        """Return the file names of a wheel's libraries, whether or not they were read."""
        if plan.dist_info not in self._library_names:
            names = (path.rpartition("/")[2] for path in plan.entries)
            self._library_names[plan.dist_info] = list(filter(self.graph.platform.is_library_name, names))
        return self._library_names[plan.dist_info]

    def is_command(self, location: str) -> bool:
        """Return whether a file is installed in the environment's folder of commands."""
        return posixpath.dirname(location) == posixpath.normpath(f"{self.site.packages}/../../../bin")
