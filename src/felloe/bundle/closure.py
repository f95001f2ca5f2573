"""Everything that a wheel's binaries load, by their headers or by name, and where each will come from."""

import fnmatch
import posixpath
from collections import deque
from collections.abc import Callable, Iterable

from felloe.binary import Elf
from felloe.bundle.finder import Finder
from felloe.bundle.sources import real_path
from felloe.errors import Error
from felloe.findings import Finding
from felloe.globs import Patterns
from felloe.platforms.linux.search import Loaded, Loader
from felloe.platforms.site import PREFIX, Site
from felloe.verify.companions import is_exact


class Closure:
    """A file's key is its location in `site` (the wheel, then its providers), or its path in the sources."""

    def __init__(
        self, site: Site, finder: Finder, is_system: Callable[[str], bool], excluded: Patterns
    ) -> None:
        self.site = site
        self.finder = finder
        self.catalog = finder.catalog
        self._is_system = is_system
        self._excluded = excluded
        self.inside = Loader(lookup=site.lookup, musl=finder.loader.musl)
        self._fold: Callable[[str], str] = str.lower if self.catalog.system == "windows" else str
        self._by_name: dict[str, list[str]] = {}
        for location, (installed, binary) in site.binaries.items():
            if binary.role == "library" and not self.catalog.is_stub(installed.path):
                for name in {posixpath.basename(location), binary.soname}:
                    self._by_name.setdefault(self._fold(name), []).append(location)
        self._settled: set[str] = set()
        self._found_as: dict[str, Loaded] = {}
        self._unvisited: deque[Loaded] = deque()

        self.files: dict[str, Loaded] = {}
        self.reasons: dict[str, str] = {}
        # For each file, from a name that it asks for to the key of the answer.
        self.needs: dict[str, dict[str, str]] = {}
        self.opens: dict[str, dict[str, str]] = {}
        # From a name to the key of a library that `--include` asked for.
        self.included: dict[str, str] = {}
        # From a name to the keys of the files that ask for it in vain, and how they ask.
        self.missing: dict[str, dict[str, str]] = {}
        self.left_to_host: set[str] = set()
        self.findings: list[Finding] = []

    def gather(self, includes: Patterns, *, allow_drivers: bool) -> None:
        own = [location for location in self.site.binaries if self.is_own(location)]
        needed = {self._fold(name) for location in own for name in self.site.binaries[location][1].needed}
        # Entry points go first, because they decide what the libraries below them inherit.
        for location in sorted(own, key=lambda location: self._fold(posixpath.basename(location)) in needed):
            self._enter(self._in_site(location, None))
        for pattern in includes.patterns:
            self._include(pattern, includes, allow_drivers)
        for name in list(self.missing):
            # Loaded in another order, a file may have been asked for before the one that knew where it is.
            if found := self._found_as.get(self._fold(name)):
                for key in self.missing.pop(name):
                    self.needs[key][name] = found.key
        self._connect_optional()

    def is_own(self, key: str) -> bool:
        return key.startswith(PREFIX) and self.site.binaries[key][0].plan is self.site.plans[0]

    def is_provided(self, key: str) -> bool:
        return key.startswith(PREFIX) and not self.is_own(key)

    def copies(self) -> list[str]:
        return [key for key in self.files if not key.startswith(PREFIX)]

    def label(self, key: str) -> str:
        return (
            self.site.binaries[key][0].path
            if key.startswith(PREFIX)
            else posixpath.basename(self.files[key].path)
        )

    def reachable(self, roots: Iterable[str]) -> list[str]:
        """What `roots` load, and the roots themselves, each after what it needs."""
        order: list[str] = []
        seen: set[str] = set()
        stack = [(root, False) for root in reversed(list(roots))]
        while stack:
            key, is_done = stack.pop()
            if is_done:
                order.append(key)
            elif key not in seen:
                seen.add(key)
                stack += [
                    (key, True),
                    *((other, False) for other in (*self.needs[key].values(), *self.opens[key].values())),
                ]
        return order

    def _enter(self, root: Loaded) -> None:
        self._unvisited.append(root)
        while self._unvisited:
            start = self._unvisited.popleft()
            entered = [start] if self._record(start) else []
            for needer, name, found in self.inside.load(start, self._choose, self._settled):
                if found and found.key != needer.key:
                    self.needs[needer.key][name] = found.key
                    self._found_as.setdefault(self._fold(name), found)
                    self.reasons.setdefault(found.key, f"needed by {self.label(needer.key)}")
                    entered += [found] if self._record(found) else []
            for loaded in entered:
                self._follow_companions(loaded)

    def _record(self, loaded: Loaded) -> bool:
        if loaded.key in self.files:
            return False
        self.files[loaded.key], self.needs[loaded.key], self.opens[loaded.key] = loaded, {}, {}
        return True

    def _choose(self, name: str, needer: Loaded, *, how: str = "needed") -> Loaded | None:
        plain = posixpath.basename(name)
        found = self.inside.find(name, needer)
        if found and (self.is_own(found.key) or not self._is_excluded(plain)):
            return self._past_aliases(found)
        if self.is_left_out(plain):
            return None
        if nearby := self._by_name.get(self._fold(plain)):
            nearest = max(
                nearby, key=lambda key: (self.is_own(key), len(posixpath.commonprefix([key, needer.key])))
            )
            return self._past_aliases(self._in_site(nearest, needer))
        if self.is_provided(needer.key) or self.catalog.framework(plain):
            return None
        found = self.finder.find(name, needer, beside=how != "needed")
        if found and self._excluded and self._is_excluded(plain, *self._spellings(found)):
            return None
        if found is None and how and not self.catalog.is_compiler_runtime(plain):
            self.missing.setdefault(name, {})[needer.key] = how
        return found

    def _spellings(self, found: Loaded) -> list[str]:
        """Its paths on this machine, and below its SDK's root."""
        sdk, paths = self.finder.sdk_of(found.key), [found.path, found.key]
        return paths + [path.removeprefix(f"{real_path(sdk.root)}/") for path in paths if sdk]

    def is_left_out(self, name: str) -> bool:
        catalog = self.catalog
        return (
            self._is_excluded(name)
            or self._is_system(name)
            or catalog.is_interpreter(name)
            or catalog.is_driver(name)
        )

    def _is_excluded(self, name: str, *paths: str) -> bool:
        # As with auditwheel, a `*` in a pattern for this machine's paths crosses folders.
        crossing = [
            p
            for p in self._excluded.patterns
            if p.startswith(("/", "*/")) and any(fnmatch.fnmatchcase(path, p) for path in paths)
        ]
        self._excluded.mark_used(crossing)
        if crossing or self._excluded.match(name, *paths):
            self.left_to_host.add(name)
        return name in self.left_to_host

    def _in_site(self, location: str, parent: Loaded | None) -> Loaded:
        return Loaded(location, location, self.site.binaries[location][1], parent)

    def _past_aliases(self, found: Loaded) -> Loaded:
        """Symbol versions are looked up in the file that was asked for, so that must be the real one."""
        return (self.inside.find(found.binary.needed[0], found) or found) if found.binary.is_alias else found

    def _follow_companions(self, opener: Loaded) -> None:
        companions = (
            [] if opener.binary.is_alias else self.catalog.companions(opener.path, opener.binary.soname)
        )
        patterns = [pattern for companion in companions for pattern in companion.opens]
        if not patterns:
            return
        entry = (
            self.site.binaries[opener.key][0].entry
            if opener.key in self.site.binaries
            else self.finder.sources.entry(opener.key)
        )
        for pattern, spelled in self.catalog.opened_names(entry.blob, patterns).items():
            exact = [name for name in spelled if is_exact(name)]
            if any(map(self.is_left_out, spelled or [pattern.rstrip("*")])):
                continue
            answers = ((name, self._choose(name, opener, how="")) for name in (*exact, *spelled))
            answer = next((([name], found) for name, found in answers if found), None)
            if answer is None and not exact and (found := self._any_version(pattern, opener)):
                own_name = found.binary.soname if self.catalog.matches(found.binary.soname, [pattern]) else ""
                answer = [own_name or posixpath.basename(found.path), *spelled], found
            if answer:
                self.opens[opener.key] |= dict.fromkeys(answer[0], answer[1].key)
                self.reasons.setdefault(answer[1].key, f"opened at run time by {self.label(opener.key)}")
                self._unvisited.append(answer[1])
            elif not self.is_provided(opener.key) and not self.left_to_host.intersection(spelled):
                self.missing.setdefault((exact or [pattern])[0], {})[opener.key] = "opened at run time"

    def _any_version(self, pattern: str, opener: Loaded) -> Loaded | None:
        inside = [
            key
            for name, keys in self._by_name.items()
            if self.catalog.matches(name, [pattern])
            for key in keys
        ]
        if inside or self.is_provided(opener.key):
            return self._past_aliases(self._in_site(inside[0], opener)) if inside else None
        candidates = next(self.finder.matching(pattern, opener, beside=True), [])
        usable = [
            found for found in candidates if not self._is_excluded(posixpath.basename(found.path), found.key)
        ]
        if candidates and not usable:
            self.left_to_host.add(pattern.rstrip("*"))
        return usable[-1] if usable else None

    def _include(self, pattern: str, includes: Patterns, allow_drivers: bool) -> None:
        # A stand-in for the unknown caller, which lends the search its architecture.
        caller = Loaded(
            f"{PREFIX}/caller",
            f"{PREFIX}/caller",
            Elf(architecture=self.site.plans[0].target[1], role="library"),
        )
        found = {
            posixpath.basename(key): self._in_site(key, None)
            for name, keys in self._by_name.items()
            for key in keys
            if "/" not in pattern and self.catalog.matches(name, [pattern])
        }
        asked_from = [caller, *{posixpath.dirname(f.key): f for f in self.files.values()}.values()]
        groups = (
            [self.finder.at_path(pattern, caller)]
            if "/" in pattern
            else (
                group for asker in asked_from for group in self.finder.matching(pattern, asker, beside=True)
            )
        )
        # The system's folders count only if nothing else answers.
        for group in sorted(
            groups, key=lambda group: bool(group) and self.finder.is_system_folder(group[0].path)
        ):
            if not (found and group and self.finder.is_system_folder(group[0].path)):
                found = {posixpath.basename(loaded.path): loaded for loaded in group} | found
        for name, loaded in sorted(found.items()):
            includes.mark_used([pattern])
            # A wildcard also catches the links that only a linker uses.
            is_spare = name != pattern and name != loaded.binary.soname and loaded.binary.soname in found
            if self.catalog.is_interpreter(name) or (self.catalog.is_driver(name) and not allow_drivers):
                if name == pattern:
                    raise Error(
                        f"{name} must come from the user's machine, so --include cannot add it",
                        "leave it out",
                    )
            elif not is_spare and (name == pattern or not self._is_system(name)):
                self.included[name] = loaded.key
                self.reasons.setdefault(loaded.key, f"--include {pattern}")
                self._found_as.setdefault(self._fold(name), loaded)
                self._enter(loaded)

    def _connect_optional(self) -> None:
        names = {
            name: key
            for key, f in self.files.items()
            for name in (posixpath.basename(f.path), f.binary.soname)
        }
        for key, loaded in self.files.items():
            for companion in self.catalog.companions(loaded.path, loaded.binary.soname):
                for pattern in companion.may_open:
                    present = [name for name in names if self.catalog.matches(name, [pattern])]
                    self.opens[key] |= {name: names[name] for name in present[-1:]}
                    if not present and not key.startswith(PREFIX):
                        message = f"it can use {pattern} at run time, which is optional and was not bundled"
                        hint = f"add it with --include '{pattern}'"
                        self.findings.append(
                            Finding("companion-optional", "note", self.label(key), message, hint)
                        )
