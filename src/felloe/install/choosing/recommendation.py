"""Which build suits a machine, and why. No index is contacted."""

import os
from dataclasses import dataclass

from felloe.errors import Error, SettingsError
from felloe.findings import Finding, codes
from felloe.hardware import Gpu, Machine
from felloe.install.choosing.indexes import profile_indexes
from felloe.install.request import Request
from felloe.install.target import InstallTarget
from felloe.repository import redact_url
from felloe.sdk import Profile


@dataclass(frozen=True, slots=True, kw_only=True)
class Recommendation:
    """Says what plain `felloe install` would look for. With no `sdk`, it would refuse, for the `reasons`."""

    sdk: str | None
    gpus: tuple[str, ...] = ()
    index_url: str | None = None
    reasons: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def recommend(
    machine: Machine, *, sdk: str | os.PathLike[str] | Profile | None = None, channel: str | None = None
) -> Recommendation:
    """Say which build suits `machine`, and why. No index is contacted."""
    target = InstallTarget(Request(sdk=sdk, channel=channel), machine)
    reasons, findings = explain_gpus(target, target.profile)
    new_findings = tuple(finding for finding in findings if finding not in machine.findings)
    try:
        profile = target.require_profile()
        found, passed_over = profile_indexes(target, "linux" if machine.system == "wsl" else machine.system)
    except SettingsError:
        raise
    except Error as error:
        return Recommendation(
            sdk=None, reasons=(*reasons, error.message, error.hint or ""), findings=new_findings
        )
    reasons += passed_over
    if len(found) > 1:
        reasons.append("another of the channel's indexes wins if it has a newer set that fits")
    return Recommendation(
        sdk=profile.name,
        gpus=tuple(target.gpus_for(profile)),
        index_url=redact_url(found[0].address),
        reasons=tuple(reasons),
        findings=new_findings,
    )


def explain_gpus(target: InstallTarget, profile: Profile | None) -> tuple[list[str], list[Finding]]:
    """Return why these GPUs are installed for, and what is doubtful about them."""
    if target.given_gpus:
        return [f"{', '.join(target.given_gpus)} was asked for"], []
    chosen = target.detected_for(profile)
    if not chosen and target.given_profile:
        return [], []
    names = list(dict.fromkeys(map(str, chosen)))
    reasons = [f"the {name} was detected" for name in names]
    findings = list(target.machine.findings)
    for gpu in target.machine.gpus:
        if chosen and str(gpu) not in names:
            reasons.append(f"the {gpu} is passed over: {_why_not(target, gpu, chosen[0])}")
    unused = [gpu for gpu in target.best_gpus if gpu not in chosen]
    other = target.profile_of(unused[0]) if unused else None
    if other and not target.given_profile:
        message = f"the {unused[0]} cannot be used by this build"
        findings.append(codes.GPU_UNUSED.at("", message, f"to install for it, pass --sdk {other.name}"))
    if chosen and not chosen[0].target:
        message = f"the target of the {chosen[0]} is not known, so the build may have no kernels for it"
        findings.append(codes.GPU_TARGET_UNKNOWN.at("", message, "name it with --gpu TARGET"))
    return reasons, findings


def _why_not(target: InstallTarget, gpu: Gpu, chosen: Gpu) -> str:
    if not target.profile_of(gpu) or (gpu.integrated and not gpu.target):
        return "no build is known for it"
    if not gpu.visible and chosen.visible:
        return "a variable hides it"
    if gpu.integrated and not chosen.integrated:
        return "it is integrated"
    if gpu.vendor != chosen.vendor:
        return "one build serves one vendor"
    if not gpu.ready:
        return "it has no driver"
    return "it is of another family" if gpu.target else "its target is not known"
