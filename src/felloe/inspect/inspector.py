"""Working out an inspection, and the options of `felloe inspect`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from packaging.version import Version

from felloe.archive import Member
from felloe.binary import HostBinary, read_binary
from felloe.binary.gpu import DeviceCode
from felloe.blob import BytesBlob, FileBlob
from felloe.errors import FormatError
from felloe.findings import codes
from felloe.gpu_code import GpuSurvey, Saving, estimate_savings
from felloe.inspect.drivers import oldest_drivers
from felloe.inspect.inspection import InspectedBinary, InspectedDependency, InspectedFile, Inspection
from felloe.platforms import HostFiles, Installed, InstalledGraph, Loaded, Node, Site, Source, platform_for
from felloe.sdk import Catalog, Profile, all_profiles, load_profile
from felloe.sdk.targets import GpuRules
from felloe.settings import Flag, Jobs, Options
from felloe.verify import opened_by, opened_in_set
from felloe.wheel import Entry, Plan, Progress, Wheel, WheelName
from felloe.wheel.scan import DAMAGE_CODES, scan_members

if TYPE_CHECKING:
    from felloe.pytorch.stable_abi import StableFunctions


class InspectOptions(Options, frozen=True, kw_only=True):
    """The options of `felloe inspect`."""

    COMMAND: ClassVar[str] = "inspect"

    env: Annotated[
        str | None, Flag("say where the bytes are in an environment, or in a folder of wheels", "PYTHON|DIR")
    ] = None
    gpu: Annotated[
        tuple[str, ...], Flag("with --env: give the savings for this GPU (default: for each)", "TARGET")
    ] = ()
    why: Annotated[str | None, Flag("print only the chains that pull in this library", "LIBRARY")] = None
    html: Annotated[
        str | None,
        Flag(
            "also write a self-contained page; of several inputs, each one's name is added to FILE's", "FILE"
        ),
    ] = None
    sdk: Annotated[tuple[str, ...], Flag("also apply this profile, a TOML file", "PROFILE")] = ()
    for_torch: Annotated[
        str | None,
        Flag("date the functions of torch's stable ABI by this torch's headers", "PYTHON|WHEEL"),
    ] = None
    jobs: Jobs = None


def inspect_path(
    path: str | os.PathLike[str],
    *,
    sdk: tuple[str, ...] = (),
    for_torch: str | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Inspection:
    """Describe what a wheel or a single binary needs and holds.

    `sdk` names further profiles. `for_torch` is a torch whose headers date the functions of the stable ABI.
    """
    functions = None
    if for_torch is not None:
        from felloe.inspect.torch_abi import stable_functions_at

        functions = stable_functions_at(for_torch)
    path = Path(path)
    profiles = [load_profile(name) for name in sdk]
    if path.suffix == ".whl":
        with Wheel(path) as wheel:
            # RECORD is for `verify` to judge, so nothing here needs a hash.
            plan = scan_members(wheel, jobs, progress, hashes=False)
            return _inspect(plan, path, profiles, "wheel", jobs, functions)
    return _inspect(_plan_of_binary(path), path, profiles, "binary", jobs, functions)


def _plan_of_binary(path: Path) -> Plan:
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
    return Plan.new(name, {path.name: Entry(blob, binary=binary)})


def _inspect(
    plan: Plan,
    path: Path,
    profiles: Sequence[Profile],
    kind: Literal["wheel", "binary"],
    jobs: int | None,
    functions: "StableFunctions | None",
) -> Inspection:
    findings = [finding for finding in plan.findings if finding.code in DAMAGE_CODES]
    damaged = [finding.path for finding in findings if finding.code == codes.MEMBER_DAMAGED]
    plan = plan.with_entries(dict.fromkeys(damaged, Entry(BytesBlob(b""))))
    platform = platform_for(plan)
    catalog = Catalog(plan.target.system, profiles)
    graph = InstalledGraph(Site([plan]), platform, catalog)

    entries = {name: entry for name, entry in plan.entries.items() if entry.binary is not None}
    survey = GpuSurvey(GpuRules(all_profiles(profiles)), jobs=jobs)
    device_code = dict(zip(entries, survey.code_of_each(list(entries.values())), strict=True))
    binaries = []
    gpu_bytes: Counter[str] = Counter()
    for name, entry in entries.items():
        binary = _describe(name, entry, device_code[name], ())
        node = graph.site.binaries.get(graph.site.locate(plan, name))
        if node:
            binary = _with_libraries(binary, graph, node)
        binaries.append(binary)
        gpu_bytes.update(binary.gpu_bytes)
        if device_code[name].unreadable:
            findings.append(codes.GPU_UNKNOWN.at(name, device_code[name].unreadable[0].reason))
    on_host: list[InspectedBinary] = []
    if kind == "binary" and plan.host_binaries() and platform.searches_host:
        binaries[0], on_host = _resolve_on_host(binaries[0], path, graph)
    savings: dict[str, Saving] = {}
    if kind == "wheel" and len(gpu_bytes) > 1:
        savings = estimate_savings(plan, survey)
    torch_abi = None
    if any(catalog.framework(name.rpartition("/")[2]) for binary in binaries for name in binary.needed):
        # Most wheels do without the modules that know torch.
        from felloe.inspect.torch_abi import describe_torch_abi

        torch_abi = describe_torch_abi(plan, platform, catalog, functions)
    verdict = platform.best_tags(plan)
    return Inspection(
        name=path.name,
        kind=kind,
        tag_earned=verdict.earned,
        held_back_by=tuple(f"{violation.path}: {violation.message}" for violation in verdict.held_back_by),
        binaries=tuple(binaries),
        host_libraries=tuple(on_host),
        files=_files_by_size(plan.entries if kind == "wheel" else entries),
        gpu_bytes=dict(sorted(gpu_bytes.items())),
        savings=savings,
        oldest_driver=oldest_drivers(plan, graph),
        torch_abi=torch_abi,
        findings=tuple(findings),
    )


def _files_by_size(entries: Mapping[str, Entry]) -> tuple[InspectedFile, ...]:
    files = []
    for path, entry in entries.items():
        blob = entry.blob
        packed_size = blob.packed_size if isinstance(blob, Member) else blob.size
        files.append(InspectedFile(path, blob.size, packed_size))
    return tuple(sorted(files, key=lambda file: -file.size))


def _describe(
    path: str, entry: Entry, code: DeviceCode, dependencies: Iterable[InspectedDependency]
) -> InspectedBinary:
    binary = entry.binary
    gpu_bytes = dict(sorted(code.bytes_by_target().items()))
    relocatable = DeviceCode(tuple(container for container in code.containers if container.is_relocatable))
    described = InspectedBinary(
        path=path,
        role="gpu",
        architecture="",
        size=entry.blob.size,
        gpu_targets=tuple(gpu_bytes),
        gpu_bytes=gpu_bytes,
        relocatable_gpu_bytes=relocatable.bytes_by_target().total(),
        kernel_packs=tuple(code.pack_reference.paths_for("*")) if code.pack_reference else (),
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


def _with_libraries(binary: InspectedBinary, graph: InstalledGraph, node: Installed) -> InspectedBinary:
    """Return the description with what the binary needs, and what it may open by name."""
    dependencies = []
    for edge in graph.edges[node]:
        supplier = graph.label(edge.target) if edge.target else edge.project
        dependencies.append(InspectedDependency(edge.name, edge.source.value, supplier))
    spelled = opened_by(graph, node)
    opened = {library: library.name for library in spelled.inside}
    opened |= opened_in_set(graph, node)
    needed = {edge.target for edge in graph.edges[node]}
    for library, name in opened.items():
        if library not in needed:
            dependencies.append(InspectedDependency(name, "opened", graph.label(library)))
    return replace(binary, dependencies=tuple(dependencies), may_open=tuple(spelled.outside))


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

    dependencies: dict[Node, list[InspectedDependency]] = {node: []}
    for needer, name, found in loader.load(Loaded.as_root(node), find):
        if found:
            dependencies.setdefault(found.node, [])
            dependency = InspectedDependency(name, Source.HOST.value, found.node.location)
        elif is_system(name):
            dependency = InspectedDependency(name, Source.SYSTEM.value, "")
        elif graph.catalog.is_driver(name):
            dependency = InspectedDependency(name, Source.DRIVER.value, "")
        else:
            dependency = InspectedDependency(name, Source.MISSING.value, "")
        dependencies[needer.node].append(dependency)
    own = tuple(dependencies.pop(node))
    others = []
    for library, its_dependencies in dependencies.items():
        others.append(_describe(library.location, library.entry, DeviceCode(), its_dependencies))
    return replace(binary, dependencies=own), others
