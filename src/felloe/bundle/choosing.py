"""Choosing the file that answers one name: from the wheel, a provider or this machine."""

import fnmatch
import posixpath
from collections.abc import Callable
from typing import NamedTuple

from felloe.bundle.finder import Finder
from felloe.bundle.sources import real_path
from felloe.globs import Match, Patterns
from felloe.platforms import InProvider, Installed, InWheel, Loaded, Platform, Site, Source

# From a needed name and the path of the file that would answer it, to whether that stays out.
LeavesOut = Callable[[str, str], bool]


class Choice(NamedTuple):
    """The answer to a name."""

    source: Source
    found: Loaded | None = None
    # The patterns of `--exclude` that kept it out.
    matched: frozenset[Match] = frozenset()


class Chooser:
    """Answers names. No answer depends on an earlier one."""

    def __init__(
        self, site: Site, platform: Platform, finder: Finder, excluded: Patterns, leaves_out: LeavesOut
    ) -> None:
        self.site = site
        self.platform = platform
        self.finder = finder
        self.catalog = finder.catalog
        self.loader = platform.site_loader(site)
        self._excluded = excluded
        self._leaves_out = leaves_out
        self._by_name: dict[str, list[Installed]] = {}
        for node in site.binaries.values():
            if node.binary.role == "library" and not self.catalog.is_stub(node.path):
                for name in sorted(platform.names_of(node)):
                    self._by_name.setdefault(name, []).append(node)

    def choose(self, name: str, needer: Loaded, *, beside: bool = False) -> Choice:
        """Answer `name` for `needer`. `beside` tries the needer's own folder on this machine first."""
        file_name = posixpath.basename(name)
        found = self.loader.find(name, needer)
        if found and (isinstance(found.node, InWheel) or not self._excluded.match(file_name)):
            return Choice(Source.WHEEL, self.resolve_alias(found))
        left_out = self.left_out(name)
        if left_out and left_out.source is Source.SYSTEM:
            return self._namesake(name, needer) or left_out
        if left_out:
            return left_out
        nearest = self._nearest_in_site(file_name, needer)
        if nearest:
            return Choice(Source.WHEEL, self.resolve_alias(nearest))
        # The framework's own wheel is the one that must hold its libraries.
        if self.catalog.framework(name) not in (None, self.site.wheels[0].name.project):
            return Choice(Source.REQUIREMENT)
        # A provider's files cannot be edited, so nothing can be bundled for them.
        if not isinstance(needer.node, InProvider):
            found = self.finder.find(name, needer, beside=beside)
            if found:
                return self.unless_excluded(name, found)
        if self.catalog.is_compiler_runtime(file_name):
            return Choice(Source.COMPILER_RUNTIME)
        if self._leaves_out(name, ""):
            return Choice(Source.EXCLUDED)
        return Choice(Source.MISSING)

    def left_out(self, name: str) -> Choice | None:
        """Say why a library of this name is never bundled, if it is not."""
        file_name = posixpath.basename(name)
        matched = self._excluded.matching(file_name)
        if matched:
            return Choice(Source.EXCLUDED, matched=matched)
        if self.platform.is_system_library(name) or self.platform.is_system_library(file_name):
            return Choice(Source.SYSTEM)
        if self.catalog.is_interpreter(file_name):
            return Choice(Source.INTERPRETER)
        if self.catalog.is_driver(file_name):
            return Choice(Source.DRIVER)
        return None

    def unless_excluded(self, name: str, found: Loaded) -> Choice:
        """Choose a file on this machine, unless `--exclude` names it by one of its paths."""
        matched = self._excluding(posixpath.basename(name), found) if self._excluded else frozenset()
        if matched or self._leaves_out(name, found.path):
            return Choice(Source.EXCLUDED, matched=matched)
        return Choice(Source.HOST, found)

    def in_site(self, pattern: str) -> list[Installed]:
        """Return the libraries of the wheel and its providers whose names match a glob."""
        matching = [name for name in self._by_name if self.catalog.matches(name, [pattern])]
        return [node for name in matching for node in self._by_name[name]]

    def resolve_alias(self, found: Loaded) -> Loaded:
        """Return the library behind an alias, since symbol versions are looked up in the file named."""
        if not found.binary.is_alias:
            return found
        return self.loader.find(found.binary.needed[0], found) or found

    def _namesake(self, name: str, needer: Loaded) -> Choice | None:
        """Choose the project's own library, if it has one that is called like a rare one of the system's."""
        if not self.platform.may_be_namesake(name) or isinstance(needer.node, InProvider):
            return None
        nearest = self._nearest_in_site(name, needer)
        if nearest:
            return Choice(Source.WHEEL, nearest)
        found = self.finder.find(name, needer)
        if (
            found
            and self.platform.may_be_namesake(found.path)
            and not self.finder.is_system_folder(found.path)
        ):
            return self.unless_excluded(name, found)
        return None

    def _nearest_in_site(self, file_name: str, needer: Loaded) -> Loaded | None:
        """Return the library of that name that is off the search path: the wheel's own, and the closest."""
        nodes = self._by_name.get(self.platform.name_key(file_name))
        if not nodes:
            return None

        def closeness(node: Installed) -> tuple[bool, int]:
            return isinstance(node, InWheel), len(
                posixpath.commonprefix([node.location, needer.node.location])
            )

        nearest = max(nodes, key=closeness)
        return Loaded(nearest.location, nearest, needer)

    def _excluding(self, file_name: str, found: Loaded) -> frozenset[Match]:
        paths = [found.path, found.node.location]
        sdk = self.finder.sdks.holding(found.node.location)
        if sdk:
            paths += [path.removeprefix(f"{real_path(sdk.root)}/") for path in paths]
        # As with auditwheel, a `*` in a pattern for this machine's paths crosses folders.
        crossing = {
            Match(self._excluded.flag, pattern)
            for pattern in self._excluded.patterns
            if pattern.startswith(("/", "*/")) and any(fnmatch.fnmatchcase(path, pattern) for path in paths)
        }
        return self._excluded.matching(file_name, *paths) | crossing
