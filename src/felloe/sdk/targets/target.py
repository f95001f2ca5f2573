"""GPU targets in every spelling that people and tools use, and the schemes by which code runs on a GPU.

A profile selects its vendor's scheme with `scheme` under `[gpu]`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from felloe.globs import matches_any

# sm_86, sm86, compute_90a, lto_75, 8.6, sm_8.6 and 86. In 8.6(8.0), the brackets hold the source's level.
_CUDA = re.compile(r"(?:(sm|compute|lto)[_-]?)?([1-9]\d?)\.?(\d)([af]?)(?:\(\d+\.?\d\))?")
# gfx90a:xnack- as compilers write it, and gfx90a-xnack- as file names do.
_FEATURE = re.compile(r"[-:_]([a-z]+)([+-])(?=$|[-:_])")
# What rocminfo prints before a target.
_AMD_TRIPLE = "amdgcn-amd-amdhsa--"

# The names that TORCH_CUDA_ARCH_LIST may use for a generation, as torch 2.14 reads them.
_CUDA_GENERATIONS = {
    "kepler": "3.5+ptx",
    "kepler+tesla": "3.7",
    "maxwell": "5.0 5.2+ptx",
    "maxwell+tegra": "5.3",
    "pascal": "6.0 6.1+ptx",
    "volta": "7.0+ptx",
    "volta+tegra": "7.2",
    "turing": "7.5+ptx",
    "ampere": "8.0 8.6+ptx",
    "ampere+tegra": "8.7",
    "ada": "8.9+ptx",
    "hopper": "9.0+ptx",
    "blackwell": "10.0 10.3 12.0 12.1+ptx",
    "blackwell+tegra": "11.0",
    "rubin": "10.7+ptx",
}

Families = Mapping[str, Sequence[str]]
Release = tuple[int, ...]


class CudaName(NamedTuple):
    """The parts of an NVIDIA target: `sm_90a` is `("sm", 90, "a")`."""

    # "sm" for machine code, "compute" for PTX and "lto" for LTO-IR.
    kind: str
    capability: int
    # "a" for code that needs exactly this GPU, and "f" for code that needs its family.
    suffix: str


class GpuTarget(NamedTuple):
    """A GPU, or the kind of GPU that some code was built for. `str()` gives the compilers' spelling."""

    name: str
    # AMD's features, as in ("xnack", "-"). One that is absent may be either on or off.
    features: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def parse(cls, text: str) -> "GpuTarget":
        """Read one target, as a file or a person spells it. `GpuRules` checks that a vendor has it."""
        text = text.strip().lower().removeprefix(_AMD_TRIPLE)
        cuda = _CUDA.fullmatch(text)
        if cuda:
            kind, major, minor, suffix = cuda.groups()
            return cls(f"{kind or 'sm'}_{major}{minor}{suffix}")
        return cls(_FEATURE.sub("", text), frozenset(_FEATURE.findall(text)))

    @classmethod
    def parse_entry(cls, text: str) -> "list[GpuTarget]":
        """Read one entry of a list of targets to compile for, which may stand for several.

        `8.6+PTX` is sm_86 and compute_86, `Ampere` is its generation, and CMake's `86-virtual` is compute_86.
        """
        text = text.strip().lower()
        stem = re.sub(r"(\+ptx|-real|-virtual)$", "", text)
        ending = text.removeprefix(stem)
        if stem in _CUDA_GENERATIONS:
            targets = []
            for entry in _CUDA_GENERATIONS[stem].split():
                targets += cls.parse_entry(entry)
            return targets
        target = cls.parse(stem)
        if target.cuda is None:
            return [cls.parse(text)]
        ptx = cls(f"compute_{target.cuda.capability}{target.cuda.suffix}")
        if ending == "+ptx":
            return [target, ptx]
        return [ptx] if ending == "-virtual" else [target]

    def __str__(self) -> str:
        return self.name + "".join(f":{feature}{sign}" for feature, sign in sorted(self.features))

    @property
    def cuda(self) -> CudaName | None:
        """The parts of the name if it is NVIDIA's, and otherwise None."""
        parts = _CUDA.fullmatch(self.name)
        if parts is None or parts[1] is None:
            return None
        return CudaName(parts[1], int(parts[2] + parts[3]), parts[4])

    def without_features(self) -> "GpuTarget":
        """Return gfx90a for gfx90a:xnack-."""
        return GpuTarget(self.name)

    def chip(self) -> "GpuTarget":
        """Return the plain name of the hardware: sm_90 for sm_90a or compute_90, and gfx90a for its forms."""
        if self.cuda is not None:
            return GpuTarget(f"sm_{self.cuda.capability}")
        return self.without_features()


# A target, or its name as a file or a record spells it.
TargetLike = GpuTarget | str


def split_targets(values: Iterable[str]) -> list[str]:
    """Split lists of targets into their entries. Commas, semicolons and spaces all separate."""
    entries = []
    for value in values:
        joined = re.sub(r"\s+(?=\+ptx)", "", value, flags=re.IGNORECASE)
        # Quotes stay in a variable that Windows' `set` or an env file defined.
        entries += re.findall(r"""[^\s;,"']+""", joined)
    return entries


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
