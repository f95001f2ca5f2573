"""Device extras, such as `torch[device-gfx942]`, through which a package installs one GPU's kernels."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from felloe.sdk.profile import Profile

# The value of `--gpu`, and the target of the extra, that stands for every GPU.
ALL_GPUS = "all"


def device_target(extra: str, profiles: Iterable[Profile]) -> str | None:
    """Return the target that a device extra names, or None for any other extra."""
    # An extra's name goes into commands, and nothing makes a wheel's author keep it valid.
    if not re.fullmatch(r"[a-z0-9-]*[a-z0-9]", extra):
        return None
    for profile in profiles:
        prefix = profile.install.device_extra.removesuffix("{target}")
        if extra.startswith(prefix):
            return extra.removeprefix(prefix)
    return None


@dataclass(frozen=True, slots=True)
class DeviceExtras:
    """The device extras of one package. It is true if there is any, even if only the one for all GPUs."""

    # From a target, or `all`, to the extra's name.
    by_target: Mapping[str, str]

    @classmethod
    def among(cls, extras: Iterable[str], profiles: Iterable[Profile]) -> "DeviceExtras":
        """Pick the device extras from all the extras that a package declares."""
        profiles = list(profiles)
        by_target = {}
        for extra in extras:
            target = device_target(extra, profiles)
            if target:
                by_target[target] = extra
        return cls(by_target)

    def __bool__(self) -> bool:
        return bool(self.by_target)

    @property
    def gpus(self) -> list[str]:
        """The targets that have an extra of their own. With none, the package does not choose by GPU."""
        return [target for target in self.by_target if target != ALL_GPUS]

    def only(self, is_usable: Callable[[str], bool]) -> "DeviceExtras":
        """Return those whose name passes `is_usable`."""
        return DeviceExtras({target: extra for target, extra in self.by_target.items() if is_usable(extra)})

    def extra_for(self, gpu: str) -> str | None:
        """Return the extra for a GPU or for `all`, however `--gpu` spelled it, or None."""
        return self.by_target.get(canonicalize_name(gpu))

    def lacking(self, gpus: Iterable[str]) -> list[str]:
        """Return those of `gpus` that have no extra. `all` takes what there is, so it never lacks one."""
        return [gpu for gpu in gpus if gpu != ALL_GPUS and self.extra_for(gpu) is None]

    def to_install(self, gpus: Sequence[str]) -> frozenset[str]:
        """Return the extras that serve `gpus`. If none stands for `all`, that is every extra."""
        if ALL_GPUS in gpus and ALL_GPUS not in self.by_target:
            return frozenset(self.by_target.values())
        return frozenset(filter(None, map(self.extra_for, gpus)))
