"""Choosing the GPU targets to compile for."""

import logging
from collections.abc import Sequence

from felloe.errors import SettingsError
from felloe.jit.recorder import Recorder
from felloe.pytorch import (
    TARGET_VARIABLES,
    TorchBuild,
    built_targets,
    flags_name_targets,
    parse_target_variable,
)
from felloe.sdk import Profile
from felloe.sdk.targets import GpuRules, GpuTarget

log = logging.getLogger("felloe.jit")


def choose_targets(
    profile: Profile, device_args: Sequence[str], torch: TorchBuild | None, inputs: Recorder
) -> list[str]:
    """Return the targets that felloe names to the device compiler.

    The first of these decides: the `gpu` option, the caller's own flags (then there is nothing to add),
    torch's variable, this machine's GPUs, and what torch was built for.
    """
    rules = GpuRules([profile])
    asked = rules.split_names(inputs.source.request.lists["gpu"])
    if asked and asked != ["native"]:
        return _parsed(asked, profile)
    if not asked:
        if flags_name_targets(device_args):
            return []
        if profile.name in TARGET_VARIABLES:
            value = inputs.add_fact("variable", TARGET_VARIABLES[profile.name]) or ""
            listed = parse_target_variable(profile.name, value, torch)
            if listed:
                return sorted(listed)
    torchs = torch if torch is not None and torch.sdk_name == profile.name else None
    present = [
        name for name in (inputs.add_fact("gpus") or "").split() if rules.vendor(GpuTarget.parse(name))
    ]
    if present:
        return _within_reach(present, torchs)
    if torchs is not None and not asked:
        targets = built_targets(torchs)
        log.warning(
            "this machine has no GPU, so felloe compiles for all of torch's targets, %s; set %s to choose",
            " ".join(targets),
            TARGET_VARIABLES[profile.name],
        )
        return sorted(targets)
    hint = "name targets in gpu=[...] or with --gpu"
    if profile.name in TARGET_VARIABLES:
        hint = f"set {TARGET_VARIABLES[profile.name]}, or {hint}"
    problem = "the GPUs of this machine were" if asked else "no GPU target was"
    raise SettingsError(
        f"{problem} asked for, and this machine has no GPU that {profile.label} compiles for",
        hint + _forms(profile),
    )


def _parsed(entries: list[str], profile: Profile) -> list[str]:
    if not profile.gpu.targets:
        return sorted(set(entries))
    targets: set[str] = set()
    for entry in entries:
        try:
            targets.update(map(str, GpuRules([profile]).parse_code([entry])))
        except SettingsError:
            raise SettingsError(
                f"{entry!r} is not a GPU target of {profile.label}", f"check the name{_forms(profile)}"
            ) from None
    return sorted(targets)


def _within_reach(present: list[str], torch: TorchBuild | None) -> list[str]:
    """Serve a GPU that is newer than torch's newest with that one's PTX, as nvcc may not know it either."""
    if torch is None or torch.sdk_name != "cuda":
        return present
    newest = max(map(_capability, built_targets(torch)))
    targets = set()
    for name in present:
        if _capability(name) > newest:
            targets |= {f"sm_{newest}", f"compute_{newest}"}
        else:
            targets.add(name)
    return sorted(targets)


def _capability(name: str) -> int:
    parts = GpuTarget.parse(name).cuda
    return parts.capability if parts else 0


def _forms(profile: Profile) -> str:
    return f"; they look like {' or '.join(profile.gpu.targets)}" if profile.gpu.targets else ""
