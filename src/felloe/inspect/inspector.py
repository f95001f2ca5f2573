"""Working out an inspection."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from packaging.version import Version

from felloe.archive.member import Member
from felloe.binary import Elf, Pe, read_binary
from felloe.blob import BytesBlob, FileBlob
from felloe.errors import FormatError
from felloe.findings import Finding
from felloe.globs import Patterns
from felloe.inspect.inspection import Dependency, InspectedBinary, InspectedFile, Inspection
from felloe.platforms.linkage import Linkage, Source
from felloe.platforms.linux.host import SystemLibraries, lookup_on_host, split_path_list
from felloe.platforms.linux.platform_tag import widest_earned
from felloe.platforms.linux.search import Loaded, Loader
from felloe.sdk import load_profile
from felloe.sdk.libraries import Catalog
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
    entries = {path.name: Entry(blob, binary=binary), "binary-0.dist-info/METADATA": Entry(BytesBlob(b""))}
    return _inspect(Plan(name=name, dist_info="binary-0.dist-info", entries=entries), path, sdk, "binary")


def _inspect(plan: Plan, path: Path, sdk: tuple[str, ...], kind: Literal["wheel", "binary"]) -> Inspection:
    findings = [finding for finding in plan.findings if finding.code in DAMAGE_CODES]
    for finding in findings:
        if finding.code == "member-damaged":
            plan = plan.changing({finding.path: Entry(BytesBlob(b""))})
    catalog = Catalog(plan.target[0], map(load_profile, sdk))
    linkage = Linkage([plan], catalog, Patterns("", ()))
    binaries = []
    for name, entry in plan.entries.items():
        if entry.binary is not None:
            try:
                code = device_code(entry)
            except FormatError as error:
                code = Counter()
                findings.append(Finding("gpu-unknown", "warning", name, error.message))
            binaries.append(
                _describe(name, entry, code, _dependencies(linkage, linkage.site.locate(plan, name)))
            )
    on_host: list[InspectedBinary] = []
    if kind == "binary" and plan.host_elf_files():
        binaries[0], on_host = _resolve_on_host(binaries[0], path, linkage)
    earned, held_back = widest_earned(plan) if plan.target[0] == "linux" else (None, [])
    files = [
        InspectedFile(name, e.blob.size, e.blob.packed_size if isinstance(e.blob, Member) else e.blob.size)
        for name, e in plan.entries.items()
        if kind == "wheel" or e.binary
    ]
    return Inspection(
        name=path.name,
        kind=kind,
        tag_earned=earned.tag if earned else None,
        held_back_by=tuple(f"{obstacle.path}: {obstacle.message}" for obstacle in held_back),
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
    if not isinstance(binary, Elf | Pe):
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


def _dependencies(linkage: Linkage, location: str) -> Iterator[Dependency]:
    for link in linkage.links.get(location, ()):
        in_wheel = link.supplier in linkage.site.binaries
        yield Dependency(
            link.name, link.source.value, linkage.label(link.supplier) if in_wheel else link.supplier
        )
    if location in linkage.links:
        direct = {link.supplier for link in linkage.links[location]}
        for name, opened in opened_in_set(linkage, location):
            if opened not in direct:
                yield Dependency(name, "opened", linkage.label(opened))


def _resolve_on_host(
    binary: InspectedBinary, path: Path, linkage: Linkage
) -> tuple[InspectedBinary, list[InspectedBinary]]:
    """A lone binary has no wheel around it, so this machine's loader is the one that matters."""
    found = lookup_on_host(str(path))
    assert found is not None
    root = Loaded(os.path.realpath(path), *found)
    musl = linkage.loader.musl
    loader = Loader(
        lookup=lookup_on_host,
        musl=musl,
        library_path=tuple(split_path_list(os.environ.get("LD_LIBRARY_PATH", ""))),
        system_paths=SystemLibraries(root.binary.architecture, musl=musl).paths,
    )
    is_system = linkage.policy.provides
    graph: dict[Loaded, list[Dependency]] = {root: []}
    for needer, name, loaded in loader.load(
        root, lambda name, needer: None if is_system(name) else loader.find(name, needer)
    ):
        source = (
            "host"
            if loaded
            else Source.SYSTEM
            if is_system(name)
            else Source.DRIVER
            if linkage.catalog.is_driver(name)
            else Source.MISSING
        )
        graph[needer].append(Dependency(name, str(source), loaded.key if loaded else ""))
        if loaded:
            graph.setdefault(loaded, [])
    others = [
        _describe(
            loaded.key, Entry(FileBlob(Path(loaded.key)), binary=loaded.binary), Counter(), iter(dependencies)
        )
        for loaded, dependencies in graph.items()
        if loaded is not root
    ]
    return replace(binary, dependencies=tuple(graph[root])), others


def _oldest_driver(catalog: Catalog, binaries: list[InspectedBinary]) -> dict[str, str]:
    names = {name for binary in binaries for name in (binary.path, binary.soname, *binary.needed)}
    known = filter(None, map(catalog.oldest_driver, names))
    ordered = sorted(known, key=lambda pair: [part.zfill(9) for part in pair[1].split(".")])
    return {profile.name: version for profile, version in ordered}
