"""Which GPUs a wheel holds code and kernel data for."""

from collections import Counter
from collections.abc import Iterator, Sequence

from felloe.binary import GpuFile, HostBinary
from felloe.binary.gpu.reader import code_object_target, container_targets
from felloe.errors import FormatError
from felloe.findings import Finding
from felloe.sdk.targets import Target, Targets
from felloe.wheel import Entry, Plan


def device_code(entry: Entry) -> Counter[str]:
    """Bytes of GPU code by target. Raises FormatError for code that cannot be read."""
    binary = entry.binary
    if isinstance(binary, GpuFile):
        return container_targets(entry.blob.reader(), [(0, entry.blob.size)])
    if isinstance(binary, HostBinary) and binary.role == "gpu":
        target = code_object_target(entry.blob.reader())
        return Counter({target: entry.blob.size} if target else {})
    if binary is not None and binary.device_sections:
        return container_targets(entry.blob.reader(), binary.device_sections)
    return Counter()


def check_gpu_coverage(plans: Sequence[Plan], rules: Targets, gpus: Sequence[Target]) -> Iterator[Finding]:
    """Each library must cover each GPU by itself; the loose files of one folder do so together."""
    holders, unknown = _holders(plans, rules)
    for gpu in gpus:
        vendor = rules.vendor(gpu)
        relevant = {
            path: held for path, held in holders.items() if any(rules.vendor(t) is vendor for t in held)
        }
        for path, held in (relevant or ({} if unknown else holders)).items():
            if not any(rules.runs_on(code, gpu) for code in held):
                message = f"it has nothing for {gpu}, only for {', '.join(sorted(map(str, held)))}"
                yield Finding(
                    "gpu-not-covered",
                    "error",
                    path,
                    message,
                    f"build for {gpu}, or take an SDK that supports it",
                )
        for path, why in unknown.items():
            hint = "verify it together with the wheel that holds the device code"
            yield Finding(
                "gpu-unknown", "warning", path, f"whether it supports {gpu} is unknown: {why}", hint
            )
        if not holders and not unknown:
            message = f"whether the wheel supports {gpu} is unknown: it holds no device code"
            hint = (
                "kernels may be compiled at run time, or lie in another wheel; verify that one with this one"
            )
            yield Finding("gpu-unknown", "warning", "", message, hint)


def _holders(plans: Sequence[Plan], rules: Targets) -> tuple[dict[str, set[Target]], dict[str, str]]:
    holders: dict[str, set[Target]] = {}
    unknown: dict[str, str] = {}
    for plan in plans:
        for path, entry in plan.entries.items():
            is_host = isinstance(entry.binary, HostBinary) and entry.binary.is_dynamic
            folder, named = ("", []) if is_host else rules.of_kernel_data(path)
            if named:
                holders.setdefault(f"{folder}/", set()).update(named)
                continue
            try:
                found = {Target.parse(target) for target in device_code(entry)}
            except FormatError as error:
                unknown[path] = error.message
                continue
            if found:
                holders.setdefault(path if is_host else f"{path.rpartition('/')[0]}/", set()).update(found)
            elif isinstance(entry.binary, HostBinary) and entry.binary.device_sections:
                unknown[path] = "its device code was moved to other files"
    return holders, unknown
