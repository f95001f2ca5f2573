"""From a wheel as a project's backend built it to one that is tied to its torch, bundled and verified."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from felloe.build.environments import BuildEnvironment
from felloe.build.options import MACHINES_OWN, BuildOptions
from felloe.build.sources import Source
from felloe.build.toolchain import Toolchain, sysroot_version
from felloe.bundle import BundleOptions, bundle_wheel
from felloe.bundle.start_up import importable_path
from felloe.errors import DefectError, Error
from felloe.findings import Finding, codes
from felloe.platforms import platform_for
from felloe.platforms.extensions import init_functions, parse_extension_name
from felloe.pytorch.labels import format_label
from felloe.requirements import dependencies_by_extra, metadata_of, parse_requirement
from felloe.sdk import Catalog
from felloe.verify.options import VerifyOptions
from felloe.verify.torch_abi import read_torch_symbols
from felloe.verify.wheels import verify_wheels
from felloe.wheel import Plan, Wheel
from felloe.wheel.scan import scan

# Packages that a careless `find_packages()` puts into a wheel.
_NOT_THE_PROJECTS = (
    "benchmark",
    "benchmarks",
    "doc",
    "docs",
    "example",
    "examples",
    "scripts",
    "test",
    "tests",
)
_NEEDS_GPU = re.compile(
    r"libcuda\.so|no NVIDIA driver|No (CUDA|HIP) GPUs|driver version is insufficient|0 active drivers",
    re.IGNORECASE,
)


class Finished(NamedTuple):
    """A wheel that has passed, and the warnings and notes about it."""

    path: Path
    findings: tuple[Finding, ...]


def finish_wheel(
    built: Path,
    source: Source,
    environment: BuildEnvironment,
    toolchain: Toolchain,
    options: BuildOptions,
    output: Path,
) -> Finished:
    """Bundle `built` into the folder `output`, and verify it. Raises DefectError if it does not pass."""
    with Wheel(built) as wheel:
        plan = scan(wheel)
        if "any" not in plan.name.platforms and not any(entry.binary for entry in plan.entries.values()):
            raise Error(
                f"{built.name} is for one platform and holds no compiled code",
                "an optional extension may have failed to compile; see the log",
            )
        modules = [] if options.skip_import else list(options.imports or _modules_of(plan))
        bundling = _bundle_options(plan, source, environment, toolchain, options, output)
        required = dependencies_by_extra(metadata_of(plan))[""]
    result = bundle_wheel(built, bundling)
    if modules:
        try:
            environment.require([*required, *map(parse_requirement, options.requires)])
        except Error as error:
            raise Error(
                f"the wheel's requirements cannot be installed, to import it: {error.message}",
                "name an index that has them with --extra-index-url, or pass --skip-import",
            ) from error

    targets = toolchain.targets
    is_for_gpus = bool(targets.targets) and (source.has_kernels or not targets.is_default)
    checks = VerifyOptions(
        with_=(environment.python,),
        gpu=tuple(targets.targets) if is_for_gpus and targets.targets != ["native"] else (),
        imports=("torch", *modules) if modules else (),
        exclude=bundling.exclude,
        ignore=bundling.ignore,
    )
    verification = verify_wheels([result.path], checks)
    output_of_run = verification.trial.output if verification.trial else ""
    findings = list(_judged(verification.findings, output_of_run, were_gpus_asked=not targets.is_default))
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        place = f"{errors[0].path}: " if errors[0].path else ""
        raise DefectError(place + errors[0].message, errors[0].hint, findings=findings)
    known = {finding.code for finding in findings}
    return Finished(result.path, (*findings, *(each for each in result.findings if each.code not in known)))


def _bundle_options(
    plan: Plan,
    source: Source,
    environment: BuildEnvironment,
    toolchain: Toolchain,
    options: BuildOptions,
    output: Path,
) -> BundleOptions:
    """Return the project's own `[tool.felloe.bundle]`, with what ties the wheel to the cell."""
    project = source.top / source.inner / "pyproject.toml"
    own = BundleOptions.load(project=project if project.is_file() else None)
    glibc = sysroot_version(options.plat)
    has_binaries = bool(plan.host_binaries())
    plat = (
        MACHINES_OWN if glibc is None else f"manylinux_{glibc.replace('.', '_')}_{plan.target.architecture}"
    )
    bundling = structs.replace(
        own,
        for_torch=environment.python,
        plat=plat if has_binaries else None,
        only_plat=has_binaries and glibc is not None,
        wheel_dir=str(output),
        exclude=(*own.exclude, *options.exclude),
        ignore=(*own.ignore, *options.ignore),
    )
    platform = platform_for(plan)
    has_kernels = any(binary.device_sections for binary in plan.host_binaries().values())
    if (
        toolchain.toolkit is None
        or not has_kernels
        or read_torch_symbols(plan, platform, Catalog(plan.target.system, ()))
    ):
        return bundling
    # Nothing ties it to a torch, so only its label can tell it from the build for another SDK.
    label = format_label(toolchain.toolkit.sdk.profile, toolchain.torch.sdk_version, "").removesuffix("torch")
    if toolchain.toolkit.sdk.name == "cuda" and not (own.sdk or own.tree):
        bundling = structs.replace(bundling, require_sdk=True)
    return structs.replace(bundling, local=label if own.local is None else own.local)


def _modules_of(plan: Plan) -> Iterator[str]:
    """Yield the wheel's top packages, and its extension modules, which those may import only later."""
    paths = {importable_path(plan, path): path for path in plan.entries}
    for path in paths:
        package, _, rest = path.partition("/")
        if rest == "__init__.py" and package.isidentifier() and package not in _NOT_THE_PROJECTS:
            yield package
    binder = platform_for(plan).binder()
    binaries = plan.host_binaries()
    for path, member in paths.items():
        *folders, file_name = path.split("/")
        name = parse_extension_name(file_name, plan.target) if member in binaries else None
        if binder and name and all(part.isidentifier() for part in folders):
            exports = binder.read_exports(plan.entries[member].blob, binaries[member])
            if any(function in exports for function in init_functions(name.module)):
                yield ".".join([*folders, name.module])


def _judged(findings: tuple[Finding, ...], output: str, *, were_gpus_asked: bool) -> Iterator[Finding]:
    """Yield the findings of `verify` as they bear on a wheel that was just compiled on this machine."""
    needs_gpu = any(each.code == codes.RUN_FAILED and _NEEDS_GPU.search(output[-2000:]) for each in findings)
    for finding in findings:
        if finding.code == codes.GPU_UNKNOWN and not finding.path:
            hint = (
                "if its build script asks torch for a GPU, pass --assume-gpu; or set the project's own switch"
            )
            if not were_gpus_asked:
                hint += f"; if it compiles its kernels later, pass --ignore {codes.GPU_UNKNOWN}"
            yield codes.GPU_NOT_COVERED.at("", "the wheel holds no code for any GPU", hint)
        elif finding.code == codes.GPU_NOT_COVERED and not were_gpus_asked:
            # Many a project has its own list of GPUs, which is shorter than torch's.
            yield replace(finding, severity="warning")
        elif finding.code == codes.RUN_FAILED and needs_gpu:
            message = "it was not imported, since that takes a GPU and its driver"
            yield codes.NOT_CHECKED.at("", message, "run `felloe verify --import` on a machine that has them")
        elif finding.code == codes.RUN_FAILED and "ModuleNotFoundError" in finding.message:
            yield replace(
                finding,
                hint="the wheel does not require that package: pass --requires with it, or --skip-import",
            )
        elif finding.code == codes.RUN_FAILED:
            hint = (
                "if it cannot be imported on this machine, pass --skip-import, "
                "or name other modules with --import"
            )
            yield replace(
                finding, message=f"its import in the clean room failed: {finding.message}", hint=hint
            )
        elif finding.code != codes.PATTERN_UNUSED and not (needs_gpu and finding.code == codes.DLOPEN_FAILED):
            yield finding
