"""The rules by which code runs on a GPU. A profile selects its vendor's with `scheme` under `[gpu]`."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from felloe.globs import matches_any
from felloe.sdk.targets.target import GpuTarget

Families = Mapping[str, Sequence[str]]
Release = tuple[int, ...]


class Scheme:
    """The scheme `exact`: code runs on the GPU of its name, or on the members of the family that it names."""

    def __init__(self, families: Families) -> None:
        self._families = {name.lower(): members for name, members in families.items()}

    def is_valid(self, target: GpuTarget) -> bool:
        """Return whether a target that a person typed is well formed."""
        names = [feature for feature, _ in target.features]
        return re.fullmatch(r"[\w.-]+", target.name) is not None and len(names) == len(set(names))

    def runs_on(self, code: GpuTarget, gpu: GpuTarget, sdk_release: Release = ()) -> bool:
        """Return whether `gpu` runs `code`. `sdk_release` is the version that built it, if that is known."""
        gpu_features = dict(gpu.features)
        for feature, sign in code.features:
            if gpu_features.get(feature, sign) != sign:
                return False
        return self._covers(code.name.lower(), gpu.name.lower())

    def may_run_on(self, code: GpuTarget, gpu: GpuTarget) -> bool:
        """Return whether `code` could be of use to `gpu` in any mode or release. `gpu` may be a family."""
        code, gpu = code.without_features(), gpu.without_features()
        return self.runs_on(code, gpu) or self._is_member(code.name.lower(), gpu.name.lower())

    def _covers(self, code: str, gpu: str) -> bool:
        return code == gpu or self._is_member(gpu, code)

    def _is_member(self, name: str, family: str) -> bool:
        members = self._families.get(family) or self._families.get(family.replace("_", "-"), ())
        return matches_any(name, members, ignore_case=True)


class OrderedScheme(Scheme):
    """The scheme `ordered`: code also runs on later GPUs, whose names differ only by a higher number."""

    def _covers(self, code: str, gpu: str) -> bool:
        if super()._covers(code, gpu):
            return True
        if re.split(r"\d+", code) != re.split(r"\d+", gpu):
            return False
        return numbers_in(code) <= numbers_in(gpu)


class AmdgpuScheme(Scheme):
    """The scheme `amdgpu`: as `exact`, with names such as gfx110X, and unlisted generic targets."""

    def _is_member(self, name: str, family: str) -> bool:
        if super()._is_member(name, family):
            return True
        # An x after a digit stands for any digit, as in gfx11xx.
        stem = family.rstrip("x")
        if stem != family and stem[-1:].isdigit():
            return fnmatchcase(name, stem + "?" * (len(family) - len(stem)))

        # A generic target that is newer than the profile says by its name which GPUs it is for.
        generic = re.fullmatch(r"(gfx\d+)(?:-(\d))?-generic", family)
        if generic is None or family in self._families:
            return False
        generation, minor = generic.groups()
        return fnmatchcase(name, f"{generation}{minor or '?'}?")


class CudaScheme(Scheme):
    """The scheme `cuda`: NVIDIA's rules for machine code, PTX and LTO-IR."""

    # Jetson's GPUs, which neither run a desktop GPU's machine code nor lend it theirs.
    _JETSONS = (53, 62, 72, 87)
    # From this release on, these two also run the machine code of their major version.
    _UNIFIED_RELEASE = (13, 2)
    _UNIFIED_JETSONS = (72, 87)
    # CUDA 13 renamed Jetson Thor.
    _RENAMED: Mapping[int, int] = {101: 110}

    def is_valid(self, target: GpuTarget) -> bool:
        return target.cuda is not None or target.name.lower() in self._families

    def runs_on(self, code: GpuTarget, gpu: GpuTarget, sdk_release: Release = ()) -> bool:
        if code.cuda is None or gpu.cuda is None:
            return super().runs_on(code, gpu)
        built = self._RENAMED.get(code.cuda.capability, code.cuda.capability)
        chip = self._RENAMED.get(gpu.cuda.capability, gpu.cuda.capability)
        if not _is_in_range(code.cuda.kind, code.cuda.suffix, built, chip):
            return False
        # PTX and LTO-IR are compiled on the user's machine, for the GPU that it has.
        if code.cuda.kind != "sm" or built == chip:
            return True
        if built in self._JETSONS:
            return False
        if chip in self._JETSONS:
            return chip in self._UNIFIED_JETSONS and sdk_release >= self._UNIFIED_RELEASE
        return True

    def may_run_on(self, code: GpuTarget, gpu: GpuTarget) -> bool:
        if code.cuda is None or gpu.cuda is None:
            return super().may_run_on(code, gpu)
        kind, built, suffix = code.cuda
        return self.runs_on(code, gpu) or _is_in_range(kind, suffix, built, gpu.cuda.capability)


SCHEMES = {"exact": Scheme, "ordered": OrderedScheme, "amdgpu": AmdgpuScheme, "cuda": CudaScheme}


def numbers_in(text: str) -> tuple[int, ...]:
    """Return the numbers of a name or a version, for comparing."""
    return tuple(int(number) for number in re.findall(r"\d{1,9}", text))


def _is_in_range(kind: str, suffix: str, built: int, chip: int) -> bool:
    """NVIDIA's general rule, which knows nothing of Jetson."""
    if suffix == "a":
        return built == chip
    if kind == "sm" or suffix == "f":
        return built <= chip and built // 10 == chip // 10
    return built <= chip
