"""Moving a command that needs the wheel's libraries. No fixed route leads from the scripts to those."""

from felloe.blob import BytesBlob
from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.platforms import InWheel, OnDisk
from felloe.wheel import PROGRAM, Entry, Plan

_LAUNCHER = """\
#!python
# Added by felloe. The program lies with the packages, from where it can find its libraries.
import os
import signal
import sys
from importlib.metadata import distribution

program = str(distribution({project!a}).locate_file({path!a}))
# Python ignores these two, which the program would inherit.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(program, [program, *sys.argv[1:]])
"""


def command_home(graph: BundleGraph, node: InWheel) -> str:
    """Return where one of the wheel's own binaries goes: where it is, unless it is such a command."""
    scripts = f"{node.plan.data_folder}/scripts/"
    if not node.path.startswith(scripts) or node.binary.role != "program":
        return node.path
    targets = [edge.target for edge in graph.edges[node] if edge.target]
    if any(isinstance(other, OnDisk) or graph.site.in_packages(other.location) for other in targets):
        return f"{node.plan.name.distribution}.scripts/{node.path.removeprefix(scripts)}"
    return node.path


def launchers(plan: Plan, graph: BundleGraph, layout: Layout) -> dict[str, Entry]:
    """Return a script for the old place of each command that has moved."""
    launchers = {}
    for node in graph.own():
        home = layout.paths[node]
        if home != node.path:
            script = _LAUNCHER.format(project=plan.name.distribution, path=home)
            launchers[node.path] = Entry(BytesBlob(script.encode()), PROGRAM, reason=f"starts {home}")
    return launchers
