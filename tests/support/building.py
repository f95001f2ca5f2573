"""Small projects for `felloe build`, and stand-ins for a torch that they can be built against."""

from support.torch_abi import ADD, stand_in_torch
from support.torch_abi import INIT as TORCH_INIT

# It does what a setup.py would: it takes the compilers and the targets from the environment.
BACKEND = r"""
import os, subprocess, sysconfig, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    import torch
    settings = config_settings or {}
    exec(open("before.py").read())
    library = os.path.join(os.path.dirname(torch.__file__), "lib")
    objects = ["ops.c"]
    if os.path.exists("kernel.cu") and eval(settings.get("has-gpu", "True")):
        targets = settings.get("targets", os.environ["TORCH_CUDA_ARCH_LIST"]).replace(".", "").split(";")
        flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in targets]
        nvcc = os.environ["CUDA_HOME"] + "/bin/nvcc"
        subprocess.run([nvcc, *flags, "-Xcompiler=-fPIC", "-c", "kernel.cu"], check=True)
        objects += ["kernel.o", "-L" + os.environ["CUDA_HOME"] + "/lib64", "-lcudart_static", "-lstdc++"]
    flags = [f"-DANSWER={os.environ.get('OPS_ANSWER', 42)}", "-shared", "-fPIC", "-o", "libops.so"]
    subprocess.run([os.environ["CC"], *flags, *objects, "-L" + library, "-ltorch_cpu"], check=True)
    python = settings.get("python", "cp{0}-cp{0}".format(sysconfig.get_config_var("py_version_nodot")))
    tag = f"{python}-{sysconfig.get_platform().replace('-', '_')}"
    with zipfile.ZipFile(f"{folder}/ops-1.0-{tag}.whl", "w") as wheel:
        wheel.write("libops.so", "ops/libops.so")
        wheel.write("init.py", "ops/__init__.py")
        wheel.writestr("ops-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: ops\nVersion: 1.0\n")
        wheel.writestr("ops-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
        wheel.writestr("ops-1.0.dist-info/RECORD", "".join(f"{name},,\n" for name in wheel.namelist()))
    return f"ops-1.0-{tag}.whl"
"""
PYPROJECT = '[build-system]\nrequires = ["torch"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
INIT = "import ctypes, torch\nanswer = ctypes.CDLL(__path__[0] + '/libops.so').answer\n"
KERNEL = "__global__ void fill(float *out) { *out = 1; }\nvoid launch(float *out) { fill<<<1, 1>>>(out); }\n"

_CUDA = "import types\ncuda = types.SimpleNamespace(is_available=lambda: False)\n"


def project(folder, symbol=ADD, files=None):
    """A project whose library needs one symbol of torch's."""
    source = f"extern int {symbol};\nint *used = &{symbol};\nint answer(void) {{ return ANSWER; }}\n"
    files = {
        "pyproject.toml": PYPROJECT,
        "backend.py": BACKEND,
        "before.py": "",
        "ops.c": source,
        "init.py": INIT,
    } | (files or {})
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def buildable_torch(folder, version, cuda=None, **fields):
    """A stand-in with the files that say how to compile against it."""
    files = {
        "torch/__init__.py": TORCH_INIT + _CUDA,
        "torch/include/c10/macros.h": "",
        "torch/include/ATen/cuda/CUDAConfig.h": "code=sm_80 code=sm_90",
        "torch/share/cmake/Torch/TorchConfig.cmake": "set_property(TARGET torch PROPERTY CXX_STANDARD 17)",
    }
    return stand_in_torch(folder, version, cuda=cuda, files=files, **fields)
