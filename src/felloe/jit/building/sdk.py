"""What an SDK adds to a build: its flags, its compiler and the GPU targets."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from felloe.errors import Error
from felloe.jit.cache.recording import Recorder
from felloe.jit.inputs import key_of
from felloe.pytorch import TARGET_VARIABLES, TorchBuild, choose_targets
from felloe.sdk import Profile, Sdk, building, describe_probe, split_sdk_spec
from felloe.sdk.building import BuildSdk, Lookups, find_build_sdk

log = logging.getLogger("felloe.jit")


class SdkSetup(NamedTuple):
    """The SDK's part in compiling host code and in the link."""

    found: BuildSdk
    identity: str
    compile_flags: list[str]
    link_flags: list[str]
    # File names, for -l:NAME.
    libraries: list[str]

    @property
    def name(self) -> str:
        """The name of the SDK's profile."""
        return self.found.sdk.name


class DeviceSetup(NamedTuple):
    """How to run the SDK's own compiler."""

    program: str
    identity: str
    flags: list[str]
    environment: dict[str, str]


class _NotedLookups(Lookups):
    """Notes every answer that the search for an SDK gets, so that another answer causes a new search."""

    def __init__(self, inputs: Recorder) -> None:
        self._inputs = inputs

    def variable(self, name: str) -> str | None:
        value = self._inputs.add_fact("variable", name)
        if value is not None:
            self._inputs.add_fact("path", value)
        return value

    def program(self, name: str) -> str | None:
        path = self._inputs.add_fact("program", name)
        if path is not None:
            self._inputs.add_fact("path", path)
        return path

    def matches(self, root: Path, patterns: Iterable[str]) -> list[Path]:
        return [Path(path) for path in self._inputs.add_matches(str(root), patterns)]

    def version(self, sdk: Sdk) -> str | None:
        _add_version_files(sdk, self._inputs)
        answer = self._inputs.fact_source.sdk_version(sdk)
        return answer[1] if answer else None


def set_up_sdk(spec: str | Sdk, torch: TorchBuild | None, inputs: Recorder) -> SdkSetup:
    """Find the SDK of `PROFILE` or `PROFILE=PATH`, and work out what it adds."""
    if isinstance(spec, str):
        _add_spec(spec, inputs)
    found = find_build_sdk(spec, torch, _NotedLookups(inputs))
    sdk, toolchain = found.sdk, found.sdk.profile.toolchain
    variables = [inputs.add_fact("variable", name) for name in toolchain.variables]
    files = [found.library_file(name) for name in toolchain.libraries]
    libraries = [file for file in files if file is not None]
    names = [*(f"lib{name}.so" for name in toolchain.libraries), *libraries]
    inputs.add_search({*map(str, [*found.library_dirs, *sdk.library_dirs()])}, names)
    return SdkSetup(
        found=found,
        identity=key_of(str(sdk.root), _identify(sdk, inputs), variables),
        compile_flags=[*building.defines(sdk), *building.compile_flags(sdk)],
        link_flags=building.link_flags(sdk),
        libraries=libraries,
    )


def set_up_device(
    found: BuildSdk,
    host_compiler: str,
    device_args: Sequence[str],
    torch: TorchBuild | None,
    inputs: Recorder,
) -> DeviceSetup:
    """Work out the command of the device compiler. `device_args` are the caller's own flags for it."""
    sdk, device = found.sdk, found.sdk.profile.toolchain.device
    program = str(found.require_compiler())
    tools = [inputs.add_file(path) for path in (program, *inputs.add_matches(str(sdk.root), device.tools))]
    flags = building.filled(sdk, [*device.flags, *device.host_compiler_flags], compiler=host_compiler)
    if device.target_flags:
        for target in _targets(sdk.profile, device_args, torch, inputs):
            flags += building.filled(
                sdk, device.target_flags, target=target, number=target.rpartition("_")[2]
            )
    values = building.filled(sdk, device.environment.values())
    environment = dict(zip(device.environment, values, strict=True))
    return DeviceSetup(program, key_of(tools, environment), flags, environment)


def _identify(sdk: Sdk, inputs: Recorder) -> object:
    probes = sdk.profile.version
    if not probes:
        return None
    # The files are noted first, so that a change from here on is seen.
    digests = _add_version_files(sdk, inputs)
    answer = inputs.fact_source.sdk_version(sdk)
    if answer is None:
        raise Error(
            f"cannot tell the version of {sdk.profile.label} in {sdk.root}: "
            f"no answer from {', nor '.join(map(describe_probe, probes))}",
            "check that this is the root of the SDK, or add a [[version]] probe to its profile",
        )
    probe, version = answer
    # A program's answer can change while its file does not, so every load must ask again.
    if not all(tried.file for tried in probes[: probes.index(probe) + 1]):
        inputs.add_fact("sdk")
    return version, digests


def _add_version_files(sdk: Sdk, inputs: Recorder) -> list[str | None]:
    patterns = [probe.file for probe in sdk.profile.version if probe.file]
    return [inputs.add_file(path) for path in inputs.add_matches(str(sdk.root), patterns)]


def _add_spec(spec: str, inputs: Recorder) -> None:
    """Note the profile's file and the SDK's folder, where `PROFILE=PATH` names them."""
    profile, path = split_sdk_spec(spec)
    if os.path.isfile(profile):
        inputs.add_fact("path", profile)
        inputs.add_file(profile)
    if path:
        inputs.add_fact("path", path)


def _targets(
    profile: Profile, device_args: Sequence[str], torch: TorchBuild | None, inputs: Recorder
) -> list[str]:
    """Return the targets to name to the device compiler. Only what decides them is added to `inputs`."""
    choice = choose_targets(
        profile,
        torch,
        asked=inputs.request.lists["gpu"],
        flags=device_args,
        variable=lambda name: inputs.add_fact("variable", name),
        gpus=lambda: (inputs.add_fact("gpus") or "").split(),
    )
    if choice.is_default:
        log.warning(
            "this machine has no GPU, so felloe compiles for all of torch's targets, %s; set %s to choose",
            " ".join(choice.targets),
            TARGET_VARIABLES[profile.name],
        )
    return sorted(choice.targets)
