"""Which names torch can take for a device."""

import keyword
import re
from pathlib import Path

from felloe.errors import SettingsError

# Torch's own device types, and the X of each libtorch_X.so, which a backend's library would shadow.
_TAKEN = frozenset(
    {"cpu", "cuda", "fpga", "hip", "hpu", "ideep", "ipu", "lazy", "maia", "meta", "metal", "mkldnn", "mps"}
    | {"mtia", "opencl", "opengl", "privateuseone", "ve", "vulkan", "xla", "xpu", "python", "global_deps"}
    | {"debug", "git_version", "sdk_version", "torch_version"}  # The other names in version.py.
)


def check_device_name(name: str, torch_root: Path | None = None) -> None:
    """With `torch_root`, also refuse a name that would collide with an attribute of that torch."""
    if not re.fullmatch(r"[a-z]+(_[a-z]+)*", name):
        close = "_".join(re.findall(r"[a-z]+", name.lower())) or "acme"
        raise SettingsError(
            f"{name!r} cannot name a device: torch takes no digits or punctuation in one",
            f"use lower-case letters and underscores, such as {close!r}",
        )
    if keyword.iskeyword(name):
        raise SettingsError(f"{name!r} cannot name a device: it is a Python keyword", "choose another name")
    if name in _TAKEN or (torch_root and _is_attribute(name, torch_root)):
        raise SettingsError(f"{name!r} cannot name a device: torch uses that name", "choose another name")


def _is_attribute(name: str, root: Path) -> bool:
    if (root / name / "__init__.py").exists() or (root / f"{name}.py").exists():
        return True
    declared = re.compile(rf"^(?: *def (?:is_)?{name}\(|{name}: |    is_{name}: )", re.MULTILINE)
    stubs = (root / "_C/__init__.pyi", root / "_C/_VariableFunctions.pyi")
    for stub in filter(Path.is_file, stubs):
        text = stub.read_text(encoding="utf-8")
        # Of the classes there, only the tensor's gets methods named after the device.
        relevant = re.sub(r"^class (?!TensorBase\b).*\n(?:(?: .*|\).*)?\n)*", "", text, flags=re.MULTILINE)
        if declared.search(relevant):
            return True
    return False
