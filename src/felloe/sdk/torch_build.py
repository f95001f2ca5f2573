"""What compiling against the installed torch needs to know, read from its files.

Importing torch would take over a second, and would autoload every device backend in the environment.
"""

import re
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from felloe.errors import Error

_HINT = "install the torch to build against; for pip's isolated builds, list it in [build-system] requires"


@dataclass(frozen=True, slots=True, kw_only=True)
class TorchBuild:
    """One installed torch."""

    root: Path
    # As `torch.__version__` gives it, with any local label: "2.13.0+cpu".
    version: str
    git_version: str
    cxx_standard: int
    cxx11_abi: bool

    @property
    def include_dirs(self) -> list[Path]:
        include = self.root / "include"
        return [include, include / "torch/csrc/api/include"]

    @property
    def library_dir(self) -> Path:
        return self.root / "lib"

    @property
    def abi_define(self) -> str:
        return f"_GLIBCXX_USE_CXX11_ABI={int(self.cxx11_abi)}"


def find_torch(root: Path | None = None) -> TorchBuild:
    """Describe the torch package in `root`, or else the one that `import torch` would load."""
    root = root or _installed_root()
    facts = dict(re.findall(r"^(\w+) *= *['\"](.*)['\"]", _text(root / "version.py"), re.MULTILINE))
    if "__version__" not in facts:
        raise Error(f"{root} is not an installed torch: it has no version.py that states a version", _HINT)
    if not (root / "include/c10").is_dir():
        raise Error(f"the torch in {root} has no C++ headers", "install a complete torch wheel")
    config = _text(root / "share/cmake/Torch/TorchConfig.cmake")
    standard = re.search(r"\bCXX_STANDARD (\d+)", config)
    return TorchBuild(
        root=root,
        version=facts["__version__"],
        git_version=facts.get("git_version", ""),
        cxx_standard=int(standard[1]) if standard else 17,
        # Releases that had a choice of ABI recorded it here. Later ones use the new ABI only.
        cxx11_abi="_GLIBCXX_USE_CXX11_ABI=0" not in config,
    )


def _installed_root() -> Path:
    try:
        spec = find_spec("torch")
    except ValueError:  # Something that is not a real module stands in sys.modules.
        spec = None
    if spec is None or spec.origin is None:
        raise Error(f"torch is not installed for {sys.executable}", _HINT)
    return Path(spec.origin).parent


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
