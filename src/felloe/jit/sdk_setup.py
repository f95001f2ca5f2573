"""What an SDK adds to a build, and what must stay as it is for that to remain true."""

import glob
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from felloe.errors import Error, SettingsError
from felloe.globs import matches_any
from felloe.jit.inputs import Inputs, key_of
from felloe.jit.request import Request
from felloe.sdk import Sdk, building, find_sdk
from felloe.sdk.profile import VersionProbe
from felloe.sdk.targets import Target
from felloe.sdk.version import describe_probe, first_answer


class SdkSetup(NamedTuple):
    sdk: Sdk
    identity: str
    compile_flags: list[str]
    include_dirs: list[str]
    library_dirs: list[str]
    run_time_dirs: list[str]
    # File names, for -l:NAME.
    libraries: list[str]
    link_flags: list[str]


class DeviceSetup(NamedTuple):
    program: str
    identity: str
    flags: list[str]
    environment: dict[str, str]


def set_up(request: Request, inputs: Inputs) -> SdkSetup:
    _watch_spec(request, inputs)
    sdk = _find(request)
    root, toolchain = str(sdk.root), sdk.profile.toolchain
    if isinstance(request.sdk, str) and sdk.origin != "--sdk":
        _watch_search(sdk, request, inputs)
    _watch(root, [*sdk.profile.include_dirs, *sdk.profile.linux.library_dirs], request, inputs)
    variables = [inputs.add_fact("variable", name, request) for name in toolchain.variables]
    folders, own = sdk.library_dirs(), building.own_library_dirs(sdk)
    libraries = [file for name in toolchain.libraries if (file := building.library_file(name, folders))]
    inputs.add_search(map(str, folders), [*(f"lib{name}.so" for name in toolchain.libraries), *libraries])
    return SdkSetup(
        sdk=sdk,
        identity=key_of(root, _identify(sdk, request, inputs), variables),
        compile_flags=[*building.defines(sdk), *building.compile_flags(sdk)],
        include_dirs=[str(folder) for folder in sdk.include_dirs],
        library_dirs=[str(folder) for folder in own],
        run_time_dirs=[str(folder) for folder in own if not building.holds_stubs(sdk, folder)],
        libraries=libraries,
        link_flags=building.link_flags(sdk),
    )


def set_up_device(sdk: Sdk, host_compiler: str, request: Request, inputs: Inputs) -> DeviceSetup:
    root, device = str(sdk.root), sdk.profile.toolchain.device
    programs = _watch(root, device.compiler, request, inputs)
    if not programs:
        raise Error(
            f"{sdk.profile.label} in {root} has no device compiler: looked for {', '.join(device.compiler)}",
            f"install it, or name a complete SDK with sdk='{sdk.name}=PATH'",
        )
    tools = [inputs.add_file(path) for path in (programs[0], *_watch(root, device.tools, request, inputs))]
    flags = building.filled(sdk, [*device.flags, *device.host_compiler_flags], compiler=host_compiler)
    for target in _targets(sdk, request, inputs) if device.target_flags else ():
        flags += building.filled(sdk, device.target_flags, target=target, number=target.rpartition("_")[2])
    environment = dict(
        zip(device.environment, building.filled(sdk, device.environment.values()), strict=True)
    )
    return DeviceSetup(programs[0], key_of(tools, environment), flags, environment)


def version_of(request: Request) -> str | None:
    answer = _answer(_find(request), request)
    return answer[1] if answer else None


def present_gpus(request: Request) -> list[str]:
    """The targets of this machine's GPUs that the SDK compiles for."""
    if ("gpus", "") not in request.answers:
        from felloe.hardware import detect

        request.answers["gpus", ""] = sorted({gpu.target for gpu in detect().gpus if gpu.target})
    patterns = _find(request).profile.gpu.targets
    return [target for target in request.answers["gpus", ""] if matches_any(target, patterns)]


def _find(request: Request) -> Sdk:
    assert request.sdk is not None
    sdk = find_sdk(request.sdk) if isinstance(request.sdk, str) else request.sdk
    if sdk.is_wheel:
        raise SettingsError(
            f"{sdk.root} is a wheel, which a compiler cannot read", "install it, and name its folder"
        )
    return sdk


def _answer(sdk: Sdk, request: Request) -> tuple[VersionProbe, str] | None:
    if ("sdk", "") not in request.answers:
        request.answers["sdk", ""] = first_answer(sdk.profile.version, sdk.root)
    answer: tuple[VersionProbe, str] | None = request.answers["sdk", ""]
    return answer


def _identify(sdk: Sdk, request: Request, inputs: Inputs) -> object:
    probes = sdk.profile.version
    if not probes:
        return None
    # The files are noted first, so that a change from here on is seen.
    files = [probe.file for probe in probes if probe.file]
    digests = [inputs.add_file(path) for path in _watch(str(sdk.root), files, request, inputs)]
    answer = _answer(sdk, request)
    if answer is None:
        raise Error(
            f"cannot tell the version of {sdk.profile.label} in {sdk.root}: "
            f"no answer from {', nor '.join(map(describe_probe, probes))}",
            "check that this is the root of the SDK, or add a [[version]] probe to its profile",
        )
    # A program's answer can change while its file does not, so every load must ask again.
    if not all(probe.file for probe in probes[: probes.index(answer[0]) + 1]):
        inputs.add_fact("sdk", "", request)
    return answer[1], digests


def _targets(sdk: Sdk, request: Request, inputs: Inputs) -> list[str]:
    known = sdk.profile.gpu.targets
    asked = ",".join(request.lists["gpu"]) or inputs.add_fact("gpus", "", request) or ""
    # Lists and spellings such as "8.0;9.0" are taken as the other commands take them.
    words = re.findall(r"[^\s;,]+", asked)
    targets = sorted(
        {word if not known or matches_any(word, known) else str(Target.parse(word)) for word in words}
    )
    forms = f"; they look like {' or '.join(known)}" if known else ""
    if not targets:
        raise SettingsError(
            f"no GPU target was asked for, and this machine has no GPU that {sdk.profile.label} compiles for",
            f"name targets in gpu=[...] or with --gpu{forms}",
        )
    for target in targets:
        if known and not matches_any(target, known):
            raise SettingsError(
                f"{target!r} is not a GPU target of {sdk.profile.label}", f"check the name{forms}"
            )
    return targets


def _watch_spec(request: Request, inputs: Inputs) -> None:
    if isinstance(request.sdk, str):
        name, _, path = (request.sdk, "", "") if os.path.isfile(request.sdk) else request.sdk.partition("=")
        if os.path.isfile(name):
            inputs.add_fact("path", name, request)
            inputs.add_file(name)
        if path:
            inputs.add_fact("path", path, request)


def _watch_search(sdk: Sdk, request: Request, inputs: Inputs) -> None:
    find = sdk.profile.find
    for variable in find.variables:
        if value := inputs.add_fact("variable", variable, request):
            inputs.add_fact("path", value, request)
            return
    for pattern in find.folders:
        folders = _watch("/", [os.path.abspath(os.path.expanduser(pattern))], request, inputs)
        for folder in folders:
            if os.path.realpath(folder) != str(sdk.root):
                _watch(folder, find.markers, request, inputs)
        if str(sdk.root) in map(os.path.realpath, folders):
            return


def _watch(root: str, patterns: Iterable[str], request: Request, inputs: Inputs) -> list[str]:
    """What the globs match under `root`. `inputs` will no longer hold once they could match otherwise."""
    found = []
    for pattern in patterns:
        paths = ["/" if os.path.isabs(pattern) else root]
        for part in filter(None, pattern.split("/")):
            is_glob = glob.escape(part) != part
            inputs.add_search(paths, None if is_glob else [part])
            paths = [
                os.path.join(path, name) for path in paths for name in sorted(glob.glob(part, root_dir=path))
            ]
        for path in paths:
            inputs.add_fact("path", path, request)
        found += paths
    return found
