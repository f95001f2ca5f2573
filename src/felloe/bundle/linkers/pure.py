"""The linker of a wheel that is for any system."""

from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.linkers.linker import Linker
from felloe.errors import Error
from felloe.wheel import Plan


class PureLinker(Linker):
    """Has nothing to connect, so that one command can be run on all of a project's wheels."""

    def check_options(self) -> None:
        if self.options.tree or self.options.include:
            raise Error(
                "the wheel does not say which system it is for", "tag it first with `felloe retag --plat`"
            )

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
        return plan
