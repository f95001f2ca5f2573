"""Laying out a toolkit and torch's own CUDA wheels as the one folder that build scripts expect."""

import os
import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from felloe import __version__
from felloe.build.store import Say, digest, make_once
from felloe.build.toolchain.host_compiler import LAUNCHER, write_wrapper
from felloe.cache import cache_folder
from felloe.sdk.building import TOOLCHAINS, BuildSdk

_CLASSIC = ("bin/nvcc", "include/cuda_runtime.h", "lib64/libcudart.so")
_TOOLS = (
    *("__nvcc_device_query", "bin2c", "crt", "cu++filt", "cudafe++", "cuobjdump", "fatbinary", "nvdisasm"),
    *("nvlink", "nvprune", "ptxas", "tileiras"),
)
# nvcc reads this beside itself, and takes every folder from it.
_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(TOP)/bin:
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
CUDAFE_FLAGS +=
PTXAS_FLAGS +=
"""
# Without a list of the headers, ccache compares one pass of the preprocessor, and nvcc makes several.
_LIST_HEADERS = f"""\
if [ -n "${LAUNCHER}" ]; then
  case " $* " in
    *" -M"*|*" --generate-dependencies"*|*" --generate-nonsystem-dependencies"*) ;;
    *" -c "*|*" --compile "*|*" -dc "*) set -- -MD "$@" ;;
  esac
fi
"""


def is_classic(toolkit: BuildSdk) -> bool:
    """Return whether a toolkit's own folder will do for CUDA_HOME."""
    root = toolkit.sdk.root
    headers = [f"include/{name}" for name in toolkit.sdk.profile.toolchain.headers]
    needed = [name for name in _CLASSIC if not (toolkit.sdk.shares_root and name.startswith("lib64"))]
    return all((root / name).exists() for name in (*needed, *headers))


def lay_out(toolkit: BuildSdk, more: Sequence[BuildSdk], say: Say) -> Path:
    """Return a CUDA_HOME of links to a toolkit, to torch's wheels, and to `more` copies with libraries."""
    nvcc = toolkit.require_compiler().resolve()
    include_dirs, library_dirs = [], []
    for copy in (toolkit, *more):
        include_dirs += [folder for folder in copy.include_dirs if _is_own(copy, folder)]
        library_dirs += [folder for folder in copy.library_dirs if _is_own(copy, folder)]
    # A folder's date changes when an installer adds or replaces a file in it.
    identity = [(str(path), path.stat().st_mtime_ns) for path in (nvcc, *include_dirs, *library_dirs)]

    def fill(home: Path) -> None:
        _link_tools(nvcc, home)
        for folder in include_dirs:
            # A toolkit has these below include/cccl, and nowhere else.
            if folder.name != "cccl":
                _merge(folder, home / "include")
        for folder in library_dirs:
            _merge(folder, home / "lib64")
        (home / "lib").symlink_to("lib64")
        for library in sorted((home / "lib64").glob("lib*.so.*"), key=lambda path: len(path.name)):
            link = library.with_name(library.name.partition(".so.")[0] + ".so")
            if not os.path.lexists(link):
                link.symlink_to(library.name)
        _add_driver_stub(home)

    return make_once(cache_folder(TOOLCHAINS) / f"home-{digest(__version__, identity)}", fill, say)


def _is_own(copy: BuildSdk, folder: Path) -> bool:
    """Return False for a conda environment's general folders, and for the compiler's private ones."""
    if "nvvm" in folder.parts[-2:] or "extras" in folder.parts[-3:]:
        return False
    is_conda = (copy.sdk.root / "conda-meta").is_dir() and (copy.sdk.root / "targets").is_dir()
    return not (is_conda and folder.parent == copy.sdk.root)


def _link_tools(nvcc: Path, home: Path) -> None:
    # nvcc would follow a symbolic link back to its own profile.
    real = home / "libexec/nvcc"
    real.parent.mkdir()
    try:
        real.hardlink_to(nvcc)
    except OSError:
        shutil.copy(nvcc, real)
    real.with_name("nvcc.profile").write_text(_PROFILE)
    write_wrapper(home / "bin/nvcc", [real], _LIST_HEADERS)
    for name in _TOOLS:
        if nvcc.with_name(name).exists():
            (home / "bin" / name).symlink_to(nvcc.with_name(name))
            real.with_name(name).symlink_to(nvcc.with_name(name))
    (home / "nvvm").symlink_to(nvcc.parent.parent / "nvvm")


def _merge(source: Path, folder: Path) -> None:
    """Link to each file below `source` that `folder` lacks."""
    folder.mkdir(exist_ok=True)
    for path in source.iterdir():
        link = folder / path.name
        if path.name in ("__init__.py", "__pycache__"):
            continue
        if link.is_symlink() and link.is_dir() and path.is_dir():
            first = link.readlink()
            link.unlink()
            _merge(first, link)
        if not os.path.lexists(link):
            link.symlink_to(path)
        elif link.is_dir() and path.is_dir():
            _merge(path, link)


def _add_driver_stub(home: Path) -> None:
    """Add lib64/stubs/libcuda.so, which wheels lack, with the functions that cuda.h declares."""
    from felloe.binary.elf.stub import Linkage, write_stub
    from felloe.binary.elf.symbols import Definition, Export

    stubs, header = home / "lib64/stubs", home / "include/cuda.h"
    if (stubs / "libcuda.so").exists() or not header.is_file():
        return
    if stubs.is_symlink():
        toolkits = stubs.readlink()
        stubs.unlink()
        _merge(toolkits, stubs)
    stubs.mkdir(exist_ok=True)
    text = header.read_text(errors="replace")
    names = set(re.findall(r"\bcu[A-Z]\w+", text))
    for suffix, name in re.findall(r"__CUDA_API_(PTDS|PTSZ)\((cu\w+)\)", text):
        names.add(f"{name}_{suffix.lower()}")
    exports = [Export(name, Definition("", 0, True, False)) for name in sorted(names)]
    message = "", " was called in a libcuda that is only for linking\n"
    (stubs / "libcuda.so").write_bytes(
        write_stub(platform.machine(), Linkage("libcuda.so.1"), exports, message)
    )
