"""The GPU targets of an extension, by torch's conventions: its two variables, and what it was built for.

Targets are returned as the compilers name them: `sm_90a`, `compute_90` (PTX) and `gfx90a:xnack-`.
"""

import re

from felloe.errors import Error, SettingsError
from felloe.sdk.torch_build import CPP_EXTENSION, UNREADABLE_HINT, TorchBuild, read_text

TARGET_VARIABLES = {"cuda": "TORCH_CUDA_ARCH_LIST", "rocm": "PYTORCH_ROCM_ARCH"}

_CUDA_CONFIG = "include/ATen/cuda/CUDAConfig.h"
_PYTHON_LIBRARY = "lib/libtorch_python.so"
_CAPABILITY = re.compile(r"(\d{1,2})\.(\d[af]?)(\+PTX)?", re.IGNORECASE)
_NAMED_ARCHITECTURE = re.compile(r"""\(['"]([A-Z][A-Za-z+]+)['"], *['"](\d+\.\d[\d.;+PTXaf]*)['"]\)""")
_GFX = r"gfx[0-9][0-9a-z-]*(?::[a-z]+[+-])*"


def parse_target_variable(sdk_name: str, value: str, torch: TorchBuild | None) -> list[str]:
    """Return the targets that a value of `TARGET_VARIABLES[sdk_name]` names.

    The list is empty for no value and for "native", which both mean this machine's GPUs. Names such as
    "Ampere" change their meaning between releases, so they are looked up in `torch`.
    """
    words = _words(value)
    if words == ["native"]:
        return []
    targets = []
    for word in words:
        if sdk_name == "cuda":
            targets += _cuda_targets(word, torch)
        elif re.fullmatch(_GFX, word) or word == "amdgcnspirv":
            targets.append(word)
        else:
            raise SettingsError(
                f"{TARGET_VARIABLES[sdk_name]} holds {word!r}, which is not a GPU target",
                "write a list such as 'gfx90a;gfx942'",
            )
    return list(dict.fromkeys(targets))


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
    return list(dict.fromkeys(targets))


def _words(value: str) -> list[str]:
    # Quotes stay in a value that was set in a Dockerfile's or an editor's file of variables.
    return re.findall(r"""[^\s;,"']+""", value)


def _cuda_targets(word: str, torch: TorchBuild | None) -> list[str]:
    numbers = word if word[0].isdigit() else _expand_name(word, torch)
    targets = []
    for capability in _words(numbers):
        match = _CAPABILITY.fullmatch(capability)
        if match is None:
            raise SettingsError(
                f"TORCH_CUDA_ARCH_LIST holds {word!r}, which is not a GPU target",
                "write a list such as '8.0;9.0+PTX'",
            )
        major, minor, ptx = match.groups()
        targets.append(f"sm_{major}{minor.lower()}")
        if ptx:
            targets.append(f"compute_{major}{minor.lower()}")
    return targets


def _expand_name(word: str, torch: TorchBuild | None) -> str:
    if torch is None:
        raise SettingsError(
            f"TORCH_CUDA_ARCH_LIST holds {word!r}, a name that only torch can look up, and none is installed",
            "write numbers, such as '8.0;9.0+PTX'",
        )
    path = torch.root / CPP_EXTENSION
    meanings: dict[str, str] = dict(_NAMED_ARCHITECTURE.findall(read_text(path)))
    if not meanings:
        raise Error(f"cannot read the names of GPU architectures from {path}", UNREADABLE_HINT)
    if word in meanings:
        return meanings[word]
    name = word.removesuffix("+PTX")
    if name in meanings:
        return meanings[name].removesuffix("+PTX") + "+PTX"
    raise SettingsError(
        f"TORCH_CUDA_ARCH_LIST holds {word!r}, which torch {torch.version} does not know",
        f"write numbers, such as '8.0;9.0+PTX', or some of: {', '.join(meanings)}",
    )
