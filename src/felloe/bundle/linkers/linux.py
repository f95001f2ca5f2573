"""Editing Linux binaries so that each, loaded alone, finds its libraries in the wheel."""

import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path

from felloe.blob import BytesBlob
from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.linkers.linker import Linker
from felloe.bundle.linkers.preloading import preload_for_python
from felloe.bundle.linkers.rpaths import rewire
from felloe.bundle.naming import Names, hashed_names, own_names
from felloe.findings import Finding
from felloe.platforms import InWheel, Node, OnDisk
from felloe.wheel import PROGRAM, Entry, Plan

_LAUNCHER = """\
#!python
# Added by felloe. The program lies with the packages, from where it can find its libraries.
import os
import sys
from importlib.metadata import distribution

program = str(distribution({project!a}).locate_file({path!a}))
os.execv(program, [program, *sys.argv[1:]])
"""


class LinuxLinker(Linker):
    """Gives ordinary libraries hashed names, and every binary an RPATH that leads to its own."""

    def choose_names(self, graph: BundleGraph) -> Names:
        return hashed_names(graph, self.settings, own_names(graph))

    def choose_path(self, graph: BundleGraph, node: InWheel) -> str:
        """Move a command that needs the wheel's libraries. No fixed route leads from the scripts to those."""
        scripts = f"{node.plan.data_folder}/scripts/"
        if not node.path.startswith(scripts) or node.binary.role != "program":
            return node.path
        targets = [edge.target for edge in graph.edges[node] if edge.target]
        if any(isinstance(other, OnDisk) or graph.site.in_packages(other.location) for other in targets):
            return f"{node.plan.name.distribution}.scripts/{node.path.removeprefix(scripts)}"
        return node.path

    def strip(self, plan: Plan, paths: Iterable[str], spool: Path) -> Plan:
        # It imports subprocess, which most runs can do without.
        from felloe.bundle.linkers.stripping import stripped

        return stripped(plan, paths, spool)

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
        plan = plan.with_entries(_launchers(plan, graph, layout))
        plan = plan.with_new_entries(self._aliases(plan, graph, layout))
        plan = rewire(plan, graph, layout, self.options)
        return preload_for_python(plan, graph, layout, self.settings.namespaces)

    def check_provided(self, graph: BundleGraph, provided: Sequence[Node]) -> Iterable[Finding]:
        # A library that was loaded by its path answers only to its SONAME.
        for node in provided:
            if node.binary.soname != node.name:
                message = (
                    "its SONAME is not its file name, so it is found only when both wheels are under one root"
                )
                hint = "make the two agree in that wheel"
                yield Finding("no-preloader", "warning", graph.label(node), message, hint)

    def _aliases(self, plan: Plan, graph: BundleGraph, layout: Layout) -> dict[str, Entry]:
        """Return a file for each name by which a library is opened, and which is not its own."""
        aliases = {}
        for by_name in (graph.included, *map(graph.opens, graph.edges)):
            for name, node in by_name.items():
                if node not in layout.paths:
                    continue
                real_path = layout.paths[node]
                path = posixpath.join(posixpath.dirname(real_path), name)
                if path not in plan.entries:
                    aliases[path] = self.platform.alias(plan.entries[real_path], real_path, path)
        return aliases


def _launchers(plan: Plan, graph: BundleGraph, layout: Layout) -> dict[str, Entry]:
    """Return a script for the old place of each command that has moved."""
    launchers = {}
    for node in graph.own():
        home = layout.paths[node]
        if home != node.path:
            script = _LAUNCHER.format(project=plan.name.distribution, path=home)
            launchers[node.path] = Entry(BytesBlob(script.encode()), PROGRAM, reason=f"starts {home}")
    return launchers
