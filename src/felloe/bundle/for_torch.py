"""`--for-torch`: tying a wheel to the torch that it was built against."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs
from packaging.version import Version

from felloe.binary import System
from felloe.binary.symbol_names import demangle
from felloe.bundle.graph import BundleGraph
from felloe.bundle.options import BundleOptions
from felloe.bundle.providers import Provider
from felloe.bundle.start_up import run_first
from felloe.environment import InstalledPackage
from felloe.environment.neighbours import Neighbour, fits_beside
from felloe.errors import DefectError, Error, SettingsError
from felloe.findings import codes
from felloe.platforms import InProvider, Platform
from felloe.pytorch import TorchVersion, read_cxx11_abi
from felloe.pytorch.fit import TorchFit
from felloe.pytorch.given import GivenTorch
from felloe.pytorch.labels import expected_cxx11_abi, label_words, parse_torch_label
from felloe.pytorch.projects import TORCH
from felloe.pytorch.stable_abi import series_of
from felloe.requirements import dependencies_by_extra, metadata_of, narrowed
from felloe.sdk import Catalog, Profile, load_profile
from felloe.sdk.vendor_ranges import range_for_library
from felloe.verify.torch_abi import (
    TorchSymbols,
    read_torch_symbols,
    required_ranges,
    stable_functions_of,
    stated_version,
)
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of, renamed, with_fields

_CHECK_MODULE = "_felloe_torch"
_MOST_LISTED = 8
# How the names of torch's libraries for a GPU end, before the suffix.
_GPU_LIBRARIES = ("_cuda", "_hip", "_xpu")


@dataclass(frozen=True, slots=True, kw_only=True)
class TorchTie:
    """Holds what ties one wheel to its torch."""

    fit: TorchFit
    # The SDK, if the wheel has code for its GPUs.
    profile: Profile | None
    # torch, and those of the vendor's packages that lie beside it.
    providers: list[Neighbour]
    # The binaries that need torch.
    users: list[str]

    def finish(self, plan: Plan, graph: BundleGraph, used: list[Provider], options: BundleOptions) -> Plan:
        """Add the check at import, and the requirements on the vendor's packages among `used`."""
        source = f"{self.fit.loader_source(plan.name.project)}\n\ncheck_torch()\n".encode()
        reason = "checks the installed torch"
        namespaces = options.namespace_pkg
        plan = run_first(
            plan, graph.platform, _CHECK_MODULE, lambda *_: source, reason, self.users, namespaces
        )
        if self.profile is None:
            return plan
        return _with_vendor_requirements(plan, graph, used, self.profile)


def tie_to_torch(
    plan: Plan,
    given: GivenTorch,
    platform: Platform,
    options: BundleOptions,
    read_wheel: Callable[[Path], Plan],
) -> tuple[Plan, BundleOptions, TorchTie | None]:
    """Return the plan with its requirement on torch, the options with its label, and the tie.

    Raises an error if the wheel cannot have been built against this torch.
    """
    if not fits_beside(given.torch.name, plan):
        raise SettingsError(
            f"--for-torch gives {given.torch.name}, which cannot be installed beside {plan.name}",
            "give the torch for the wheel's own Python and machine",
        )
    catalog = Catalog(platform.target.system, ())
    symbols = read_torch_symbols(plan, platform, catalog)
    if not symbols:
        needed = [name for binary in plan.host_binaries().values() for name in binary.needed]
        if TORCH in map(catalog.framework, needed) and not required_ranges(plan):
            lines = fields_of(plan, "METADATA", "Requires-Dist")
            plan = with_fields(plan, "METADATA", "Requires-Dist", [*lines, TORCH])
        message = "none of its binaries needs a symbol of torch's, so it got no label and no pin"
        return plan.with_findings([codes.TORCH_UNUSED.at("", message)]), options, None

    torch = given.torch.read(read_wheel, lambda paths: [])
    stated = stated_version(torch) or TorchVersion(version=str(torch.name.version))
    profile = _gpu_sdk(plan, stated, catalog)
    _refuse_lacking_symbols(plan, symbols, torch)
    fit = TorchFit(
        torch=stated,
        cxx11_abi=_cxx11_abi(given.torch, stated),
        floor=None if symbols.cxx else _floor(symbols, torch),
        has_gpu_code=profile is not None,
    )
    ranges = required_ranges(plan)
    if len(ranges) == 1:
        fit = fit.within(ranges[0])
    providers = [given.torch]
    if profile is not None:
        providers += [each for each in given.beside if catalog.matches(each.name.project, profile.packages)]
        # A process with torch has loaded the vendor's libraries, and must not get a second copy of them.
        is_in_torch = any(catalog.owner(path.rpartition("/")[2]) for path in torch.host_binaries())
        if not (options.tree or options.sdk or is_in_torch):
            options = structs.replace(options, require_sdk=True)
    plan = _with_requirement(plan, fit)
    if options.local is None:
        plan, label = _without_lesser_label(plan, fit, fit.label(profile, stated.sdk_version), catalog)
        options = structs.replace(options, local=label)
    users = sorted({*symbols.cxx.values(), *symbols.stable.values()})
    return plan, options, TorchTie(fit=fit, profile=profile, providers=providers, users=users)


def _with_vendor_requirements(plan: Plan, graph: BundleGraph, used: list[Provider], profile: Profile) -> Plan:
    """Require each of the vendor's packages that the wheel itself links to."""
    # The same version of torch may be built for another SDK, so requiring torch does not bring these.
    linked = set()
    for edge in graph.all_edges():
        if isinstance(edge.target, InProvider) and not isinstance(edge.needer, InProvider):
            linked.add(edge.target.plan.name.project)
    required = {dependency.project for dependency in dependencies_by_extra(metadata_of(plan))[""]}
    lines = fields_of(plan, "METADATA", "Requires-Dist")
    for provider in used:
        name = provider.plan.name
        if name.project not in linked - required:
            continue
        if provider.row is None:
            if graph.catalog.matches(name.project, profile.packages):
                lines.append(f"{name.project}{range_for_library(profile, name.project, name.version)}")
        elif not provider.row.require:
            lines.append(f"{name.project}{provider.versions}")
    return with_fields(plan, "METADATA", "Requires-Dist", lines)


def _gpu_sdk(plan: Plan, torch: TorchVersion, catalog: Catalog) -> Profile | None:
    """Return the SDK of torch's own GPUs if the wheel has code for them. Refuse a torch for another SDK."""
    has_gpu_code = False
    for path, binary in plan.host_binaries().items():
        has_gpu_code = has_gpu_code or bool(binary.device_sections)
        for name in binary.needed:
            owner = catalog.owner(name)
            is_torchs = catalog.framework(name) and name.partition(".")[0].endswith(_GPU_LIBRARIES)
            if owner is not None and owner.install.runtime.attribute:
                _refuse_other_sdk(path, name, owner, torch)
            has_gpu_code = (
                has_gpu_code or bool(is_torchs) or (owner is not None and owner.name == torch.sdk_name)
            )
    if not has_gpu_code:
        return None
    if torch.sdk_name is None:
        raise SettingsError(
            f"{plan.name} has code for a GPU, and --for-torch gives the CPU build {torch.version}",
            "give the torch that the wheel was built against",
        )
    return load_profile(torch.sdk_name)


def _refuse_other_sdk(path: str, library: str, owner: Profile, torch: TorchVersion) -> None:
    major = (torch.sdk_version or "").partition(".")[0]
    releases = owner.releases_with(library)
    if torch.sdk_name == owner.name and (not releases or major in releases):
        return
    built_for = f"{load_profile(torch.sdk_name).label} {torch.sdk_version}" if torch.sdk_name else "the CPU"
    raise SettingsError(
        f"{path} needs {library}, and --for-torch gives torch {torch.version}, which is for {built_for}",
        "give the torch that the wheel was built against, or rebuild the wheel with this torch's SDK",
    )


def _refuse_lacking_symbols(plan: Plan, symbols: TorchSymbols, torch: Plan) -> None:
    lacking = symbols.lacking_in(torch)
    if not lacking:
        return
    names = sorted(map(demangle, lacking), key=len)
    heading = f"it needs symbols that torch {torch.name.version} lacks:"
    hint = "give --for-torch the torch that the wheel was built against, or rebuild it against this one"
    finding = codes.SYMBOL_MISSING.at(next(iter(lacking.values())), heading, hint, details=names)
    lines = [f"{plan.name} needs symbols that torch {torch.name.version} lacks, {len(names)} in all:"]
    raise DefectError("\n  ".join([*lines, *names[:_MOST_LISTED]]), hint, findings=[finding])


def _cxx11_abi(torch: Neighbour, stated: TorchVersion) -> bool | None:
    if torch.name.system is not System.LINUX:
        return None
    if isinstance(torch.source, InstalledPackage):
        return read_cxx11_abi(torch.source.dist_info.parent / TORCH)
    return expected_cxx11_abi(Version(stated.version), torch.name.platforms, "linux")


def _floor(symbols: TorchSymbols, torch: Plan) -> Version:
    """Return the oldest torch that the symbols allow."""
    functions = stable_functions_of(torch)
    if symbols.undated(functions):
        return series_of(torch.name.version)
    return symbols.floor(functions)


def _with_requirement(plan: Plan, fit: TorchFit) -> Plan:
    """Narrow each requirement on torch to the fit, and make sure that every install gets torch."""
    lines = fields_of(plan, "METADATA", "Requires-Dist")
    stated = [each for each in dependencies_by_extra(metadata_of(plan))[""] if each.project == TORCH]
    unconditional = [dependency for dependency in stated if not dependency.marker]
    versions = fit.versions
    for dependency in unconditional:
        if not dependency.allows(fit.torch.version):
            raise Error(
                f"the wheel requires {dependency}, and --for-torch gives torch {fit.torch.version}",
                "give the torch that the wheel was built against, or correct the project's requirement",
            )
        versions = narrowed(versions, dependency.specifier)
    extras = sorted({extra for dependency in unconditional for extra in dependency.extras})
    wanted = f"{TORCH}[{','.join(extras)}]{versions}" if extras else f"{TORCH}{versions}"
    replaced = {dependency.text for dependency in unconditional}
    at = next((place for place, line in enumerate(lines) if line in replaced), len(lines))
    kept = [line for line in lines if line not in replaced]
    return with_fields(plan, "METADATA", "Requires-Dist", [*kept[:at], wanted, *kept[at:]])


def _without_lesser_label(plan: Plan, fit: TorchFit, label: str, catalog: Catalog) -> tuple[Plan, str]:
    """Return the plan and the label to add. One that names a torch stays, and a bare `cu130` goes."""
    version = plan.name.version
    named = parse_torch_label(version.local)
    if named is not None:
        if not named.allows(Version(fit.torch.version)):
            raise Error(
                f"the label of {plan.name} is for torch {named}, and --for-torch gives {fit.torch.version}",
                "give the torch that the wheel was built against",
            )
        return plan, ""
    words = label_words(catalog.profiles)
    if (version.local or "").rstrip("0123456789.") in words:
        plan = renamed(plan, replace(plan.name, version=Version(version.public)))
    return plan, label
