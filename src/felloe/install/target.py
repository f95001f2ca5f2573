"""Which SDK and GPUs to install for: what the user chose, or else what the machine has."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from felloe.errors import Error, SettingsError
from felloe.hardware import Gpu, Machine, detect
from felloe.install.gpu_flag import DETECTED_GPUS, not_a_target, parse_gpus, require_served, respelt, serves
from felloe.install.request import Request
from felloe.requirements import parse_requirement
from felloe.resolve import Rules
from felloe.sdk import Profile, load_profile
from felloe.sdk.device_extras import ALL_GPUS
from felloe.sdk.targets import GpuTarget

GPU_VARIABLE = "FELLOE_GPU"


class InstallTarget:
    """Holds the SDK and the GPUs that a request is for."""

    def __init__(self, request: Request, machine: Machine | None = None) -> None:
        self.request = request
        self.machine = machine or detect(request.sysroot)
        sdk = load_profile(request.sdk) if isinstance(request.sdk, str | os.PathLike) else request.sdk
        self.rules = Rules(sdk, request.pairs)
        self.given_gpus: list[str] = []
        # The SDK that the user chose, by name or through a GPU or a family.
        self.given_profile = sdk
        for name in self._named_gpus():
            self._take_gpu(name)
        if request.family is not None:
            self._take_family(request.family)

    @cached_property
    def profile(self) -> Profile | None:
        """Return the SDK that was chosen, or else that of the best GPU."""
        if self.given_profile or self.given_gpus not in ([], [ALL_GPUS]):
            return self.given_profile
        return self.profile_of(self.best_gpus[0]) if self.best_gpus else None

    @cached_property
    def best_gpus(self) -> list[Gpu]:
        """Return the detected GPUs that some profile serves, and that none is better than."""
        return _best(gpu for gpu in self.machine.gpus if self.profile_of(gpu))

    def profile_of(self, gpu: Gpu) -> Profile | None:
        """Return the profile of a GPU's vendor."""
        for profile in self.rules.profiles.values():
            if profile.install.vendor == gpu.vendor:
                return profile
        return None

    def detected_for(self, profile: Profile | None) -> list[Gpu]:
        """Return the best detected GPUs that a build for `profile` would use."""
        if profile is None:
            return [gpu for gpu in self.best_gpus if gpu.vendor == self.best_gpus[0].vendor]
        own = [gpu for gpu in self.machine.gpus if gpu.vendor == profile.install.vendor]
        # A chosen family picks its own GPUs out of a mixed machine.
        return _best(gpu for gpu in own if self._is_in_family(profile, gpu.target))

    def gpus_for(self, profile: Profile | None) -> list[str]:
        """Return the GPU targets that a build for `profile` must serve. Empty if none is known."""
        if self.given_gpus:
            return self.given_gpus
        detected = self._detected_targets(profile)
        if detected:
            return detected
        if profile and self.request.family:
            members = family_targets(profile, self.request.family)
            if len(members) == 1:
                return list(members)
        return []

    def driver_for(self, profile: Profile) -> str | None:
        """Return the driver's version. This machine's says nothing about a GPU that it does not have."""
        for gpu in self.machine.gpus:
            is_meant = not self.given_gpus or gpu.target in self.given_gpus
            if gpu.vendor == profile.install.vendor and is_meant:
                return gpu.driver
        return None

    def require_profile(self) -> Profile:
        """Return the SDK to install for, or explain why there is none."""
        if self.profile:
            return self.profile
        if self.given_gpus:
            typed = self.given_gpus[0]
            hint = "write a target such as gfx1100 or sm_86, as `felloe detect` does, or pass --sdk PROFILE"
            raise SettingsError(f"no profile knows the GPU {typed!r}", respelt(typed, hint))
        seen = ", ".join(map(str, self.machine.gpus))
        raise Error(
            f"no GPU that PyTorch has a build for was found, only: {seen}" if seen else "no GPU was found",
            "name the GPU with --gpu TARGET, or take the CPU build with --sdk cpu",
        )

    def _named_gpus(self) -> list[str]:
        named = self._parse_gpus(self.request.gpus)
        for text in self.request.requirements:
            named += filter(None, map(self.rules.device_of, sorted(parse_requirement(text).extras)))
        variable = os.environ.get(GPU_VARIABLE, "").strip()
        if variable and not self.request.gpus and not named and self.request.family is None:
            from_variable = self._parse_gpus([variable])
            # The variable yields to any flag that contradicts it.
            if self.given_profile is None or all(serves(self.given_profile, gpu) for gpu in from_variable):
                named = from_variable
        return list(dict.fromkeys(named))

    def _parse_gpus(self, values: Sequence[str]) -> list[str]:
        names = []
        for name in parse_gpus(values, self.rules.gpu_rules, self.given_profile):
            if name in DETECTED_GPUS:
                names += self._detected_targets(self.given_profile)
            else:
                names.append(name)
        return names

    def _detected_targets(self, profile: Profile | None) -> list[str]:
        targets: list[str] = []
        for gpu in self.detected_for(profile):
            targets += gpu.targets
        return list(dict.fromkeys(targets))

    def _take_gpu(self, name: str) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", name):
            raise not_a_target(name)
        # `--gpu cpu` and `--gpu xpu` are what people type.
        named_sdk = self.rules.profiles.get(name)
        if self.given_profile is None:
            self.given_profile = named_sdk or self.rules.gpu_rules.vendor(GpuTarget(name))
        if self.given_profile and name != self.given_profile.name:
            require_served(self.given_profile, name)
        if named_sdk is None:
            self.given_gpus.append(name)

    def _take_family(self, family: str) -> None:
        for profile in self.rules.profiles.values():
            if self.given_profile is None and family_targets(profile, family):
                self.given_profile = profile
        if self.given_profile is None:
            return
        for gpu in self.given_gpus:
            if gpu != ALL_GPUS and not self._is_in_family(self.given_profile, gpu):
                raise SettingsError(
                    f"the GPU {gpu} is not of the family {family}", "leave out one of the two"
                )

    def _is_in_family(self, profile: Profile, target: str | None) -> bool:
        members = family_targets(profile, self.request.family) if self.request.family else ()
        return not members or target in members


def family_targets(profile: Profile, family: str) -> tuple[str, ...]:
    """Return the targets of a family. A target may stand in for its family."""
    wanted = family.lower()
    for name, targets in profile.install.families.items():
        if name.lower() == wanted:
            return targets
    is_target = any(wanted in targets for targets in profile.install.families.values())
    return (wanted,) if is_target else ()


def _best(gpus: Iterable[Gpu]) -> list[Gpu]:
    def merit(gpu: Gpu) -> tuple[bool, ...]:
        return gpu.visible, gpu.ready or bool(gpu.target), not gpu.integrated, gpu.ready, bool(gpu.target)

    # Integrated graphics with no known target are ones that PyTorch does not support.
    usable = [gpu for gpu in gpus if gpu.target or not gpu.integrated]
    highest = max(map(merit, usable), default=None)
    return [gpu for gpu in usable if merit(gpu) == highest]
