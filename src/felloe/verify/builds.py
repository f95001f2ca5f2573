"""Whether each extension was built for the framework and the SDK that it is installed with."""

from collections.abc import Iterator

from felloe.findings import Finding
from felloe.platforms import Installed
from felloe.verify.wheel_set import WheelSet

_TORCH = "torch"


def check_builds(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the extensions whose label or libraries show another build than their framework's."""
    yield from _check_sdk_versions(wheel_set)


def describe_frameworks(wheel_set: WheelSet) -> list[str]:
    """Return the set's torch in words, such as "torch 2.14.1 for CUDA 13.0"; or nothing if it has none."""
    from felloe.sdk import parse_torch_version

    plan = wheel_set.requirements.plans.get(_TORCH)
    if plan is None:
        return []
    description = f"{_TORCH} {plan.name.version}"
    version_file = plan.entries.get(f"{_TORCH}/version.py")
    stated = parse_torch_version(version_file.read().decode("utf-8", "replace")) if version_file else None
    for profile in wheel_set.graph.catalog.profiles:
        if stated and profile.name == stated.sdk_name:
            return [f"{description} for {profile.label} {stated.sdk_version}"]
    return [f"{description} for the CPU" if stated else description]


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
                    yield Finding("build-mismatch", "warning", graph.label(node), message, hint)


def _frameworks_of(wheel_set: WheelSet, node: Installed) -> list[Installed]:
    """Return the libraries of another wheel's framework that `node` links to."""
    graph = wheel_set.graph
    targets = (edge.target for edge in graph.edges[node] if graph.catalog.framework(edge.name))
    return [each for each in targets if isinstance(each, Installed) and each.plan is not node.plan]
