"""Choosing the file that answers one name: from the wheel, a provider or this machine."""

import fnmatch
import posixpath
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

from felloe.bundle.finder import Finder
from felloe.bundle.graph import label_of
from felloe.bundle.sources import real_path
from felloe.findings import Finding, codes
from felloe.globs import Match, Patterns
from felloe.platforms import InProvider, Installed, InWheel, Loaded, OnDisk, Platform, Site, Source

# From a needed name and the path of the file that would answer it, to whether that stays out.
LeavesOut = Callable[[str, str], bool]


class Choice(NamedTuple):
    """The answer to a name."""

    source: Source
    found: Loaded | None = None
    # The patterns of `--exclude` that kept it out.
    matched: frozenset[Match] = frozenset()
    # Set if the answer is a guess.
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, found: Loaded) -> Self:
        """Return the choice of a file."""
        return cls(Source.HOST if isinstance(found.node, OnDisk) else Source.WHEEL, found)


class Chooser:
    """Answers names. No answer depends on an earlier one.

    `private` are the system libraries of which the wheel is to get a copy of its own.
    `is_offered` tells the libraries that a wheel outside the site is to supply.
    """

    def __init__(
        self,
        site: Site,
        platform: Platform,
        finder: Finder,
        excluded: Patterns,
        leaves_out: LeavesOut,
        private: Collection[str] = (),
        is_offered: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.site = site
        self.platform = platform
        self.finder = finder
        self.catalog = finder.catalog
        self.loader = platform.site_loader(site)
        self._excluded = excluded
        self._leaves_out = leaves_out
        self._private = private
        self._is_offered = is_offered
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
            return Choice.of(self.resolve_alias(found))
        left_out = self.left_out(name)
        if left_out and left_out.source is Source.SYSTEM:
            return self._namesake(name, needer) or left_out
        if left_out:
            return left_out
        in_site = self._off_path_in_site(name, needer)
        if in_site:
            return in_site
        if self._is_offered(name) or self._is_frameworks(name, needer):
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

    def choose_found(self, name: str, found: Loaded, needer: Loaded) -> Choice:
        """Choose a file on this machine, unless it must stay out or the set has one of that name."""
        choice = self.left_out(name) or self._off_path_in_site(name, needer)
        if choice is None and self._is_offered(name):
            return Choice(Source.REQUIREMENT)
        return choice or self.unless_excluded(name, found)

    def left_out(self, name: str) -> Choice | None:
        """Say why a library of this name is never bundled, if it is not."""
        file_name = posixpath.basename(name)
        matched = self._excluded.matching(file_name)
        if matched:
            return Choice(Source.EXCLUDED, matched=matched)
        is_system = self.platform.is_system_library(name) or self.platform.is_system_library(file_name)
        if is_system and not self.is_private(file_name):
            return Choice(Source.SYSTEM)
        if self.catalog.is_interpreter(file_name):
            return Choice(Source.INTERPRETER)
        if self.catalog.is_driver(file_name):
            return Choice(Source.DRIVER)
        return None

    def is_private(self, name: str) -> bool:
        """Whether the wheel gets its own copy of this system library, under another name."""
        return name in self._private

    def unless_excluded(self, name: str, found: Loaded) -> Choice:
        """Choose a file on this machine, unless `--exclude` names it by one of its paths."""
        matched = self._excluding(posixpath.basename(name), found) if self._excluded else frozenset()
        if matched or self._leaves_out(name, found.path):
            return Choice(Source.EXCLUDED, matched=matched)
        return Choice.of(found)

    def in_site(self, pattern: str) -> list[Installed]:
        """Return the libraries of the wheel and its providers whose names match a glob."""
        matching = [name for name in self._by_name if self.catalog.matches(name, [pattern])]
        return [node for name in matching for node in self._by_name[name]]

    def resolve_alias(self, found: Loaded) -> Loaded:
        """Return the library behind an alias, since symbol versions are looked up in the file named."""
        if not found.binary.is_alias:
            return found
        return self.loader.find(found.binary.needed[0], found) or found

    def through_build_path(self, name: str, needer: Loaded) -> Loaded | None:
        """Return the set's library that the needer reached through a folder of the build machine.

        It is the one that was copied from there, has the same content, or lies in a folder of the same name.
        """
        nodes = self._by_name.get(self.platform.name_key(posixpath.basename(name)), [])
        if not nodes:
            return None
        for path in self.finder.own_candidates(name, needer):
            on_disk = self.finder.at(path, needer)
            same = [node for node in nodes if on_disk and _is_same_file(node, on_disk)]
            best = max(same or nodes, key=lambda node: _shared_end(node.path, path))
            if same or _shared_end(best.path, path) > 1:
                return self.resolve_alias(Loaded(best.location, best, needer))
            if on_disk:
                return None
        return None

    def _is_frameworks(self, name: str, needer: Loaded) -> bool:
        """Whether a library is that of a framework such as torch, and this is not the framework's wheel."""
        wheel = self.site.wheels[0]
        framework = self.catalog.framework(name)
        if framework in (None, wheel.name.project):
            return False
        if not self.catalog.is_namesake(name, ()):
            return True
        found = self.finder.find(name, needer)
        if found:
            return not self.catalog.is_namesake(name, found.binary.needed)
        from felloe.wheel.requirements import required_projects

        return not self.catalog.is_namesake(name, needer.binary.needed) or framework in required_projects(
            wheel
        )

    def _namesake(self, name: str, needer: Loaded) -> Choice | None:
        """Choose the project's own library, if it has one that is called like a rare one of the system's."""
        if not self.platform.may_be_namesake(name) or isinstance(needer.node, InProvider):
            return None
        in_site = self._off_path_in_site(name, needer)
        if in_site:
            return in_site
        found = self.finder.find(name, needer)
        if (
            found
            and self.platform.may_be_namesake(found.path)
            and not self.finder.is_system_folder(found.path)
        ):
            return self.unless_excluded(name, found)
        return None

    def _off_path_in_site(self, name: str, needer: Loaded) -> Choice | None:
        """Choose among the set's libraries of that name, none of which is on the needer's search path."""
        nodes = self._by_name.get(self.platform.name_key(posixpath.basename(name)))
        if not nodes:
            return None
        found = self.through_build_path(name, needer)
        if found:
            return Choice.of(found)
        own = [node for node in nodes if isinstance(node, InWheel)]
        candidates = own or nodes
        nearest = max(
            candidates, key=lambda node: len(posixpath.commonprefix([node.location, needer.node.location]))
        )
        choice = Choice.of(self.resolve_alias(Loaded(nearest.location, nearest, needer)))
        on_disk = self.finder.on_search_path(name, needer) if own and not nearest.entry.is_new else None
        if on_disk is None or self.catalog.one_per_process(on_disk.name):
            return choice._replace(findings=_doubts(name, needer, nearest, candidates))
        # The loader chose another file on this machine. The wheel's is a build of that, or a namesake.
        if all(self._is_found_by_others(node, name) for node in own):
            return self.unless_excluded(name, on_disk)
        message = f"it loaded {on_disk.path} here, and gets the wheel's {nearest.path}, which differs"
        hint = "if that is another library, give one of the two another name"
        return choice._replace(
            findings=(codes.LIBRARY_AMBIGUOUS.at(label_of(needer), message, hint, severity="warning"),)
        )

    def _is_found_by_others(self, library: Installed, name: str) -> bool:
        """Whether some file of the wheel has a search path that leads to this library."""
        for node in self.site.binaries.values():
            if name in node.binary.needed:
                root = Loaded.as_root(node)
                found = self.loader.find(name, root) or self.through_build_path(name, root)
                if found and found.node is library:
                    return True
        return False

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


def _is_same_file(node: Installed, on_disk: Loaded) -> bool:
    if node.entry.copied_from == on_disk.node.location:
        return True
    ours, theirs = node.entry.blob, on_disk.node.entry.blob
    return ours.size == theirs.size and ours.sha256() == theirs.sha256()


def _shared_end(one: str, other: str) -> int:
    """Return how many of their last parts two paths share."""
    ends = [posixpath.normpath(path).split("/")[::-1] for path in (one, other)]
    return len(posixpath.commonprefix(ends))


def _doubts(
    name: str, needer: Loaded, chosen: Installed, candidates: Sequence[Installed]
) -> tuple[Finding, ...]:
    real = [node for node in candidates if not node.binary.is_alias]
    if len(real) < 2 or len({node.entry.blob.sha256() for node in real}) < 2:
        return ()
    listed = ", ".join(node.path for node in real)
    message = f"it needs {name}, and nothing shows which of {listed} it means; it gets {chosen.path}"
    hint = "give it a search path that leads to the right one, with the linker or `felloe relocate`"
    return (codes.LIBRARY_AMBIGUOUS.at(label_of(needer), message, hint),)
