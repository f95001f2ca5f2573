"""GPU packages that import, and then cannot use the GPU for want of their SDK's libraries."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from felloe.findings import Finding, codes
from felloe.platforms import Edge, Installed
from felloe.sdk import VendorWheel
from felloe.verify.builds import uses_cpu_framework
from felloe.verify.environment.installed_set import InstalledSet
from felloe.verify.environment.library_remedies import listed
from felloe.verify.usage import Usage
from felloe.wheel import Plan

# Whoever installs a project with such a name means to use a GPU.
_FOR_GPU = re.compile(r"(?:^|-)(?:gpu|cuda|rocm|hip|xpu|cu\d+)(?:\d|-|$)")


class Fallback(NamedTuple):
    """A package whose GPU code does not load."""

    plan: Plan
    # The libraries that it lacks, and for those that its binaries link to, the needs.
    names: list[str]
    needs: list[Edge]
    # Its own extra that installs them, if its binaries do not link to them.
    extra: str = ""


def find_fallbacks(installed: InstalledSet, usage: Usage, *, has_gpu: bool) -> Iterator[Fallback]:
    """Yield the packages that will do without the GPU. With none at hand, only those named for one count."""
    for plan in installed.site.plans:
        binaries = installed.contents(plan).binaries
        is_meant_for_gpu = has_gpu or _FOR_GPU.search(plan.name.project)
        if not binaries or not is_meant_for_gpu or _is_part_of_sdk(installed, binaries):
            continue
        fallback = _by_linked_libraries(installed, usage, plan) or _by_extras(installed, plan)
        if fallback and not uses_cpu_framework(installed, plan):
            yield fallback


def report_fallback(installed: InstalledSet, fallback: Fallback) -> Finding:
    """Return the finding that says so."""
    plan = fallback.plan
    lacking = listed(fallback.names)
    message = f"it imports, and then falls back to the CPU or fails on the GPU, for want of {lacking}"
    return codes.CPU_FALLBACK.at(installed.site.place(plan, plan.dist_info), message)


def _is_part_of_sdk(installed: InstalledSet, binaries: Sequence[Installed]) -> bool:
    return not any(map(installed.is_named_as_module, binaries)) and any(
        installed.graph.catalog.owner(node.name) for node in binaries
    )


def _by_linked_libraries(installed: InstalledSet, usage: Usage, plan: Plan) -> Fallback | None:
    """Return what a package lacks, if each of its libraries that links to an SDK lacks some of that."""
    graph = installed.graph
    binaries = installed.contents(plan).binaries
    if usage.unloadable.isdisjoint(binaries):
        return None

    def is_of_sdk(edge: Edge) -> bool:
        return graph.catalog.owner(edge.name) is not None and not graph.catalog.is_driver(edge.name)

    lacking: dict[Installed, list[Edge]] = {}
    for node in binaries:
        if node.binary.role != "library" or not any(map(is_of_sdk, graph.edges[node])):
            continue
        lacking[node] = list(filter(is_of_sdk, usage.lacking(node)))
        if node not in usage.unloadable or not lacking[node] or usage.why_optional(node) is None:
            return None
    needs: list[Edge] = []
    passed_over = usage.passed_over_variants(lacking)
    for node, edges in lacking.items():
        if node not in passed_over:
            needs += edges
    # A file serves a side feature if it needs more than the package's extras, or the SDK's wheels, hold.
    offered = [wheel for wheels in installed.vendor_extras(plan).values() for wheel in wheels]
    side = set()
    for edge in needs:
        holders = graph.catalog.vendor_wheels(edge.name)
        if not edge.target and not any(wheel in offered or not offered for wheel in holders):
            side.add(edge.needer)
    needs = [edge for edge in needs if edge.needer not in side] or needs
    return Fallback(plan, sorted({edge.name for edge in needs}), needs) if needs else None


def _by_extras(installed: InstalledSet, plan: Plan) -> Fallback | None:
    """Return what a package lacks, if it has extras for an SDK's wheels and none of them is nearly met."""
    absent_by_extra = {}
    for extra, wheels in installed.vendor_extras(plan).items():
        absent = [name for wheel in wheels for name in _absent_library(installed, wheel)]
        if not _lacks_what_matters(installed, plan, absent, len(wheels)):
            return None
        absent_by_extra[extra] = absent
    if not absent_by_extra:
        return None
    # Of extras for several releases, the last is the newest.
    extra = min(reversed(absent_by_extra), key=lambda extra: len(absent_by_extra[extra]))
    return Fallback(plan, sorted(absent_by_extra[extra]), [], extra)


def _lacks_what_matters(installed: InstalledSet, plan: Plan, absent: list[str], wheel_count: int) -> bool:
    """Return whether most of an extra's libraries are absent, or one that its Python code asks about."""
    if 2 * len(absent) > wheel_count:
        return True
    code = installed.contents(plan).code
    stems = [installed.graph.platform.library_stem(name).removeprefix("lib") for name in absent]
    return any(code.checks_version_of(stem) for stem in stems)


def _absent_library(installed: InstalledSet, wheel: VendorWheel) -> list[str]:
    """Return the first library of a vendor's wheel, if neither a package nor this machine has it."""
    graph = installed.graph
    for globs in wheel.folders(graph.catalog.system).values():
        for name in globs:
            if "*" not in name:
                return [] if graph.named(name) or graph.finds(name) or graph.excluded.match(name) else [name]
    return []
