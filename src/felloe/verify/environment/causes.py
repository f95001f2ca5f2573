"""Which findings follow from which, so that a cause is reported once and first."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from felloe.environment.plans import is_as_installed
from felloe.findings import Finding, codes
from felloe.platforms import Edge, Installed, Node, Source
from felloe.verify.audience import NOWHERE
from felloe.verify.environment.fallback import Fallback
from felloe.verify.environment.first_loaded import Race
from felloe.verify.environment.installed_set import InstalledSet
from felloe.verify.environment.toolkits import MixedToolkit
from felloe.verify.requirements import Demand
from felloe.verify.symbols import missing_symbols
from felloe.verify.usage import DEFECTS, WANTS
from felloe.wheel import Plan

DAMAGE = (codes.RECORD_MISSING_FILE, codes.BINARY_MALFORMED, codes.RECORD_MISMATCH)
# The surest causes come first, since a consequence goes to the first that explains it.
_CAUSES = (
    codes.FILE_CLASH,
    *DAMAGE,
    codes.WRONG_PYTHON,
    codes.REQUIREMENT_CONFLICT,
    codes.BUILD_MISMATCH,
    codes.CPU_FALLBACK,
)
_LACKS_A_LIBRARY = (codes.LIBRARY_MISSING, codes.LIBRARY_OFF_PATH)


@dataclass(eq=False)
class Fault:
    """One thing that is wrong with an environment, and the findings that follow from it."""

    finding: Finding
    # What the finding was made from, where its words are not enough to find a remedy.
    origin: Demand | Fallback | Race | MixedToolkit | None = None
    consequences: list[Finding] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        """The cause and its consequences."""
        return [self.finding, *self.consequences]

    def folded(self) -> Finding:
        """Return one finding, which is as grave as the gravest, with a line for each that follows."""
        finding = self.finding
        if any(each.severity == "error" for each in self.consequences):
            finding = replace(finding, severity="error")
        if isinstance(self.origin, Fallback):
            return finding
        by_project: dict[str, list[str]] = {}
        for consequence in self.consequences:
            for place in consequence.places:
                if consequence.severity == finding.severity and place not in finding.places:
                    by_project.setdefault(consequence.project, []).append(str(place))
        lines = []
        for paths in by_project.values():
            first, *others = dict.fromkeys(paths)
            lines.append(f"so {first} and {len(others)} more files fail" if others else f"so {first} fails")
        return finding.reworded(finding.heading, [*finding.details, *lines])


class Causes:
    """Traces the findings about one environment's files to what they come from."""

    def __init__(self, installed: InstalledSet) -> None:
        self._set = installed
        self._graph = installed.graph
        self._is_intact = cache(lambda node: is_as_installed(node.entry))
        self.culprits = cache(self._find_culprits)

    def fold(self, faults: Sequence[Fault]) -> list[Fault]:
        """Return the faults with each consequence under its cause, and the causes first."""
        causes = [fault for fault in faults if self._kind(fault.finding) in _CAUSES]
        others = [fault for fault in faults if self._kind(fault.finding) not in _CAUSES]
        causes += self._changed_files(others, causes)
        # A label that names another build says more than what that build lacks.
        causes.sort(key=lambda each: (_CAUSES.index(self._kind(each.finding)), each.finding.code in WANTS))
        kept: list[Fault] = []
        for fault in (*causes, *others):
            cause = next((each for each in kept if self._explains(each, fault.finding)), None)
            if cause:
                cause.consequences += fault.findings
            else:
                kept.append(fault)
        # What a package's optional parts lack matters only once it imports.
        failed = {fault.finding.project for fault in kept if fault.folded().severity == "error"}
        for fault in list(kept):
            finding = fault.folded()
            if finding.severity == "warning" and finding.code in WANTS and finding.project in failed:
                kept.remove(fault)
        return self._join_missing(kept)

    def is_about_framework(self, demand: Demand) -> bool:
        """Return whether an extension requires another release of a framework than is installed."""
        return demand.given is not None and self._graph.catalog.is_framework(demand.dependency.project)

    def shows_other_build(self, finding: Finding) -> bool:
        """Return whether a finding says that the installed framework lacks a library or a symbol."""
        catalog = self._graph.catalog
        holders = [node.plan for node in self.culprits(finding) if isinstance(node, Installed)]
        projects = [plan.name.project for plan in holders if catalog.is_framework(plan.name.project)]
        lacked = self.unfound(finding) if finding.code == codes.LIBRARY_MISSING else []
        frameworks = {*projects, *(catalog.framework(edge.name) for edge in lacked)}
        return any(
            name in frameworks and name != finding.project for name in self._set.plans if finding.project
        )

    def _kind(self, finding: Finding) -> str:
        is_as_a_label = finding.severity == "error" and self.shows_other_build(finding)
        return codes.BUILD_MISMATCH if is_as_a_label else finding.code

    def _join_missing(self, faults: Sequence[Fault]) -> list[Fault]:
        """Return the faults with one error for all the libraries that a package must have and lacks."""
        groups: dict[object, list[Fault]] = {}
        for fault in faults:
            finding = fault.finding
            is_plain = (
                finding.code == codes.LIBRARY_MISSING and finding.severity == "error" and not finding.details
            )
            groups.setdefault(finding.project if is_plain else id(fault), []).append(fault)
        joined = []
        for first, *others in groups.values():
            if others:
                findings = [fault.finding for fault in (first, *others)]
                names = dict.fromkeys(edge.name for finding in findings for edge in self.unfound(finding))
                places = dict.fromkeys(place for finding in findings for place in finding.places)
                message = f"it needs {', '.join(names)}, {NOWHERE}"
                first.finding = first.finding.reworded(message).about(list(places))
            joined.append(first)
        return joined

    def unfound(self, finding: Finding) -> list[Edge]:
        """Return the needs of a finding's files that the loader does not find."""
        source = Source.OFF_PATH if finding.code == codes.LIBRARY_OFF_PATH else Source.MISSING
        if finding.code not in _LACKS_A_LIBRARY:
            return []
        edges = [edge for node in self._set.nodes_of(finding) for edge in self._graph.edges[node]]
        return [edge for edge in edges if edge.source is source and edge.name in finding.message]

    def clashing(self, finding: Finding) -> list[Plan]:
        """Return the packages that install a file at the first path of a finding about a clash."""
        return [plan for plan in self._set.site.plans if finding.place.path in plan.entries]

    def _find_culprits(self, finding: Finding) -> list[Node]:
        """Return the libraries that lack the symbols or the versions which a finding is about."""
        culprits: list[Node] = []
        for node in self._set.nodes_of(finding):
            if finding.code == codes.SYMBOL_MISSING:
                for missing in missing_symbols(self._set, node):
                    if missing.cause and missing.cause.text in finding.heading:
                        expected = missing.cause.expected
                        own = [
                            each for each in self._graph.needs(node).values() if isinstance(each, Installed)
                        ]
                        culprits += [expected] if expected else own
            elif finding.code == codes.SYMBOL_VERSION_MISSING:
                needs = self._graph.needs(node).items()
                culprits += [library for name, library in needs if f" from {name}," in finding.message]
        return list(dict.fromkeys(culprits))

    def _changed_files(self, faults: Iterable[Fault], causes: Sequence[Fault]) -> list[Fault]:
        """Return a fault for each file that is behind a finding, and is no longer what was installed."""
        changed: dict[Installed, None] = {}
        for fault in faults:
            finding = fault.finding
            is_about_content = finding.code in DEFECTS or finding.code == codes.SYMBOL_MISSING
            if not is_about_content:
                continue
            if any(self._explains(cause, finding) for cause in causes):
                continue
            for node in self.culprits(finding) or self._set.nodes_of(finding):
                # conda edits a file after its RECORD was written.
                is_recorded = (
                    isinstance(node, Installed) and self._set.package(node.plan).installer() != "conda"
                )
                if is_recorded and not self._is_intact(node):
                    changed[self._graph.installed(node)] = None
        message = "it is not the file that was installed, so something overwrote or edited it"
        return [Fault(codes.RECORD_MISMATCH.at(self._graph.place(node), message)) for node in changed]

    def _explains(self, cause: Fault, finding: Finding) -> bool:
        if self._kind(cause.finding) not in _CAUSES or cause.finding.severity == "note":
            return False
        plan = self._set.plan_of(cause.finding)
        is_about_loading = finding.code in WANTS | DEFECTS
        is_own = plan is self._set.plan_of(finding)
        if cause.finding.code == codes.FILE_CLASH:
            if cause.finding.severity != "error":
                # Python modules that overwrite each other do not keep a library from loading.
                return False
            is_an_owners = self._set.plan_of(finding) in self.clashing(cause.finding)
            may_follow = is_about_loading or finding.code in (codes.CPU_FALLBACK, *DAMAGE)
            return (is_an_owners and may_follow) or self._stems_from(cause, finding)
        if cause.finding.code in (*DAMAGE, codes.WRONG_PYTHON):
            return is_about_loading and self._stems_from(cause, finding)
        if isinstance(cause.origin, Demand):
            # An extension for another release of its framework will be replaced, with all its faults.
            is_replaced = is_own and self.is_about_framework(cause.origin)
            if is_replaced and finding.severity == "error":
                return is_about_loading or finding.code == codes.BUILD_MISMATCH
            return is_about_loading and self._follows_from_demand(cause.origin, finding)
        if isinstance(cause.origin, Fallback):
            return is_own and finding.severity != "error" and self._lacks_only(finding, self._is_of_sdk)
        # That it is for another build of its framework explains all that a package lacks.
        return cause.finding.severity == "error" and is_own and is_about_loading

    def _stems_from(self, cause: Fault, finding: Finding) -> bool:
        """Return whether a finding's files are among those of a cause, or lack what one of those had."""
        plan = self._set.plan_of(cause.finding)
        if plan is None:
            return False
        paths = [place.path for place in cause.finding.places if place.path in plan.entries]
        locations = {self._set.site.locate(plan, path) for path in paths}
        involved = [*self._set.nodes_of(finding), *self.culprits(finding)]
        if any(node.location in locations for node in involved):
            return True
        names = {place.path.rpartition("/")[2] for place in cause.finding.places}
        if finding.code == codes.COMPANION_MISSING:
            return plan is self._set.plan_of(finding)
        return self._lacks_only(finding, lambda edge: edge.name in names)

    def _follows_from_demand(self, demand: Demand, finding: Finding) -> bool:
        project, catalog = demand.dependency.project, self._graph.catalog
        brought = catalog.installed_by(demand.dependency)

        def is_its_library(edge: Edge) -> bool:
            if project in (edge.project, catalog.framework(edge.name)):
                return True
            if demand.given is None:
                return any(wheel in brought for wheel in catalog.vendor_wheels(edge.name))
            alike = self._set.libraries_by_unversioned.get(self._graph.platform.unversioned(edge.name), [])
            return any(holder is demand.given for holder, _ in alike)

        if self._lacks_only(finding, is_its_library):
            return True
        if self._set.plan_of(finding) is not demand.plan or demand.given is None:
            return False
        return any(
            isinstance(node, Installed) and node.plan is demand.given for node in self.culprits(finding)
        )

    def _lacks_only(self, finding: Finding, is_meant: Callable[[Edge], bool]) -> bool:
        edges = self.unfound(finding)
        return bool(edges) and all(map(is_meant, edges))

    def _is_of_sdk(self, edge: Edge) -> bool:
        return self._graph.catalog.owner(edge.name) is not None or self._graph.catalog.is_driver(edge.name)
