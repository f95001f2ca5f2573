"""Making a slimmed torch name only the GPUs that it still serves.

torch has its list of targets compiled into a library, and reads it through `torch.cuda.get_arch_list()`
alone. So that function is wrapped at the end of its module, which also holds torch's check at start-up.
"""

import json
from collections.abc import Collection, Sequence

from felloe.blob import BytesBlob
from felloe.findings import codes
from felloe.gpu_code import target_order
from felloe.pytorch import CUDA_MODULE, SLIMMED_TARGETS
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.wheel import Plan
from felloe.wheel.gpu_record import GpuRecord

_PATH = f"torch/{CUDA_MODULE}"
_START = b"\n\n# Added by `felloe slim`, which took the code for some GPUs out of this wheel.\n"

_ARCH_LIST = f'''
_get_arch_list_as_built = get_arch_list


def get_arch_list():
    r"""Return the architectures that this library still has code for."""
    built = _get_arch_list_as_built()
    if not built:
        return built
    kept = [arch for arch in built if arch.partition(":")[0] not in {SLIMMED_TARGETS}["lost"]]
    return kept + [arch for arch in {SLIMMED_TARGETS}["added"] if arch not in kept]
'''

# torch holds the GPUs against its list only on CUDA.
_ROCM_CHECK = f"""

def _check_slimmed_targets():
    import warnings

    for index in range(device_count()):
        target = getattr(get_device_properties(index), "gcnArchName", "").partition(":")[0]
        if target in {SLIMMED_TARGETS}["lost"]:
            served = " ".join(get_arch_list())
            warnings.warn(
                f"GPU {{index}} is a {{target}}, and this PyTorch was slimmed for {{served}}. "
                f"Install the whole wheel, or the one for {{target}}.",
                stacklevel=2,
            )


_lazy_call(_check_slimmed_targets)
"""


def correct_arch_list(plan: Plan, record: GpuRecord, rules: GpuRules) -> Plan:
    """Return `plan` with torch's list of targets cut to what `record` says. Other wheels stay as they are."""
    entry = plan.entries.get(_PATH)
    if entry is None or not record.dropped:
        return plan
    source = entry.read().partition(_START)[0]
    if b"def get_arch_list(" not in source:
        return plan

    lost = _lost_targets(record, rules)
    added = [gpu for gpu in record.targets if _needs_own_entry(gpu, lost, record.machine_code, rules)]
    addition = f"{SLIMMED_TARGETS} = {json.dumps({'lost': lost, 'added': added})}{_ARCH_LIST}"
    if any(target.startswith("gfx") for target in lost) and b"def _lazy_call(" in source:
        addition += _ROCM_CHECK
    blob = BytesBlob(source + _START + addition.encode())
    changed = entry._replace(blob=blob, reason="names only the GPUs that are still served")
    note = codes.SLIM_ARCH_LIST.at(_PATH, "get_arch_list() no longer names the GPUs that lost their code")
    return plan.with_entries({_PATH: changed}).with_findings([note])


def _lost_targets(record: GpuRecord, rules: GpuRules) -> list[str]:
    """Return the targets that were dropped, and those that stay only for the sake of a later GPU."""
    lost = {GpuTarget.parse(code).name for code in record.dropped}
    for code in record.machine_code:
        gpu = rules.gpu_of(code)
        if gpu is not None and record.lost_for(gpu, rules.could_use):
            lost.add(GpuTarget.parse(code).name)
    return sorted(lost, key=target_order)


def _needs_own_entry(gpu: str, lost: Sequence[str], machine_code: Collection[str], rules: GpuRules) -> bool:
    """Tell whether the list may be left with nothing for `gpu`.

    A wheel for sm_103 keeps the sm_100 code and loses sm_100a, so it serves sm_103 and no longer sm_100.
    """
    if not any(rules.is_same_vendor(code, gpu) for code in lost):
        return False
    has_machine_code = any(rules.could_use(code, gpu) for code in machine_code)
    return not has_machine_code or any(rules.could_use(code, gpu) for code in lost)
