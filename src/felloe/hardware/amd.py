"""AMD GPUs: from the kernel's compute driver (KFD) on Linux, and from adapters elsewhere."""

import os
import re
from dataclasses import replace

from felloe.findings import codes
from felloe.hardware.gpu import Gpu
from felloe.hardware.host import Host, number
from felloe.hardware.pci import Adapter, is_integrated

_NODES = "sys/class/kfd/kfd/topology/nodes"


def amd_gpus(host: Host, adapters: list[Adapter]) -> list[Gpu]:
    """Return the machine's AMD GPUs. `adapters` are that vendor's."""
    if host.system != "linux":
        gpus = _completed_by_clinfo(host, [adapter.as_gpu() for adapter in adapters])
        # Under WSL there is normally no KFD, but a custom kernel can have one.
        return gpus or _from_kfd(host, [])
    return _from_kfd(host, adapters)


def _from_kfd(host: Host, adapters: list[Adapter]) -> list[Gpu]:
    gpus, device_ids, unreadable = [], set(), []
    for node in sorted(filter(str.isdecimal, host.entries(_NODES)), key=number):
        try:
            lines = [line.split() for line in host.read(f"{_NODES}/{node}/properties").splitlines()]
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
    return gpus + [each.as_gpu(ready=False) for each in adapters if each.device_id not in device_ids]


def _node_gpu(host: Host, node: str, values: dict[str, int]) -> Gpu:
    adapter = Adapter(vendor_id=0x1002, device_id=values.get("device_id", 0), source=f"KFD node {node}")
    # Old kernels do not give the version.
    version = values.get("gfx_target_version")
    target = adapter.target
    if version:
        major, minor, stepping = version // 10000, version // 100 % 100, version % 100
        target = f"gfx{major}{minor:x}{stepping:x}"
    name = host.text(f"{_NODES}/{node}/name")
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
    model = unknown[0] if len(unknown) == len(new) == 1 else Gpu(vendor="amd", target=None)
    found = [
        replace(model, target=each, integrated=is_integrated("amd", each), source="clinfo") for each in new
    ]
    return [gpu for gpu in gpus if gpu.target] + found + unknown[len(new) :]
