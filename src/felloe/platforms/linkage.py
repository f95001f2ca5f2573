"""Where every library that a set of wheels asks for comes from. The host is never consulted."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from packaging.utils import canonicalize_name

from felloe.binary import Elf, Pe
from felloe.globs import Patterns, matches_any
from felloe.platforms.linux.platform_tag import system_policy
from felloe.platforms.linux.search import Loaded, Loader, own_folders
from felloe.platforms.site import Site
from felloe.platforms.windows.search import WindowsSearch, is_system_dll
from felloe.sdk.libraries import Catalog, unhashed
from felloe.wheel import Plan

# Parts of a project's name that say nothing about what it holds.
_VAGUE = {"lib", "libs", "python", "py", "bin", "core", "runtime", "sdk"}


class Source(StrEnum):
    WHEEL = "wheel"
    # In the set, and found only because of what loads the needer.
    INHERITED = "inherited"
    SYSTEM = "system"
    INTERPRETER = "interpreter"
    DRIVER = "driver"
    EXCLUDED = "excluded"
    REQUIREMENT = "requirement"
    UNDECLARED = "undeclared"
    COMPILER_RUNTIME = "compiler-runtime"
    OFF_PATH = "off-path"
    MISSING = "missing"


class Link(NamedTuple):
    needer: str
    name: str
    source: Source
    # The file's location if it is in the set, or the project that supplies it.
    supplier: str = ""


class Process(NamedTuple):
    root: str
    files: dict[str, Loaded]
    # From a file and a name that it needs to the file that had answered by its turn.
    answers: dict[tuple[str, str], str]


def opens_libraries(python_source: bytes) -> bool:
    return any(call in python_source for call in (b"CDLL", b"LoadLibrary", b"load_library", b"dlopen"))


class Linkage:
    def __init__(self, plans: Sequence[Plan], catalog: Catalog, excluded: Patterns) -> None:
        self.site = Site(plans)
        self.catalog = catalog
        self.excluded = excluded
        native = next((plan for plan in plans if plan.host_binaries()), plans[0])
        self.policy = system_policy(native)
        self.loader = Loader(lookup=self.site.lookup, musl=self.policy.family == "musllinux")
        self.windows = WindowsSearch(self.site)
        self._requirements: dict[str, dict[str, bool]] = {}
        self.links = {location: list(self._links_of(location)) for location in self.site.binaries}

    def label(self, location: str) -> str:
        """A file's path in its wheel; with the project's name in front if there are several wheels."""
        installed = (
            self.site.binaries[location][0] if location in self.site.binaries else self.site.files[location]
        )
        return self.label_in(installed.plan, installed.path)

    def label_in(self, plan: Plan, path: str) -> str:
        return path if len(self.site.plans) == 1 else f"{plan.name.project}:{path}"

    def alone(self, location: str) -> Loaded:
        return Loaded(location, location, self.site.binaries[location][1])

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """The set's binaries by file name and by SONAME."""
        found: dict[str, list[str]] = {}
        for location, (_, binary) in self.site.binaries.items():
            for name in {posixpath.basename(location), binary.soname} - {""}:
                found.setdefault(name, []).append(location)
        return found

    @cached_property
    def processes(self) -> list[Process]:
        """What is loaded, and through whom, from each file that nothing else in the set needs."""
        binaries = {
            location: binary
            for location, (_, binary) in self.site.binaries.items()
            if isinstance(binary, Elf)
        }
        needed = {name for binary in binaries.values() for name in binary.needed}
        order = sorted(binaries, key=lambda location: posixpath.basename(location) in needed)
        processes, reached = [], set[str]()
        for location in order:
            if location not in reached or posixpath.basename(location) not in needed:
                root = self.alone(location)
                process = Process(location, {location: root}, {})
                for needer, name, found in self.loader.load(root):
                    if found:
                        process.files[found.key], process.answers[needer.key, name] = found, found.key
                reached.update(process.files)
                processes.append(process)
        return processes

    @cached_property
    def loading_code(self) -> list[bytes]:
        """The set's Python sources that load libraries by hand."""
        sources = (
            file.entry.read() for location, file in self.site.files.items() if location.endswith(".py")
        )
        return list(filter(opens_libraries, sources))

    def declared_supplier(self, location: str, name: str) -> str | None:
        """A requirement outside the set that, by the signs there are, holds the library `name`."""
        installed, binary = self.site.binaries[location]
        inside, needs = {plan.name.project for plan in self.site.plans}, self.requirements(installed.plan)
        requirements = sorted(needs.keys() - inside, key=lambda project: (not needs[project], project))
        owner = self.catalog.owner(name)
        stem = re.sub(r"^lib|[\d_.-]*\.(so.*|dll)$", "", unhashed(name).lower())
        folders = map(posixpath.normpath, own_folders(self.alone(location)))
        elsewhere = [f for f in folders if self.site.in_packages(f) and f.removeprefix(self.site.packages)]
        tops = (folder.removeprefix(f"{self.site.packages}/").partition("/")[0] for folder in elsewhere)
        signs = {
            canonicalize_name(top.removesuffix(".libs")).strip("-")
            for top in tops
            if f"{self.site.packages}/{top}" not in self.site.folders
        }

        def words(project: str) -> set[str]:
            return {word.removeprefix("lib") for word in project.split("-")} - _VAGUE

        by_name = [p for p in requirements if words(p) & {stem, stem.partition("_")[0]}]
        by_path = [p for p in requirements if any(sign == p or words(sign) & words(p) for sign in signs)]
        by_profile = [p for p in requirements if owner and matches_any(p, owner.packages)]
        # torch brings its SDK and its OpenMP, and loads them before any extension.
        shared = owner or self.catalog.one_per_process(name)
        extends = {self.catalog.framework(other) for other in binary.needed} if shared else set()
        return next(iter(by_name + by_profile + by_path + [p for p in requirements if p in extends]), None)

    def requirements(self, plan: Plan) -> dict[str, bool]:
        """Each project that may be installed with it, and whether that is so without an extra."""
        # Most wheels never get here, and the parser is slow to import.
        from felloe.wheel.requirements import required_projects

        if plan.dist_info not in self._requirements:
            self._requirements[plan.dist_info] = required_projects(plan)
        return self._requirements[plan.dist_info]

    def _links_of(self, location: str) -> Iterator[Link]:
        binary = self.site.binaries[location][1]
        if isinstance(binary, Pe):
            for name in binary.needed:
                yield self._windows_link(location, name)
            return
        alone = self.alone(location)
        for name in binary.needed:
            if found := self.loader.find(name, alone):
                yield Link(location, name, Source.WHEEL, found.key)
            elif self.policy.provides(name):
                yield Link(location, name, Source.SYSTEM)
            elif name in self.by_name and (inherited := self._inherited(location, name)):
                yield Link(location, name, Source.INHERITED, inherited)
            else:
                yield self._from_outside(location, name, self.by_name.get(name, []))

    def _inherited(self, location: str, name: str) -> str | None:
        """The file that answers `name` in every process that loads `location`, if one does."""
        answers = [p.answers.get((location, name)) for p in self.processes if location in p.files]
        return answers[0] if answers and all(answers) else None

    def _windows_link(self, location: str, name: str) -> Link:
        if beside := self.windows.beside(name, location):
            return Link(location, name, Source.WHEEL, beside)
        if is_system_dll(name):
            return Link(location, name, Source.SYSTEM)
        copies = self.windows.copies(name)
        # A program is a process of its own, which no folder that Python added reaches.
        for copy in copies if self.site.binaries[location][1].role == "library" else ():
            if self.windows.is_added(posixpath.dirname(copy)):
                return Link(location, name, Source.WHEEL, copy)
        return self._from_outside(location, name, copies)

    def _from_outside(self, location: str, name: str, copies: list[str]) -> Link:
        catalog, plan = self.catalog, self.site.binaries[location][0].plan
        if self.excluded.match(name):
            return Link(location, name, Source.EXCLUDED)
        if catalog.is_interpreter(name):
            return Link(location, name, Source.INTERPRETER)
        if catalog.is_driver(name):
            return Link(location, name, Source.DRIVER)
        framework = catalog.framework(name)
        if framework and framework != plan.name.project:
            declared = framework in self.requirements(plan)
            in_set = any(other.name.project == framework for other in self.site.plans)
            if not declared:
                return Link(location, name, Source.UNDECLARED, framework)
            # An extension is imported after its framework, which has loaded the library by then.
            if copies and in_set:
                return Link(location, name, Source.INHERITED, copies[0])
            if not in_set:
                return Link(location, name, Source.REQUIREMENT, framework)
        if catalog.is_compiler_runtime(name):
            return Link(location, name, Source.COMPILER_RUNTIME)
        if copies:
            return Link(
                location, name, Source.OFF_PATH, max(copies, key=lambda copy: copy.endswith(f"/{name}"))
            )
        if supplier := self.declared_supplier(location, name):
            return Link(location, name, Source.REQUIREMENT, supplier)
        return Link(location, name, Source.MISSING)
