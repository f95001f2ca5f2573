"""Libraries around generated containers, slimming them, and the vendors' tools as oracles."""

import random
import re
import shutil
import sys
from pathlib import Path

import msgspec
from filelock import FileLock

import felloe
from support import containers
from support.commands import run
from support.conda import create_environment
from support.native import compile_c
from support.rigs import CACHE, require
from support.wheels import assert_valid, make_wheel, unpack

SIX = ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120")
LIBRARY = "demo/libk.so"
CONDA_PACKAGES = {
    "cuobjdump": "cuda-cuobjdump=13",
    "nvprune": "cuda-nvprune=13",
    "clang-offload-bundler": "clang-tools=21",
}


def images(*targets, size=20_000, seed=0):
    """Noise for each target, which compresses no better than real GPU code does."""
    return [(target, random.Random(f"{target}{seed}").randbytes(size)) for target in targets]


def gpu_source(folder, wrapped, unwrapped=(), *, windows=False):
    """C source that lays containers out as nvcc and hipcc do. `k()` adds up every byte of their sections."""
    folder.mkdir(parents=True, exist_ok=True)
    lines, total = [], ["0"]
    wrappers = ["struct wrapper { int magic, version; const void *code, *other; };"]
    for number, data in enumerate([*wrapped, *unwrapped]):
        is_cuda = data.startswith(containers.FATBIN)
        section = ".nv_fatbin" if is_cuda else ".hip_fatbin"
        if number >= len(wrapped):
            section = ".rodata"
        table = ".nvFatBinSegment" if is_cuda else ".hipFatBinSegment"
        flags = '\\"a\\"'
        if windows:
            section, table, flags = section[:8], table[:8], '\\"dr\\"'
        (folder / f"{number}.bin").write_bytes(data)
        lines.append(
            f'__asm__(".section {section},{flags}\\n.balign {8 if is_cuda else 4096}\\n"'
            f'"code{number}: .incbin \\"{folder}/{number}.bin\\"\\n.text");'
            f'extern const unsigned char code{number}[] __attribute__((visibility("hidden")));'
        )
        if number < len(wrapped):
            magic = 0x466243B1 if is_cuda else 0x48495046
            wrappers.append(
                f'__attribute__((section("{table}"), used, aligned(8)))'
                f"static struct wrapper wrapper{number} = {{{magic}, 1, code{number}}};"
            )
        total.append(f"sum(code{number}, {len(data)})")
    lines += wrappers
    lines.append(
        "static int sum(const unsigned char *at, int n) { int s = 0; while (n--) s += at[n]; return s; }"
    )
    lines.append(f"int k(void) {{ return {' + '.join(total)}; }}")
    return "\n".join(lines) + "\n"


def gpu_library(path, wrapped, unwrapped=(), *, flags=(), cc="gcc"):
    source = gpu_source(path.parent / f"{path.name}.parts", wrapped, unwrapped)
    # A real one calls the C library, which shows which that is.
    source += 'int puts(const char *); int greet(void) { return puts(""); }\n'
    return compile_c(path, source, "-w", "-shared", "-fPIC", *flags, cc=cc)


def packed_library(path, kernel_name, *search_paths, flags=()):
    """A library as ROCm ships it once its kernels are in packs: an emptied section, and a reference."""
    reference = msgspec.msgpack.encode({"kpack_search_paths": search_paths, "kernel_name": kernel_name})
    numbers = ", ".join(map(str, reference))
    source = f"""__asm__(".section .hip_fatbin,\\"aw\\",@nobits\\n.zero 4096\\n.text");
    __attribute__((section(".rocm_kpack_ref"))) const char reference[] = {{{numbers}, 0}};"""
    return compile_c(path, source, "-w", "-shared", "-fPIC", *flags)


def slim_files(folder, files, *gpus, name="demo", tag="py3-none-linux_x86_64", **options):
    """Slim a wheel of `files` in this process. Returns the result, and the folder that it is unpacked in."""
    wheel = make_wheel(folder / "dist", files, name=name, tag=tag, level=1)
    result = felloe.slim_wheel(wheel, felloe.SlimOptions(gpu=gpus, wheel_dir=folder / "out", **options))
    assert_valid(result.path)
    shutil.rmtree(folder / "site", ignore_errors=True)
    return result, unpack(result.path, folder / "site")


def walk(path, **options):
    """Load a library with the real loader, and return the address and images behind each wrapper."""
    return run(sys.executable, containers.__file__, path, **options).json


def could_take(code, gpu):
    """The rules of what to keep, for the targets that the tests use."""
    if code.startswith("other_"):
        return True
    if code.startswith("gfx") != gpu.startswith("gfx") and code != "amdgcnspirv":
        return False
    if gpu.startswith("gfx"):
        generic = {"gfx942": "gfx9-4-generic", "gfx1100": "gfx11-generic", "gfx906": "gfx9-generic"}.get(gpu)
        return code.partition(":")[0] in (gpu, generic, "amdgcnspirv")
    if code == "amdgcnspirv":
        return False
    kind, number, suffix = re.fullmatch(r"(\w+)_(\d+)([af]?)", code).groups()
    built, chip = int(number), int(gpu[3:])
    if suffix == "a":
        return built == chip
    if kind == "sm" or suffix == "f":
        return built // 10 == chip // 10 and built <= chip
    return built <= chip


def offered(walked, gpu):
    """What `walk` found, without the images that `gpu` could not take."""
    return [(each["address"], [i for i in each["images"] if could_take(i[0], gpu)]) for each in walked]


def conda_tool(name):
    """The path of a vendor's tool, from conda-forge."""
    require("micromamba")
    prefix = CACHE / "tools" / name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "bin" / name).exists():
            create_environment(prefix, CONDA_PACKAGES[name])
    return Path(prefix, "bin", name)


def comgr_finds(path, isa):
    """Return the hash of the code object for `isa` that AMD's comgr finds behind each wrapper."""
    comgr = require("/usr/lib/x86_64-linux-gnu/libamd_comgr.so.2")
    return run(sys.executable, containers.__file__, path, comgr, f"amdgcn-amd-amdhsa--{isa}").json


def rocsparse():
    """Debian's rocSPARSE, which is one library of 1.3 GB with code for seven targets."""
    require("apt-get", "dpkg-deb", "dpkg", "tar")
    folder = CACHE / "rocsparse"
    CACHE.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            folder.mkdir(exist_ok=True)
            run("apt-get", "download", "librocsparse0", cwd=folder)
            run("dpkg-deb", "-x", *folder.glob("*.deb"), folder)
            (folder / "complete").touch()
    return next(folder.glob("usr/lib/*/librocsparse.so.0.*"))
