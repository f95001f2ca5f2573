"""Dropping the kernel data of GPUs that a wheel is not for."""

from collections.abc import Sequence

from felloe.binary.gpu import read_device_code
from felloe.findings import codes
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.wheel import Entry, Plan


def is_for_other_gpus(path: str, rules: GpuRules, gpus: Sequence[GpuTarget]) -> bool:
    """Whether a profile describes a file as kernel data, and none of `gpus` could use it."""
    _, named = rules.of_kernel_data(path) if gpus else ("", [])
    if not named:
        return False
    asked = [gpu for gpu in gpus if rules.vendor(gpu) is rules.vendor(named[0])]
    return bool(asked) and not any(rules.may_run_on(code, gpu) for code in named for gpu in asked)


def keep_only(plan: Plan, rules: GpuRules, gpus: Sequence[GpuTarget]) -> Plan:
    """Drop the files for other GPUs. Those for a GPU's family, or for no target at all, stay."""
    needed = {name for binary in plan.host_binaries().values() for name in binary.needed}
    dropped = []
    for path, entry in plan.entries.items():
        if not is_for_other_gpus(path, rules, gpus) or path.rpartition("/")[2] in needed:
            continue
        if not _may_hold_code_for(entry, rules, gpus):
            dropped.append(path)
    saved = sum(plan.entries[path].blob.size for path in dropped)
    message = (
        f"--gpu left out {len(dropped)} files for other GPUs, which saved {saved:,} bytes before compression"
    )
    return plan.with_entries({}, removed=dropped).with_findings([codes.GPU_DATA_DROPPED.at("", message)])


def _may_hold_code_for(entry: Entry, rules: GpuRules, gpus: Sequence[GpuTarget]) -> bool:
    """Whether a file holds more than its name says, as `k_sm80.fatbin` may hold PTX for every later GPU."""
    if entry.binary is None:
        return False
    code = read_device_code(entry.blob.reader())
    targets = {image.target for container in code.containers for image in container.images if image.target}
    is_usable = any(rules.may_run_on(GpuTarget.parse(target), gpu) for target in targets for gpu in gpus)
    return is_usable or bool(code.unreadable)
