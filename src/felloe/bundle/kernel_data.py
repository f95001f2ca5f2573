"""Dropping the kernel data of GPUs that a wheel is not for."""

from collections.abc import Sequence

from felloe.findings import Finding
from felloe.sdk.targets import Target, Targets
from felloe.wheel import Plan


def keep_only(plan: Plan, rules: Targets, gpus: Sequence[Target]) -> Plan:
    """Files for a GPU's family, for any of its feature settings, or for no target at all stay."""
    libraries = plan.host_binaries()
    dropped = []
    for path in plan.entries:
        named = [] if path in libraries else rules.of_kernel_data(path)[1]
        asked = [gpu for gpu in gpus if named and rules.vendor(gpu) is rules.vendor(named[0])]
        if asked and not any(rules.runs_on(code.without_features(), gpu) for code in named for gpu in asked):
            dropped.append(path)
    saved = sum(plan.entries[path].blob.size for path in dropped)
    message = (
        f"--gpu left out {len(dropped)} files for other GPUs, which saved {saved:,} bytes before compression"
    )
    return plan.with_entries({}, removed=dropped).with_findings(
        [Finding("gpu-data-dropped", "note", "", message)]
    )
