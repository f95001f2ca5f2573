"""The commands that mend an environment's faults."""

from collections.abc import Iterator, Sequence

from felloe.environment.commands import InstallCommands, is_built_here
from felloe.environment.plans import is_as_installed
from felloe.findings import Finding, codes
from felloe.platforms import Edge, Installed, Node
from felloe.requirements import ranges_overlap
from felloe.verify.environment.causes import DAMAGE, Causes, Fault
from felloe.verify.environment.fallback import Fallback
from felloe.verify.environment.first_loaded import Race
from felloe.verify.environment.installed_set import InstalledSet
from felloe.verify.environment.library_remedies import LibraryRemedies, Remedy, listed
from felloe.verify.environment.toolkits import MixedToolkit
from felloe.verify.requirements import Demand
from felloe.verify.usage import Usage
from felloe.wheel import Plan

_LAST_NUMPY_1, _LAST_PYTHON_OF_NUMPY_1 = "1.26.4", 12


class Remedies:
    """Finds remedies in one environment. Nothing is run."""

    def __init__(self, installed: InstalledSet, usage: Usage, causes: Causes) -> None:
        self._set = installed
        self._graph = installed.graph
        self._usage = usage
        self._causes = causes
        installation = installed.installation
        self._commands = InstallCommands(installation.path, installation.executable, installation.packages)
        self._libraries = LibraryRemedies(installed, self._commands)

    def for_faults(self, faults: Sequence[Fault]) -> list[Remedy]:
        """Return the remedies of some faults, with one command for all the libraries of one source."""
        remedies: list[Remedy] = []
        needs: list[Edge] = []
        opened: list[str] = []
        demands: list[Demand] = []
        for fault in faults:
            finding, origin = fault.finding, fault.origin
            plan = self._set.plan_of(finding)
            if isinstance(origin, Demand) and not self._causes.is_about_framework(origin):
                demands.append(origin)
            elif isinstance(origin, Fallback) and origin.needs:
                needs += origin.needs
            elif self._causes.shows_other_build(finding):
                remedies.append(self._matching_build(plan))
            elif finding.code in (codes.LIBRARY_MISSING, codes.LIBRARY_OFF_PATH):
                unfound = self._causes.unfound(finding)
                needs += unfound
                opened += () if unfound else finding.details
            else:
                remedies += self._for_fault(fault, plan)
        remedies += self._meet(demands)
        remedies += self._libraries.supply(self._for_one_variant(needs), opened)
        return list(dict.fromkeys(remedies))

    def _for_one_variant(self, needs: Sequence[Edge]) -> list[Edge]:
        """Return the needs without those of variants for which another takes less to mend."""
        needers = {edge.needer for edge in needs if isinstance(edge.needer, Installed)}
        passed_over = self._usage.passed_over_variants(needers)
        return [edge for edge in needs if edge.needer not in passed_over]

    def _for_fault(self, fault: Fault, plan: Plan | None) -> Iterator[Remedy]:
        finding, origin = fault.finding, fault.origin
        if isinstance(origin, Race):
            assert origin.better.target is not None
            yield self._libraries.preload(origin.better.target)
        elif isinstance(origin, MixedToolkit):
            reason = (
                f"install one release of {origin.profile.label}'s compiler, or compile under `felloe run`"
            )
            yield Remedy(reason, (self._commands.install(origin.requirements),))
        elif plan is None:
            if finding.hint:
                yield Remedy(finding.hint)
        elif isinstance(origin, Fallback):
            command = self._commands.install([self._libraries.with_extras(plan, [origin.extra])])
            yield Remedy(f"install {listed(origin.names)} for {plan.name.project}", (command,))
        elif isinstance(origin, Demand):
            yield self._release_for_framework(origin)
        elif finding.code == codes.BUILD_MISMATCH:
            yield self._matching_build(plan)
        elif finding.code == codes.FILE_CLASH:
            yield self._keep_one(fault) if finding.severity == "error" else Remedy(finding.hint)
        elif finding.code in DAMAGE:
            yield Remedy(
                f"put back the files of {plan.name.project}",
                (self._commands.reinstall(self._set.package(plan)),),
            )
        elif finding.code in (codes.SYMBOL_MISSING, codes.SYMBOL_VERSION_MISSING):
            yield self._for_symbols(finding, plan)
        elif finding.code == codes.NUMPY_ABI:
            yield self._for_numpy(plan)
        elif finding.code == codes.WRONG_PYTHON:
            yield self._build_for_here(plan, "this Python")
        elif finding.code in (codes.GPU_NOT_COVERED, codes.GPU_UNKNOWN):
            yield from self._for_gpu(finding, plan)
        elif finding.severity == "error":
            yield self._other_release([plan])

    def _meet(self, demands: Sequence[Demand]) -> Iterator[Remedy]:
        """Yield the one command that meets all the requirements."""
        if not demands:
            return
        requirements: list[str] = []
        for demand in demands:
            dependency = demand.dependency
            rivals = self._set.demands_on(dependency.project)
            ranges = [str(each.dependency.specifier) for each in rivals]
            if all(ranges_overlap(str(dependency.specifier), other) for other in ranges):
                requirements.append(
                    dependency.name_with_extras + ",".join(dict.fromkeys(filter(None, ranges)))
                )
            else:
                # No one version suits them all, so the installer must choose other releases of those too.
                requirements += [str(each.plan.name.project) for each in rivals]
        needers = listed([demand.plan.name.project for demand in demands])
        yield Remedy(
            f"meet the requirements of {needers}", (self._commands.install(dict.fromkeys(requirements)),)
        )

    def _release_for_framework(self, demand: Demand) -> Remedy:
        """Return the remedy for an extension that requires another release of its framework."""
        assert demand.given is not None
        extension, framework = demand.plan.name, demand.given.name
        if framework.version.local or extension.version.local or self._is_built_here(demand.plan):
            return self._matching_build(demand.plan)
        # Builds with no label come from the installer's own index, and the framework is the larger download.
        command = self._commands.install([extension.project, f"{framework.project}=={framework.version}"])
        return Remedy(
            f"install the {extension.project} for {framework.project} {framework.version}", (command,)
        )

    def _matching_build(self, plan: Plan | None) -> Remedy:
        """Return the remedy for an extension that was built for another build of its framework."""
        assert plan is not None
        frameworks = [
            each for name, each in self._set.plans.items() if self._graph.catalog.is_framework(name)
        ]
        if self._is_built_here(plan) or not frameworks:
            return self._other_release([plan, *frameworks])
        projects = [each.name.project for each in (*frameworks, plan)]
        reason = f"install builds of {listed(projects)} that match each other and this machine"
        return Remedy(reason, (self._commands.matching_set(dict.fromkeys(projects)),))

    def _other_release(self, plans: Sequence[Plan]) -> Remedy:
        """Return the remedy for a package that does not work with the rest of `plans`, or by itself."""
        package = self._set.package(plans[0])
        if self._is_built_here(plans[0]):
            return Remedy(
                f"build {package.project} again, against what is installed",
                (self._commands.rebuild(package),),
            )
        projects = [plan.name.project for plan in plans]
        reason = f"try the newest {listed(projects)}; if that fails too, report it to {package.project}"
        return Remedy(reason, (self._commands.install((), upgrades=projects),))

    def _is_built_here(self, plan: Plan) -> bool:
        return is_built_here(
            self._set.package(plan), [node.entry.blob for node in self._set.contents(plan).binaries]
        )

    def _build_for_here(self, plan: Plan, what: str) -> Remedy:
        package = self._set.package(plan)
        if self._is_built_here(plan):
            return Remedy(f"build {package.project} again, for {what}", (self._commands.rebuild(package),))
        command = self._commands.reinstall(package, same_file=False)
        return Remedy(f"install the build of {package.project} for {what}", (command,))

    def _for_numpy(self, plan: Plan) -> Remedy:
        """Return the remedy for a package that was built for NumPy 1: that NumPy, if all others take it."""
        demands = self._set.demands_on("numpy")
        has_wheel = self._set.installation.python.minor <= _LAST_PYTHON_OF_NUMPY_1
        if has_wheel and all(demand.dependency.allows(_LAST_NUMPY_1) for demand in demands):
            return Remedy(
                f"install the NumPy that {plan.name.project} was built for",
                (self._commands.install(["numpy<2"]),),
            )
        return self._other_release([plan])

    def _keep_one(self, fault: Fault) -> Remedy:
        """Return the remedy for packages that overwrite each other: the one that is needed most stays."""
        failing = [self._set.plan_of(each) for each in fault.consequences]
        path = fault.finding.place.path

        def worth(plan: Plan) -> tuple[bool, bool, bool, bool]:
            dependents = self._set.dependents_of(plan)
            is_on_disk = is_as_installed(plan.entries[path])
            is_failing = is_on_disk and bool(fault.consequences)
            return any(each in failing for each in dependents), bool(dependents), not is_failing, is_on_disk

        kept, *others = sorted(self._causes.clashing(fault.finding), key=worth, reverse=True)
        unwanted = [self._set.package(plan) for plan in others if not self._set.dependents_of(plan)]
        commands = [self._commands.uninstall(unwanted)] if unwanted else []
        commands.append(self._commands.reinstall(self._set.package(kept)))
        projects = listed([plan.name.project for plan in others])
        return Remedy(f"keep the files of {kept.name.project}, and not those of {projects}", tuple(commands))

    def _for_symbols(self, finding: Finding, plan: Plan) -> Remedy:
        culprit = next(iter(self._causes.culprits(finding)), None)
        if isinstance(culprit, Installed) and culprit.plan is not plan:
            return self._other_release([plan, culprit.plan])
        if culprit is None or isinstance(culprit, Installed):
            return self._other_release([plan])
        return self._libraries.without_variable(culprit) or self._for_old_library(culprit, plan)

    def _for_old_library(self, library: Node, plan: Plan) -> Remedy:
        """Return the remedy for a library of Python's, of conda's or of the system's that is too old."""
        update = self._commands.update_owner(library.location)
        if update and library not in self._graph.interpreter_files[:1]:
            return Remedy(f"update {library.name}", (update,))
        is_python = library in self._graph.interpreter_files[:1] or self._graph.catalog.is_interpreter(
            library.name
        )
        return self._build_for_here(plan, "this Python" if is_python else "this machine")

    def _for_gpu(self, finding: Finding, plan: Plan) -> Iterator[Remedy]:
        if finding.severity != "error":
            return
        frameworks = [name for name in self._set.plans if self._graph.catalog.is_framework(name)]
        if self._is_built_here(plan):
            yield self._build_for_here(plan, "this GPU")
        elif frameworks:
            yield Remedy("install a build for this GPU", (self._commands.matching_set(frameworks),))
        else:
            yield Remedy(f"install a release of {plan.name.project} that has code for this GPU")
