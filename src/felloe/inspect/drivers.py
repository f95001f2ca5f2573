"""The oldest GPU driver on which a wheel works."""

from felloe.binary import Binary, HostBinary
from felloe.platforms import Installed, InstalledGraph
from felloe.sdk import Catalog
from felloe.verify.audience import Publisher
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan


def oldest_drivers(plan: Plan, graph: InstalledGraph) -> dict[str, str]:
    """Return, for each SDK, the oldest driver that serves every binary, or one of its variants."""
    loaded = {node.path for node in graph.nodes}
    # By SDK, what each file needs together with all that it loads. None stands for files that no loader sees.
    needs: dict[str, dict[Installed | None, str]] = {}

    def add(root: Installed | None, path: str, binary: Binary) -> None:
        for sdk, version in _drivers_named(graph.catalog, path, binary):
            by_root = needs.setdefault(sdk, {})
            by_root[root] = max(version, by_root.get(root, version), key=_version_order)

    for process in graph.processes:
        for file in process.files:
            add(graph.installed(process.root), graph.installed(file).path, file.binary)
    for path, entry in plan.entries.items():
        if entry.binary is not None and path not in loaded:
            add(None, path, entry.binary)
    return {sdk: _oldest_that_serves(graph, by_root) for sdk, by_root in needs.items()}


def _drivers_named(catalog: Catalog, path: str, binary: Binary) -> list[tuple[str, str]]:
    """Return the SDK and the driver's version for each library that a file is, or needs."""
    names = [path]
    if isinstance(binary, HostBinary):
        names += [binary.soname, *binary.needed]
    known = filter(None, map(catalog.oldest_driver, names))
    return [(profile.name, version) for profile, version in known]


def _oldest_that_serves(graph: InstalledGraph, needs: dict[Installed | None, str]) -> str:
    """Return the oldest of these drivers under which each file that needs a newer one has a stand-in."""
    *older, newest = sorted(set(needs.values()), key=_version_order)
    if not older:
        return newest
    # Most wheels need one driver, and do without the readers of symbols and of Python code.
    from felloe.verify.usage import Usage

    usage = Usage(WheelSet(graph, Publisher()), ())
    for version in older:
        served = {root for root, need in needs.items() if _version_order(need) <= _version_order(version)}
        # A variant for the CPU or for another SDK stands in for none of this one's.
        others = frozenset(graph.nodes).difference(served)
        too_new = needs.keys() - served
        if not any(root is None or usage.variants.are_all_among(root, others) for root in too_new):
            return version
    return newest


def _version_order(version: str) -> list[str]:
    return [part.zfill(9) for part in version.split(".")]
