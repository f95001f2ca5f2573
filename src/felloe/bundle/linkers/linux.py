"""Editing Linux binaries so that each, loaded alone, finds its libraries in the wheel."""

import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path

from felloe.binary import Elf
from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.linkers.commands import command_home, launchers
from felloe.bundle.linkers.linker import Linker
from felloe.bundle.linkers.preloading import opened_by_python, preload_for_python
from felloe.bundle.linkers.rpaths import rewire
from felloe.bundle.naming import Names, hashed_names, own_names
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.platforms import InWheel, Node
from felloe.wheel import Entry, Plan


class LinuxLinker(Linker):
    """Gives ordinary libraries hashed names, and every binary an RPATH that leads to its own."""

    def choose_names(self, graph: BundleGraph) -> Names:
        return hashed_names(graph, self.settings, own_names(graph))

    def choose_path(self, graph: BundleGraph, node: InWheel) -> str:
        return command_home(graph, node)

    def strip(self, plan: Plan, paths: Iterable[str], spool: Path) -> Plan:
        # It imports subprocess, which most runs can do without.
        from felloe.bundle.linkers.stripping import stripped

        return stripped(plan, paths, spool)

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
        plan = plan.with_entries(launchers(plan, graph, layout))
        plan = plan.with_new_entries(self._aliases(plan, graph, layout))
        rewired = rewire(plan, graph, layout, self.options)
        if not self.options.peer_rules.may_edit_elf:
            _check_unedited(plan, rewired)
        plan = rewired
        return preload_for_python(plan, graph, layout, self.settings.namespaces)

    def overridable_in_providers(self, graph: BundleGraph, provided: Sequence[Node]) -> set[Node]:
        if self.options.runpath:
            return set()
        users = [
            node for node in provided if isinstance(node.binary, Elf) and node.binary.runpath is not None
        ]
        return {edge.target for user in users for edge in graph.edges[user] if edge.target}

    def check_provided(self, graph: BundleGraph, provided: Sequence[Node]) -> Iterable[Finding]:
        # A library that was loaded by its path answers only to its SONAME.
        for node in provided:
            if node.binary.soname != node.name:
                message = (
                    "its SONAME is not its file name, so it is found only when both wheels are under one root"
                )
                hint = "make the two agree in that wheel"
                yield codes.NO_PRELOADER.at(graph.label(node), message, hint)

    def _aliases(self, plan: Plan, graph: BundleGraph, layout: Layout) -> dict[str, Entry]:
        """Return a file for each name by which a library is opened, and which is not its own."""
        aliases = {}
        for by_name in (opened_by_python(graph), *map(graph.opens, graph.edges)):
            for name, node in by_name.items():
                if node not in layout.paths:
                    continue
                real_path = layout.paths[node]
                path = posixpath.join(posixpath.dirname(real_path), name)
                if path not in plan.entries:
                    aliases[path] = self.platform.alias(plan.entries[real_path], real_path, path)
        return aliases


def _check_unedited(before: Plan, after: Plan) -> None:
    for path, entry in before.entries.items():
        if path in after.entries and after.entries[path].blob is not entry.blob:
            hint = "leave out --patcher and AUDITWHEEL_PATCHER"
            raise Error(f"{path} must be edited, and the patcher is `none`", hint)
