"""Checking the wheel that scikit-build-core wrote, then bundling and verifying it."""

import os
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.version import Version

from felloe.backend.log import status
from felloe.backend.project.config import TABLE
from felloe.backend.project.settings import ProjectSettings
from felloe.backend.steps.python_files import LOADER
from felloe.backend.workspace import WheelBuild
from felloe.errors import DefectError, Error, SettingsError
from felloe.findings import Finding
from felloe.pytorch.stable_abi import read_stable_functions
from felloe.sdk import split_sdk_spec

# Most builds neither bundle nor verify, so both are imported where they are used.
if TYPE_CHECKING:
    from felloe.bundle import BundleOptions
    from felloe.verify.options import VerifyOptions

_CHUNK = 4 << 20
# nvlink notes its command line in relocatable device code. No flag stops it, and nothing reads it.
_NVLINK_NOTE = re.compile(rb"-arch sm_\w+ -m 64 ")
_LONGEST_NOTE = 1 << 16
_INSTALL_HINT = "leave wheel.install-dir unset, and keep 'wheel' in any install.components"


def check_wheel(build: WheelBuild, path: Path) -> None:
    """Refuse a wheel that could not be loaded, or that holds a path of this machine."""
    settings = build.project.settings
    if not build.cmake_report():
        raise Error(
            "CMakeLists.txt does not use felloe's module", "call find_package(Felloe CONFIG REQUIRED) in it"
        )
    if build.project.stable_release is not None:
        _check_stable_abi(build, build.project.stable_release)
    # An editable wheel holds little, and is meant to point at this machine.
    if build.editable:
        return
    with zipfile.ZipFile(path) as wheel:
        if settings.is_extension:
            _check_extension(settings, path.name, wheel.namelist())
        else:
            _check_device_backend(settings, path.name, wheel.namelist())
        if not build.preset.instrumented and not settings.config.allow_build_paths:
            _check_paths(build, wheel)


def _check_extension(settings: ProjectSettings, wheel_name: str, members: list[str]) -> None:
    if f"{settings.package}/{LOADER}" not in members:
        raise Error(f"{wheel_name} lacks {settings.package}/{LOADER}", _INSTALL_HINT)
    for member in members:
        if "-none-" in wheel_name and re.search(r"\.(cpython-[^/]*|abi3)\.so$", member):
            raise Error(
                f"{member} is a module for CPython, but the wheel's tag says that any Python will do",
                "remove wheel.py-api from [tool.scikit-build]",
            )


def _check_stable_abi(build: WheelBuild, release: Version) -> None:
    """Refuse binaries that need more of torch than the stable ABI of `release`."""
    from felloe.binary.symbol_names import demangle
    from felloe.verify.torch_abi import torch_symbols_in

    symbols = torch_symbols_in(build.binaries())
    torch = build.project.torch
    functions = read_stable_functions(torch.root, torch.version)
    faults = [f"{demangle(name)}  (C++, in {Path(path).name})" for name, path in symbols.cxx.items()]
    for name in symbols.newer_than(release, functions):
        user = Path(symbols.stable[name]).name
        faults.append(f"{name}  (new in {functions.first_release(name)}, in {user})")
    if faults:
        heading = f"the project promises torch's stable ABI of {release}, and uses:"
        raise DefectError(
            "\n  ".join([heading, *sorted(faults)]),
            f"keep to the headers in torch/csrc/stable, or raise or remove stable-abi in {TABLE}",
        )


def _check_device_backend(settings: ProjectSettings, wheel_name: str, members: list[str]) -> None:
    autoload = f"{settings.autoload_module}.py"
    if autoload not in members:
        raise Error(f"{wheel_name} lacks {autoload}, so it would break `import torch`", _INSTALL_HINT)
    stem = re.escape(settings.device_module.replace(".", "/"))
    if not any(re.fullmatch(rf"{stem}(/__init__)?(\.py|\.[^/]*so)", member) for member in members):
        raise Error(
            f"the wheel has no module {settings.device_module}, which torch is to register as the device's",
            f"write it, or set device-module in {TABLE}; the package goes in src/ or the top folder",
        )


def _check_paths(build: WheelBuild, wheel: zipfile.ZipFile) -> None:
    sdk = build.project.sdk
    # Code may well name the SDK's usual folder, as a place to look at run time.
    folders = [os.fsencode(path) for path in build.local_paths() if sdk is None or path != sdk.root]
    for name in wheel.namelist():
        found = _find_path(wheel, name, folders)
        if found is not None:
            raise Error(
                f"{name} holds the path {os.fsdecode(found)} of this machine",
                "remove the define or search path that puts it there, or set allow-build-paths",
            )


def _find_path(wheel: zipfile.ZipFile, name: str, folders: list[bytes]) -> bytes | None:
    """Return the first of `folders` that a member spells out, if it is a binary."""
    whole_path = re.compile(rb"(?<![\w./-])(%s)(?![\w.-])" % b"|".join(map(re.escape, folders)))
    overlap = max(map(len, folders)) + 1
    with wheel.open(name) as file:
        window = file.read(4)
        if window != b"\x7fELF":
            return None
        while chunk := file.read(_CHUNK):
            kept = window[-_LONGEST_NOTE:]
            window = kept + chunk
            # A plain search is much quicker than the pattern, and nearly always finds nothing.
            if not any(folder in window for folder in folders):
                continue
            for match in whole_path.finditer(window, max(1, len(kept) - overlap)):
                before = window[window.rfind(b"\0", 0, match.start()) + 1 : match.start()]
                if not _NVLINK_NOTE.search(before):
                    return match[1]
    return None


@dataclass(frozen=True, slots=True)
class PostBuild:
    """The options of each step that is to run."""

    bundle: "BundleOptions | None" = None
    verify: "VerifyOptions | None" = None


def read_post_build(settings: ProjectSettings) -> PostBuild:
    """Read the bundle and verify tables. Do so before the build, so that a mistake costs no compile."""
    bundle = None
    if settings.switches.flag("BUNDLE_SDK", default=settings.has_table("bundle")):
        from felloe.bundle import BundleOptions

        bundle = BundleOptions.load(project=settings.root)
        if bundle.local or bundle.dry_run:
            key = "local" if bundle.local else "dry-run"
            raise SettingsError(
                f"[tool.felloe.bundle] cannot have {key} in a build",
                "remove it; `version` in [tool.felloe.backend] sets the label",
            )
    verifies = settings.config.verify
    if verifies is None:
        verifies = bundle is not None
    if not verifies:
        return PostBuild(bundle)
    from felloe.verify.options import VerifyOptions

    return PostBuild(bundle, VerifyOptions.load(project=settings.root))


def run_post_build(build: WheelBuild, steps: PostBuild, wheel: Path) -> Path:
    """Run the steps, and return the wheel to hand over. It is the given one, or lies below its folder."""
    reported: list[Finding] = []
    if steps.bundle is not None:
        wheel, reported = _bundle(build, steps.bundle, wheel)
    if steps.verify is not None:
        _verify(build, steps.verify, steps.bundle, wheel, reported)
    return wheel


def _bundle(build: WheelBuild, options: "BundleOptions", wheel: Path) -> tuple[Path, list[Finding]]:
    from felloe.bundle import bundle_wheel

    folders = [build.folder(template, "library-dirs") for template in build.project.config.library_dirs]
    options = replace(
        options,
        sdk=_with_own_sdk(build, options.sdk),
        add_path=(*options.add_path, *(str(folder) for folder in folders if folder.is_dir())),
        wheel_dir=str(wheel.parent / "bundled"),
        output_path=None,
        # The front end has been told the version, so a tree must not add its label.
        local="",
    )
    result = bundle_wheel(wheel, options)
    bundled = Path(result.path)
    _report(result.findings)
    status(f"bundled {bundled.name}")
    return bundled, list(result.findings)


def _verify(
    build: WheelBuild,
    options: "VerifyOptions",
    bundled_with: "BundleOptions | None",
    wheel: Path,
    reported: list[Finding],
) -> None:
    from felloe.bundle import split_provider
    from felloe.verify.wheels import verify_wheels

    if bundled_with is not None:
        providers = tuple(split_provider(spec)[0] for spec in bundled_with.provided_by)
        # What bundling was told to leave out or to let pass is no news.
        options = replace(
            options,
            sdk=options.sdk + bundled_with.sdk,
            ignore=options.ignore + bundled_with.ignore,
            exclude=options.exclude + bundled_with.exclude,
            with_=options.with_ + providers,
        )
    options = replace(options, sdk=_with_own_sdk(build, options.sdk))
    verification = verify_wheels([wheel], options)
    _report(finding for finding in verification.findings if finding not in reported)
    if not verification.passed:
        raise DefectError(
            f"{wheel.name} failed verification, so it was not written",
            "mend what is listed above, or add its code to `ignore` in [tool.felloe.verify]",
            findings=verification.findings,
        )
    status(f"verified {wheel.name}")


def _with_own_sdk(build: WheelBuild, listed: tuple[str, ...]) -> tuple[str, ...]:
    """Put the copy of the SDK that was built against in the place of any other of the same profile."""
    project = build.project
    if project.sdk is None:
        return listed
    profile = project.sdk.name if project.hipified else str(project.config.sdk)
    others = [spec for spec in listed if split_sdk_spec(spec)[0] != profile]
    # The commands look in fewer places than a build does.
    if project.config.sdk_path or project.gpu_language:
        return (f"{profile}={project.sdk.root}", *others)
    return (profile, *others)


def _report(findings: Iterable[Finding]) -> None:
    for finding in findings:
        place = f"{finding.path}: " if finding.path else ""
        hint = f"\nhint: {finding.hint}" if finding.hint else ""
        status(f"{finding.severity}[{finding.code}]: {place}{finding.message}{hint}")
