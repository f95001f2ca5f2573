"""Choosing a host compiler and a toolkit that compile together for a torch and some GPUs."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from felloe.build.fetching import Fetcher
from felloe.build.logs import first_error
from felloe.build.store import digest, mark_used
from felloe.build.toolchain import cuda_home
from felloe.build.toolchain.host_compiler import HostCompiler, machines_compiler, portable_compiler, wrapped
from felloe.build.toolchain.toolkits import fetch_libraries, fetch_toolkit, minor_release
from felloe.cache import cache_folder
from felloe.errors import Error
from felloe.pytorch import TargetChoice, TorchBuild, choose_targets
from felloe.sdk import Profile, load_profile
from felloe.sdk.building import TOOLCHAINS, BuildSdk, filled, installed_build_sdks

# For a machine whose own compiler will not do.
_USUAL_GLIBC = "2.28"
_KERNEL = """
#include <{header}>
#include <memory>
__global__ void fill(float *out) {{ out[threadIdx.x] = sqrtf(2.0f); }}
void launch(float *out) {{ fill<<<1, 32>>>(out); }}
"""
_NO_TARGETS = TargetChoice([])
_RUNTIME_HEADERS = {"cuda": "cuda_fp16.h", "rocm": "hip/hip_runtime.h"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Toolchain:
    """What compiles an extension for one torch."""

    torch: TorchBuild
    compiler: HostCompiler
    # The rest is for a torch with an SDK. `home` is its CUDA_HOME or ROCM_PATH, and holds `device_compiler`.
    toolkit: BuildSdk | None = None
    home: Path | None = None
    device_compiler: Path | None = None
    targets: TargetChoice = _NO_TARGETS

    def __str__(self) -> str:
        if self.toolkit is None:
            return self.compiler.cxx
        sdk = self.toolkit.sdk
        return f"{sdk.profile.label} {sdk.version()} in {sdk.root}, with {self.compiler.cxx}"


def find_toolchain(
    torch: TorchBuild,
    fetcher: Fetcher,
    *,
    glibc: str | None,
    for_wheels: bool = False,
    gpus: Callable[[], Sequence[str]] | None = None,
) -> Toolchain:
    """Return a toolchain for `torch`, and fetch what the machine lacks.

    With `glibc`, the host compiler is one for that release's manylinux tag. `for_wheels` asks for the very
    release of the SDK that torch has, and for compilers that take a launcher.
    `gpus` is as for `choose_targets`.
    """
    compilers = partial(_compilers, torch, fetcher, glibc, for_wheels)
    if torch.sdk_name not in _RUNTIME_HEADERS:
        if fetcher.options.gpu:
            raise Error(
                f"--gpu was given, and torch {torch.version} in {torch.root.parent} is not for CUDA or ROCm",
                "install a torch for that GPU with `felloe install`; or for `felloe build`, pass --torch",
            )
        return Toolchain(torch=torch, compiler=next(compilers()))
    profile = load_profile(torch.sdk_name)
    targets = choose_targets(profile, torch, variable=os.environ.get, asked=fetcher.options.gpu, gpus=gpus)
    failures: list[str] = []
    hint = (
        f"check that {profile.label} {minor_release(torch.sdk_version)} supports {', '.join(targets.targets)}"
    )
    try:
        for toolkit in _toolkits(profile, torch, fetcher, for_wheels, failures):
            home, device_compiler = _home_of(toolkit, torch, fetcher, needs_wrapper=for_wheels)
            for compiler in compilers():
                toolchain = Toolchain(
                    torch=torch,
                    compiler=compiler,
                    toolkit=toolkit,
                    home=home,
                    device_compiler=device_compiler,
                    targets=targets,
                )
                problem = _check(toolchain, retry=toolkit.sdk.origin == "`felloe run`")
                if problem is None:
                    for failure in failures:
                        fetcher.say(failure)
                    return toolchain
                failures.append(f"{toolchain} is passed over: {problem}")
                if not _blames_host_compiler(problem):
                    break
    except Error as error:
        failures.append(error.message)
        hint = error.hint or hint
    heading = (
        f"there is no toolchain for torch {torch.version}, "
        f"which was built with {profile.label} {torch.sdk_version}"
    )
    raise Error("\n  ".join([heading, *failures]), hint)


def _compilers(
    torch: TorchBuild, fetcher: Fetcher, glibc: str | None, needs_wrappers: bool
) -> Iterator[HostCompiler]:
    own = machines_compiler() if glibc is None else None
    if own is not None:
        yield wrapped(own, fetcher) if needs_wrappers else own
    # nvcc takes GCC 13 from CUDA 12.4.
    is_old = torch.sdk_name == "cuda" and minor_release(torch.sdk_version) in ("12.0", "12.1", "12.2", "12.3")
    yield portable_compiler(glibc or _USUAL_GLIBC, 12 if is_old else 13, fetcher)


def _toolkits(
    profile: Profile, torch: TorchBuild, fetcher: Fetcher, for_wheels: bool, failures: list[str]
) -> Iterator[BuildSdk]:
    """Yield the installed copies that fit, and then a fetched one. `failures` gets why others do not."""
    wanted = minor_release(torch.sdk_version)
    other_minors = []
    for toolkit in installed_build_sdks(profile, torch):
        sdk = toolkit.sdk
        version = minor_release(sdk.version())
        is_near = toolkit.mismatch is None and not for_wheels
        # A system's headers would hide those of the sysroot.
        if for_wheels and sdk.shares_root and profile.name == "cuda":
            continue
        # HIP's version, which is all that some builds of torch state, is not ROCm's.
        if version == wanted or (is_near and sdk.named) or (profile.name != "cuda" and not toolkit.mismatch):
            yield toolkit
        elif is_near:
            other_minors.append(toolkit)
        elif sdk.named:
            failures.append(
                f"{sdk.origin} is passed over: it has {profile.label} {version}, and torch {wanted}"
            )
    try:
        fetched = fetch_toolkit(profile, torch, fetcher)
    except Error as error:
        if not other_minors:
            raise
        failures.append(f"another minor release of {profile.label} stands in: {error.message}")
        yield from other_minors
    else:
        yield fetched


def _home_of(
    toolkit: BuildSdk, torch: TorchBuild, fetcher: Fetcher, *, needs_wrapper: bool
) -> tuple[Path, Path]:
    """Return the folder to give to build scripts for a toolkit, and its device compiler."""
    is_usable = toolkit.sdk.shares_root or (cuda_home.is_classic(toolkit) and not needs_wrapper)
    if toolkit.sdk.name != "cuda" or is_usable:
        return toolkit.sdk.root, toolkit.require_compiler()
    home = cuda_home.lay_out(toolkit, fetch_libraries(toolkit, torch, fetcher), fetcher.say)
    return home, home / "bin/nvcc"


def _blames_host_compiler(problem: str) -> bool:
    """Return whether another host compiler might mend a failure, as for a GCC or a glibc that is too new."""
    return any(
        word in problem
        for word in ("GNU version", "clang version", "host compiler", "/include/c++/", "/bits/", "gcc")
    )


def _check(toolchain: Toolchain, *, retry: bool) -> str | None:
    """Compile a kernel for each target, and return the first error. The answer is kept for the same files.

    With `retry`, only a success is kept: nothing else is left to try, and the cause may have been mended.
    """
    assert toolchain.toolkit and toolchain.home and toolchain.device_compiler
    sdk, device = toolchain.toolkit.sdk, toolchain.toolkit.sdk.profile.toolchain.device
    host = shutil.which(shlex.split(toolchain.compiler.cxx)[-1]) or shlex.split(toolchain.compiler.cxx)[0]
    command = [str(toolchain.device_compiler), *filled(sdk, device.host_compiler_flags, compiler=host)]
    for target in toolchain.targets.targets:
        if target != "native":
            command += filled(sdk, device.target_flags, target=target, number=target.partition("_")[2])
    variables = dict(zip(device.environment, filled(sdk, device.environment.values()), strict=True))
    files: list[str | Path] = [
        toolchain.toolkit.require_compiler(),
        shutil.which(host) or host,
        *toolchain.toolkit.include_dirs,
    ]
    settings = [os.environ.get(name) for name in sdk.profile.toolchain.variables]
    record = (
        cache_folder(TOOLCHAINS)
        / "checked"
        / digest(command, settings, [os.stat(file).st_mtime_ns for file in files])
    )
    with suppress(OSError):
        known = record.read_text("utf-8")
        mark_used(record.parent)
        if not (known and retry):
            return known or None

    with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
        source = f"check{device.suffixes[0]}"
        Path(folder, source).write_text(_KERNEL.format(header=_RUNTIME_HEADERS[sdk.name]))
        try:
            done = subprocess.run(
                [*command, "-c", source],
                cwd=folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        except OSError as error:
            return f"cannot run {command[0]}: {error.strerror}"
    problem = first_error(done.stdout.splitlines()) if done.returncode != 0 else ""
    with suppress(OSError, Error):
        from felloe.text import write_if_changed

        record.parent.mkdir(parents=True, exist_ok=True)
        write_if_changed(record, problem)
    return problem or None
