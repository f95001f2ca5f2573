"""Libraries with real GPU code in them."""

from support.commands import run
from support.rigs import require


def hip_library(path, *targets, units=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    sources = [path.with_name(f"k{number}.hip") for number in range(units)]
    for number, source in enumerate(sources):
        source.write_text(
            f"#include <hip/hip_runtime.h>\n__global__ void k{number}(float *x) {{ x[0] += 1; }}\n"
        )
    flags = [f"--offload-arch={target}" for target in targets]
    run(require("hipcc"), "-shared", "-fPIC", *flags, *sources, "-o", path, env={"HIP_PLATFORM": "amd"})
    return path


def cuda_library(path, *targets):
    path.with_name("k.cu").write_text("__global__ void k(float *x) { x[0] += 1; }\n")
    flags = [f"-gencode=arch=compute_{target.partition('_')[2]},code={target}" for target in targets]
    run("nvcc", "-shared", "-Xcompiler=-fPIC", "-cudart=none", *flags, path.with_name("k.cu"), "-o", path)
    return path
