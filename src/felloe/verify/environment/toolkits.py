"""Finding an SDK's compiler whose wheels are of several releases, as an installer may leave it."""

from collections.abc import Iterator
from typing import NamedTuple

from felloe.findings import Finding, Place, codes
from felloe.sdk import Profile
from felloe.verify.environment.installed_set import InstalledSet
from felloe.wheel import Plan


class MixedToolkit(NamedTuple):
    """The installed wheels of one SDK that must match: the compiler first, the runtime last."""

    profile: Profile
    parts: tuple[Plan, ...]

    @property
    def requirements(self) -> list[str]:
        """What brings them all to the runtime's release, which a framework has usually pinned."""
        version = self.parts[-1].name.version
        return [f"{plan.name.project}=={version.major}.{version.minor}.*" for plan in self.parts]


def find_mixed_toolkits(installed: InstalledSet) -> Iterator[MixedToolkit]:
    """Yield each SDK whose compiler is installed, with parts that do not fit it."""
    for profile in installed.graph.catalog.profiles:
        projects = profile.toolchain.matched_wheels
        if projects and projects[0] in installed.plans:
            parts = tuple(installed.plans[project] for project in projects if project in installed.plans)
            if len({plan.name.version.release[:2] for plan in parts}) > 1:
                yield MixedToolkit(profile, parts)


def report_mixed_toolkit(toolkit: MixedToolkit) -> Finding:
    """Return the finding for a mixed toolkit, at its compiler."""
    compiler = toolkit.parts[0]
    versions = ", ".join(f"{plan.name.project} {plan.name.version}" for plan in toolkit.parts)
    message = (
        f"the parts of {toolkit.profile.label}'s compiler do not fit each other, "
        f"so no kernel will compile: {versions}"
    )
    return codes.TOOLKIT_MIXED.at(Place(compiler.dist_info, compiler.name.project), message, "")
