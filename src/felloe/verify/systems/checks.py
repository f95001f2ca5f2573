"""The checks that differ from one operating system to the next."""

from collections.abc import Iterable
from typing import NamedTuple

from felloe.binary.jumps import Jump
from felloe.findings import Finding
from felloe.platforms import Edge, Installed, InstalledGraph, Node, Platform, relative_path
from felloe.wheel import Plan


class OffPath(NamedTuple):
    """What to say of a library that is in the set, where its needer does not look."""

    # Ends the finding's message.
    detail: str
    hint: str
    # Code in the set may lead the loader there at run time.
    may_be_found: bool = False


class SystemChecks:
    """What one system's loader and tags find wrong. On a system that felloe has no model of, nothing."""

    def __init__(self, platform: Platform) -> None:
        self.platform = platform

    def check_tags(self, plan: Plan) -> Iterable[Finding]:
        """Report what breaks the promise of the plan's platform tags."""
        return ()

    def check_headers(self, graph: InstalledGraph, node: Installed) -> Iterable[Finding]:
        """Report what in a binary's headers the loader would refuse, or what is unsafe."""
        return ()

    def check_edges(self, graph: InstalledGraph, node: Installed) -> Iterable[Finding]:
        """Report where the libraries that a binary finds are not those that it was linked against."""
        return ()

    def load_refusals(self, node: Node, *, is_opened: bool) -> Iterable[str]:
        """Yield why the loader refuses a library. `is_opened` means at run time, as by an import."""
        return ()

    def start_refusals(self, node: Node) -> Iterable[str]:
        """Yield why the loader refuses a program."""
        return ()

    def stray_jumps(self, node: Installed) -> Iterable[Jump]:
        """Yield the addresses that the loader calls in a binary, and at which that has no code."""
        return ()

    def explain_off_path(self, graph: InstalledGraph, edge: Edge) -> OffPath:
        """Describe an edge whose library is in the set, where its needer does not look."""
        assert edge.target is not None
        route = relative_path(edge.target.folder, edge.needer.folder)
        entries = ":".join(edge.needer.binary.search_path) or "empty"
        hint = f"run `felloe bundle`, or add {self.platform.search_path_entry(route)} to its search path"
        return OffPath(f" ({entries})", hint)
