"""Which SDK and GPUs to install for: what the user chose, or else what the machine has."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from felloe.errors import Error, SettingsError
from felloe.findings import Finding, codes
from felloe.globs import matches_any
from felloe.hardware import Gpu, Machine, detect, known_targets
from felloe.install.request import Request
from felloe.requirements import parse_requirement
from felloe.resolve import Rules
from felloe.sdk import Profile, load_profile
from felloe.sdk.targets import GpuTarget, split_targets
from felloe.spelling import did_you_mean

GPU_VARIABLE = "FELLOE_GPU"
ALL_GPUS = "all"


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
        detected = [name for gpu in self.detected_for(profile) for name in gpu.targets]
        if detected:
            return list(dict.fromkeys(detected))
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

    def explain(self, profile: Profile | None) -> tuple[list[str], list[Finding]]:
        """Return why these GPUs are installed for, and what is doubtful about them."""
        if self.given_gpus:
            return [f"{', '.join(self.given_gpus)} was asked for"], []
        chosen = self.detected_for(profile)
        if not chosen and self.given_profile:
            return [], []
        names = list(dict.fromkeys(map(str, chosen)))
        reasons = [f"the {name} was detected" for name in names]
        findings = list(self.machine.findings)
        for gpu in self.machine.gpus:
            if chosen and str(gpu) not in names:
                reasons.append(f"the {gpu} is passed over: {self._why_not(gpu, chosen[0])}")
        unused = [gpu for gpu in self.best_gpus if gpu not in chosen]
        other = self.profile_of(unused[0]) if unused else None
        if other and not self.given_profile:
            message = f"the {unused[0]} cannot be used by this build"
            findings.append(codes.GPU_UNUSED.at("", message, f"to install for it, pass --sdk {other.name}"))
        if chosen and not chosen[0].target:
            message = f"the target of the {chosen[0]} is not known, so the build may have no kernels for it"
            findings.append(codes.GPU_TARGET_UNKNOWN.at("", message, "name it with --gpu TARGET"))
        return reasons, findings

    def require_profile(self) -> Profile:
        """Return the SDK to install for, or explain why there is none."""
        if self.profile:
            return self.profile
        if self.given_gpus:
            typed = self.given_gpus[0]
            hint = "write a target such as gfx1100 or sm_86, as `felloe detect` does, or pass --sdk PROFILE"
            raise SettingsError(f"no profile knows the GPU {typed!r}", _respelt(typed, hint))
        seen = ", ".join(map(str, self.machine.gpus))
        raise Error(
            f"no GPU that PyTorch has a build for was found, only: {seen}" if seen else "no GPU was found",
            "name the GPU with --gpu TARGET, or take the CPU build with --sdk cpu",
        )

    def _why_not(self, gpu: Gpu, chosen: Gpu) -> str:
        if not self.profile_of(gpu) or (gpu.integrated and not gpu.target):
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

    def _named_gpus(self) -> list[str]:
        named = self._parse_gpus(self.request.gpus)
        for text in self.request.requirements:
            named += filter(None, map(self.rules.device_of, sorted(parse_requirement(text).extras)))
        variable = os.environ.get(GPU_VARIABLE, "").strip()
        if variable and not self.request.gpus and not named and self.request.family is None:
            from_variable = self._parse_gpus([variable])
            # The variable yields to any flag that contradicts it.
            if self.given_profile is None or all(_serves(self.given_profile, gpu) for gpu in from_variable):
                named = from_variable
        return list(dict.fromkeys(named))

    def _parse_gpus(self, values: Sequence[str]) -> list[str]:
        names = []
        for value in values:
            entries = split_targets([value])
            # "gfx 942" is one mistyped target, and not two.
            is_split_name = any(entry.lower() in ("gfx", "sm", "sm_") for entry in entries)
            if not entries or is_split_name:
                raise _not_a_target(value)
            given = self.given_profile
            # Another vendor's `t4` is not NVIDIA's card.
            if given is None or given.gpu.targets or given.install.host_only:
                entries = self.rules.gpu_rules.split_names([value])
            for entry in entries:
                names += self._parse_gpu(entry.lower())
        return names

    def _parse_gpu(self, entry: str) -> list[str]:
        if entry in ("native", "auto"):
            return [name for gpu in self.detected_for(self.given_profile) for name in gpu.targets]
        try:
            targets = self.rules.gpu_rules.parse_flags([entry])
        except SettingsError:
            # `all`, an SDK's name, or the target of a vendor that has no profile.
            targets = [GpuTarget(entry.partition(":")[0])]
        given = self.given_profile
        if given and not given.gpu.targets and not given.install.host_only:
            # Another vendor's `910` is not NVIDIA's sm_910.
            targets = [GpuTarget(entry.partition(":")[0])]
        return [target.chip().name for target in targets]

    def _take_gpu(self, name: str) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", name):
            raise _not_a_target(name)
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


def require_served(profile: Profile, target: str) -> None:
    """Refuse a GPU that is not of the profile's vendor."""
    if not _serves(profile, target):
        hint = "install for one vendor's GPUs at a time"
        raise SettingsError(
            f"the {profile.label} build cannot serve the GPU {target}", _respelt(target, hint)
        )


def _serves(profile: Profile, target: str) -> bool:
    if profile.install.host_only:
        return False
    globs = profile.gpu.targets
    return target == ALL_GPUS or not globs or matches_any(target, globs, ignore_case=True)


def _not_a_target(text: str) -> SettingsError:
    return SettingsError(f"{text!r} is not a GPU target", "write it like gfx1100 or sm_86")


def _respelt(typed: str, otherwise: str) -> str:
    """Return a hint that corrects only the letters: a guess at the number would be one at the hardware."""
    number = re.sub(r"\D", "", typed)
    same_number = [target for target in known_targets() if re.sub(r"\D", "", target) == number]
    return did_you_mean(typed, same_number, otherwise)


def _best(gpus: Iterable[Gpu]) -> list[Gpu]:
    def merit(gpu: Gpu) -> tuple[bool, ...]:
        return gpu.visible, gpu.ready or bool(gpu.target), not gpu.integrated, gpu.ready, bool(gpu.target)

    # Integrated graphics with no known target are ones that PyTorch does not support.
    usable = [gpu for gpu in gpus if gpu.target or not gpu.integrated]
    highest = max(map(merit, usable), default=None)
    return [gpu for gpu in usable if merit(gpu) == highest]
