"""Dropping the kernel data of GPUs that a wheel is not for."""

from collections.abc import Sequence

from felloe.findings import Finding
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.wheel import Plan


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
    dropped = [
        path
        for path in plan.entries
        if is_for_other_gpus(path, rules, gpus) and path.rpartition("/")[2] not in needed
    ]
    saved = sum(plan.entries[path].blob.size for path in dropped)
    message = (
        f"--gpu left out {len(dropped)} files for other GPUs, which saved {saved:,} bytes before compression"
    )
    return plan.with_entries({}, removed=dropped).with_findings(
        [Finding("gpu-data-dropped", "note", "", message)]
    )
