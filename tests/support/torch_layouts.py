"""Stand-ins for GPU builds of torch, made of the installed CPU torch's files, and for CUDA's layouts."""

import ast
import inspect
import re

from felloe.pytorch import find_torch
from support.commands import run

REAL = find_torch().root


def gpu_torch(site_packages, *, cuda=None, hip=None, targets="sm_80 sm_90"):
    """The installed torch's files, with the version.py and the list of targets of a GPU build."""
    root = site_packages / "torch"
    (root / "include/ATen/cuda").mkdir(parents=True)
    (root / "lib").mkdir()
    for name in ("utils", "share", "include/c10", "include/torch", "lib/libc10.so"):
        (root / name).symlink_to(REAL / name)
    (root / "__init__.py").touch()
    version = (REAL / "version.py").read_text()
    for name, value in (("cuda", cuda), ("hip", hip)):
        version = re.sub(rf"(?m)^({name}\b.*= ).*", rf"\g<1>{value!r}", version)
    (root / "version.py").write_text(version)
    if cuda:
        flags = ";".join(f"-gencode;arch=compute_{name[3:]},code={name}" for name in targets.split())
        (root / "include/ATen/cuda/CUDAConfig.h").write_text(f'#define NVCC_FLAGS_EXTRA "{flags}"\n')
    else:
        source = site_packages / "strings.c"
        source.write_text(f'const char *one = "gfx942", *other = "is gfx90a", *all = "{targets}";')
        run("gcc", "-shared", "-fPIC", source, "-o", root / "lib/libtorch_python.so")
    return find_torch(root)


def cuda_files(root, version="13.0", *, target=".", nvcc="bin/nvcc", libraries=("libcudart.so",)):
    """The files by which a copy of CUDA is recognised. `target` holds its headers and libraries."""
    major, minor = version.split(".")
    (root / target / "include").mkdir(parents=True)
    (root / target / "lib").mkdir()
    (root / target / "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION {major}0{minor}0\n")
    for name in libraries:
        (root / target / "lib" / name).touch()
    if nvcc:
        (root / nvcc).parent.mkdir(parents=True, exist_ok=True)
        (root / nvcc).touch(0o755)
    return root


def torchs_parameters(root, function):
    """The name and default of each parameter of a function in that torch's cpp_extension.py."""
    tree = ast.parse((root / "utils/cpp_extension.py").read_text())
    [node] = [node for node in tree.body if getattr(node, "name", "") == function]
    required = [inspect.Parameter.empty] * (len(node.args.args) - len(node.args.defaults))
    defaults = required + [ast.literal_eval(default) for default in node.args.defaults]
    return list(zip([argument.arg for argument in node.args.args], defaults, strict=True))
