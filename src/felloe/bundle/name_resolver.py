"""Deciding what answers one library name: the wheel, a provider, this machine's files or the user's."""

import fnmatch
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple, Self

from felloe.bundle.graph import label_of
from felloe.bundle.namesakes import Namesakes, Rival
from felloe.bundle.same_name import SameName
from felloe.bundle.source_files import real_path
from felloe.bundle.sources import LibrarySources
from felloe.findings import Finding, codes
from felloe.globs import Match, Patterns
from felloe.platforms import InProvider, Installed, InWheel, Loaded, Node, OnDisk, Platform, Site, Source

# From a needed name and the path of the file that would answer it, to whether that stays out.
LeavesOut = Callable[[str, str], bool]


class Answer(NamedTuple):
    """The answer to a name."""

    source: Source
    found: Loaded | None = None
    # The patterns of `--exclude` that kept it out.
    matched: frozenset[Match] = frozenset()
    # Set if the answer is a guess.
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, found: Loaded) -> Self:
        """Return the answer that is this file."""
        return cls(Source.HOST if isinstance(found.node, OnDisk) else Source.WHEEL, found)


class NameResolver:
    """Answers names. No answer depends on an earlier one.

    `private` are the system libraries of which the wheel is to get a copy of its own. `runtimes` are
    more of those, each with the file that is to be copied.
    """

    def __init__(
        self,
        site: Site,
        platform: Platform,
        sources: LibrarySources,
        *,
        excluded: Patterns,
        leaves_out: LeavesOut,
        private: Collection[str],
        runtimes: Mapping[str, Loaded],
    ) -> None:
        self.site = site
        self.platform = platform
        self.catalog = sources.sdks.catalog
        self.loader = platform.site_loader(site)
        self._search = sources.search
        self._sdks = sources.sdks
        self._is_offered = sources.providers.is_offered
        self._excluded = excluded
        self._leaves_out = leaves_out
        self._private = {*private, *runtimes}
        self._runtimes = runtimes
        self._namesakes = Namesakes(site.wheels[0], platform)
        self._by_name: dict[str, list[Installed]] = {}
        for node in site.binaries.values():
            if node.binary.role == "library" and not self.catalog.is_stub(node.path):
                for name in sorted(platform.names_of(node)):
                    self._by_name.setdefault(name, []).append(node)
        self._same_name = cache(self._find_same_name)
        self._finders = cache(self._find_finders)

    def answer(self, name: str, needer: Loaded, *, beside: bool = False) -> Answer:
        """Answer `name` for `needer`. `beside` tries the needer's own folder on this machine first."""
        file_name = posixpath.basename(name)
        found = self.loader.find(name, needer)
        if found and isinstance(found.node, InWheel):
            return self._on_path_in_wheel(name, needer, found)
        if found and not self._excluded.match(file_name):
            return Answer.of(self._resolve_alias(found))
        left_out = self.left_out(name)
        if left_out and left_out.source is Source.SYSTEM:
            return self._namesake(name, needer) or left_out
        if left_out:
            return left_out
        if self.is_private(name) and isinstance(needer.node, InProvider):
            return Answer(Source.SYSTEM)
        if name in self._runtimes:
            return self._unless_excluded(name, replace(self._runtimes[name], parent=needer))
        in_site = self._off_path_in_site(name, needer)
        if in_site:
            return in_site
        if self._is_offered(name) or self._is_frameworks(name, needer):
            return Answer(Source.REQUIREMENT)
        # A provider's files cannot be edited, so nothing can be bundled for them.
        if not isinstance(needer.node, InProvider):
            found = self._search.find(name, needer, beside=beside)
            if found:
                return self._unless_excluded(name, found)
        if self.catalog.is_compiler_runtime(file_name):
            return Answer(Source.COMPILER_RUNTIME)
        if self._leaves_out(name, ""):
            return Answer(Source.EXCLUDED)
        return Answer(Source.MISSING)

    def answer_with(self, name: str, found: Loaded, needer: Loaded) -> Answer:
        """Answer with a file on this machine, unless it must stay out or the set has one of that name."""
        answer = self.left_out(name) or self._off_path_in_site(name, needer)
        if answer:
            return answer
        if self._is_offered(name):
            return Answer(Source.REQUIREMENT)
        return self._unless_excluded(name, found)

    def answer_any_version(self, pattern: str, opener: Loaded) -> Answer:
        """Answer a glob with a library of the set, or else with the last in the first folder that has one."""
        inside = self.in_site(pattern)
        if inside:
            return Answer(Source.WHEEL, self._resolve_alias(Loaded(inside[0].location, inside[0], opener)))
        answer = Answer(Source.MISSING)
        if isinstance(opener.node, InProvider):
            return answer
        first_folder = next(self._search.matching(pattern, opener, beside=True), [])
        for found in reversed(first_folder):
            answer = self._unless_excluded(found.name, found)
            if answer.found:
                break
        return answer

    def left_out(self, name: str) -> Answer | None:
        """Say why a library of this name is never bundled, if it is not."""
        file_name = posixpath.basename(name)
        matched = self._excluded.matching(file_name)
        if matched:
            return Answer(Source.EXCLUDED, matched=matched)
        is_system = self.platform.is_system_library(name) or self.platform.is_system_library(file_name)
        if is_system and not self.is_private(file_name):
            return Answer(Source.SYSTEM)
        if self.catalog.is_interpreter(file_name):
            return Answer(Source.INTERPRETER)
        if self.catalog.is_driver(file_name):
            return Answer(Source.DRIVER)
        return None

    def is_private(self, name: str) -> bool:
        """Whether the wheel gets its own copy of this system library, under another name."""
        return name in self._private

    def _unless_excluded(self, name: str, found: Loaded) -> Answer:
        """Answer with a file on this machine, unless `--exclude` names it by one of its paths."""
        matched = self._excluding(posixpath.basename(name), found)
        if matched or self._leaves_out(name, found.path):
            return Answer(Source.EXCLUDED, matched=matched)
        return Answer.of(found)

    def in_site(self, pattern: str) -> list[Installed]:
        """Return the libraries of the wheel and its providers whose names match a glob."""
        libraries = []
        for name, nodes in self._by_name.items():
            if self.catalog.matches(name, [pattern]):
                libraries += nodes
        return libraries

    def _resolve_alias(self, found: Loaded) -> Loaded:
        """Return the library behind an alias, since symbol versions are looked up in the file named."""
        if not found.binary.is_alias:
            return found
        return self.loader.find(found.binary.needed[0], found) or found

    def through_build_path(self, name: str, needer: Loaded) -> Loaded | None:
        """Return the set's library that the needer reached through a folder of the build machine.

        It is the one that was copied from there, has the same content, or lies in a folder of the same name.
        """
        libraries = self._same_name(name)
        if libraries is None:
            return None
        for path in self._search.own_candidates(name, needer):
            on_disk = self._search.at(path, needer)
            same = libraries.copies_of(on_disk.node) if on_disk else None
            best, shared_parts = (same or libraries).ending_like(path)
            if same or shared_parts > 1:
                return self._resolve_alias(Loaded(best.location, best, needer))
            if on_disk:
                return None
        return None

    def _find_same_name(self, name: str) -> SameName | None:
        libraries = self._by_name.get(self.platform.name_key(posixpath.basename(name)))
        return SameName(libraries) if libraries else None

    def _is_frameworks(self, name: str, needer: Loaded) -> bool:
        """Whether a library is that of a framework such as torch, and this is not the framework's wheel."""
        wheel = self.site.wheels[0]
        framework = self.catalog.framework(name)
        if framework in (None, wheel.name.project):
            return False
        if not self.catalog.is_namesake(name, ()):
            return True
        found = self._search.find(name, needer)
        if found:
            return not self.catalog.is_namesake(name, found.binary.needed)
        if not self.catalog.is_namesake(name, needer.binary.needed):
            return True
        # The parsers of requirements are slow to import, and few runs come this far.
        from felloe.requirements import required_projects

        return framework in required_projects(wheel)

    def _namesake(self, name: str, needer: Loaded) -> Answer | None:
        """Answer with the project's own library, if it has one named like a rare one of the system's."""
        if not self.platform.may_be_namesake(name) or isinstance(needer.node, InProvider):
            return None
        in_site = self._off_path_in_site(name, needer)
        if in_site:
            return in_site
        found = self._search.find(name, needer)
        if (
            found
            and self.platform.may_be_namesake(found.path)
            and not self._search.is_system_folder(found.path)
        ):
            return self._unless_excluded(name, found)
        return None

    def _off_path_in_site(self, name: str, needer: Loaded) -> Answer | None:
        """Answer with one of the set's libraries of that name, none of which is on the needer's path."""
        libraries = self._same_name(name)
        if libraries is None:
            return None
        found = self.through_build_path(name, needer)
        if found:
            return Answer.of(found)
        nearest = libraries.nearest(needer.node.location)
        answer = Answer.of(self._resolve_alias(Loaded(nearest.location, nearest, needer)))
        answer = answer._replace(findings=_doubts(name, needer, nearest, libraries.rivals))
        if not libraries.own or nearest.entry.is_new or isinstance(needer.node, InProvider):
            return answer
        return self._against_rival(name, needer, answer, self._search.rival(name, needer))

    def _on_path_in_wheel(self, name: str, needer: Loaded, found: Loaded) -> Answer:
        """Answer with the wheel's library on the needer's path, unless that led to this machine first."""
        answer = Answer.of(self._resolve_alias(found))
        if found.node.entry.is_new or isinstance(needer.node, InProvider):
            return answer
        rival = self._search.rival_ahead_of(found, name, needer)
        if rival is None or self.left_out(name):
            return answer
        return self._against_rival(name, needer, answer, rival)

    def _against_rival(self, name: str, needer: Loaded, answer: Answer, rival: Rival | None) -> Answer:
        """Return `answer`, which is a library of the wheel, or else its namesake on this machine."""
        if rival is None or self.catalog.one_per_process(rival.found.name):
            return answer
        assert answer.found is not None and isinstance(answer.found.node, Installed)
        own = answer.found.node
        has_other_users = self._is_found_by_others(own, name, needer.node)
        choice = self._namesakes.choose(needer.node, own, rival, has_other_users=has_other_users)
        outcome = f"and gets the wheel's {own.path}, which differs"
        hint = "if that is another library, give one of the two another name"
        if choice.takes_rival:
            answer = self._unless_excluded(name, rival.found)
            outcome = f"which is bundled, and not the wheel's {own.path}, which differs"
            hint = "if it is to have the wheel's, link it with a search path that leads there first"
        if not choice.is_doubtful or answer.found is None:
            return answer
        message = f"it loaded {rival.found.path} here, {outcome}"
        doubt = codes.LIBRARY_AMBIGUOUS.at(label_of(needer), message, hint, severity="warning")
        return answer._replace(findings=(*answer.findings, doubt))

    def _is_found_by_others(self, library: Installed, name: str, needer: Node) -> bool:
        """Whether a file of the wheel besides `needer` has a search path that leads to this library."""
        return any(node is not needer for node in self._finders(name).get(library, ()))

    def _find_finders(self, name: str) -> dict[Node, list[Node]]:
        """Return, for each library that a search path leads to for a name, the files that need it so."""
        finders: dict[Node, list[Node]] = {}
        for node in self._needers.get(self.platform.fold_case(name), ()):
            root = Loaded.as_root(node)
            found = self.loader.find(name, root) or self.through_build_path(name, root)
            if found:
                finders.setdefault(found.node, []).append(node)
        return finders

    @cached_property
    def _needers(self) -> dict[str, list[Node]]:
        needers: dict[str, list[Node]] = {}
        for node in self.site.binaries.values():
            for name in node.binary.needed:
                needers.setdefault(self.platform.fold_case(name), []).append(node)
        return needers

    def _excluding(self, file_name: str, found: Loaded) -> frozenset[Match]:
        """Return the patterns of `--exclude` that match a file by its name or by one of its paths."""
        if not self._excluded:
            return frozenset()
        paths = [found.path, found.node.location]
        sdk = self._sdks.holding(found.node.location)
        if sdk:
            root = real_path(sdk.root)
            paths += [path.removeprefix(f"{root}/") for path in paths]
        matched = set(self._excluded.matching(file_name, *paths))
        key = self.platform.fold_case
        for pattern in self._excluded.patterns:
            # As with auditwheel, a `*` in a pattern for this machine's paths crosses folders.
            fits = any(fnmatch.fnmatchcase(key(path), key(pattern)) for path in paths)
            if fits and pattern.startswith(("/", "*/")):
                matched.add(Match(self._excluded.flag, pattern))
        return frozenset(matched)


def _doubts(name: str, needer: Loaded, chosen: Installed, rivals: Sequence[Installed]) -> tuple[Finding, ...]:
    if not rivals:
        return ()
    listed = ", ".join(node.path for node in rivals)
    message = f"it needs {name}, and nothing shows which of {listed} it means; it gets {chosen.path}"
    hint = "give it a search path that leads to the right one, with the linker or `felloe relocate`"
    return (codes.LIBRARY_AMBIGUOUS.at(label_of(needer), message, hint),)
