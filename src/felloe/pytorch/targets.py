"""The GPU targets of an extension, and torch's conventions for them: its variables, and its own targets.

Targets are returned as the compilers name them: `sm_90a`, `compute_90` (PTX) and `gfx90a:xnack-`.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from felloe.errors import Error, SettingsError
from felloe.pytorch.installed import CPP_EXTENSION, TorchBuild, read_text
from felloe.sdk import Profile, built_in_profiles, load_profile
from felloe.sdk.locating import natural_order
from felloe.sdk.targets import GpuRules, GpuTarget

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


class TargetChoice(NamedTuple):
    """The targets to name to a device compiler."""

    targets: list[str]
    # Nothing chose any, so these are all that torch has code for.
    is_default: bool = False


def choose_targets(
    profile: Profile,
    torch: TorchBuild | None,
    *,
    variable: Callable[[str], str | None],
    asked: Sequence[str] = (),
    flags: Sequence[str] = (),
    listed: Sequence[str] = (),
    listed_in: str = "the project",
    gpus: Callable[[], Sequence[str]] | None = None,
) -> TargetChoice:
    """Choose the targets to compile for with the SDK of `profile`. The first of these decides:

    1. `asked`, the targets that the caller gave for this build.
    2. `flags`, the caller's own for the device compiler. If they name targets, there is none to add.
    3. Torch's variable for that SDK, which `variable` looks up.
    4. `listed`, a project's targets for any vendor. Errors say that they are in `listed_in`.
    5. The targets of this machine's GPUs, which `gpus` finds. A build for other machines passes none,
       and then "native" is returned as it is, for the compiler to answer.
    6. The targets that torch itself was built for.
    """
    asked = GpuRules([profile]).split_names(asked)
    if asked and asked != ["native"]:
        return TargetChoice(_parse_asked(asked, profile))
    if not asked:
        if _flags_name_targets(flags):
            return TargetChoice([])
        if profile.name in TARGET_VARIABLES:
            value = variable(TARGET_VARIABLES[profile.name]) or ""
            if gpus is None and value.strip() == "native":
                return TargetChoice(["native"])
            from_variable = parse_target_variable(profile.name, value, torch)
            if from_variable:
                return TargetChoice(from_variable)
        if listed:
            return TargetChoice(_of_vendor(listed, profile, listed_in))
    if torch is not None and torch.sdk_name != profile.name:
        torch = None
    if gpus is not None:
        rules = GpuRules([profile])
        present = [name for name in gpus() if rules.vendor(GpuTarget.parse(name))]
        if present:
            return TargetChoice(_within_reach(present, torch))
    if torch is not None and not asked:
        return TargetChoice(built_targets(torch), is_default=True)
    raise _no_target(profile, asked_for_native=bool(asked))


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


def format_target_variable(targets: Sequence[str]) -> str:
    """Return targets as torch's variable lists them, such as `8.0;9.0+PTX` or `gfx90a;gfx942`."""
    entries: dict[str, str] = {}
    for target in targets:
        parts = re.fullmatch(r"(sm|compute)_(\d+)(\d[af]?)", target)
        if parts is None:
            entries[target] = ""
        elif parts[1] == "compute":
            entries[f"{parts[2]}.{parts[3]}"] = "+PTX"
        else:
            entries.setdefault(f"{parts[2]}.{parts[3]}", "")
    return ";".join(name + entries[name] for name in sorted(entries, key=natural_order))


def cmake_architecture(target: str) -> str:
    """Return a target as CMAKE_CUDA_ARCHITECTURES or CMAKE_HIP_ARCHITECTURES spells it."""
    kind, _, number = target.partition("_")
    if kind == "sm":
        return f"{number}-real"
    if kind == "compute":
        return f"{number}-virtual"
    return target


def _flags_name_targets(flags: Iterable[str]) -> bool:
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


def _parse_asked(entries: list[str], profile: Profile) -> list[str]:
    if not profile.gpu.targets:
        return sorted(set(entries))
    rules = GpuRules([profile])
    targets: set[str] = set()
    for entry in entries:
        try:
            targets.update(map(str, rules.parse_code([entry])))
        except SettingsError:
            raise SettingsError(
                f"{entry!r} is not a GPU target of {profile.label}", f"check the name{_forms(profile)}"
            ) from None
    return sorted(targets)


def _of_vendor(listed: Sequence[str], profile: Profile, listed_in: str) -> list[str]:
    """Return one SDK's targets. A project that builds for both vendors lists the targets of both."""
    rules = GpuRules(built_in_profiles())
    targets = []
    for target in rules.parse_code(listed):
        vendor = rules.vendor(target)
        if vendor is not None and vendor.name == profile.name:
            targets.append(str(target))
    if not targets:
        raise SettingsError(
            f"{listed_in} lists no target that {profile.label} compiles for",
            f"add one, or set {TARGET_VARIABLES[profile.name]}",
        )
    return targets


def _within_reach(present: list[str], torch: TorchBuild | None) -> list[str]:
    """Serve a GPU that is newer than torch's newest with that one's PTX, as nvcc may not know it either."""
    if torch is None or torch.sdk_name != "cuda":
        return present
    newest = max(map(_capability, built_targets(torch)))
    targets = set()
    for name in present:
        if _capability(name) > newest:
            targets |= {f"sm_{newest}", f"compute_{newest}"}
        else:
            targets.add(name)
    return sorted(targets)


def _capability(name: str) -> int:
    parts = GpuTarget.parse(name).cuda
    return parts.capability if parts else 0


def _no_target(profile: Profile, *, asked_for_native: bool) -> SettingsError:
    hint = "name targets in gpu=[...] or with --gpu"
    if profile.name in TARGET_VARIABLES:
        hint = f"set {TARGET_VARIABLES[profile.name]}, or {hint}"
    problem = "the GPUs of this machine were" if asked_for_native else "no GPU target was"
    return SettingsError(
        f"{problem} asked for, and this machine has no GPU that {profile.label} compiles for",
        hint + _forms(profile),
    )


def _forms(profile: Profile) -> str:
    if not profile.gpu.targets:
        return ""
    return f"; they look like {' or '.join(profile.gpu.targets)}"
