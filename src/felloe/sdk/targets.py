"""GPU targets: reading their names, and which code runs on which GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.sdk.profile import Profile

# Machine code (sm_) and PTX (compute_), as fat binaries name them.
_NUMBERED = re.compile(r"(sm|compute)_?(\d{2,3})([af]?)")
_FEATURE = re.compile(r"[-:_]([a-z]+)([+-])(?=$|[-:_])")


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    # A feature that is absent may be either on or off.
    features: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def parse(cls, text: str) -> "Target":
        text = text.strip().lower()
        if capability := re.fullmatch(r"(\d+)\.(\d[af]?)", text):
            return cls(f"sm_{capability[1]}{capability[2]}")
        if numbered := _NUMBERED.fullmatch(text):
            return cls(f"{numbered[1]}_{numbered[2]}{numbered[3]}")
        return cls(_FEATURE.sub("", text), frozenset(_FEATURE.findall(text)))

    def __str__(self) -> str:
        return self.name + "".join(f":{feature}{sign}" for feature, sign in sorted(self.features))

    def without_features(self) -> "Target":
        return replace(self, features=frozenset())


class Targets:
    """The naming rules of some profiles."""

    def __init__(self, profiles: Iterable[Profile]) -> None:
        self._profiles = [profile for profile in profiles if profile.gpu.targets]

    def parse_flags(self, values: Iterable[str]) -> list[Target]:
        targets = [
            Target.parse(word) for value in values for word in re.split(r"[;,]", value) if word.strip()
        ]
        for target in targets:
            if not self.vendor(target) or not re.fullmatch(r"[\w.-]+", target.name):
                known = ", ".join(glob for profile in self._profiles for glob in profile.gpu.targets)
                raise SettingsError(
                    f"no profile knows the GPU target {str(target)!r}",
                    f"known targets look like {known}; pass another vendor's profile with --sdk",
                )
        return list(dict.fromkeys(targets))

    def vendor(self, target: Target) -> Profile | None:
        for profile in self._profiles:
            if matches_any(target.name, profile.gpu.targets) or target.name in profile.gpu.families:
                return profile
        return None

    def runs_on(self, code: Target, gpu: Target) -> bool:
        if any((feature, "+" if sign == "-" else "-") in gpu.features for feature, sign in code.features):
            return False
        built, chip = _NUMBERED.fullmatch(code.name), _NUMBERED.fullmatch(gpu.name)
        if built and chip:
            kind, number, suffix, capability = built[1], int(built[2]), built[3], int(chip[2])
            if suffix == "a":
                return number == capability
            # Plain PTX is compiled for any later GPU; all else stays within its major version.
            return number <= capability and (
                (kind, suffix) == ("compute", "") or number // 10 == capability // 10
            )
        vendor = self.vendor(gpu)
        members = vendor.gpu.families.get(code.name.replace("_", "-"), ()) if vendor else ()
        # An x after a digit stands for any digit, as in gfx11xx.
        pattern = re.sub(r"(?<=\d)x+$", lambda match: "?" * len(match[0]), code.name)
        return fnmatchcase(gpu.name, pattern) or matches_any(gpu.name, members)

    def of_kernel_data(self, path: str) -> tuple[str, list[Target]]:
        """The folder whose files stand in for one another, and the targets that this one is named after."""
        for profile in self._profiles:
            pattern = profile.gpu.name_pattern
            if pattern and re.search(pattern, path) and matches_any(path, profile.gpu.kernel_data):
                found = list(re.finditer(pattern, path))
                # The name nearest the file is the most exact: a family's folder holds its members' files.
                part = path.rfind("/", 0, found[-1].start())
                targets = [Target.parse(match[0]) for match in found if match.start() > part]
                inner = [match for match in found if match.start() > path.find("/")] or found
                return path[: max(0, path.rfind("/", 0, inner[0].start()))], targets
        return "", []
