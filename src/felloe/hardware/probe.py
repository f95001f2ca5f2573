"""Asks each vendor's probe, and joins the answers."""

import os
import platform
import sys
from pathlib import Path

from felloe.errors import SettingsError
from felloe.findings import codes
from felloe.hardware.amd import amd_gpus
from felloe.hardware.gpu import Gpu, Machine
from felloe.hardware.host import Host
from felloe.hardware.nvidia import nvidia_gpus
from felloe.hardware.overrides import apply_overrides
from felloe.hardware.pci import linux_adapters
from felloe.hardware.windows import windows_adapters

# These GPUs share their chip with an Arm processor.
_ON_ARM_CHIPS = ("sm_53", "sm_62", "sm_72", "sm_87", "sm_101", "sm_110", "sm_121")
# By the names that Linux, Windows and macOS give them.
_PROCESSORS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


def detect(sysroot: str | os.PathLike[str] | None = None) -> Machine:
    """List this machine's GPUs. With `sysroot`, read that root's /sys and /proc, and run no tool."""
    if sysroot is None:
        system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
        return examine(Host(root=Path("/"), system=system, runs_tools=True))
    if not Path(sysroot).is_dir():
        raise SettingsError(
            f"the sysroot {sysroot} is not a folder", "name the folder that holds sys and proc"
        )
    return examine(Host(root=Path(sysroot), system="linux", runs_tools=False))


def examine(host: Host) -> Machine:
    """Run each vendor's probe on a host."""
    kernel = host.text("proc/sys/kernel/osrelease") or host.text("proc/version")
    if host.system == "linux" and ("microsoft" in kernel.lower() or (host.root / "dev/dxg").exists()):
        host.system = "wsl"
    adapters = windows_adapters(host) if host.system in ("windows", "wsl") else linux_adapters(host)
    gpus = [
        *nvidia_gpus(host, [adapter for adapter in adapters if adapter.vendor == "nvidia"]),
        *amd_gpus(host, [adapter for adapter in adapters if adapter.vendor == "amd"]),
        *(adapter.as_gpu() for adapter in adapters if adapter.vendor not in ("nvidia", "amd")),
    ]
    for gpu in gpus:
        if not gpu.ready:
            host.warn(
                codes.NO_DRIVER,
                f"no compute driver has the {gpu}",
                "install or load the vendor's kernel driver",
            )
    if host.system == "wsl" and not gpus:
        host.warn(
            codes.GPU_TARGET_UNKNOWN,
            "this is WSL, where Linux cannot see which GPU Windows has",
            "name the GPU to felloe install with --gpu TARGET",
        )
    gpus = apply_overrides(host, gpus)
    return Machine(
        system=host.system, gpus=tuple(gpus), findings=tuple(host.findings), processor=_processor(host, gpus)
    )


def _processor(host: Host, gpus: list[Gpu]) -> str | None:
    if any(gpu.target in _ON_ARM_CHIPS for gpu in gpus):
        return "aarch64"
    # Another root may be another machine's.
    name = platform.machine() if host.runs_tools else host.text("proc/sys/kernel/arch")
    return _PROCESSORS.get(name.strip().lower())
