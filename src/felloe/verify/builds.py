"""Whether each extension was built for the framework and the SDK that it is installed with."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from packaging.version import InvalidVersion, Version

from felloe.findings import Finding, codes
from felloe.platforms import Installed
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of

if TYPE_CHECKING:
    from felloe.pytorch import TorchVersion

_TORCH = "torch"


def check_builds(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the extensions whose label or libraries show another build than their framework's."""
    yield from _check_labels(wheel_set)
    yield from _check_sdk_versions(wheel_set)


def describe_frameworks(wheel_set: WheelSet) -> list[str]:
    """Return the set's torch in words, such as "torch 2.14.1 for CUDA 13.0"; or nothing if it has none."""
    torch = wheel_set.requirements.plans.get(_TORCH)
    if torch is None:
        return []
    description = f"{_TORCH} {torch.name.version}"
    stated = _stated_version(torch)
    if stated is None:
        return [description]
    for profile in wheel_set.graph.catalog.profiles:
        if profile.name == stated.sdk_name:
            return [f"{description} for {profile.label} {stated.sdk_version}"]
    return [f"{description} for the CPU"]


def _stated_version(torch: Plan) -> "TorchVersion | None":
    from felloe.pytorch import parse_torch_version

    entry = torch.entries.get(f"{_TORCH}/version.py")
    return parse_torch_version(entry.read().decode("utf-8", "replace")) if entry else None


def _labelled_version(torch: Plan) -> Version:
    """Return torch's version with its label, which the default wheels have only in version.py."""
    stated = _stated_version(torch)
    try:
        return Version(stated.version) if stated and not torch.name.version.local else torch.name.version
    except InvalidVersion:
        return torch.name.version


def _check_labels(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report a version such as 2.8.3+cu12torch2.8 beside another torch."""
    torch = wheel_set.requirements.plans.get(_TORCH)
    labelled = [plan for plan in wheel_set.site.wheels if plan.name.version.local and plan is not torch]
    if torch is None or not labelled:
        return
    # The resolver is slow to import, and most sets have no label.
    from felloe.resolve import PackageBuild, Rules, describe_wheel, extension_conflict

    rules = Rules()

    def build_of(plan: Plan, version: Version) -> PackageBuild:
        requires = fields_of(plan, "METADATA", "Requires-Dist")
        return describe_wheel(plan.name.project, version, requires, rules, platforms=plan.name.platforms)

    torch_build = build_of(torch, _labelled_version(torch))
    for plan in labelled:
        build = build_of(plan, plan.name.version)
        # A package with an SDK's label that has nothing to do with torch may differ from it.
        is_extension = build.torch_label is not None or _TORCH in wheel_set.graph.requirements(plan)
        conflict = extension_conflict(rules, torch_build, build, any_minor=True) if is_extension else None
        if conflict:
            label = wheel_set.site.place(plan, f"{plan.dist_info}/METADATA")
            hint = f"install the build of {plan.name.project} for {torch_build}, or rebuild it"
            yield codes.BUILD_MISMATCH.at(label, conflict.reason, hint)


def _check_sdk_versions(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report an extension that loads another major version of an SDK's library than its framework."""
    graph = wheel_set.graph
    unversioned = graph.platform.unversioned
    for node in wheel_set.judged:
        for framework in _frameworks_of(wheel_set, node):
            theirs = {
                unversioned(name): name
                for each in graph.reachable([framework])
                for name in each.binary.needed
            }
            for edge in graph.edges[node]:
                other = theirs.get(unversioned(edge.name), edge.name)
                profile = graph.catalog.owner(edge.name)
                if other != edge.name and edge.target and profile:
                    build = f"{framework.plan.name.project} {framework.plan.name.version}"
                    message = f"it loads {edge.name}, and {build} loads {other}"
                    hint = f"rebuild {node.plan.name.project} with the {profile.label} of {build}"
                    yield codes.BUILD_MISMATCH.at(graph.place(node), message, hint, severity="warning")


def _frameworks_of(wheel_set: WheelSet, node: Installed) -> list[Installed]:
    """Return the libraries of another wheel's framework that `node` links to."""
    graph = wheel_set.graph
    targets = (edge.target for edge in graph.edges[node] if graph.catalog.framework(edge.name))
    return [each for each in targets if isinstance(each, Installed) and each.plan is not node.plan]
