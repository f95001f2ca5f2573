"""The GPU targets of an extension, by torch's conventions: its two variables, and what it was built for.

Targets are returned as the compilers name them: `sm_90a`, `compute_90` (PTX) and `gfx90a:xnack-`.
"""

import json
import re
from collections.abc import Iterable

from felloe.errors import Error, SettingsError
from felloe.sdk.profile import load_profile
from felloe.sdk.targets import GpuRules
from felloe.sdk.torch_build import CPP_EXTENSION, TorchBuild, read_text

TARGET_VARIABLES = {"cuda": "TORCH_CUDA_ARCH_LIST", "rocm": "PYTORCH_ROCM_ARCH"}

# `slim` sets this variable in that module, to the targets that the wheel lost and gained.
CUDA_MODULE = "cuda/__init__.py"
SLIMMED_TARGETS = "_SLIMMED_TARGETS"

_CUDA_CONFIG = "include/ATen/cuda/CUDAConfig.h"
_PYTHON_LIBRARY = "lib/libtorch_python.so"
_EXAMPLES = {"cuda": "8.0;9.0+PTX", "rocm": "gfx90a;gfx942"}
_GENERATION = re.compile(r"""\(['"]([A-Z][A-Za-z+]+)['"], *['"](\d+\.\d[\d.;+PTXaf]*)['"]\)""")
_TARGET_FLAG = re.compile(
    r"--?(?:arch|gpu-architecture|gencode|generate-code|offload-arch|amdgpu-target)(?:=|$)"
)
_GFX = r"gfx[0-9][0-9a-z-]*(?::[a-z]+[+-])*"


def parse_target_variable(sdk_name: str, value: str, torch: TorchBuild | None) -> list[str]:
    """Return the targets that a value of `TARGET_VARIABLES[sdk_name]` names.

    The list is empty for no value and for "native", which both mean this machine's GPUs. Names such as
    "Ampere" change their meaning between releases, so they are looked up in `torch` first.
    """
    rules = GpuRules([load_profile(sdk_name)])
    entries = rules.split_names([value])
    if entries == ["native"]:
        return []
    generations: dict[str, str] = {}
    if torch is not None and sdk_name == "cuda":
        generations.update(_GENERATION.findall(read_text(torch.root / CPP_EXTENSION)))
    targets = []
    for entry in entries:
        name = entry.removesuffix("+PTX")
        numbers = generations.get(name, name)
        if name != entry and not numbers.endswith("+PTX"):
            numbers += "+PTX"
        try:
            targets += rules.parse_code([numbers])
        except SettingsError:
            raise SettingsError(
                f"{TARGET_VARIABLES[sdk_name]} holds {entry!r}, which is not a GPU target",
                f"write a list such as {_EXAMPLES[sdk_name]!r}",
            ) from None
    return list(dict.fromkeys(map(str, targets)))


def flags_name_targets(flags: Iterable[str]) -> bool:
    """Return whether flags for nvcc or hipcc choose targets, in which case torch adds none of its own."""
    return any(_TARGET_FLAG.match(flag) for flag in flags)


def built_targets(torch: TorchBuild) -> list[str]:
    """Return the targets that torch itself has code for, as `torch.cuda.get_arch_list()` does."""
    if torch.sdk_name == "cuda":
        path = torch.root / _CUDA_CONFIG
        targets = re.findall(r"code=((?:sm|compute)_\d+[af]?)", read_text(path))
    elif torch.sdk_name == "rocm":
        # No header states them. The library holds them as one string, with spaces between.
        path = torch.root / _PYTHON_LIBRARY
        library = path.read_bytes() if path.is_file() else b""
        lists = re.findall(rf"\0({_GFX}(?: {_GFX})*)(?=\0)".encode(), library)
        targets = max(lists, key=len, default=b"").decode().split()
    else:
        return []
    if not targets:
        raise Error(
            f"cannot read from {path} which GPUs torch {torch.version} was built for",
            f"name the targets in {TARGET_VARIABLES[torch.sdk_name]}",
        )
    slimmed = re.search(rf"(?m)^{SLIMMED_TARGETS} = (.+)", read_text(torch.root / CUDA_MODULE))
    if slimmed:
        changes = json.loads(slimmed[1])
        targets = [target for target in targets if target.partition(":")[0] not in changes["lost"]]
        targets += changes["added"]
    return list(dict.fromkeys(targets))
