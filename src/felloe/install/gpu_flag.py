"""Reading the values of `felloe install --gpu`, which may also name an SDK or another vendor's chip."""

import re
from collections.abc import Sequence
from contextlib import suppress

from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.hardware import known_targets
from felloe.sdk import Profile
from felloe.sdk.device_extras import ALL_GPUS
from felloe.sdk.targets import GpuRules, GpuTarget, split_targets
from felloe.spelling import did_you_mean

# The words for the GPUs of this machine.
DETECTED_GPUS = ("native", "auto")


def parse_gpus(values: Sequence[str], rules: GpuRules, profile: Profile | None) -> list[str]:
    """Return the targets that were typed, in lower case. Words such as `all` and `native` stay as they are.

    `profile` is the SDK that was chosen, if one was.
    """
    # Another vendor's `t4` is not NVIDIA's card, and its `910` is not sm_910.
    has_own_names = profile is not None and not profile.gpu.targets and not profile.install.host_only
    names = []
    for value in values:
        entries = split_targets([value])
        # "gfx 942" is one mistyped target, and not two.
        is_split_name = any(entry.lower() in ("gfx", "sm", "sm_") for entry in entries)
        if not entries or is_split_name:
            raise not_a_target(value)
        if not has_own_names:
            entries = rules.split_names([value])
        for entry in map(str.lower, entries):
            targets = [GpuTarget(entry.partition(":")[0])]
            if not has_own_names and entry not in DETECTED_GPUS:
                # No profile knows `all`, an SDK's name, or the target of a vendor that has none.
                with suppress(SettingsError):
                    targets = rules.parse_flags([entry])
            names += [target.chip().name for target in targets]
    return names


def require_served(profile: Profile, target: str) -> None:
    """Refuse a GPU that is not of the profile's vendor."""
    if not serves(profile, target):
        hint = "install for one vendor's GPUs at a time"
        raise SettingsError(f"the {profile.label} build cannot serve the GPU {target}", respelt(target, hint))


def serves(profile: Profile, target: str) -> bool:
    """Return whether a build for the profile could serve a GPU."""
    if profile.install.host_only:
        return False
    globs = profile.gpu.targets
    return target == ALL_GPUS or not globs or matches_any(target, globs, ignore_case=True)


def not_a_target(text: str) -> SettingsError:
    """Return the error for a value that cannot be a target."""
    return SettingsError(f"{text!r} is not a GPU target", "write it like gfx1100 or sm_86")


def respelt(typed: str, otherwise: str) -> str:
    """Return a hint that corrects only the letters: a guess at the number would be one at the hardware."""
    number = re.sub(r"\D", "", typed)
    same_number = [target for target in known_targets() if re.sub(r"\D", "", target) == number]
    return did_you_mean(typed, same_number, otherwise)
