"""When the Python code of a set of packages gets to a module or a library: at import, later, or never.

The search goes backwards from the thing in question, so only the sources that mention it are parsed.
"""

import heapq
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import stringzilla

from felloe.binary import System
from felloe.platforms.extensions import parse_extension_name
from felloe.platforms.python_code import PythonCode, encode, has_means_to_load
from felloe.platforms.python_outline import NEVER_RUN, Guard, Outline, Spot, Text
from felloe.platforms.site import Site
from felloe.wheel import Plan

# Packages ship these for their own developers, and their users import none of them.
_FOR_DEVELOPERS = re.compile(
    r"(?:^|\.)(?:tests?|test_\w*|conftest|examples?|benchmarks?|docs?|setup)(?:\.|$)"
)
_COMMAND = re.compile(r"(?m)^\[(?:console|gui)_scripts\]([^\[]*)")
_ABSOLUTE_IMPORT = re.compile(rb"(?m)^[ \t]*(?:from(?= +[\w.]+ +import)|import) +([A-Za-z_]\w*)")
# A search that has not come to an import by then takes the best that it has.
_MOST_STEPS = 300
# Once no way to an import is left, all that is in question is whether a `try` catches the failure.
_MOST_STEPS_ON_DEMAND = 8


class Reach(IntEnum):
    """How surely a failure shows. Where there are several ways to it, the highest counts."""

    NEVER = 0
    # Every way passes a `try` that swallows it.
    FORGIVEN = 1
    # In a function that no import calls, or only in some cases.
    ON_DEMAND = 2
    # Importing some module fails, which its package does not import itself.
    SUBMODULE = 3
    # A plain import of a package fails, or a command does.
    IMPORT = 4


_MOST_PAST = {Guard.FORGIVEN: Reach.FORGIVEN, Guard.CONDITIONAL: Reach.ON_DEMAND, Guard.NONE: Reach.IMPORT}


class Use(NamedTuple):
    """How the code gets to something."""

    reach: Reach
    # The public modules whose import fails with it. With `Reach.IMPORT` they may not be all.
    modules: frozenset[str] = frozenset()


class Module(NamedTuple):
    """A source or an extension module, by its dotted name."""

    name: str
    plan: Plan
    path: str

    @property
    def is_source(self) -> bool:
        """Whether it is a `.py` file."""
        return self.path.endswith(".py")

    @property
    def is_public(self) -> bool:
        """Whether a user would import it by name."""
        return not re.search(r"(?:^|\.)_", self.name) and not _FOR_DEVELOPERS.search(self.name)


class _Step(NamedTuple):
    """A place in a module's source."""

    module: str
    spot: Spot


class PythonFlow:
    """The imports and calls among the modules of a site, as they run on `system`.

    `code_of` gives a plan's sources, and `dependents_of` the plans that require it.
    """

    def __init__(
        self,
        site: Site,
        system: System,
        code_of: Callable[[Plan], PythonCode],
        dependents_of: Callable[[Plan], list[Plan]],
    ) -> None:
        self._site = site
        self._system = system
        self._code_of = code_of
        self._dependents_of = dependents_of
        self._outlines: dict[str, Outline | None] = {}
        self._ways: dict[tuple[str, str], list[_Step]] = {}

    def module_at(self, plan: Plan, path: str) -> Module | None:
        """Return the module that a file is, if its path can be imported."""
        *packages, file_name = re.sub(r"^[^/]*\.data/(?:pure|plat)lib/", "", path).split("/")
        stem = file_name.removesuffix(".py")
        if stem == file_name:
            extension = parse_extension_name(file_name, plan.target)
            stem = extension.module if extension else ""
        parts = packages if stem == "__init__" else [*packages, stem]
        if parts and all(part.isidentifier() for part in parts):
            return Module(".".join(parts), plan, path)
        return None

    @cached_property
    def modules(self) -> dict[str, Module]:
        """Every module of the site."""
        modules: dict[str, Module] = {}
        for plan in self._site.plans:
            for path in plan.entries:
                module = self.module_at(plan, path) if path.endswith((".py", ".so", ".pyd")) else None
                # Python prefers an extension to a source of the same name.
                if module and (module.name not in modules or not module.is_source):
                    modules[module.name] = module
        return modules

    def are_many(self, plan: Plan, failing: Iterable[str]) -> bool:
        """Return whether a third of a plan's public submodules are among `failing`, or lie below one."""
        starts = tuple(f"{name}." for name in failing)
        public = []
        for module in self.modules.values():
            if module.plan is plan and module.is_public and not self._is_top(module):
                public.append(module.name)
        return 3 * sum(f"{name}.".startswith(starts) for name in public) >= len(public)

    def is_imported(self, module: Module) -> bool:
        """Return whether some import statement names a module."""
        return bool(self._importers(module))

    def use_of_module(self, module: Module) -> Use:
        """Return how the code gets to a module, which need not be among the site's."""
        ways = self._importers(module)
        # Another extension may import it, which no source shows.
        is_hidden = not module.is_source and not module.is_public and not _FOR_DEVELOPERS.search(module.name)
        if not ways and (is_hidden or (self._is_top(module) and module.is_public)):
            return Use(Reach.IMPORT, frozenset([module.name]))
        if module.is_source and self._is_start(module):
            return Use(Reach.IMPORT, frozenset([module.name]))
        use = self._follow(ways)
        if not module.is_public:
            return use
        reach = max(use.reach, Reach.SUBMODULE if self._is_left_to_users(module, ways) else Reach.NEVER)
        return Use(reach, use.modules | {module.name})

    def use_of_library(self, plan: Plan, stem: str, *, directly: bool = False) -> Use:
        """Return how the code gets to the strings that name a library's file.

        With `directly`, a string must stand in the very call that loads it.
        """
        file_name = _pattern(plan, rf"(?:.*[/\\])?{re.escape(stem)}(?:[.*%{{].*)?")
        return self._use_of_texts(
            plan,
            stem,
            lambda text: bool(file_name.fullmatch(text.value)) and (text.is_loaded or not directly),
        )

    def use_of_completed(self, plan: Plan, start: str) -> Use:
        """Return how the code gets to the names that it makes of `start` and a value."""
        open_ended = _pattern(plan, rf"(?:.*[/\\.])?{re.escape(start)}[_-]?(?:[{{%*].*)?")
        return self._use_of_texts(plan, start, lambda text: bool(open_ended.fullmatch(text.value)))

    def use_of_call(self, plan: Plan, function: str) -> Use:
        """Return how the code gets to the calls of another package's function."""
        ways = []
        for module, outline in self.outlines_holding(plan, function):
            ways += [_Step(module.name, call.spot) for call in outline.calls if call.name == function]
        return self._follow(ways)

    def use_of_package(self, plan: Plan, name: str) -> Use:
        """Return how a plan's own code gets to a top-level module of another project."""
        return self._follow(self._importers_among([plan], name))

    def absent_imports(self, plan: Plan) -> set[str]:
        """Return the top-level names that a plan's sources import, and that nothing is known to supply."""
        names: set[str] = set()
        for source in self._code_of(plan).sources.values():
            names.update(name.decode() for name in _ABSOLUTE_IMPORT.findall(source))
        present = {name.partition(".")[0] for name in self.modules}
        return names - present - sys.stdlib_module_names

    def top_level_names(self, plan: Plan) -> set[str]:
        """Return the names by which a plan's packages and modules are imported."""
        own = [module for module in self.modules.values() if module.plan is plan]
        return {module.name for module in own if self._is_top(module)}

    def _use_of_texts(self, plan: Plan, word: str, is_wanted: Callable[[Text], bool]) -> Use:
        """Return how the code gets to some strings, each of which holds `word`."""
        ways = []
        for module, outline in self._outlines_holding([plan], word):
            if outline is None:
                ways.append(_Step(module.name, Spot()))
                continue
            may_load = has_means_to_load(self._source(module))
            for text in filter(is_wanted, outline.texts):
                function, guard = text.spot
                if not text.is_loaded and outline.forgives_loading(function):
                    guard = Guard.FORGIVEN
                elif not text.is_loaded and not function and not may_load:
                    # A path is only being put by.
                    guard = min(guard, Guard.CONDITIONAL)
                ways.append(_Step(module.name, Spot(function, guard)))
        return self._follow(ways)

    def use_of_spot(self, module: Module, spot: Spot) -> Use:
        """Return how the code gets to a place in a source."""
        return self._follow([_Step(module.name, spot)])

    def needed_alternatives(self, module: Module) -> list[Module]:
        """Return the extensions, `module` among them, of which an import needs one; or none."""
        last_name = module.name.rpartition(".")[2]
        for importer, outline in self._outlines_holding([module.plan], last_name):
            for choice in outline.choices if outline else ():
                members = self._extensions_chosen(choice.branches, last_name)
                if module in members and self.use_of_spot(importer, choice.spot).reach is Reach.IMPORT:
                    return members
        return []

    def outlines_holding(self, plan: Plan, word: str) -> Iterator[tuple[Module, Outline]]:
        """Yield the modules of a plan whose source holds `word`, as far as they can be parsed."""
        for module, outline in self._outlines_holding([plan], word):
            if outline is not None:
                yield module, outline

    def _extensions_chosen(self, branches: Iterable[frozenset[str]], last_name: str) -> list[Module]:
        """Return the extensions that some branches import, or none if a branch does without any."""
        members: dict[str, Module] = {}
        for names in branches:
            imported = [self.modules.get(name) or self.modules.get(name.rpartition(".")[0]) for name in names]
            extensions = [module for module in imported if module and not module.is_source]
            # SWIG tries one module under two names.
            is_second_try = any(last_name in name.split(".")[-2:] for name in names)
            if not extensions and not is_second_try:
                return []
            members |= {module.name: module for module in extensions}
        return list(members.values())

    def _follow(self, ways: Iterable[_Step]) -> Use:
        """Go back from some places to all that runs them, along the least guarded ways first."""
        pending = [(-_MOST_PAST[spot.guard], module, spot.function) for module, spot in ways]
        heapq.heapify(pending)
        best = Reach.NEVER
        failing: set[str] = set()
        seen: set[tuple[str, str]] = set()
        while pending:
            rank, name, function = heapq.heappop(pending)
            most = Reach(-rank)
            steps_allowed = _MOST_STEPS if most is Reach.IMPORT else _MOST_STEPS_ON_DEMAND
            if most <= max(best, Reach.FORGIVEN) or len(seen) > steps_allowed:
                best = max(best, min(most, Reach.ON_DEMAND))
                break
            if (name, function) in seen:
                continue
            seen.add((name, function))
            module = self.modules[name]
            if not function and module.is_public and most is Reach.IMPORT:
                failing.add(name)
            if not function and self._is_start(module):
                best = most
                continue
            further = self._callers(module, function) if function else self._importers(module)
            if function and not further:
                best = max(best, min(most, Reach.ON_DEMAND))
            elif not function and self._is_left_to_users(module, further):
                best = max(best, min(most, Reach.SUBMODULE))
            for importer, spot in further:
                heapq.heappush(pending, (-min(most, _MOST_PAST[spot.guard]), importer, spot.function))
        return Use(best, frozenset(failing))

    def _is_left_to_users(self, module: Module, importers: list[_Step]) -> bool:
        """Return whether a module is there to be imported by name, and is not one that its package guards."""
        if not module.is_public:
            # Its package imports it by a computed name.
            return not importers and not self._is_top(module) and not _FOR_DEVELOPERS.search(module.name)
        own = [spot for name, spot in importers if self.modules[name].plan is module.plan]
        return all(spot in (Spot(), NEVER_RUN) for spot in own)

    def _is_top(self, module: Module) -> bool:
        """Return whether only namespace packages lie above a module."""
        parts = module.name.split(".")
        return not any(".".join(parts[:end]) in self.modules for end in range(1, len(parts)))

    def _is_start(self, module: Module) -> bool:
        """Return whether a plain import, or a command, begins with this source."""
        return (module.is_public and self._is_top(module)) or module.name in self._commands

    @cached_property
    def _commands(self) -> set[str]:
        """The modules that the site's commands and `.pth` files import, with the packages above them."""
        imported: list[str] = []
        for plan in self._site.plans:
            for path, entry in plan.entries.items():
                if path == f"{plan.dist_info}/entry_points.txt":
                    for section in _COMMAND.findall(entry.read().decode(errors="replace")):
                        imported += re.findall(r"=\s*([\w.]+)", section)
                elif path.endswith(".pth") and "/" not in path:
                    imported += re.findall(r"(?m)^import +([\w.]+)", entry.read().decode(errors="replace"))
        names: set[str] = set()
        for name in imported:
            parts = name.split(".")
            names.update(".".join(parts[:end]) for end in range(1, len(parts) + 1))
        return names

    def _importers(self, module: Module) -> list[_Step]:
        """Return the places that import a module, or something below it, from outside it."""
        if (module.name, "") not in self._ways:
            plans = [module.plan, *self._dependents_of(module.plan)]
            self._ways[module.name, ""] = self._importers_among(plans, module.name)
        return self._ways[module.name, ""]

    def _importers_among(self, plans: list[Plan], imported: str) -> list[_Step]:
        inside = f"{imported}."
        ways = []
        for importer, outline in self._outlines_importing(plans, imported):
            if f"{importer.name}.".startswith(inside):
                continue
            if outline is None:
                ways.append(_Step(importer.name, Spot()))
                continue
            for name, spot in outline.imports:
                if f"{name}.".startswith(inside):
                    ways.append(_Step(importer.name, spot))
        return ways

    def _callers(self, module: Module, function: str) -> list[_Step]:
        """Return the places that call a function: in its module, or by a name that was imported from it."""
        if (module.name, function) not in self._ways:
            # A package may offer its modules' functions as its own.
            owners = module.name.split(".")
            ways = []
            for caller in self._sources_holding([module.plan], function):
                may_call = caller is module or _may_call(self._source(caller), function, owners)
                outline = self._outline(caller) if may_call else None
                for call in outline.calls if outline else ():
                    assert outline is not None
                    if call.owner:
                        owner = outline.imported_as.get(call.owner, call.owner)
                        is_in_class = caller is module and call.owner in ("self", "cls", "?")
                        is_call = call.name == function and (is_in_class or owner in owners)
                    else:
                        own_name = call.name if caller is module else None
                        is_call = outline.imported_as.get(call.name, own_name) == function
                    if is_call:
                        ways.append(_Step(caller.name, call.spot))
            self._ways[module.name, function] = ways
        return self._ways[module.name, function]

    def _outlines_importing(self, plans: list[Plan], name: str) -> Iterator[tuple[Module, Outline | None]]:
        last_name = name.rpartition(".")[2]
        word = re.escape(encode(last_name))
        # A search of the text rules out most sources that only use the word, and saves parsing them.
        statement = re.compile(
            rb"(?:import\b(?:[^\n(]|\\\n)*(?:\([^)]*)?|from +[\w.]*|import_\w*\([^)]*)\b%b\b" % word
        )
        quoted = re.compile(rb"""["'.]%b["']""" % word)
        for module in self._sources_holding(plans, last_name):
            source = self._source(module)
            is_computed = quoted.search(source) and (b"__import__(" in source or b"import_module(" in source)
            if is_computed or statement.search(source):
                yield module, self._outline(module)

    def _outlines_holding(self, plans: list[Plan], word: str) -> Iterator[tuple[Module, Outline | None]]:
        for module in self._sources_holding(plans, word):
            yield module, self._outline(module)

    def _sources_holding(self, plans: list[Plan], word: str) -> Iterator[Module]:
        for plan in plans:
            ignores_case = plan.target.system.ignores_case
            needle = encode(word.lower() if ignores_case else word)
            for path, source in self._code_of(plan).sources.items():
                if stringzilla.contains(source.lower() if ignores_case else source, needle):
                    named = self.module_at(plan, path)
                    module = self.modules.get(named.name) if named else None
                    if module and module.path == path and not _FOR_DEVELOPERS.search(module.name):
                        yield module

    def _source(self, module: Module) -> bytes:
        return self._code_of(module.plan).sources.get(module.path, b"")

    def _outline(self, module: Module) -> Outline | None:
        """Return a source's outline, or None if this Python cannot parse it."""
        if module.name not in self._outlines:
            is_package = module.path.endswith("__init__.py")
            package = module.name if is_package else module.name.rpartition(".")[0]
            try:
                self._outlines[module.name] = Outline(self._source(module), package, self._system)
            except SyntaxError:
                self._outlines[module.name] = None
        return self._outlines[module.name]


def _may_call(source: bytes, function: str, owners: list[str]) -> bool:
    """Return whether a source may call another module's function. A search of the text saves parsing it."""
    name = re.escape(encode(function))
    owner = b"|".join(re.escape(encode(each)) for each in owners)
    by_name = rb"import\b(?:[^\n(]*|[ \t]*\([^)]*)\b%b\b" % name
    return re.search(rb"%b|\b(?:%b)(?:\.%b\(| as \w)" % (by_name, owner, name), source) is not None


def _pattern(plan: Plan, text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE if plan.target.system.ignores_case else re.NOFLAG)
