"""A slimmed wheel serves the GPUs that it is for, and claims no others."""

import importlib.util
import sys
from pathlib import Path

import pytest

import felloe as api
from felloe.pytorch import built_targets
from support.commands import felloe, run
from support.containers import bundle as bundle_of
from support.containers import fatbin
from support.native import library
from support.slimming import LIBRARY, SIX, gpu_library, images, slim_files
from support.torch_layouts import gpu_torch
from support.wheels import make_wheel, members

DB = "demo/share/miopen/db"
MODELS = [
    "gfx908.tn.model",
    "gfx908_metadata.tn.model",
    "gfx942_ConvHipIgemm_encoder.ktn.model",
    "gfx90a.new",
]
DATABASES = ["gfx90878.db", "gfx90a.kdb", "gfx942130.db.txt", "gfx90a68.HIP.fdb.txt", "gfx906_60.db.bz2"]


def small(*targets):
    described = images(*targets, size=8)
    return bundle_of(described) if targets[0].startswith(("gfx", "amd")) else fatbin(described)


@pytest.mark.parametrize("command", [["slim"], ["bundle"], ["bundle", "--slim"]], ids=" ".join)
def test_a_file_goes_only_if_no_other_gpu_reads_it(tmp_path, command):
    kept = {f"{DB}/{name}": "x" for name in MODELS} | {
        "demo/rocblas/library/TensileLibrary_lazy_gfx1100.dat": "x",
        "demo/cuda/with_ptx_sm80.fatbin": small("sm_80", "compute_80"),
        "demo/cuda/newer_format_sm80.fatbin": fatbin(images("compute_80", size=8), version=2),
        "demo/libplain.so": library(tmp_path / "libplain.so"),
    }
    dropped = {f"{DB}/{name}": "x" for name in DATABASES} | {"demo/cuda/k_sm80.fatbin": small("sm_80")}
    wheel = make_wheel(tmp_path / "dist", kept | dropped)
    gpus = ["--gpu", "Radeon RX 7900 XTX", "--gpu", "h100"]
    outcome = felloe(*command, wheel, *gpus, "-w", tmp_path / "out")
    assert outcome.stderr.count("note: h100 is sm_90") == 1
    (result,) = (tmp_path / "out").iterdir()
    assert {name for name in members(result) if name.startswith("demo/")} == set(kept)
    felloe("verify", result, *gpus)


@pytest.mark.parametrize(
    ("gpu", "built"),
    [
        ("sm_900", ["sm_90", "compute_90"]),
        ("sm_85", ["sm_80", "sm_86"]),
        ("gfx9420", ["gfx942", "amdgcnspirv"]),
        ("gfx1109", ["gfx1100", "gfx11-generic"]),
    ],
)
def test_a_gpu_that_does_not_exist_is_refused(tmp_path, gpu, built):
    wheel = make_wheel(tmp_path, {LIBRARY: gpu_library(tmp_path / "libk.so", [small(*built)])})
    for command in (["slim"], ["split"], ["bundle", "--slim"]):
        outcome = felloe(*command, wheel, "--gpu", gpu, "-w", tmp_path / "out", status=2)
        assert f"has no GPU {gpu}" in outcome.stderr
    assert not (tmp_path / "out").exists()


def test_a_gpu_newer_than_the_profile_exists_if_the_wheel_has_its_code(tmp_path):
    result, _ = slim_files(tmp_path, {"demo/k.bin": small("sm_90", "sm_150")}, "sm_150")
    assert result.targets == ("sm_150",)


@pytest.mark.parametrize("gpu", ["Jetson Orin", "sm_90"])
def test_a_gpu_that_verify_would_fail_is_refused(tmp_path, gpu):
    files = {
        "demo/k.bin": small("sm_80", "sm_87", "sm_90"),
        LIBRARY: gpu_library(tmp_path / "libk.so", [fatbin(images("sm_75", "sm_80"))]),
    }
    wheel, out = make_wheel(tmp_path, files), tmp_path / "out"
    for command in ("slim", "split"):
        outcome = felloe(command, wheel, "--gpu", gpu, "-w", out, status=2)
        assert f"[gpu-not-covered] {LIBRARY}: it has nothing for" in outcome.stderr
    assert not out.exists()
    felloe("slim", wheel, "--gpu", gpu, "-w", out, "--ignore", f"gpu-not-covered:{LIBRARY}")
    assert "gpu-not-covered" in felloe("verify", out / wheel.name, "--gpu", gpu, status=1).stdout


def test_one_pythons_build_cannot_stand_in_for_anothers(tmp_path):
    wheels = [
        make_wheel(tmp_path, {"demo/k.bin": small(*built)}, tag=f"{python}-{python}-linux_x86_64")
        for python, built in (("cp311", ["sm_80", "sm_90"]), ("cp312", ["sm_80"]))
    ]
    with pytest.raises(api.Error, match="nothing for sm_90"):
        api.slim_wheels(wheels, api.SlimOptions(gpu="sm_90", wheel_dir=tmp_path / "out"))


def test_split_makes_no_folder_for_a_gpu_that_is_served_in_part(tmp_path):
    files = {"demo/a/k.bin": small("sm_75", "sm_80"), "demo/b/k.bin": small("sm_80")}
    outcome = felloe("split", make_wheel(tmp_path, files), "-w", tmp_path / "out")
    assert "so sm_75 gets no folder" in outcome.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["all", "sm_80"]


def test_a_folder_of_kernel_data_that_goes_whole_draws_a_warning(tmp_path):
    files = {"demo/k.bin": small("gfx942", "gfx1030"), "demo/hipblaslt/library/Kernels_gfx942.dat": "x"}
    result, _ = slim_files(tmp_path, files, "gfx1030")
    assert [(each.code, each.path) for each in result.findings] == [
        ("slim-not-covered", "demo/hipblaslt/library/")
    ]


# Runs the installed CPU torch's `torch.cuda` from the slimmed source, as if it had this list and this GPU.
START_UP = """
import json, sys, types, warnings, torch
path, built, gpu = sys.argv[1:]
cuda = torch.cuda
source = open(path, encoding="utf-8").read()
assert source.startswith(open(cuda.__file__, encoding="utf-8").read())
exec(source[source.index("# Added by `felloe slim`"):], vars(cuda))
torch._C._cuda_getArchFlags = lambda: built
torch.version.cuda = "13.0" if gpu.startswith("sm_") else None
cuda._is_compiled = cuda.is_available = lambda: True
cuda.device_count = lambda: 1
cuda.get_device_name = lambda index: "a GPU"
cuda.get_device_capability = lambda index: divmod(int(gpu[3:]), 10)
cuda.get_device_properties = lambda index: types.SimpleNamespace(gcnArchName=gpu)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for check, _ in cuda._queued_calls:
        if check.__name__.startswith("_check"):
            check()
print(json.dumps({"list": cuda.get_arch_list(), "warned": bool(caught)}))
"""


def torch_files(code):
    package = Path(importlib.util.find_spec("torch").origin).parent
    return {"torch/cuda/__init__.py": package / "cuda/__init__.py", "torch/lib/k.bin": small(*code)}


@pytest.mark.parametrize(
    ("built", "more_code", "slimmed_for", "gpu", "listed", "is_warned"),
    [
        (SIX, ["sm_90a"], "sm_90", "sm_80", ["sm_90"], True),
        (SIX, ["sm_89"], "sm_89", "sm_89", ["sm_80", "sm_86"], False),
        (SIX, ["sm_100a", "sm_103a"], "sm_103", "sm_100", ["sm_103"], True),
        (["gfx90a:xnack-", "gfx942"], [], "gfx942", "gfx90a:sramecc+:xnack-", ["gfx942"], True),
        (["gfx90a:xnack-", "gfx942"], [], "gfx90a", "gfx90a", ["gfx90a:xnack-"], False),
    ],
)
def test_torch_claims_only_what_it_still_serves(
    tmp_path, built, more_code, slimmed_for, gpu, listed, is_warned
):
    _, site = slim_files(tmp_path, torch_files([*built, *more_code]), slimmed_for, name="torch")
    seen = run(sys.executable, "-c", START_UP, site / "torch/cuda/__init__.py", " ".join(built), gpu).json
    assert seen == {"list": listed, "warned": is_warned}


def test_felloes_builds_read_the_list_of_a_torch_that_was_slimmed_twice(tmp_path):
    files = torch_files(SIX)
    first, _ = slim_files(tmp_path / "first", files, "sm_75", "sm_90", name="torch")
    second = api.slim_wheel(first.path, api.SlimOptions(gpu="sm_90", wheel_dir=tmp_path / "second"))
    once, site = slim_files(tmp_path / "once", files, "sm_90", name="torch")
    assert members(second.path) == members(once.path)
    torch = gpu_torch(tmp_path / "installed", cuda="13.0", targets=" ".join(SIX))
    (torch.root / "cuda").symlink_to(site / "torch/cuda")
    assert built_targets(torch) == ["sm_90"]
