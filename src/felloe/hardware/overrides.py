"""Environment variables that hide GPUs, or make one pass for another."""

import os
import re
from dataclasses import replace

from felloe.hardware.gpu import Gpu
from felloe.hardware.host import Host, number

# Each stage numbers the GPUs that the one before left. Within a stage, the first variable set counts.
_STAGES = {
    "amd": (
        ("ROCR_VISIBLE_DEVICES",),
        ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    ),
    "nvidia": (("CUDA_VISIBLE_DEVICES",),),
    "intel": (("ZE_AFFINITY_MASK",),),
}


def apply_overrides(host: Host, gpus: list[Gpu]) -> list[Gpu]:
    for variable in sorted(os.environ):
        if re.fullmatch(r"HSA_OVERRIDE_GFX_VERSION(_[0-9]+)?", variable) and os.environ[variable]:
            host.warn(
                "target-overridden",
                f"{variable}={os.environ[variable]} makes ROCm take a GPU for another kind;"
                " felloe goes by what the kernel reports",
                f"unset {variable}: kernels for another target can crash",
            )
    hidden: set[int] = set()
    for vendor, stages in _STAGES.items():
        places = [place for place, gpu in enumerate(gpus) if gpu.vendor == vendor and gpu.ready]
        for variables in stages:
            name = next((name for name in variables if name in os.environ), None)
            if name is None or not places:
                continue
            left = [places[at] for at in _listed(os.environ[name], [gpus[place] for place in places])]
            host.warn(
                "gpus-hidden",
                f"{name}={os.environ[name]} leaves {len(left)} of {len(places)} {vendor} GPUs visible",
                f"unset {name} to have them all considered",
            )
            hidden |= set(places) - set(left)
            places = left
    return [replace(gpu, visible=place not in hidden) for place, gpu in enumerate(gpus)]


def _listed(value: str, gpus: list[Gpu]) -> list[int]:
    """The positions that a list of numbers and UUIDs names. Runtimes stop at the first bad entry."""
    positions: list[int] = []
    for entry in value.split(","):
        # Intel writes a part of a GPU as GPU.TILE.
        entry = entry.strip().lower().partition(".")[0]
        if entry.startswith("mig-"):
            return list(range(len(gpus)))
        if entry.isdecimal():
            found = [number(entry)] if number(entry) < len(gpus) else []
        else:
            found = [at for at, gpu in enumerate(gpus) if entry and gpu.uuid.lower().startswith(entry)]
        if not found:
            break
        positions.append(found[0])
    return list(dict.fromkeys(positions))
