"""What a torch is, and what code that is built for it needs: flags, GPU targets and hipify.

The modules `labels` and `projects` are public too. They parse versions and requirements, which a compile
does not need, so they are imported by their own names.
"""

from felloe.pytorch.hipify import (
    Hipified,
    hip_library,
    hip_preprocessor_flags,
    hipify_sources,
    mirrored,
    translate_to_hip,
    write_mirror,
)
from felloe.pytorch.installed import (
    VERSION_FILE,
    TorchBuild,
    TorchVersion,
    find_torch,
    parse_torch_version,
    read_cxx11_abi,
)
from felloe.pytorch.targets import (
    CUDA_MODULE,
    SLIMMED_TARGETS,
    TARGET_VARIABLES,
    TargetChoice,
    built_targets,
    choose_targets,
    cmake_architecture,
    format_target_variable,
    parse_target_variable,
)

__all__ = [
    "CUDA_MODULE",
    "SLIMMED_TARGETS",
    "TARGET_VARIABLES",
    "VERSION_FILE",
    "Hipified",
    "TargetChoice",
    "TorchBuild",
    "TorchVersion",
    "built_targets",
    "choose_targets",
    "cmake_architecture",
    "find_torch",
    "format_target_variable",
    "hip_library",
    "hip_preprocessor_flags",
    "hipify_sources",
    "mirrored",
    "parse_target_variable",
    "parse_torch_version",
    "read_cxx11_abi",
    "translate_to_hip",
    "write_mirror",
]
