"""Environment variables that hide GPUs, or make one pass for another."""

import os
import re
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from felloe.findings import codes
from felloe.hardware.machine import Gpu, Host, number

# Each stage numbers the GPUs that the one before left. Within a stage, the first variable set counts.
# GPU_DEVICE_ORDINAL is not here, since only OpenCL obeys it.
_STAGES = {
    "amd": (("ROCR_VISIBLE_DEVICES",), ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")),
    "nvidia": (("CUDA_VISIBLE_DEVICES",),),
    "intel": (("ZE_AFFINITY_MASK",),),
}


def apply_overrides(host: Host, gpus: list[Gpu]) -> list[Gpu]:
    """Mark the GPUs that a variable hides, and warn of each such variable."""
    for variable, value in sorted(os.environ.items()):
        if value and re.fullmatch(r"HSA_OVERRIDE_GFX_VERSION(_[0-9]+)?", variable):
            host.warn(
                codes.TARGET_OVERRIDDEN,
                f"{variable}={value} makes ROCm take a GPU for another kind, so felloe serves both kinds",
                f"unset {variable}: kernels for another target can crash",
            )
    hidden: set[int] = set()
    for vendor, stages in _STAGES.items():
        places = [place for place, gpu in enumerate(gpus) if gpu.vendor == vendor and gpu.ready]
        for variables in stages:
            name = next((name for name in variables if name in os.environ), None)
            if name is None or not places:
                continue
            value = os.environ[name]
            if vendor == "nvidia":
                places = _in_cuda_order(host, gpus, places, value)
            positions = _listed_positions(value, [gpus[place] for place in places])
            visible = [places[position] for position in positions]
            host.warn(
                codes.GPUS_HIDDEN,
                f"{name}={value} leaves {len(visible)} of {len(places)} {vendor} GPUs visible",
                f"unset {name} to have them all considered",
            )
            hidden |= set(places) - set(visible)
            places = visible
    marked = []
    for place, gpu in enumerate(gpus):
        marked.append(replace(gpu, visible=place not in hidden, runs_as=_runs_as(gpu)))
    return marked


def _runs_as(gpu: Gpu) -> str | None:
    """Return the target that a variable makes ROCm take `gpu` for, if that is not its own."""
    if gpu.vendor != "amd":
        return None
    value = os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    node = gpu.source.removeprefix("KFD node ")
    value = os.environ.get(f"HSA_OVERRIDE_GFX_VERSION_{node}", value)
    version = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", value.strip())
    if version is None:
        return None
    major, minor, stepping = map(int, version.groups())
    target = f"gfx{major}{minor:x}{stepping:x}"
    return None if target == gpu.target else target


def _in_cuda_order(host: Host, gpus: list[Gpu], places: list[int], value: str) -> list[int]:
    """Return `places`, which are in bus order, as CUDA numbers them: fastest first unless told otherwise."""
    if os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return places
    numbers = {entry.strip() for entry in value.split(",") if entry.strip().isdecimal()}
    if len({gpus[place].target for place in places}) > 1 and 0 < len(numbers) < len(places):
        ordered = _as_the_driver_numbers(host, gpus, places)
        if ordered is not None:
            return ordered
        host.warn(
            codes.GPU_ORDER_ASSUMED,
            "CUDA numbers GPUs fastest first, and felloe takes the newest for the fastest",
            "set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list UUIDs in CUDA_VISIBLE_DEVICES",
        )

    def capability(place: int) -> int:
        target = gpus[place].target
        # A card that is not in the table is newer than the table.
        return number(target.removeprefix("sm_")) if target else 1 << 16

    return sorted(places, key=capability, reverse=True)


def _as_the_driver_numbers(host: Host, gpus: list[Gpu], places: list[int]) -> list[int] | None:
    """Return `places` in the order that CUDA's driver gives, or None if it cannot be asked."""
    if not host.runs_tools:
        return None
    script = Path(__file__).with_name("child") / "list_cuda_devices.py"
    targets = host.output(sys.executable, "-I", "-S", str(script), may_fail=True).split()
    if Counter(targets) != Counter(gpus[place].target for place in places):
        return None
    remaining = list(places)
    ordered = []
    for target in targets:
        place = next(place for place in remaining if gpus[place].target == target)
        remaining.remove(place)
        ordered.append(place)
    return ordered


def _listed_positions(value: str, gpus: list[Gpu]) -> list[int]:
    """Return the positions that a list of numbers and UUIDs names. Runtimes stop at the first bad entry."""
    positions: list[int] = []
    for text in value.split(","):
        # Intel writes a part of a GPU as GPU.TILE.
        entry = text.strip().lower().partition(".")[0]
        if entry.startswith("mig-"):
            # Nothing here says which GPU a MIG instance is part of.
            return list(range(len(gpus)))
        position = _position_of(entry, gpus)
        if position is None:
            break
        positions.append(position)
    return list(dict.fromkeys(positions))


def _position_of(entry: str, gpus: list[Gpu]) -> int | None:
    if entry.isdecimal():
        return number(entry) if number(entry) < len(gpus) else None
    for position, gpu in enumerate(gpus):
        if entry and gpu.uuid.lower().startswith(entry):
            return position
    return None
