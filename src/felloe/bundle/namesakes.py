"""Choosing between a library of the wheel and a file of this machine that has the same name."""

from enum import Enum, auto
from typing import NamedTuple

from felloe.binary.builds import is_same_build
from felloe.errors import FormatError
from felloe.platforms import Installed, Loaded, Node, Platform, PythonCode, Site
from felloe.verify.symbol_tables import SymbolTables
from felloe.wheel import Plan


class Route(Enum):
    """What leads a binary to a file of this machine."""

    SEARCH_PATH = auto()
    ENVIRONMENT = auto()
    SYSTEM = auto()
    # `--add-path` or `--sdk`, of which the loader knows nothing.
    FLAG = auto()


class Rival(NamedTuple):
    """A file of this machine that has the name of one of the wheel's."""

    found: Loaded
    route: Route


class Choice(NamedTuple):
    """Which of the two a binary gets."""

    takes_rival: bool
    # The two differ, and either would load, so the wheel's author should know.
    is_doubtful: bool = False


class Namesakes:
    """Judges which of two libraries a binary ran with, or can run with at all."""

    def __init__(self, plan: Plan, platform: Platform) -> None:
        self._platform = platform
        self._python = PythonCode(plan, platform)
        self._symbols = SymbolTables(platform)

    def choose(self, needer: Node, own: Installed, rival: Rival, *, has_other_users: bool) -> Choice:
        """Choose for `needer`. `has_other_users` says that the search path of another file leads to `own`."""
        theirs = rival.found.node
        if self._are_one_build(own, theirs):
            return Choice(takes_rival=False)
        if self._symbols.lost_symbol(needer, own, theirs):
            return Choice(takes_rival=False)
        if self._symbols.lost_symbol(needer, theirs, own):
            return Choice(takes_rival=True)
        if rival.route is Route.SEARCH_PATH:
            takes_rival = not self._is_loaded_first(own)
            return Choice(takes_rival, is_doubtful=not (takes_rival and has_other_users))
        # Unlike a search path, these routes say nothing of what the binary was linked to.
        is_in_use = has_other_users or own.folder == needer.folder or self._is_loaded_first(own)
        if is_in_use or rival.route is Route.FLAG:
            return Choice(takes_rival=False)
        return Choice(takes_rival=rival.route is Route.ENVIRONMENT, is_doubtful=True)

    def _are_one_build(self, one: Node, other: Node) -> bool:
        try:
            return is_same_build(one.entry.blob, other.entry.blob)
        except FormatError:
            return False

    def _is_loaded_first(self, own: Installed) -> bool:
        """Whether an import loads the wheel's library by its path, after which it answers to its name."""
        # Most wheels have no two libraries of one name.
        from felloe.platforms.python_flow import PythonFlow, Reach

        if not self._python.loads_by_path:
            return False
        flow = PythonFlow(
            Site([own.plan]), self._platform.target.system, lambda _: self._python, lambda _: []
        )
        return flow.use_of_library(own.plan, self._platform.library_stem(own.name)).reach >= Reach.SUBMODULE
