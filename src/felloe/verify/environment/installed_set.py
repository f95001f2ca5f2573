"""An environment under examination: its packages as a set of wheels, on this machine."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from packaging.utils import canonicalize_name

from felloe.binary import System, Target
from felloe.environment import InstalledPackage
from felloe.environment.system_packages import PackageManager
from felloe.findings import Finding
from felloe.globs import Patterns
from felloe.platforms import platform_for_set, platform_for_target
from felloe.requirements import Dependency, MarkerEnvironment, PackageMetadata
from felloe.sdk import Catalog, VendorWheel
from felloe.verify.audience import User
from felloe.verify.environment.graph import EnvironmentGraph, EnvironmentSite
from felloe.verify.environment.installation import Installation
from felloe.verify.requirements import Demand, installed_demands
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan

# These extras gather what a package's developers need, or everything at once.
_CATCH_ALL_EXTRAS = ("all", "dev", "test", "doc", "ci", "full", "complete", "bench")


class InstalledSet(WheelSet):
    """The packages of an environment. `plans` are in the order of its `packages`."""

    graph: EnvironmentGraph

    def __init__(
        self, installation: Installation, plans: Sequence[Plan], catalog: Catalog, exclude: tuple[str, ...]
    ) -> None:
        target = Target.from_tag(installation.platform_tag)
        platform = platform_for_set(plans)
        if platform.target.system is System.ANY or not platform.target.overlaps(target):
            platform = platform_for_target(target)
        folders = Counter(package.dist_info.parent for package in installation.packages)
        site = EnvironmentSite(plans, folders.most_common(1)[0][0].resolve().as_posix())
        excluded = Patterns("--exclude", exclude, target.system.ignores_case)
        graph = EnvironmentGraph(site, platform, catalog, excluded, installation.executable)
        super().__init__(graph, User(installation.python))
        self.installation = installation
        self.system_packages = PackageManager()
        self.plans = {str(plan.name.project): plan for plan in plans}
        self._packages = dict(zip(self.plans, installation.packages, strict=True))

    def package(self, plan: Plan) -> InstalledPackage:
        """Return the installed package that a plan stands for."""
        return self._packages[plan.name.project]

    def can_obtain(self, name: str) -> bool:
        return super().can_obtain(name) or self.system_packages.knows(name)

    def plan_of(self, finding: Finding) -> Plan | None:
        """Return the package that a finding is about, if it is about one."""
        if len(self.plans) == 1 and finding.path:
            return self.site.plans[0]
        return self.plans.get(finding.project)

    @cached_property
    def demands(self) -> list[Demand]:
        """All that the packages require here."""
        return installed_demands(self.site, self.markers)

    def demands_on(self, project: str) -> list[Demand]:
        """Return all that the packages require of one project."""
        return [demand for demand in self.demands if demand.dependency.project == project]

    def vendor_extras(self, plan: Plan) -> dict[str, list[VendorWheel]]:
        """Return the extras of a package that install some of an SDK's wheels, each with those."""
        package = self.package(plan)
        extras: dict[str, list[VendorWheel]] = {}
        for extra in package.extras:
            for dependency in self._added_by(package, extra):
                for wheel in self.graph.catalog.installed_by(dependency):
                    if wheel.folders(self.graph.catalog.system) and wheel not in extras.get(extra, ()):
                        extras.setdefault(extra, []).append(wheel)
        return extras

    def _added_by(self, package: InstalledPackage, extra: str) -> list[Dependency]:
        if extra.lower().startswith(_CATCH_ALL_EXTRAS):
            return []
        return self.markers.dependencies(PackageMetadata(requires=package.requires), canonicalize_name(extra))

    @cached_property
    def markers(self) -> MarkerEnvironment:
        """The values of the environment markers here."""
        return MarkerEnvironment(self.installation.markers)
