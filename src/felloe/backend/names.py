"""Which names torch can take for a device, and for an extension."""

import keyword
import re
import sys
from pathlib import Path

from felloe.errors import SettingsError

# Torch's own device types, and the X of each libtorch_X.so, which a backend's library would shadow.
_TAKEN = frozenset(
    {"cpu", "cuda", "fpga", "hip", "hpu", "ideep", "ipu", "lazy", "maia", "meta", "metal", "mkldnn", "mps"}
    | {"mtia", "opencl", "opengl", "privateuseone", "ve", "vulkan", "xla", "xpu", "python", "global_deps"}
    | {"debug", "git_version", "sdk_version", "torch_version"}  # The other names in version.py.
)
# Namespaces of ops that torch defines itself, where a second definition aborts the process, and the
# packages that a new project imports.
_TAKEN_BY_EXTENSIONS = frozenset(
    {"aten", "c10d", "cuda", "debugprims", "export", "fsdp", "higher_order", "inductor", "mkl", "mkldnn"}
    | {"mkldnn_prepacked", "onednn", "onnx", "prepacked", "prim", "prims", "profiler", "quantization"}
    | {"quantized", "quantized_decomposed", "rngprims", "sparse", "static_runtime", "symm_mem", "triton"}
    | {"felloe", "functorch", "numpy", "pytest", "torch", "torchgen"}
)


def extension_package(name: str) -> str:
    """Return the package of an extension called `name`, which is also the namespace of its ops."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        close = "_".join(re.findall(r"[A-Za-z][A-Za-z0-9]*", name)) or "myops"
        raise SettingsError(
            f"{name!r} cannot name an extension",
            f"use letters, digits and underscores, starting with a letter, such as {close!r}",
        )
    package = name.replace("-", "_")
    if keyword.iskeyword(package) or package in sys.stdlib_module_names:
        raise SettingsError(f"{name!r} cannot name an extension: Python uses it", "choose another name")
    if package.lower() in _TAKEN_BY_EXTENSIONS:
        raise SettingsError(
            f"{name!r} cannot name an extension: torch or its tools use it", "choose another name"
        )
    return package


def check_device_name(name: str, torch_root: Path | None = None) -> None:
    """Refuse a name that torch cannot take. With `torch_root`, that torch's attributes count too."""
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
