"""Binding the symbols of a bundled wheel, so that a wrong library of the right name cannot pass.

Only the binaries for which bundling has answered a name are bound. A missing symbol is an error if one of
those answers is to blame. Any other was missing before, and something may well define it at run time.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.host_search import HostSearch
from felloe.errors import FormatError
from felloe.findings import Finding
from felloe.platforms import (
    Binder,
    Edge,
    Import,
    InProvider,
    Installed,
    InstalledGraph,
    InWheel,
    Node,
    OnDisk,
    Reason,
)
from felloe.verify.audience import Publisher
from felloe.verify.wheel_set import WheelSet

if TYPE_CHECKING:
    from felloe.verify.symbols import Missing

_SHORTEST_STEM = 3


def check_bound(
    installed: InstalledGraph,
    graph: BundleGraph,
    layout: Layout,
    search: HostSearch,
    skipped: Collection[str],
) -> list[Finding]:
    """Report the symbols that the new wheel's binaries lack, apart from the binaries at `skipped`."""
    binder = graph.platform.binder()
    if binder is None:
        return []
    result = WheelSet(installed, Publisher())
    binding = _Binding(result, graph, layout, search, binder)
    findings: list[Finding] = []
    for node, path in layout.paths.items():
        if path not in skipped:
            findings += binding.check(node)
    if not findings:
        return []
    # Most runs have nothing to judge.
    from felloe.verify.optional import soften_optional
    from felloe.verify.usage import Usage

    judged = soften_optional(findings, result, Usage(result, findings))
    return [finding for finding in judged if finding.severity != "note"]


class _Binding:
    """Compares what each binary of the graph gets in the new wheel with what it got on this machine."""

    def __init__(
        self, result: WheelSet, graph: BundleGraph, layout: Layout, search: HostSearch, binder: Binder
    ) -> None:
        self._result = result
        self._graph = graph
        self._search = search
        self._binder = binder
        self._loader = graph.platform.site_loader(graph.site)
        by_path = {node.path: node for node in result.judged}
        self._placed: dict[Node, Installed] = {}
        for node, path in layout.paths.items():
            if path in by_path:
                self._placed[node] = by_path[path]
        # On Windows, a DLL may have moved on to the folder of a module.
        copies = {node.entry.copied_from: node for node in result.judged}
        for copy in graph.copies():
            if copy.location in copies:
                self._placed.setdefault(copy, copies[copy.location])
        for provided in graph.provided():
            self._placed[provided] = result.site.binaries[provided.location]

    def check(self, node: Node) -> Iterator[Finding]:
        """Report the symbols that one of the graph's binaries lacks in the new wheel."""
        answered = [edge for edge in self._graph.edges[node] if self._was_answered(edge)]
        if not answered or node not in self._placed:
            return
        # A wheel to which nothing is added does without the readers of symbols.
        from felloe.verify.symbols import missing_symbols

        for missing in missing_symbols(self._result, self._placed[node]):
            if missing.cause is None:
                continue
            blamed = self._blamed(node, answered, missing)
            if blamed:
                yield replace(missing.finding, hint=self._hint(blamed))
            elif not node.entry.is_new or missing.cause.expected:
                yield replace(missing.finding, severity="warning")

    def _was_answered(self, edge: Edge) -> bool:
        """Whether a need gets a library that it did not find in the wheel as it was built."""
        if edge.reason is not Reason.NEEDED or edge.target not in self._placed:
            return False
        if not isinstance(edge.target, InWheel) or edge.target.entry.is_new:
            return True
        return self._loader.find(edge.name, self._graph.loaded[edge.needer]) is None

    def _blamed(self, node: Node, answered: list[Edge], missing: "Missing") -> Edge | None:
        """Return the need whose answer is the reason that some symbols are missing, if one is."""
        assert missing.cause is not None
        if missing.cause.defined_by or all(map(self._is_the_systems, missing.symbols)):
            return None
        expected = missing.cause.expected
        names = [symbol.name for symbol in missing.symbols]
        is_named = any(symbol.library for symbol in missing.symbols)
        unused = [edge for edge in answered if not self._supplies_any(node, edge)]
        for edge in answered:
            assert edge.target is not None
            is_expected = self._placed[edge.target] is expected
            loaded = self._by_loader(edge)
            if loaded and any(self._result.symbols.defines(loaded, name) for name in names):
                return edge
            if is_expected and is_named:
                return edge
            # Only where the binary never ran with this answer is a likeness of names enough.
            is_untried = loaded is None and not _lie_together(node, edge.target)
            is_likely = edge in unused or self._is_named_after(edge.target, names)
            if is_untried and (is_expected or (expected is None and is_likely)):
                return edge
        if unused == answered and expected is None:
            return unused[0]
        return None

    def _by_loader(self, edge: Edge) -> Node | None:
        loaded = self._search.by_loader(edge.name, self._graph.loaded[edge.needer])
        return loaded.node if loaded else None

    def _is_the_systems(self, symbol: Import) -> bool:
        return not symbol.library and self._binder.system_library_of(symbol.name) is not None

    def _is_named_after(self, library: Node, symbols: list[str]) -> bool:
        stem = self._graph.platform.library_stem(library.name).removeprefix("lib").lower()
        return len(stem) >= _SHORTEST_STEM and any(symbol.lower().startswith(stem) for symbol in symbols)

    def _supplies_any(self, node: Node, edge: Edge) -> bool:
        """Whether the answer to a need, or what that loads, defines a symbol that the needer imports."""
        assert edge.target is not None
        try:
            imports = self._binder.read_imports(node.entry.blob, node.binary)
        except FormatError:
            return True
        for library in self._graph.load_order([edge.target]):
            exports = self._result.symbols.exports(self._placed.get(library, library))
            if exports is None or any(symbol.name in exports for symbol in imports):
                return True
        return False

    def _hint(self, edge: Edge) -> str:
        assert edge.target is not None
        origin = edge.target.entry.copied_from or self._graph.label(edge.target)
        loaded = self._by_loader(edge)
        remedy = "pass --add-path with the folder of the one that it was linked against"
        if isinstance(edge.target, InProvider):
            remedy = "give --provided-by the release that it was linked against"
        elif loaded and loaded is not edge.target:
            remedy = f"the loader finds {loaded.location}, so pass --add-path {loaded.folder} first"
        return f"its {edge.name} is {origin}; {remedy}"


def _lie_together(needer: Node, library: Node) -> bool:
    """Whether two files of this machine share a folder, and so were most likely shipped together."""
    return isinstance(needer, OnDisk) and needer.folder == library.folder
