"""Slimming real compilers' output and published wheels, held against the vendors' own tools."""

import hashlib
import struct
import sys
import zipfile

import pytest
from elftools.elf.elffile import ELFFile

import felloe
from support.commands import run
from support.containers import images_in
from support.device_code import cuda_library, hip_library
from support.rigs import published_wheel, require
from support.slimming import LIBRARY, comgr_finds, conda_tool, offered, rocsparse, slim_files, walk
from support.wheels import unpack


def section(path, name):
    with path.open("rb") as file:
        return ELFFile(file).get_section_by_name(name).data()


def cubins(path, folder, target):
    """The hashes of the cubins for `target` that cuobjdump extracts."""
    folder.mkdir()
    run(conda_tool("cuobjdump"), "-xelf", f".{target}.", path, cwd=folder)
    return sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir())


def test_a_container_equals_nvprunes_and_cuobjdump_reads_it(tmp_path):
    path = cuda_library(tmp_path / "libk.so", "sm_75", "sm_80", "sm_86", "sm_90", "compute_75", "compute_90")
    codes = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (75, 80, 86, 90)]
    codes += [f"-gencode=arch=compute_{number},code=compute_{number}" for number in (75, 90)]
    run("nvcc", "-c", *codes, "k.cu", cwd=tmp_path)
    run(conda_tool("nvprune"), codes[1], codes[2], codes[4], "k.o", "-o", "pruned.o", cwd=tmp_path)
    files = {LIBRARY: path, "demo/k.bin": section(tmp_path / "k.o", ".nv_fatbin")}
    _, site = slim_files(tmp_path, files, "sm_86", holes=False, include_unwrapped=True)
    assert (site / "demo/k.bin").read_bytes() == section(tmp_path / "pruned.o", ".nv_fatbin")
    listed = run(conda_tool("cuobjdump"), "-lelf", "-lptx", site / LIBRARY).stdout
    assert {line.rpartition(".sm_")[2] for line in listed.splitlines()} == {"80.cubin", "86.cubin", "75.ptx"}


def test_comgr_finds_the_same_objects_in_hipccs_bundles(tmp_path):
    path = hip_library(tmp_path / "libk.so", "gfx906", "gfx90a:xnack-", "gfx90a:xnack+", "gfx1030", units=2)
    result, site = slim_files(tmp_path, {LIBRARY: path}, "gfx90a")
    assert result.files[0].action == "holes"
    run("strip", site / LIBRARY)
    expected = comgr_finds(path, "gfx90a:xnack+")
    assert len(expected) == 2 and all(expected)
    assert comgr_finds(site / LIBRARY, "gfx90a:xnack+") == expected
    assert comgr_finds(site / LIBRARY, "gfx906") == [None, None]


@pytest.mark.full
@pytest.mark.parametrize(
    ("requirement", "library"),
    [
        ("nvidia-curand-cu12==10.3.9.90", "nvidia/curand/lib/libcurand.so.10"),
        ("nvidia-nccl-cu13==2.30.7", "nvidia/nccl/lib/libnccl.so.2"),
        ("nvidia-cublas==13.1.1.3", "nvidia/cu13/lib/libcublasLt.so.13"),
    ],
)
def test_nvidias_libraries_offer_the_same_images_after_dlopen(tmp_path, requirement, library):
    wheel = published_wheel(requirement)
    original = unpack(wheel, tmp_path / "whole") / library
    options = {"gpu": "sm_90", "include_protected": True, "wheel_dir": tmp_path / "out"}
    result = felloe.slim_wheel(wheel, felloe.SlimOptions(**options))
    slimmed = unpack(result.path, tmp_path / "holes") / library
    assert slimmed.stat().st_size < 0.95 * original.stat().st_size
    expected = offered(walk(original), "sm_90")
    assert offered(walk(slimmed), "sm_90") == expected
    run("strip", slimmed)
    assert offered(walk(slimmed), "sm_90") == expected

    result = felloe.slim_wheel(wheel, felloe.SlimOptions(holes=False, **options))
    zeroed = unpack(result.path, tmp_path / "zeroed") / library
    assert cubins(zeroed, tmp_path / "after", "sm_90") == cubins(original, tmp_path / "before", "sm_90") != []


@pytest.mark.full
def test_cuda_torch_halves_and_still_computes(tmp_path):
    wheel = published_wheel("torch==2.14.1")
    result = felloe.slim_wheel(wheel, felloe.SlimOptions(gpu="sm_90", wheel_dir=tmp_path / "out"))
    assert result.download.after <= 260e6 and result.installed.after <= 860e6
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile", result.path)
    code = "import torch; print(torch.version.cuda, int((torch.ones(3, 3) @ torch.ones(3, 3)).sum()))"
    assert run(python, "-c", code).stdout == "13.0 27\n"
    (library,) = tmp_path.glob("env/lib/*/site-packages/torch/lib/libtorch_cuda.so")
    original = library.with_name("whole.so")
    with zipfile.ZipFile(wheel) as archive:
        original.write_bytes(archive.read("torch/lib/libtorch_cuda.so"))
    assert offered(walk(library), "sm_90") == offered(walk(original), "sm_90")


@pytest.mark.full
def test_comgr_finds_the_same_objects_in_rocsparse(tmp_path):
    result, site = slim_files(tmp_path, {LIBRARY: rocsparse()}, "gfx90a")
    assert result.installed.after <= 380e6
    for isa in ("gfx90a:xnack-", "gfx90a:xnack+"):
        expected = comgr_finds(rocsparse(), isa)
        assert len(expected) > 100 and all(expected)
        assert comgr_finds(site / LIBRARY, isa) == expected


def unbundled(data, folder):
    """The gfx942 object that clang's bundler takes from the compressed bundle at the start of `data`."""
    (size,) = struct.unpack_from("<Q", data, 8)
    (folder / "bundle").write_bytes(data[:size])
    target = "--targets=hipv4-amdgcn-amd-amdhsa--gfx942"
    require("llvm-objcopy")
    run(
        conda_tool("clang-offload-bundler"),
        "--unbundle",
        "--type=bc",
        target,
        "--input=bundle",
        "--output=o",
        cwd=folder,
    )
    return (folder / "o").read_bytes()


@pytest.mark.full
def test_clangs_bundler_reads_jaxs_compressed_bundles(tmp_path):
    wheel = published_wheel("jax-rocm7-pjrt==0.12.0")
    result = felloe.slim_wheel(
        wheel, felloe.SlimOptions(gpu="gfx942", holes=False, wheel_dir=tmp_path / "out")
    )
    assert result.left_alone == ()
    (file,) = result.files
    before = section(unpack(wheel, tmp_path / "whole") / file.path, ".hip_fatbin")
    after = section(unpack(result.path, tmp_path / "slim") / file.path, ".hip_fatbin")
    starts = [start for start in range(0, len(before), 4096) if before.startswith(b"CCOB", start)]
    assert len(starts) == 45
    for start in starts:
        expected = unbundled(before[start:], tmp_path)
        assert unbundled(after[start:], tmp_path) == expected
        assert images_in(after, start) == [("gfx942", expected)]
