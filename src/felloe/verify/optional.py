"""Which libraries an import or a command needs, and judging the faults of the others more mildly."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from functools import cached_property, partial

from felloe.errors import FormatError
from felloe.findings import Finding, Place, Severity, codes
from felloe.platforms import Installed, Node, Source, breadth_first, init_functions
from felloe.verify.companions import required_companions
from felloe.verify.lookalikes import Lookalikes, define_the_same
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan

# What tells variants apart: a last word such as _cuda128 or _avx2, or a number.
_VARIANT_ENDING = re.compile(r"(?<=\w)(?:[_-][A-Za-z0-9.]+|\d+)$")

# These say that a file lacks something which its user may well supply.
_WANTS = frozenset(
    {
        codes.COMPANION_MISSING,
        codes.DATA_MISSING,
        codes.LIBRARY_FROM_REQUIREMENT,
        codes.LIBRARY_MISSING,
        codes.LIBRARY_OFF_PATH,
        codes.MSVC_RUNTIME_MISSING,
        codes.REQUIREMENT_MISSING,
        codes.SYMBOL_MISSING,
    }
)
# These say that it is broken for everybody.
_DEFECTS = frozenset(
    {
        codes.COMPANION_RENAMED,
        codes.LIBRARY_CLASH,
        codes.LOAD_REFUSED,
        codes.MODULE_INIT_MISSING,
        codes.SYMBOL_VERSION_MISSING,
        codes.VERSION_NEED_ORPHANED,
        codes.WRONG_PYTHON,
    }
)
# These hold for every file that may be used, however late.
_PROMISES = frozenset({codes.GPU_NOT_COVERED, codes.TAG_NOT_EARNED, codes.ISA_LEVEL})
_HINT = "nothing fails until it is used; --optional marks it as meant to be so"


class Optionality(Enum):
    """Why a library's faults do not fail an import."""

    DECLARED = "declared optional"
    VARIANT = "one of several variants that are chosen at run time"
    PLUG_IN = "a plug-in that another library opens by name"
    ON_DEMAND = "loaded only on demand"
    UNUSED = "needed by nothing at import"


class Usage:
    """Tells the binaries that must load from the optional ones.

    Commands, extension modules and libraries that Python code loads at import must load, and so must all
    that they need. A wheel with no such library is there for its libraries, which then all count.
    """

    def __init__(self, wheel_set: WheelSet, declared: Iterable[Installed] = ()) -> None:
        self._set = wheel_set
        self._graph = wheel_set.graph
        self._declared = set(declared)
        self._reasons: dict[Installed, Optionality | None] = {}
        self._entry_points: dict[Installed, bool] = {}
        self._has_variants: dict[Installed, bool] = {}
        self._in_use: dict[str, bool] = {}
        self._lookalikes: dict[tuple[str, frozenset[Installed]], dict[str, Lookalikes]] = {}
        self._completed: dict[tuple[str, str], bool] = {}

    def why_optional(self, node: Installed) -> Optionality | None:
        """Return why `node` is optional, or None if an import or a command needs it."""
        if node in self._declared:
            return Optionality.DECLARED
        if node not in self._reasons:
            users = self._users(node)
            self._reasons[node] = None
            if not self._has_entry_point(users):
                reasons = [self._evidence(top) for top in self._tops(users)]
                if None not in reasons:
                    self._reasons[node] = reasons[0]
        return self._reasons[node]

    def has_variants(self, node: Installed) -> bool:
        """Return whether some other library stands in for `node`."""
        if node not in self._has_variants:
            self._has_variants[node] = any(self._variants(node, frozenset()))
        return self._has_variants[node]

    def are_all_variants_among(self, node: Installed, libraries: frozenset[Installed]) -> bool:
        """Return whether `libraries` holds `node` and all that stand in for it."""
        return node in libraries and not any(self._variants(node, libraries))

    def is_plug_in(self, node: Installed) -> bool:
        """Return whether another library of its wheel spells out the name of `node`."""
        # Libraries that name each other are peers.
        return any(other not in self._set.opened(node).inside for other in self._set.openers(node, node.plan))

    @cached_property
    def _needers(self) -> dict[Node, list[Installed]]:
        needers: dict[Node, list[Installed]] = {}
        for node in self._graph.nodes:
            loaded = [edge.target for edge in self._graph.edges[node] if edge.target]
            for library in (*loaded, *required_companions(self._graph, node)):
                needers.setdefault(library, []).append(node)
        return needers

    def _users(self, node: Installed) -> list[Installed]:
        """Return `node` and all that load it, directly or not. What is declared optional ends a chain."""

        def needers_of(user: Installed) -> list[Installed]:
            if user in self._declared:
                return []
            return self._needers.get(user, [])

        return list(breadth_first([node], needers_of))

    def _tops(self, users: list[Installed]) -> list[Installed]:
        """Return those of `users` at which a chain starts; all of them if they only load each other."""
        return [user for user in users if user in self._declared or user not in self._needers] or users

    def _is_entry_point(self, node: Installed) -> bool:
        if node not in self._entry_points:
            self._entry_points[node] = node not in self._declared and self._starts_a_chain(node)
        return self._entry_points[node]

    def _starts_a_chain(self, node: Installed) -> bool:
        if node.binary.role == "program":
            return True
        code, stem = self._set.contents(node.plan).code, self._stem(node)
        if self._is_module(node):
            # A module is one of several only if code picks its name at run time.
            package = node.path.partition("/")[0]
            return not self.has_variants(node) or code.imports(package, stem)
        spelled = self._spellings(node)
        # Code names each variant somewhere, on its way to choosing one.
        directly = bool(spelled) and self.has_variants(node)
        return any(code.needs_at_import(name, directly=directly) for name in spelled)

    def _evidence(self, top: Installed) -> Optionality | None:
        """Return why a library that is no entry point, and that nothing in the set needs, is optional."""
        if top in self._declared:
            return Optionality.DECLARED
        if self.has_variants(top):
            return Optionality.VARIANT
        if top.plan.dist_info not in self._in_use:
            self._in_use[top.plan.dist_info] = self._has_library_in_use(top.plan)
        if self._in_use[top.plan.dist_info]:
            return Optionality.ON_DEMAND if self._spellings(top) else Optionality.UNUSED
        return Optionality.PLUG_IN if self.is_plug_in(top) else None

    def _has_library_in_use(self, plan: Plan) -> bool:
        """Return whether another wheel, or an import, uses one of a wheel's libraries."""
        binaries = self._set.contents(plan).binaries
        libraries = [node for node in binaries if node.binary.role == "library"]
        for library in libraries:
            if any(needer.plan is not plan for needer in self._needers.get(library, ())):
                return True
        return self._has_entry_point(libraries)

    def _has_entry_point(self, nodes: list[Installed]) -> bool:
        # Programs and plain modules are told without reading any Python code, so they come first.
        return any(map(self._is_entry_point, sorted(nodes, key=self._takes_code_to_tell)))

    def _takes_code_to_tell(self, node: Installed) -> bool:
        return node.binary.role != "program" and not self._is_named_as_module(node)

    def _is_named_as_module(self, node: Installed) -> bool:
        name = self._set.extension_name(node)
        return name is not None and (name.is_marked or name.module.startswith("_"))

    def _is_module(self, node: Installed) -> bool:
        name = self._set.extension_name(node)
        if name is None:
            return False
        if self._is_named_as_module(node):
            return True
        return any(self._set.symbols.defines(node, function) for function in init_functions(name.module))

    def _variants(self, node: Installed, apart_from: frozenset[Installed]) -> Iterator[Installed]:
        """Yield the libraries that stand in for `node`, some perhaps twice."""
        stem = _VARIANT_ENDING.sub("", self._stem_key(node))
        alike = self._alike(node.plan, apart_from).get(stem)
        if alike is None or alike.libraries == [node]:
            return
        for other in self._possible_variants(node, alike):
            if self._are_variants(node, other):
                yield other

    def _possible_variants(self, node: Installed, alike: Lookalikes) -> Iterator[Installed]:
        if any(self._completes(node.plan, start) for start in self._starts(node, node)):
            yield from alike.named_otherwise(node)
        if not self._is_module(node):
            yield from alike.sharing_symbols_with(node)

    def _alike(self, plan: Plan, apart_from: frozenset[Installed]) -> dict[str, Lookalikes]:
        """Return a wheel's libraries by their stems, with and without what tells variants apart."""
        key = plan.dist_info, apart_from
        if key not in self._lookalikes:
            by_stem: dict[str, list[Installed]] = {}
            for node in self._set.contents(plan).binaries:
                if node.binary.role == "library" and not node.binary.is_alias and node not in apart_from:
                    for stem in {self._stem_key(node), _VARIANT_ENDING.sub("", self._stem_key(node))}:
                        by_stem.setdefault(stem, []).append(node)
            groups = {stem: Lookalikes(libraries, self._set.symbols) for stem, libraries in by_stem.items()}
            self._lookalikes[key] = groups
        return self._lookalikes[key]

    def _are_variants(self, one: Installed, other: Installed) -> bool:
        """Return whether `other`, which is among the lookalikes of `one`, stands in for it."""
        is_a_copy = (
            self._stem_key(one) == self._stem_key(other)
            and one.folder == other.folder
            and one.binary.soname == other.binary.soname
        )
        if is_a_copy:
            return False
        completes = partial(self._completes, one.plan)
        is_chosen_by_code = one.name != other.name and any(map(completes, self._starts(one, other)))
        symbols = self._set.symbols
        if not is_chosen_by_code and (self._is_module(one) or not define_the_same(one, other, symbols)):
            return False
        return one not in self._users(other) and other not in self._users(one)

    def _starts(self, one: Installed, other: Installed) -> set[str]:
        """Return the starts of a name that code may complete to that of either library."""
        one_stem = self._stem_key(one)
        stem = _VARIANT_ENDING.sub("", one_stem)
        # A format string may spell "libx_{backend}", or "libx_cuda{version}" for those of one backend.
        starts = {stem, stem.removeprefix("lib")}
        without_number = one_stem.rstrip(string.digits)
        if without_number == self._stem_key(other).rstrip(string.digits):
            starts.add(without_number)
        return starts - {""}

    def _completes(self, plan: Plan, start: str) -> bool:
        key = plan.dist_info, start
        if key not in self._completed:
            self._completed[key] = self._set.contents(plan).code.completes(start)
        return self._completed[key]

    def _stem_key(self, node: Installed) -> str:
        return self._graph.platform.name_key(self._stem(node))

    def _stem(self, node: Installed) -> str:
        name = self._set.extension_name(node)
        return name.module if name else self._graph.platform.library_stem(node.name)

    def _spellings(self, node: Installed) -> list[str]:
        """Return how code names a library to load it: `"libx.so"`, or `"x"` for `f"lib{name}.so"`."""
        stem = self._stem(node)
        code = self._set.contents(node.plan).code
        spellings = []
        if code.spells_stem(stem):
            spellings.append(stem)
        bare = stem.removeprefix("lib")
        if bare != stem and code.spells_stem(bare) and code.completes("lib"):
            spellings.append(bare)
        if spellings and code.loads_by_path:
            return spellings
        return []


def soften_optional(findings: Sequence[Finding], wheel_set: WheelSet, usage: Usage) -> Iterator[Finding]:
    """Yield the findings, with those about optional libraries as notes or warnings that say why."""
    nodes = {wheel_set.graph.place(node): node for node in wheel_set.judged}
    # The files that cannot load, under "", and those that break each promise.
    failing: dict[str, set[Installed]] = {}
    for finding in findings:
        if finding.severity == "error":
            files = [nodes[place] for place in finding.places if place in nodes]
            failing.setdefault(_kind(finding), set()).update(files)
    broken_by_kind = {kind: frozenset(files) for kind, files in failing.items()}
    for finding in findings:
        if finding.severity == "note" or finding.code not in _WANTS | _DEFECTS | _PROMISES:
            yield finding
            continue
        broken = broken_by_kind.get(_kind(finding), frozenset())
        by_verdict: dict[tuple[Optionality, Severity] | None, list[Place]] = {}
        for place in finding.places:
            verdict = None
            if place in nodes:
                verdict = _verdict(finding, nodes[place], usage, broken)
            by_verdict.setdefault(verdict, []).append(place)
        for verdict, places in by_verdict.items():
            part = finding.about(places)
            if verdict:
                part = _softened(part, wheel_set, nodes[places[0]], *verdict)
            yield part


def _kind(finding: Finding) -> str:
    return finding.code if finding.code in _PROMISES else ""


def _verdict(
    finding: Finding, node: Installed, usage: Usage, broken: frozenset[Installed]
) -> tuple[Optionality, Severity] | None:
    """Return why a file is optional and how grave the finding then is, or None if it stands."""
    try:
        reason = usage.why_optional(node)
    except FormatError:
        # Symbols that cannot be read are no evidence.
        return None
    if reason is None:
        return None
    if reason is Optionality.DECLARED:
        return reason, "note"
    if finding.code in _PROMISES:
        # Only another variant that keeps the promise helps.
        if reason is not Optionality.VARIANT or usage.are_all_variants_among(node, broken):
            return None
        if finding.code == codes.GPU_NOT_COVERED:
            return reason, "note"
        return reason, "warning"
    if finding.severity == "warning":
        return reason, "note"
    # Whatever opens a plug-in may define its symbols, with libraries that need not be in the set.
    if finding.code == codes.SYMBOL_MISSING and usage.is_plug_in(node):
        return Optionality.PLUG_IN, "note"
    has_no_working_variant = usage.has_variants(node) and usage.are_all_variants_among(node, broken)
    is_defect = finding.code in _DEFECTS or finding.code == codes.SYMBOL_MISSING
    if is_defect or reason is Optionality.ON_DEMAND or has_no_working_variant:
        return reason, "warning"
    return reason, "note"


def _softened(
    finding: Finding, wheel_set: WheelSet, node: Installed, reason: Optionality, severity: Severity
) -> Finding:
    if finding.code == codes.LIBRARY_MISSING:
        # All that a wheel's optional libraries lack is then joined into one finding.
        names = [edge.name for edge in wheel_set.graph.edges[node] if edge.source is Source.MISSING]
        heading = f"it is {reason.value}, and loads only where the user has:"
        hint = "" if reason is Optionality.DECLARED else _HINT
        return replace(finding, severity=severity, hint=hint).reworded(heading, names)
    heading = f"it is {reason.value}; {finding.heading}"
    return replace(finding, severity=severity).reworded(heading, finding.details)
