"""Whether each extension was built for the framework and the SDK that it is installed with."""

from collections.abc import Iterator

from packaging.version import Version

from felloe.binary.strings import strings_containing
from felloe.findings import Finding, codes
from felloe.platforms import Installed
from felloe.pytorch.labels import labelled_version
from felloe.pytorch.projects import TORCH
from felloe.verify.torch_abi import stated_version
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of

# NumPy's import_array() puts this message into each user of its C API, and since NumPy 2 that module's name.
_CHECKS_NUMPY_ABI = "module compiled against ABI version"
_NUMPY_2_CORE = "numpy._core._multiarray_umath"


def check_builds(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the extensions whose label or libraries show another build than their framework's."""
    yield from _check_labels(wheel_set)
    yield from _check_sdk_versions(wheel_set)


def check_numpy_builds(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the binaries that were compiled with the headers of NumPy 1, where the set has a later one."""
    numpy = next((plan for plan in wheel_set.site.plans if plan.name.project == "numpy"), None)
    if numpy is None or numpy.name.version.major < 2:
        return
    for plan in wheel_set.dependents_of(numpy):
        # Where auditwheel puts the libraries that it adds, none uses NumPy.
        own = [node for node in wheel_set.contents(plan).binaries if ".libs/" not in node.path]
        for node in sorted(own, key=lambda node: node.entry.blob.size):
            strings = strings_containing(node.entry.blob, [_NUMPY_2_CORE, _CHECKS_NUMPY_ABI])
            if not any(_CHECKS_NUMPY_ABI in text for text in strings):
                continue
            if _NUMPY_2_CORE in strings:
                # One package is built with one NumPy.
                break
            message = f"it was built for NumPy 1, which NumPy {numpy.name.version} refuses at import"
            yield codes.NUMPY_ABI.at(wheel_set.graph.place(node), message)


def describe_frameworks(wheel_set: WheelSet) -> list[str]:
    """Return the set's torch in words, such as "torch 2.14.1 for CUDA 13.0"; or nothing if it has none."""
    torch = _torch_of(wheel_set)
    if torch is None:
        return []
    description = f"{TORCH} {torch.name.version}"
    stated = stated_version(torch)
    if stated is None:
        return [description]
    for profile in wheel_set.graph.catalog.profiles:
        if profile.name == stated.sdk_name:
            return [f"{description} for {profile.label} {stated.sdk_version}"]
    return [f"{description} for the CPU"]


def uses_cpu_framework(wheel_set: WheelSet, plan: Plan) -> bool:
    """Return whether a package requires torch, and the set's is a build for the CPU."""
    torch = _torch_of(wheel_set)
    if torch is None or plan not in wheel_set.dependents_of(torch):
        return False
    stated = stated_version(torch)
    return stated is not None and all(
        each.name != stated.sdk_name for each in wheel_set.graph.catalog.profiles
    )


def _torch_of(wheel_set: WheelSet) -> Plan | None:
    for plan in wheel_set.site.plans:
        if plan.name.project == TORCH:
            return plan
    return None


def _check_labels(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report a version such as 2.8.3+cu12torch2.8 beside another torch."""
    torch = _torch_of(wheel_set)
    labelled = [plan for plan in wheel_set.site.wheels if plan.name.version.local and plan is not torch]
    if torch is None or not labelled:
        return
    # The resolver is slow to import, and most sets have no label.
    from felloe.resolve import PackageBuild, Rules, describe_wheel, extension_conflict

    rules = Rules()

    def build_of(plan: Plan, version: Version) -> PackageBuild:
        requires = fields_of(plan, "METADATA", "Requires-Dist")
        return describe_wheel(plan.name.project, version, requires, rules, platforms=plan.name.platforms)

    torch_build = build_of(torch, labelled_version(torch.name.version, stated_version(torch)))
    for plan in labelled:
        build = build_of(plan, plan.name.version)
        # A package with an SDK's label that has nothing to do with torch may differ from it.
        if build.torch_label is None and TORCH not in wheel_set.graph.requirements(plan):
            continue
        conflict = extension_conflict(rules, torch_build, build, any_minor=True)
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
            theirs = {}
            for library in graph.reachable([framework]):
                for name in library.binary.needed:
                    theirs[unversioned(name)] = name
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
    libraries = []
    for edge in graph.edges[node]:
        target = edge.target
        if not isinstance(target, Installed) or target.plan is node.plan:
            continue
        if graph.catalog.framework(edge.name):
            libraries.append(target)
    return libraries
