"""Which SDK and GPUs to install for: what the user chose, or else what the machine has."""

import os
import re
from collections.abc import Iterable
from functools import cached_property

from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.globs import matches_any
from felloe.hardware import Gpu, Machine, detect
from felloe.hardware.pci import known_targets
from felloe.install.request import Request
from felloe.resolve.rules import Rules, parse_requirement
from felloe.resolve.spelling import meant
from felloe.sdk import Profile, load_profile

GPU_VARIABLE = "FELLOE_GPU"


class InstallTarget:
    def __init__(self, request: Request, machine: Machine | None = None) -> None:
        self.request = request
        self.machine = machine or detect(request.sysroot)
        sdk = load_profile(request.sdk) if isinstance(request.sdk, str | os.PathLike) else request.sdk
        self.rules = Rules(sdk, request.pairs)
        self.given_gpus: list[str] = []
        # The SDK that the user chose, by name or through a GPU or a family.
        self.given_profile = sdk
        for target in self._named_targets():
            self._take(target)
        if request.family is not None:
            self._take_family(request.family)

    @cached_property
    def profile(self) -> Profile | None:
        if self.given_profile or self.given_gpus not in ([], ["all"]):
            return self.given_profile
        return self.profile_of(self.best[0]) if self.best else None

    @cached_property
    def best(self) -> list[Gpu]:
        """The detected GPUs that some profile serves, and that none is better than."""
        return _best(gpu for gpu in self.machine.gpus if self.profile_of(gpu))

    def profile_of(self, gpu: Gpu) -> Profile | None:
        return next(
            (each for each in self.rules.profiles.values() if each.install.vendor == gpu.vendor), None
        )

    def detected_for(self, profile: Profile | None) -> list[Gpu]:
        if profile is None:
            return [gpu for gpu in self.best if gpu.vendor == self.best[0].vendor]
        own = (gpu for gpu in self.machine.gpus if gpu.vendor == profile.install.vendor)
        # A chosen family picks its own GPUs out of a mixed machine.
        return _best(gpu for gpu in own if self._in_family(profile, gpu.target))

    def targets_for(self, profile: Profile | None) -> list[str]:
        detected = [gpu.target for gpu in self.detected_for(profile) if gpu.target]
        family = self.request.family
        members = family_targets(profile, family) if profile and family else ()
        return (
            self.given_gpus or list(dict.fromkeys(detected)) or (list(members) if len(members) == 1 else [])
        )

    def driver_for(self, profile: Profile) -> str | None:
        """This machine's driver says nothing about a GPU that the machine does not have."""
        own = (gpu for gpu in self.machine.gpus if gpu.vendor == profile.install.vendor)
        return next((gpu.driver for gpu in own if not self.given_gpus or gpu.target in self.given_gpus), None)

    def explain(self, profile: Profile | None) -> tuple[list[str], list[Finding]]:
        """Why these GPUs, and what is doubtful about them."""
        if self.given_gpus:
            return [f"{', '.join(self.given_gpus)} was asked for"], []
        chosen = self.detected_for(profile)
        reasons = list(dict.fromkeys(f"the {gpu} was detected" for gpu in chosen))
        findings = list(self.machine.findings) if chosen or not self.given_profile else []
        for gpu in self.machine.gpus if chosen else ():
            if gpu not in chosen and str(gpu) not in map(str, chosen):
                reasons.append(f"the {gpu} is passed over: {self._why_not(gpu, chosen[0])}")
        rivals = [gpu for gpu in self.best if gpu not in chosen]
        if rivals and not self.given_profile and (other := self.profile_of(rivals[0])):
            message = f"the {rivals[0]} cannot be used by this build"
            findings.append(
                Finding("gpu-unused", "warning", "", message, f"to install for it, pass --sdk {other.name}")
            )
        if chosen and not chosen[0].target:
            message = f"the target of the {chosen[0]} is not known, so the build may have no kernels for it"
            findings.append(Finding("gpu-unknown", "warning", "", message, "name it with --gpu TARGET"))
        return reasons, findings

    def require_profile(self) -> Profile:
        if self.profile:
            return self.profile
        if self.given_gpus:
            typed = self.given_gpus[0]
            hint = "write a target such as gfx1100 or sm_86, or pass --sdk PROFILE or --index-url URL"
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
        return (
            "it has no driver"
            if not gpu.ready
            else "it is of another family"
            if gpu.target
            else "its target is not known"
        )

    def _named_targets(self) -> list[str]:
        extras = (
            extra for text in self.request.requirements for extra in sorted(parse_requirement(text).extras)
        )
        named = [*self.request.gpus, *filter(None, map(self.rules.device_of, extras))]
        # The variable yields to any flag that contradicts it.
        if not named and self.request.family is None and (value := os.environ.get(GPU_VARIABLE, "")):
            profile = self.given_profile
            named = (
                [value] if profile is None or _serves(profile, value.split(",")[0].strip().lower()) else []
            )
        # gfx90a:xnack- is gfx90a.
        words = (word.strip().lower().partition(":")[0] for text in named for word in re.split("[,;]", text))
        return list(dict.fromkeys(words))

    def _take(self, target: str) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", target):
            raise SettingsError(f"{target!r} is not a GPU target", "write it like gfx1100 or sm_86")
        profiles = self.rules.profiles
        # `--gpu cpu` and `--gpu xpu` are what people type.
        owner = profiles.get(target) or next(
            (each for each in profiles.values() if matches_any(target, each.gpu.targets)), None
        )
        self.given_profile = profile = self.given_profile or owner
        if profile and target != profile.name:
            require_served(profile, target)
        if target not in profiles:
            self.given_gpus.append(target)

    def _take_family(self, family: str) -> None:
        owners = (each for each in self.rules.profiles.values() if family_targets(each, family))
        self.given_profile = profile = self.given_profile or next(owners, None)
        for target in self.given_gpus if profile else ():
            if profile and target != "all" and not self._in_family(profile, target):
                raise SettingsError(
                    f"the GPU {target} is not of the family {family}", "leave out one of the two"
                )

    def _in_family(self, profile: Profile, target: str | None) -> bool:
        members = family_targets(profile, self.request.family) if self.request.family else ()
        return not members or target in members


def family_targets(profile: Profile, family: str) -> tuple[str, ...]:
    """The targets of a family. A target may stand in for its family."""
    families = {name.lower(): targets for name, targets in profile.install.families.items()}
    is_target = any(family.lower() in targets for targets in families.values())
    return families.get(family.lower(), (family.lower(),) if is_target else ())


def _serves(profile: Profile, target: str) -> bool:
    globs = profile.gpu.targets
    return not profile.install.host_only and (target == "all" or not globs or matches_any(target, globs))


def require_served(profile: Profile, target: str) -> None:
    if not _serves(profile, target):
        hint = "install for one vendor's GPUs at a time"
        raise SettingsError(
            f"the {profile.label} build cannot serve the GPU {target}", _respelt(target, hint)
        )


def _respelt(typed: str, otherwise: str) -> str:
    """A guess at the number would be a guess at the hardware, so only the letters are corrected."""
    number = re.sub(r"\D", "", typed)
    return meant(typed, (each for each in known_targets() if re.sub(r"\D", "", each) == number), otherwise)


def _best(gpus: Iterable[Gpu]) -> list[Gpu]:
    def merit(gpu: Gpu) -> tuple[bool, ...]:
        return gpu.visible, gpu.ready or bool(gpu.target), not gpu.integrated, gpu.ready, bool(gpu.target)

    # Integrated graphics with no known target are ones that PyTorch does not support.
    usable = [gpu for gpu in gpus if gpu.target or not gpu.integrated]
    return [gpu for gpu in usable if merit(gpu) == max(map(merit, usable))]
