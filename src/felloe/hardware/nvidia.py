"""NVIDIA GPUs: from the driver's own tool, or else from its files and the PCI bus."""

import re
from dataclasses import replace

from felloe.hardware.gpu import Gpu
from felloe.hardware.host import Host
from felloe.hardware.pci import Adapter

_GPUS = "proc/driver/nvidia/gpus"
_VERSION = r"[0-9]{2,4}(?:\.[0-9]{1,4}){1,2}"


def nvidia_gpus(host: Host, adapters: list[Adapter]) -> list[Gpu]:
    """Return the machine's NVIDIA GPUs, in bus order. `adapters` are that vendor's."""
    from_files = _from_files(host, adapters)
    from_tool = _from_tool(host)
    if len(from_tool) == len(from_files):
        # Both are in bus order. An old driver cannot be asked for the compute capability.
        return [
            replace(told, target=told.target or seen.target)
            for told, seen in zip(from_tool, from_files, strict=True)
        ]
    return from_tool or from_files


def _from_tool(host: Host) -> list[Gpu]:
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
        if re.fullmatch(_VERSION, driver):
            digits = re.fullmatch(r"([0-9]+)\.([0-9])", capability)
            target = f"sm_{digits[1]}{digits[2]}" if digits else None
            gpus.append(
                Gpu(vendor="nvidia", target=target, name=name, driver=driver, uuid=uuid, source="nvidia-smi")
            )
    return gpus


def _from_files(host: Host, adapters: list[Adapter]) -> list[Gpu]:
    if host.system != "linux" and adapters:
        return [replace(each.as_gpu(), driver=_from_windows_version(each.driver)) for each in adapters]
    stated = host.text("sys/module/nvidia/version") or host.text("proc/driver/nvidia/version")
    match = re.search(rf"(?<!\S){_VERSION}(?!\S)", stated.partition("\n")[0])
    if match is None:
        return [adapter.as_gpu(ready=False) for adapter in adapters]
    by_address = {adapter.address: adapter.as_gpu() for adapter in adapters}
    unknown = Gpu(vendor="nvidia", target=None, source="the driver's files")
    gpus = []
    # A loaded driver means a GPU, even where a container shows neither its folder nor the bus.
    addresses = host.entries(_GPUS) or list(by_address) or [""]
    for address in addresses:
        lines = (line.partition(":") for line in host.text(f"{_GPUS}/{address}/information").splitlines())
        facts = {key: value.strip() for key, _, value in lines}
        gpu = by_address.get(address, unknown)
        gpus.append(replace(gpu, name=facts.get("Model", gpu.name), uuid=facts.get("GPU UUID", "")))
    return [replace(gpu, driver=match[0]) for gpu in gpus]


def _from_windows_version(version: str | None) -> str | None:
    """Return 572.60 for the driver that Windows calls 32.0.15.7260."""
    match = re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]*([0-9])\.([0-9]{1,4})", version or "")
    if not match:
        return None
    digits = match[1] + match[2].zfill(4)
    return f"{digits[:3]}.{digits[3:]}"
