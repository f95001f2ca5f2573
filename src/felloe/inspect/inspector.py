"""Working out an inspection."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from packaging.version import Version

from felloe.archive.member import Member
from felloe.binary import HostBinary, read_binary
from felloe.blob import BytesBlob, FileBlob
from felloe.errors import FormatError
from felloe.findings import Finding
from felloe.inspect.inspection import Dependency, InspectedBinary, InspectedFile, Inspection
from felloe.platforms import HostFiles, InstalledGraph, Loaded, Node, Site, Source, platform_for
from felloe.sdk import Catalog, load_profile
from felloe.verify.companions import opened_in_set
from felloe.verify.gpu import device_code
from felloe.wheel import Entry, Plan, Wheel, WheelName
from felloe.wheel.scan import DAMAGE_CODES, scan
from felloe.wheel.workers import Progress


def inspect_path(
    path: str | os.PathLike[str],
    *,
    sdk: tuple[str, ...] = (),
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Inspection:
    """`sdk` names further profiles."""
    path = Path(path)
    if path.suffix == ".whl":
        with Wheel(path) as wheel:
            return _inspect(scan(wheel, jobs=jobs, progress=progress), path, sdk, "wheel")
    blob = FileBlob(path)
    try:
        binary = read_binary(blob)
    except FormatError as error:
        raise FormatError(
            f"{path} is not a valid binary: {error.message}", "build or copy it again"
        ) from error
    if binary is None:
        raise FormatError(f"{path} is neither a wheel nor a binary", "give a .whl, ELF, PE or GPU code file")
    name = WheelName(
        distribution="binary", version=Version("0"), pythons=("py3",), abis=("none",), platforms=("any",)
    )
    return _inspect(Plan.new(name, {path.name: Entry(blob, binary=binary)}), path, sdk, "binary")


def _inspect(plan: Plan, path: Path, sdk: tuple[str, ...], kind: Literal["wheel", "binary"]) -> Inspection:
    findings = [finding for finding in plan.findings if finding.code in DAMAGE_CODES]
    for finding in findings:
        if finding.code == "member-damaged":
            plan = plan.with_entries({finding.path: Entry(BytesBlob(b""))})
    platform = platform_for(plan)
    catalog = Catalog(plan.target.system, map(load_profile, sdk))
    graph = InstalledGraph(Site([plan]), platform, catalog)
    binaries = []
    for name, entry in plan.entries.items():
        if entry.binary is not None:
            try:
                code = device_code(entry)
            except FormatError as error:
                code = Counter()
                findings.append(Finding("gpu-unknown", "warning", name, error.message))
            binaries.append(_describe(name, entry, code, _dependencies(graph, graph.site.locate(plan, name))))
    on_host: list[InspectedBinary] = []
    if kind == "binary" and plan.host_binaries() and platform.searches_host:
        binaries[0], on_host = _resolve_on_host(binaries[0], path, graph)
    verdict = platform.best_tags(plan)
    files = [
        InspectedFile(name, e.blob.size, e.blob.packed_size if isinstance(e.blob, Member) else e.blob.size)
        for name, e in plan.entries.items()
        if kind == "wheel" or e.binary
    ]
    return Inspection(
        name=path.name,
        kind=kind,
        tag_earned=verdict.earned,
        held_back_by=tuple(f"{violation.path}: {violation.message}" for violation in verdict.held_back_by),
        binaries=tuple(binaries),
        host_libraries=tuple(on_host),
        files=tuple(sorted(files, key=lambda file: -file.size)),
        gpu_bytes=dict(
            sorted(sum((Counter(binary.gpu_bytes) for binary in binaries), Counter[str]()).items())
        ),
        oldest_driver=_oldest_driver(catalog, binaries),
        findings=tuple(findings),
    )


def _describe(
    path: str, entry: Entry, code: Counter[str], dependencies: Iterator[Dependency]
) -> InspectedBinary:
    binary = entry.binary
    described = InspectedBinary(
        path=path,
        role="gpu",
        architecture="",
        size=entry.blob.size,
        gpu_targets=tuple(sorted(code)),
        gpu_bytes=dict(sorted(code.items())),
    )
    if not isinstance(binary, HostBinary):
        return described
    return replace(
        described,
        role=binary.role,
        architecture=binary.architecture,
        soname=binary.soname,
        needed=binary.needed,
        search_path=binary.search_path,
        dependencies=tuple(dependencies),
    )


def _dependencies(graph: InstalledGraph, location: str) -> Iterator[Dependency]:
    node = graph.site.binaries.get(location)
    if node is None:
        return
    for edge in graph.edges[node]:
        yield Dependency(
            edge.name, edge.source.value, graph.label(edge.target) if edge.target else edge.project
        )
    direct = {edge.target for edge in graph.edges[node]}
    for name, opened in opened_in_set(graph, node):
        if opened not in direct:
            yield Dependency(name, "opened", graph.label(opened))


def _resolve_on_host(
    binary: InspectedBinary, path: Path, graph: InstalledGraph
) -> tuple[InspectedBinary, list[InspectedBinary]]:
    """Resolve a lone binary with this machine's loader, since it has no wheel around it."""
    files = HostFiles()
    node = files.lookup(str(path))
    assert node is not None
    loader = graph.platform.host_loader(files)
    is_system = graph.platform.is_system_library

    def find(name: str, needer: Loaded) -> Loaded | None:
        return None if is_system(name) else loader.find(name, needer)

    dependencies: dict[Node, list[Dependency]] = {node: []}
    for needer, name, found in loader.load(Loaded.as_root(node), find):
        if found:
            dependencies.setdefault(found.node, [])
            dependency = Dependency(name, Source.HOST.value, found.node.location)
        elif is_system(name):
            dependency = Dependency(name, Source.SYSTEM.value, "")
        elif graph.catalog.is_driver(name):
            dependency = Dependency(name, Source.DRIVER.value, "")
        else:
            dependency = Dependency(name, Source.MISSING.value, "")
        dependencies[needer.node].append(dependency)
    own = tuple(dependencies.pop(node))
    others = [
        _describe(other.location, other.entry, Counter(), iter(its)) for other, its in dependencies.items()
    ]
    return replace(binary, dependencies=own), others


def _oldest_driver(catalog: Catalog, binaries: list[InspectedBinary]) -> dict[str, str]:
    names = {name for binary in binaries for name in (binary.path, binary.soname, *binary.needed)}
    known = filter(None, map(catalog.oldest_driver, names))
    ordered = sorted(known, key=lambda pair: [part.zfill(9) for part in pair[1].split(".")])
    return {profile.name: version for profile, version in ordered}
