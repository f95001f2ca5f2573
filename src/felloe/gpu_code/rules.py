"""What the profiles say about slimming: which GPU could use some code, and whether a file may be changed."""

import re
from collections.abc import Iterable
from functools import cache

from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.sdk import Profile, built_in_profiles, unhashed
from felloe.sdk.targets import GpuRules, GpuTarget


class SlimRules:
    """The rules of the built-in profiles, with a user's own in front. Targets are given as text."""

    def __init__(self, own: Iterable[Profile] = ()) -> None:
        by_name = {profile.name: profile for profile in own}
        for profile in built_in_profiles():
            by_name.setdefault(profile.name, profile)
        self._profiles = list(by_name.values())
        self.gpu_rules = GpuRules(self._profiles)
        # A large library asks the same few questions for each of its thousands of images.
        self.could_use = cache(self._could_use)
        self.must_keep = cache(self._must_keep)

    def parse_gpus(self, values: Iterable[str]) -> tuple[str, ...]:
        """Return the GPUs that `--gpu` values name, without suffixes or features, each once."""
        gpus = []
        for target in self.gpu_rules.parse_flags(values):
            gpu = self.gpu_of(str(target.chip()))
            if gpu is None:
                raise SettingsError(
                    f"{target} is a family of GPUs, and slimming needs to know each one",
                    "name the GPUs, as in --gpu gfx1100,gfx1101; their family's code is kept too",
                )
            gpus.append(gpu)
        if not gpus:
            raise SettingsError("no GPU is named to slim for", "name one, as in --gpu sm_90 or --gpu gfx942")
        return tuple(dict.fromkeys(gpus))

    def gpu_of(self, code: str) -> str | None:
        """Return the one GPU that machine code is named after, or None if it is named after a family."""
        chip = GpuTarget.parse(code).chip()
        vendor = self.gpu_rules.vendor(chip)
        if vendor is None or chip.name.replace("_", "-") in vendor.gpu.families:
            return None
        return None if re.search(r"\dx+$|-generic$", chip.name) else chip.name

    def require_real(self, gpu: str, code: Iterable[str]) -> None:
        """Refuse a GPU that its vendor's profile does not list, unless some of `code` is named after it.

        PTX and generic code seem to serve any later number, so a slip such as sm_900 would drop all else.
        """
        vendor = self.gpu_rules.vendor(GpuTarget(gpu))
        if vendor is None:
            return
        listed = list(vendor.gpu.products)
        # A user's copy of a built-in profile may be older than that table.
        for profile in built_in_profiles():
            if profile.name == vendor.name:
                listed += profile.gpu.products
        if listed and gpu not in listed and gpu not in map(self.gpu_of, code):
            raise SettingsError(
                f"{vendor.label} has no GPU {gpu} that felloe knows, and no code is named after it",
                "compare it with `felloe detect`; list a newer GPU in a copy of the profile, for --sdk",
            )

    def is_same_vendor(self, code: str, gpu: str) -> bool:
        """Tell whether one profile covers both targets."""
        return self.gpu_rules.vendor(GpuTarget.parse(code)) is self.gpu_rules.vendor(GpuTarget.parse(gpu))

    def named_targets(self, path: str) -> tuple[str, ...]:
        """Return the targets that a file is named after, if a profile describes it as kernel data."""
        _, targets = self.gpu_rules.of_kernel_data(path)
        return tuple(map(str, targets))

    def forbids_changes(self, project: str, names: Iterable[str]) -> Profile | None:
        """Return the profile whose licence forbids changing a file that has these names, in that project."""
        plain_names = [unhashed(name) for name in names if name]
        for profile in self._profiles:
            if not profile.gpu.license_forbids_changes:
                continue
            if _any_matches(plain_names, profile.gpu.changeable):
                continue
            libraries = []
            for platform in (profile.linux, profile.windows):
                libraries += [*platform.libraries, *platform.add_ons]
            if matches_any(project, profile.packages) or _any_matches(plain_names, libraries):
                return profile
        return None

    def _could_use(self, code: str, gpu: str) -> bool:
        """Tell whether `gpu` is known to take `code` in some mode, whatever the driver would prefer."""
        target = GpuTarget.parse(code)
        is_known = self.gpu_rules.vendor(target) is not None
        return is_known and self.gpu_rules.may_run_on(target, GpuTarget.parse(gpu))

    def _must_keep(self, code: str, gpu: str) -> bool:
        """Tell whether `gpu` could use `code`, or nobody knows that it cannot."""
        target = GpuTarget.parse(code)
        vendor = self.gpu_rules.vendor(target) if code else None
        if vendor is None:
            return True
        is_unlisted_generic = target.name.endswith("-generic") and target.name not in vendor.gpu.families
        return is_unlisted_generic or self.could_use(code, gpu)


def _any_matches(names: list[str], globs: Iterable[str]) -> bool:
    return any(matches_any(name, globs, ignore_case=True) for name in names)
