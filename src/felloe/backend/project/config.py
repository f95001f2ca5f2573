"""The schema of `[tool.felloe.backend]`, and the names that torch can take for a device or an extension."""

import keyword
import re
import sys
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, field
from packaging.version import Version

from felloe.errors import SettingsError
from felloe.pytorch.stable_abi import TARGET_MACRO, parse_stable_abi, release_of_macro
from felloe.settings import Table

FORMAT = 1
TABLE = "[tool.felloe.backend]"

Identifier = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z")]
Words = tuple[str, ...]
# A list of NAME and NAME=VALUE, or a table in which `true` stands for no value.
Macros = Words | dict[str, str | int | bool]

# Torch's own device types, and the X of each libtorch_X.so, which a backend's library would shadow.
_TAKEN_BY_DEVICES = frozenset(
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


class Feature(Table, frozen=True):
    """A switch that becomes a define. Without `on` the define is bare; without `off` it is left out."""

    default: bool = False
    on: str | None = None
    off: str | None = None


class Flags(Table, frozen=True):
    """Flags for one make of compiler."""

    compile_flags: Words = ()
    link_flags: Words = ()


class CodeGenerator(Table, frozen=True):
    """One code generator. `inputs` are globs in the project, `outputs` globs in the generated folder."""

    command: Annotated[Words, Meta(min_length=1)]
    inputs: Words
    outputs: Annotated[Words, Meta(min_length=1)]

    def __post_init__(self) -> None:
        # Stale outputs are deleted, so none may lie anywhere else.
        for output in self.outputs:
            if output.startswith(("/", "{")) or ".." in output.split("/"):
                raise ValueError(f"The output {output!r} must be a path inside the generated folder")


class Override(Table, frozen=True):
    """The keys that a `when.VARIABLE` table may replace."""

    sdk_path: str | None = None
    sdk_libraries: Words | None = None
    build_dir: str | None = None
    install_prefix: str | None = None
    debug_symbols_dir: str | None = None
    include_dirs: Words | None = None
    library_dirs: Words | None = None
    define_macros: Macros | None = None
    compile_flags: Words | None = None
    link_flags: Words | None = None
    gpu: Words | None = None
    gpu_flags: Words | None = None


class Config(Table, frozen=True):
    """The table itself. With a `device` the project is a device backend, and without one an extension."""

    device: str | None = None
    format: int = FORMAT
    package: Identifier | None = None
    device_module: str | None = None

    requires_torch: str = ""
    pin_torch_label: bool = False
    # A number is refused with advice, since TOML reads 2.10 as 2.1.
    stable_abi: str | float | None = None
    sdk: str | None = None
    sdk_path: str | None = None
    sdk_version_file: str | None = None
    # None: those in the `[toolchain]` table of the SDK's profile.
    sdk_libraries: Words | None = None
    requires_sdk: str = ""

    gpu: Words = ()
    gpu_flags: Words = ()
    relocatable_device_code: bool = False

    # None: the default for this kind of project.
    version: str | None = None
    summary: str | None = None
    requirements: str | None = None

    backend_stubs: str | None = None
    generate: tuple[CodeGenerator, ...] = ()

    features: dict[Identifier, bool | Feature] = field(default_factory=dict)
    define_macros: Macros = ()
    compile_flags: Words = ()
    link_flags: Words = ()
    include_dirs: Words = ()
    library_dirs: Words = ()
    gcc: Flags = field(default_factory=Flags)
    clang: Flags = field(default_factory=Flags)

    build_dir: str | None = None
    install_prefix: str | None = None
    debug_symbols_dir: str | None = None
    allow_build_paths: bool = False
    # None: verify the wheel if it was bundled.
    verify: bool | None = None
    when: dict[Identifier, Override] = field(default_factory=dict)

    def overridden(self, override: Override) -> "Config":
        """Return this table with the keys that `override` gives replaced."""
        values = msgspec.structs.asdict(override)
        given = {key: value for key, value in values.items() if value is not None}
        return msgspec.structs.replace(self, **given)

    def macros(self) -> dict[str, str]:
        """Return the value of each of `define-macros`. One that is given none is 1, as with -D."""
        macros = {}
        if isinstance(self.define_macros, dict):
            for name, value in self.define_macros.items():
                if value is not False:
                    macros[name] = "1" if value is True else str(value)
        else:
            for entry in self.define_macros:
                name, sign, text = entry.partition("=")
                macros[name.strip()] = text if sign else "1"
        for name, text in macros.items():
            is_one_line = not re.search(r"[\r\n]|\\\s*\Z", text)
            if not re.fullmatch(r"[A-Za-z_]\w*(\([\w., ]*\))?", name, re.ASCII) or not is_one_line:
                raise SettingsError(
                    f"{TABLE}: define-macros cannot define {name!r} as {text!r}",
                    'write "NAME" or "NAME=VALUE", on one line and without -D',
                )
        return macros

    def stable_release(self) -> Version | None:
        """Return the release of torch's stable ABI that is asked for: by its key, or else by its macro."""
        key = f"stable-abi in {TABLE}"
        if isinstance(self.stable_abi, float):
            raise SettingsError(f"{key} is a number, which cannot tell 2.1 from 2.10", 'quote it: "2.10"')
        by_macro = release_of_macro(self.macros().get(TARGET_MACRO, ""))
        for flag in self.compile_flags:
            if flag.startswith(f"-D{TARGET_MACRO}="):
                by_macro = release_of_macro(flag.partition("=")[2])
        if self.stable_abi is None:
            return by_macro
        release = parse_stable_abi(self.stable_abi, key)
        if by_macro not in (None, release):
            raise SettingsError(
                f"{key} is {release}, and the project sets {TARGET_MACRO} to {by_macro}",
                "remove the macro, which stable-abi sets",
            )
        return release

    def feature(self, name: str) -> Feature:
        """Return a feature in its long form. One that is not declared is off by default."""
        declared = self.features.get(name, False)
        if isinstance(declared, bool):
            return Feature(default=declared)
        return declared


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
    if name in _TAKEN_BY_DEVICES or (torch_root and _is_attribute(name, torch_root)):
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
