"""Finding a machine's GPUs: each vendor's probe, and `detect`, which joins their answers."""

import os
import platform
import re
import sys
from dataclasses import replace
from pathlib import Path

from felloe.errors import SettingsError
from felloe.findings import codes
from felloe.hardware.adapters import Adapter, is_integrated, linux_adapters, windows_adapters
from felloe.hardware.machine import Gpu, Host, Machine, number
from felloe.hardware.overrides import apply_overrides

# These GPUs share their chip with an Arm processor.
_ON_ARM_CHIPS = ("sm_53", "sm_62", "sm_72", "sm_87", "sm_101", "sm_110", "sm_121")
# By the names that Linux, Windows and macOS give them.
_PROCESSORS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}

_NVIDIA_GPUS = "proc/driver/nvidia/gpus"
_NVIDIA_VERSION = r"[0-9]{2,4}(?:\.[0-9]{1,4}){1,2}"

_KFD_NODES = "sys/class/kfd/kfd/topology/nodes"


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


def visible_targets() -> list[str]:
    """Return the targets of the GPUs that a program on this machine would see, each once."""
    return list(dict.fromkeys(gpu.target for gpu in detect().gpus if gpu.target and gpu.visible))


def examine(host: Host) -> Machine:
    """Run each vendor's probe on a host."""
    kernel = host.text("proc/sys/kernel/osrelease") or host.text("proc/version")
    if host.system == "linux" and ("microsoft" in kernel.lower() or (host.root / "dev/dxg").exists()):
        host.system = "wsl"
    adapters = windows_adapters(host) if host.system in ("windows", "wsl") else linux_adapters(host)
    gpus = _nvidia_gpus(host, [adapter for adapter in adapters if adapter.vendor == "nvidia"])
    gpus += _amd_gpus(host, [adapter for adapter in adapters if adapter.vendor == "amd"])
    for adapter in adapters:
        if adapter.vendor not in ("nvidia", "amd"):
            gpus.append(adapter.as_gpu())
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


def _nvidia_gpus(host: Host, adapters: list[Adapter]) -> list[Gpu]:
    """Return the machine's NVIDIA GPUs, in bus order. `adapters` are that vendor's."""
    from_files = _from_nvidia_files(host, adapters)
    from_tool = _from_nvidia_smi(host)
    if len(from_tool) != len(from_files):
        return from_tool or from_files
    # Both are in bus order. An old driver cannot be asked for the compute capability.
    gpus = []
    for told, seen in zip(from_tool, from_files, strict=True):
        gpus.append(replace(told, target=told.target or seen.target))
    return gpus


def _from_nvidia_smi(host: Host) -> list[Gpu]:
    tool = host.tool("nvidia-smi", str(host.root / "usr/lib/wsl/lib/nvidia-smi"))
    if tool is None:
        return []
    query = (tool, "--format=csv,noheader")
    output = host.output(*query, "--query-gpu=driver_version,compute_cap,uuid,name", may_fail=True)
    output = output or host.output(*query, "--query-gpu=driver_version,index,uuid,name")
    gpus = []
    for line in output.splitlines():
        fields = [field.strip() for field in line.split(",", 3)]
        driver, capability, uuid, name = fields + [""] * (4 - len(fields))
        if re.fullmatch(_NVIDIA_VERSION, driver):
            digits = re.fullmatch(r"([0-9]+)\.([0-9])", capability)
            target = f"sm_{digits[1]}{digits[2]}" if digits else None
            gpus.append(
                Gpu(vendor="nvidia", target=target, name=name, driver=driver, uuid=uuid, source="nvidia-smi")
            )
    return gpus


def _from_nvidia_files(host: Host, adapters: list[Adapter]) -> list[Gpu]:
    if host.system != "linux" and adapters:
        return [replace(each.as_gpu(), driver=_nvidia_version_on_windows(each.driver)) for each in adapters]
    stated = host.text("sys/module/nvidia/version") or host.text("proc/driver/nvidia/version")
    match = re.search(rf"(?<!\S){_NVIDIA_VERSION}(?!\S)", stated.partition("\n")[0])
    if match is None:
        return [adapter.as_gpu(ready=False) for adapter in adapters]
    by_address = {adapter.address: adapter.as_gpu() for adapter in adapters}
    unknown = Gpu(vendor="nvidia", target=None, source="the driver's files")
    gpus = []
    # A loaded driver means a GPU, even where a container shows neither its folder nor the bus.
    addresses = host.entries(_NVIDIA_GPUS) or list(by_address) or [""]
    for address in addresses:
        facts = {}
        for line in host.text(f"{_NVIDIA_GPUS}/{address}/information").splitlines():
            key, _, value = line.partition(":")
            facts[key] = value.strip()
        gpu = by_address.get(address, unknown)
        gpus.append(replace(gpu, name=facts.get("Model", gpu.name), uuid=facts.get("GPU UUID", "")))
    return [replace(gpu, driver=match[0]) for gpu in gpus]


def _nvidia_version_on_windows(version: str | None) -> str | None:
    """Return 572.60 for the driver that Windows calls 32.0.15.7260."""
    match = re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]*([0-9])\.([0-9]{1,4})", version or "")
    if not match:
        return None
    digits = match[1] + match[2].zfill(4)
    return f"{digits[:3]}.{digits[3:]}"


def _amd_gpus(host: Host, adapters: list[Adapter]) -> list[Gpu]:
    """Return the machine's AMD GPUs. `adapters` are that vendor's."""
    if host.system != "linux":
        gpus = _completed_by_clinfo(host, [adapter.as_gpu() for adapter in adapters])
        # Under WSL there is normally no KFD, but a custom kernel can have one.
        return gpus or _from_kfd(host, [])
    return _from_kfd(host, adapters)


def _from_kfd(host: Host, adapters: list[Adapter]) -> list[Gpu]:
    gpus, device_ids, unreadable = [], set(), []
    for node in sorted(filter(str.isdecimal, host.entries(_KFD_NODES)), key=number):
        try:
            lines = [line.split() for line in host.read(f"{_KFD_NODES}/{node}/properties").splitlines()]
        except OSError:
            unreadable.append(node)
            continue
        values = {words[0]: number(words[1]) for words in lines if len(words) == 2}
        if values.get("simd_count"):
            gpus.append(_node_gpu(host, node, values))
            device_ids.add(values.get("device_id"))
    if unreadable:
        host.warn(
            codes.NODE_UNREADABLE,
            f"skipped KFD node {', '.join(unreadable)}, which this process may not read",
            "a container or scheduler hides the GPUs that it has not granted",
        )
    if gpus and host.runs_tools and not os.access(host.root / "dev/kfd", os.R_OK | os.W_OK):
        host.warn(
            codes.NO_DEVICE_ACCESS,
            "this user cannot open /dev/kfd, so no kernel can run",
            "join the render and video groups, or give the container /dev/kfd and /dev/dri",
        )
    # The bus also shows the cards behind unreadable nodes, which are not this process's to use.
    if unreadable or len(adapters) <= len(gpus):
        return gpus
    for adapter in adapters:
        if adapter.device_id not in device_ids:
            gpus.append(adapter.as_gpu(ready=False))
    return gpus


def _node_gpu(host: Host, node: str, values: dict[str, int]) -> Gpu:
    adapter = Adapter(vendor_id=0x1002, device_id=values.get("device_id", 0), source=f"KFD node {node}")
    # Old kernels do not give the version.
    version = values.get("gfx_target_version")
    target = adapter.target
    if version:
        major, minor, stepping = version // 10000, version // 100 % 100, version % 100
        target = f"gfx{major}{minor:x}{stepping:x}"
    name = host.text(f"{_KFD_NODES}/{node}/name")
    return Gpu(
        vendor="amd",
        target=target,
        name="" if name == "ip discovery" else name,
        integrated=is_integrated("amd", target),
        driver=host.text("sys/module/amdgpu/version") or None,
        uuid=f"GPU-{values['unique_id']:016x}" if values.get("unique_id") else "",
        source=adapter.source,
    )


def _completed_by_clinfo(host: Host, gpus: list[Gpu]) -> list[Gpu]:
    """Fill in targets from the display driver's clinfo, which knows cards that are newer than the table."""
    if gpus and all(gpu.target for gpu in gpus):
        return gpus
    clinfo = host.tool("clinfo", "clinfo.exe")
    if clinfo is None:
        return gpus
    listed = re.findall(r"(?m)^\s*(?:Device )?Name:?\s+(gfx[0-9a-f]+)", host.output(clinfo, may_fail=True))
    # Each OpenCL platform lists every GPU again.
    known = {gpu.target for gpu in gpus}
    new = [target for target in dict.fromkeys(listed) if target not in known]
    unknown = [gpu for gpu in gpus if not gpu.target]
    if not new:
        return gpus
    # With several of each, nothing says which name goes with which target.
    model = Gpu(vendor="amd", target=None)
    if len(unknown) == len(new) == 1:
        model = unknown[0]
    found = []
    for target in new:
        found.append(replace(model, target=target, integrated=is_integrated("amd", target), source="clinfo"))
    return [gpu for gpu in gpus if gpu.target] + found + unknown[len(new) :]
