"""The name of a GPU, or of code that was built for one, in every spelling that people and tools use."""

import re
from collections.abc import Iterable
from typing import NamedTuple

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
