"""`verify --gpu`, on containers laid out as the vendors' tools lay them out."""

import pytest

import felloe
from support.commands import run
from support.containers import fatbin, kernel_pack
from support.slimming import gpu_library, images, packed_library
from support.verifying import verdicts, verified
from support.wheels import make_wheel

NOT_COVERED = [("error", "gpu-not-covered")]


def code_for(*targets):
    return fatbin(images(*targets, size=8))


def test_code_counts_in_any_data_section(tmp_path):
    stub_and_code = gpu_library(tmp_path / "libfft.so", [code_for("sm_75")], [code_for("sm_80", "sm_90")])
    wheel = make_wheel(tmp_path, {"demo/libfft.so": stub_and_code})
    assert verdicts(wheel, gpu=["sm_90"]) == [] and verdicts(wheel, gpu=["sm_100"]) == NOT_COVERED


@pytest.mark.parametrize(
    ("held", "gpu", "is_covered"),
    [
        ("sm_86", "sm_89", True),
        ("sm_86", "sm_87", False),
        ("compute_80", "sm_87", True),
        ("lto_75", "sm_90", True),
    ],
)
def test_jetson_ptx_and_lto(tmp_path, held, gpu, is_covered):
    wheel = make_wheel(tmp_path, {"demo/k.fatbin": code_for(held)})
    assert verdicts(wheel, gpu=[gpu]) == ([] if is_covered else NOT_COVERED)


def test_the_empty_cubin_that_nvcc_links_in_is_no_code(tmp_path):
    (tmp_path / "host.cu").write_text("int answer() { return 42; }")
    flags = [
        "-shared",
        "-Xcompiler=-fPIC",
        "-cudart=none",
        "-gencode=arch=compute_75,code=sm_75",
        "-no-compress",
    ]
    run("nvcc", *flags, tmp_path / "host.cu", "-o", tmp_path / "libwrapper.so")
    files = {"demo/libwrapper.so": tmp_path / "libwrapper.so", "demo/k.fatbin": code_for("sm_90")}
    wheel = make_wheel(tmp_path, files)
    assert "sm_75" in felloe.inspect_path(wheel).gpu_bytes
    assert "gpu-not-covered" not in {code for _, code in verdicts(wheel, gpu=["sm_90"])}


def test_each_library_needs_a_pack_of_its_own(tmp_path):
    def pack(name, target):
        return {
            f"sdk/.kpack/{name}_{target}.kpack": kernel_pack({f"lib/lib{name}.so#0": images(target, size=8)})
        }

    libraries = {
        f"sdk/lib/lib{name}.so": packed_library(
            tmp_path / name, f"lib/lib{name}.so", f"../.kpack/{name}_@GFXARCH@.kpack"
        )
        for name in ("rand", "fft")
    }
    sdk = make_wheel(tmp_path, libraries, name="sdk")

    def judged(packs):
        device = make_wheel(tmp_path, packs, name="device")
        found = verified(sdk, device, gpu=["gfx942"])
        assert found == verified(sdk, with_=[device], gpu=["gfx942"])
        return [(finding.code, finding.path) for finding in found]

    assert judged(pack("rand", "gfx942") | pack("fft", "gfx942")) == []
    lacking = [("gpu-not-covered", "sdk:sdk/lib/libfft.so")]
    assert judged(pack("rand", "gfx942") | pack("fft", "gfx90a")) == judged(pack("rand", "gfx942")) == lacking
    assert {code for _, code in verdicts(sdk, gpu=["gfx942"])} == {"gpu-unknown"}
    packs_alone = make_wheel(tmp_path, pack("rand", "gfx942") | pack("fft", "gfx90a"), name="device")
    assert [finding.path for finding in verified(packs_alone, gpu=["gfx942"])] == [
        "sdk/.kpack/ (lib/libfft.so)"
    ]


def test_a_slimmed_wheel_does_not_serve_a_gpu_whose_code_it_lost(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/k.fatbin": code_for("sm_80", "sm_86", "sm_90")})
    savings = felloe.inspect_path(wheel).savings
    assert savings["sm_80"].installed > savings["sm_86"].installed > 0
    slimmed = felloe.slim_wheel(wheel, felloe.SlimOptions(gpu=["sm_80"], wheel_dir=tmp_path / "out")).path
    assert verified(slimmed, gpu=["sm_80"]) == []
    (found,) = verified(slimmed, gpu=["sm_86"])
    assert found.code == "gpu-not-covered" and "slimmed for sm_80" in found.message


def test_one_variant_that_covers_the_gpu_is_enough(tmp_path):
    files = {
        "demo/libk_cuda11.so": gpu_library(tmp_path / "libk_cuda11.so", [code_for("sm_80")]),
        "demo/libk_cuda13.so": gpu_library(tmp_path / "libk_cuda13.so", [code_for("sm_80", "sm_120")]),
    }
    wheel = make_wheel(tmp_path, files)
    assert verdicts(wheel, gpu=["sm_120"]) == [("note", "gpu-not-covered")]
    assert verdicts(wheel, gpu=["sm_90"]) == NOT_COVERED * 2


def graded(wheel, gpu, **options):
    return {finding.path: finding.severity for finding in verified(wheel, gpu=[gpu], **options)}


def test_a_side_library_is_a_warning_and_main_kernels_are_an_error(tmp_path):
    main, side = "demo/libkernels.so", "demo/libtorch_cuda_linalg.so"
    files = {
        main: gpu_library(tmp_path / "main.so", [code_for("sm_75", "sm_80")]),
        side: gpu_library(tmp_path / "side.so", [code_for("sm_80")]),
    }
    wheel = make_wheel(tmp_path, files)
    assert graded(wheel, "sm_80") == {} and graded(wheel, "sm_70") == {main: "error", side: "warning"}
    (found,) = verified(wheel, gpu=["sm_75"])
    assert found.severity == "warning" and "goes without the solvers of torch.linalg" in found.message
    assert graded(make_wheel(tmp_path / "alone", {side: files[side]}), "sm_75") == {side: "error"}

    slimmed = felloe.slim_wheel(wheel, felloe.SlimOptions(gpu=["sm_75"], wheel_dir=tmp_path / "out"))
    assert found in slimmed.findings and "error" not in graded(slimmed.path, "sm_75").values()
    results = felloe.split_wheels([wheel], felloe.SplitOptions(wheel_dir=tmp_path / "split"))
    assert {each.path.parent.name: found in each.findings for each in results} == {
        "sm_75": True,
        "sm_80": False,
        "all": False,
    }


def test_kernel_data_and_tuning_databases(tmp_path):
    files = {f"sdk/rocblas/library/Kernels_{gpu}.dat": "x" for gpu in ("gfx942", "gfx1030")}
    files |= {"sdk/hipblaslt/library/Kernels_gfx942.dat": "x", "sdk/share/miopen/db/gfx942130.db": "x"}
    wheel = make_wheel(tmp_path, files)
    side = {"sdk/hipblaslt/library/": "warning", "sdk/share/miopen/db/": "warning"}
    assert graded(wheel, "gfx942") == {} and graded(wheel, "gfx1030") == side
    assert graded(wheel, "gfx950") == side | {"sdk/rocblas/library/": "error"}
    assert any("MIOpen's tuned convolutions" in each.message for each in verified(wheel, gpu=["gfx1030"]))


def test_a_pack_has_the_grade_of_its_library(tmp_path):
    packs = {
        "sdk/.kpack/blas_gfx942.kpack": kernel_pack({"lib/librocblas.so#0": images("gfx942", size=8)}),
        "sdk/.kpack/ccl_gfx90a.kpack": kernel_pack({"lib/librccl.so#0": images("gfx90a", size=8)}),
    }
    wheel = make_wheel(tmp_path, packs)
    assert graded(wheel, "gfx942") == {"sdk/.kpack/ (lib/librccl.so)": "warning"}
    assert graded(wheel, "gfx90a") == {"sdk/.kpack/ (lib/librocblas.so)": "error"}


def test_another_vendors_features(tmp_path):
    profile = 'format = 1\nname = "acme"\n[gpu]\ntargets = ["chip*"]\nscheme = "exact"\n'
    profile += "name-pattern = 'chip\\d+'\nkernel-data = ['*.kern']\n"
    files = dict.fromkeys(("acme/core/chip1.kern", "acme/core/chip2.kern", "acme/fft/chip2.kern"), "x")
    wheel, path = make_wheel(tmp_path, files), tmp_path / "acme.toml"
    for features, severity in (("", "error"), ('features = { "**/fft/**" = "transforms" }', "warning")):
        path.write_text(profile + features)
        assert graded(wheel, "chip1", sdk=[str(path)]) == {"acme/fft/": severity}
