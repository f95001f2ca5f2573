"""The benchmarks' inputs, built once into the cache."""

import sys
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.native import library
from support.rigs import CACHE, published_wheel
from support.wheels import make_wheel, unpack

WORK = CACHE / "bench"


def torch_wheel() -> Path:
    """torch tagged `linux_x86_64`, without libgomp and a program that auditwheel cannot resolve."""
    folder = WORK / "torch"
    if not list(folder.glob("*.whl")):
        published = published_wheel("torch==2.13.0")
        version = published.name.split("-")[1]
        if not version.endswith("+cpu"):
            print(
                f"note: pip supplied {published.name}; the documented figures are for 2.13.0+cpu",
                file=sys.stderr,
            )
        left_out = (
            "torch/lib/libgomp.so.1",
            "torch/bin/test_shim",
            "dist-info/WHEEL",
            "dist-info/RECORD",
            "/",
        )
        with zipfile.ZipFile(published) as archive:
            files = {
                entry.filename.removeprefix(f"torch-{version}.dist-info/")
                if entry.filename.endswith("dist-info/METADATA")
                else entry.filename: (archive.read(entry), entry.external_attr >> 16)
                for entry in archive.infolist()
                if not entry.filename.endswith(left_out)
            }
        tag = "-".join([*published.stem.split("-")[2:4], "linux_x86_64"])
        make_wheel(WORK / "torch.partial", files, name="torch", version=version, tag=tag).parent.rename(
            folder
        )
    return next(folder.glob("*.whl"))


def sdk_wheels() -> tuple[Path, Path, Path]:
    """A wheel with one function that calls cuBLAS; cuBLAS's own wheel; and the folder of its libraries."""
    vendor = published_wheel("nvidia-cublas==13.1.1.3")
    wheel, libraries = _calling("sdk", vendor, "libcublas.so.13", "cublasGetProperty")
    return wheel, vendor, libraries


def cudnn_wheels() -> tuple[Path, Path, Path]:
    """The same for cuDNN, which opens all but its first library by name."""
    vendor = published_wheel("nvidia-cudnn-cu13==9.24.0.43")
    wheel, libraries = _calling("cudnn", vendor, "libcudnn.so.9", "cudnnGetProperty")
    return wheel, vendor, libraries


def _calling(name: str, vendor: Path, soname: str, function: str) -> tuple[Path, Path]:
    folder = WORK / name
    if not list(folder.glob("*.whl")):
        needed = next(unpack(vendor, folder / "vendor").rglob(soname))
        source = f"int {function}(int, int *); int major(int *v) {{ return {function}(0, v); }}"
        extension = library(folder / "_C.so", source=source, soname=False, needs=[needed])
        make_wheel(folder, {"demo/__init__.py": "", "demo/_C.so": extension})
    return next(folder.glob("*.whl")), next(folder.rglob(soname)).parent


def triton_wheel() -> Path:
    return published_wheel("pytorch-triton-rocm==2.1.0")
