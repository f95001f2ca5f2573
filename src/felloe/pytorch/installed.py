"""What compiling against an installed torch needs to know, read from that torch's own files.

Importing torch would take over a second, and would autoload every device backend in the environment.
"""

import ast
import re
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from felloe.errors import Error

_INSTALL_HINT = (
    "install the torch to build against; for pip's isolated builds, list it in [build-system] requires"
)
UNREADABLE_HINT = "reinstall torch; if it is complete, it is newer than this felloe, so upgrade felloe"

VERSION_FILE = "version.py"
CMAKE_CONFIG = "share/cmake/Torch/TorchConfig.cmake"
CPP_EXTENSION = "utils/cpp_extension.py"
C10_LIBRARY = "lib/libc10.so"

# The variables of version.py that tell a GPU build, and the profile of each one's SDK.
_SDK_VARIABLES = {"hip": "rocm", "cuda": "cuda", "xpu": "xpu"}
# How torch's libraries for an SDK end: libc10_hip.so, libtorch_cuda.so.
_LIBRARY_ENDINGS = {"cuda": "cuda", "rocm": "hip", "xpu": "xpu"}
_ASSIGNMENT = re.compile(r"""^(\w+)(?: *:[^=\n]+)? *= *(?:['"]([^'"\n]*)['"]|None)""", re.MULTILINE)


@dataclass(frozen=True, slots=True, kw_only=True)
class TorchVersion:
    """What a torch's `version.py` states."""

    # As `torch.__version__` gives it, with any local label: "2.13.0+cpu".
    version: str
    git_version: str = ""
    # The profile of the SDK that it was built with: "cuda", "rocm", "xpu", or None for the CPU alone.
    sdk_name: str | None = None
    sdk_version: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuFlags:
    """The flags that torch's headers need from an extension with GPU code."""

    # For every source, whichever compiler takes it.
    every_source: tuple[str, ...] = ()
    # For nvcc or hipcc, after those.
    device_sources: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class TorchBuild(TorchVersion):
    """One installed torch."""

    root: Path
    cxx_standard: int
    cxx11_abi: bool

    @property
    def include_dirs(self) -> list[Path]:
        """The folders of torch's headers."""
        include = self.root / "include"
        return [include, include / "torch/csrc/api/include"]

    @property
    def library_dir(self) -> Path:
        """The folder of torch's libraries."""
        return self.root / "lib"

    @property
    def hipify_dir(self) -> Path:
        """The package that translates CUDA to HIP."""
        return self.root / "utils/hipify"

    @property
    def described_by(self) -> list[Path]:
        """The files that the version and the flags are read from."""
        return [self.root / name for name in (VERSION_FILE, CMAKE_CONFIG, CPP_EXTENSION)]

    @property
    def abi_define(self) -> str:
        """The macro that selects torch's libstdc++ ABI, as for -D."""
        return f"_GLIBCXX_USE_CXX11_ABI={int(self.cxx11_abi)}"

    def libraries(self, *, gpu: bool = True, python: bool = True) -> list[str]:
        """Return the libraries that an extension links to, named as for -l."""
        names = ["torch_python"] if python else []
        names += ["torch", "torch_cpu", "c10"]
        if gpu and self.sdk_name is not None:
            ending = _LIBRARY_ENDINGS[self.sdk_name]
            names += [f"torch_{ending}", f"c10_{ending}"]
        return names

    def source_flags(self, sdk_name: str | None, *, python_module: bool = False) -> list[str]:
        """Return the flags that torch's headers need in every source, besides `cxx_standard`.

        `sdk_name` is the SDK whose code the sources use. `python_module` is for sources that get their
        bindings from `torch/extension.h`.
        """
        flags = [f"-D{self.abi_define}"]
        if python_module:
            flags.append("-DTORCH_API_INCLUDE_EXTENSION_H")
        if sdk_name is not None:
            flags += self.gpu_flags(sdk_name).every_source
        return flags

    def gpu_flags(self, sdk_name: str) -> GpuFlags:
        """Return the flags that this torch's `cpp_extension` gives to code for "cuda" or "rocm"."""
        if sdk_name == "cuda":
            return GpuFlags(device_sources=self._flag_list("COMMON_NVCC_FLAGS"))
        if sdk_name == "rocm":
            return GpuFlags(
                every_source=self._flag_list("COMMON_HIP_FLAGS"),
                device_sources=self._flag_list("COMMON_HIPCC_FLAGS"),
            )
        return GpuFlags()

    def _flag_list(self, name: str) -> tuple[str, ...]:
        # Parsing the whole file would cost thirty times as much as finding the one list.
        path = self.root / CPP_EXTENSION
        assignment = re.search(rf"^{name}\b[^=\n]*= *(\[.*?\])[ \t]*$", read_text(path), re.M | re.S)
        try:
            flags = ast.literal_eval(assignment[1]) if assignment else None
        except (SyntaxError, ValueError):
            flags = None
        if not flags or not all(isinstance(flag, str) for flag in flags):
            raise Error(f"cannot read {name}, the flags for torch's GPU code, from {path}", UNREADABLE_HINT)
        return tuple(flags)


def parse_version_file(text: str) -> dict[str, str]:
    """Return the variables that a torch's `version.py` sets to text. One that is set to None is empty."""
    return dict(_ASSIGNMENT.findall(text))


def parse_torch_version(text: str) -> TorchVersion | None:
    """Read the text of a torch's `version.py`. Return None if it states no version."""
    values = parse_version_file(text)
    if not values.get("__version__"):
        return None
    sdk_name = sdk_version = None
    for variable, profile in _SDK_VARIABLES.items():
        if values.get(variable):
            sdk_name = profile
            # Newer ROCm builds state ROCm's version beside HIP's, and the two differ.
            sdk_version = values.get(profile) or values[variable]
            break
    return TorchVersion(
        version=values["__version__"],
        git_version=values.get("git_version", ""),
        sdk_name=sdk_name,
        sdk_version=sdk_version,
    )


def find_torch(root: Path | None = None) -> TorchBuild:
    """Describe the torch package in `root`, or else the one that `import torch` would load."""
    root = root or _installed_root()
    stated = parse_torch_version(read_text(root / VERSION_FILE))
    if stated is None:
        raise Error(
            f"{root} is not an installed torch: it has no version.py that states a version", _INSTALL_HINT
        )
    if not (root / "include/c10").is_dir():
        raise Error(f"the torch in {root} has no C++ headers", "install a complete torch wheel")
    return TorchBuild(
        root=root,
        version=stated.version,
        git_version=stated.git_version,
        sdk_name=stated.sdk_name,
        sdk_version=stated.sdk_version,
        cxx_standard=_cxx_standard(root),
        # Nothing shows it in a torch for Windows or macOS, where the macro means nothing.
        cxx11_abi=read_cxx11_abi(root) is not False,
    )


def read_cxx11_abi(root: Path) -> bool | None:
    """Return whether the torch package in `root` has libstdc++'s C++11 ABI, or None if no file shows it."""
    # Only the releases that had a choice of ABI recorded it. For the rest, the symbols tell.
    stated = re.search(r"_GLIBCXX_USE_CXX11_ABI=([01])", read_text(root / CMAKE_CONFIG))
    if stated:
        return stated[1] == "1"
    try:
        library = (root / C10_LIBRARY).read_bytes()
    except OSError:
        return None
    if b"St7__cxx1112basic_string" in library:
        return True
    if b"_ZNSs" in library:
        return False
    return None


def read_text(path: Path) -> str:
    """Return the text of one of torch's files, or nothing if the file is absent."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _cxx_standard(root: Path) -> int:
    without_comments = re.sub(r"#.*", "", read_text(root / CMAKE_CONFIG))
    stated = re.search(r"\b(?:CXX_STANDARD\s+|cxx_std_)(\d+)", without_comments)
    if stated is None:
        stated = re.search(r"""['"]-std=c\+\+(\d+)['"]""", read_text(root / CPP_EXTENSION))
    if stated is None:
        raise Error(
            f"cannot read which C++ standard the torch in {root} needs: "
            f"neither {CMAKE_CONFIG} nor {CPP_EXTENSION} states one",
            UNREADABLE_HINT,
        )
    return int(stated[1])


def _installed_root() -> Path:
    try:
        spec = find_spec("torch")
    except ValueError:  # Something that is not a real module stands in sys.modules.
        spec = None
    if spec is None or spec.origin is None:
        raise Error(f"torch is not installed for {sys.executable}", _INSTALL_HINT)
    return Path(spec.origin).parent
