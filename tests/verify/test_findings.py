"""Each defect draws its finding, and its sound twin draws none."""

import re

import pytest

from support import sdks
from support.commands import felloe, run
from support.device_code import cuda_library, hip_library
from support.native import library, opener_source, program
from support.sdks import wheel_needing
from support.wheels import Link, findings, make_wheel


def codes(*arguments, **options):
    return [(severity, code) for severity, code, _, _ in findings(*arguments, **options)]


@pytest.mark.parametrize(
    ("files", "tag", "expected", "quoted"),
    [
        (
            {"METADATA": "Name: demo\nVersion: 2.0\n"},
            None,
            ("error", "version-mismatch"),
            "'2.0', and the file name says '1.0'",
        ),
        ({"METADATA": "Name: other\nVersion: 1.0\n"}, None, ("error", "name-mismatch"), "'other'"),
        (
            {"WHEEL": "Tag: py3-none-any\n"},
            None,
            ("error", "tag-mismatch"),
            "py3-none-any, and the file name says py3-none-linux_x86_64",
        ),
        ({"a": "", "b": Link("a")}, None, ("error", "link"), "link to a"),
        ({"A.py": "", "a.py": ""}, "py3-none-win_amd64", ("error", "name-collision"), "A.py"),
        ({"caf\u00e9": "", "cafe\u0301": ""}, None, ("warning", "name-collision"), "cafe\u0301"),
        ({"demo/aux.py": ""}, "py3-none-win_amd64", ("error", "name-invalid"), "Windows"),
        ({"d/" + "x" * 198: ""}, "py3-none-win_amd64", ("warning", "path-too-long"), "200 characters"),
    ],
)
def test_archive_defects(tmp_path, files, tag, expected, quoted):
    (found,) = findings(make_wheel(tmp_path, files, tag=tag or "py3-none-linux_x86_64"))
    assert found[:2] == expected and quoted in found[3]


def test_lost_run_bits(tmp_path):
    tool = program(tmp_path / "tool")
    assert codes(make_wheel(tmp_path, {"demo/tool": tool})) == []
    for mode in (0o100644, 0o755):
        assert codes(make_wheel(tmp_path, {"demo/tool": (tool, mode)})) == [("error", "not-executable")]


def test_nowhere_off_the_path_from_a_requirement_and_from_the_driver(tmp_path):
    needs = [
        library(tmp_path / name)
        for name in ("libgone.so", "liblost.so", "libnear.so", "libcudart.so.12", "libcuda.so.1")
    ]
    wheel = wheel_needing(
        tmp_path, *needs, files={"demo/lib/libnear.so": needs[2]}, requires=["nvidia-cuda-runtime-cu12"]
    )
    found = findings(wheel, status=1, env={"LD_LIBRARY_PATH": tmp_path})
    assert [(severity, code, re.search(r"lib\w+", text)[0]) for severity, code, _, text in found] == [
        ("error", "library-missing", "libgone"),
        ("error", "library-missing", "liblost"),
        ("error", "library-off-path", "libnear"),
        ("note", "library-from-requirement", "libcudart"),
        ("note", "library-from-driver", "libcuda"),
    ]
    findings(
        wheel, "--exclude", "libgone*", "--exclude", "liblost.so", "--ignore", "library-off-path", status=0
    )


def test_rpath_is_inherited_and_runpath_is_not(tmp_path):
    c = library(tmp_path / "libc3.so")
    b = library(tmp_path / "libb.so", needs=[c])
    files = {"demo/lib/libb.so": b, "demo/lib/libc3.so": c}
    assert codes(wheel_needing(tmp_path, b, files=files, rpath="$ORIGIN/lib")) == []
    assert codes(wheel_needing(tmp_path, b, files=files, runpath="$ORIGIN/lib")) == [
        ("error", "library-off-path")
    ]


def test_a_set_resolves_across_its_wheels(tmp_path):
    x = library(tmp_path / "libx.so")
    wheel = wheel_needing(tmp_path, x, rpath="$ORIGIN/../sdk")
    assert codes(wheel) == [("error", "library-missing")]
    wheel = wheel_needing(tmp_path, x, rpath="$ORIGIN/../sdk", requires=["sdk"])
    assert codes(wheel, make_wheel(tmp_path, {"sdk/libx.so": x}, name="sdk")) == []


def test_warnings_fail_only_when_strict(tmp_path):
    wheel = wheel_needing(tmp_path, rpath="/home/build/lib")
    assert codes(wheel, status=0) == codes(wheel, "--strict", status=1) == [("warning", "search-path-leak")]
    assert "/home/build/lib" in felloe("verify", wheel).stdout
    assert codes(wheel, "--strict", "--ignore", "search-path-leak", status=0) == []
    assert (
        "did you mean 'search-path-leak'"
        in felloe("verify", wheel, "--ignore", "search-path-leek", status=2).stderr
    )


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        ("demo.libs/libcuda-0123abcd.so.1", {}, ("error", "bundled-driver")),
        ("demo/stubs/libcublas.so", {}, ("warning", "bundled-stub")),
        ("demo.libs/libc10-0123abcd.so", {}, ("error", "duplicate-runtime")),
        ("demo.libs/libgomp-0123abcd.so.1", {}, ("note", "runtime-renamed")),
        ("demo/ext.so", {"flags": ["-zexecstack"]}, ("warning", "executable-stack")),
        ("demo/ext.so", {"cc": "aarch64-linux-gnu-gcc"}, ("error", "wrong-architecture")),
    ],
)
def test_single_libraries(tmp_path, path, options, expected):
    assert codes(make_wheel(tmp_path, {path: library(tmp_path / path, **options)})) == [expected]


def test_small_pages_on_aarch64(tmp_path):
    small = library(tmp_path / "ext.so", cc="aarch64-linux-gnu-gcc", flags=["-zmax-page-size=4096"])
    assert codes(make_wheel(tmp_path, {"ext.so": small}, tag="py3-none-linux_aarch64")) == [
        ("warning", "page-size")
    ]


def test_a_misaligned_segment_and_a_truncated_file(tmp_path):
    data = bytearray(library(tmp_path / "ext.so").read_bytes())
    assert codes(make_wheel(tmp_path, {"ext.so": bytes(data[:5000])})) == [("error", "binary-malformed")]
    # The fourth segment is the writable one, whose address is a page above its offset.
    data[64 + 3 * 56 + 48 : 64 + 4 * 56] = (0x200000).to_bytes(8, "little")
    assert codes(make_wheel(tmp_path, {"ext.so": bytes(data)})) == [("error", "segment-layout")]


def test_a_version_need_left_behind_by_an_editor(tmp_path):
    script = sdks.write(tmp_path / "map", "X_1 { global: x; };")
    extension = library(
        tmp_path / "ext.so", needs=[library(tmp_path / "libx.so", flags=[f"-Wl,--version-script={script}"])]
    )
    run("patchelf", "--remove-needed", "libx.so", extension)
    assert codes(make_wheel(tmp_path, {"ext.so": extension})) == [("error", "version-need-orphaned")]


def test_two_copies_of_a_runtime_across_the_set(tmp_path):
    def holding(name, file):
        return make_wheel(tmp_path, {f"{name}/{file}": library(tmp_path / file)}, name=name)

    first = holding("one", "libgomp.so.1")
    assert codes(first, holding("two", "libgomp-0123abcd.so.1")) == [("error", "duplicate-runtime")]
    assert codes(first, holding("two", "libgomp.so.1")) == [("warning", "duplicate-runtime")]


def test_a_torch_extension_must_require_torch(tmp_path):
    c10 = library(tmp_path / "libc10.so")
    assert codes(wheel_needing(tmp_path, c10)) == [("error", "requirement-missing")]
    assert codes(wheel_needing(tmp_path, c10, requires=["torch==2.13.0"])) == [
        ("note", "library-from-requirement")
    ]


def test_the_tag_is_earned_by_symbols_and_isa_level(tmp_path):
    files = {"ext.so": library(tmp_path / "ext.so", source=opener_source("ext", "x"))}
    assert codes(make_wheel(tmp_path, files, tag="py3-none-manylinux_2_34_x86_64")) == []
    (found,) = findings(make_wheel(tmp_path, files, tag="py3-none-manylinux_2_28_x86_64"))
    assert found[1] == "tag-not-earned" and "GLIBC_2.34" in found[3] and "manylinux_2_28_x86_64" in found[3]
    files = {"ext.so": library(tmp_path / "ext.so", flags=["-Wl,-z,x86-64-v3"])}
    assert codes(make_wheel(tmp_path, files, tag="py3-none-manylinux_2_28_x86_64")) == [
        ("error", "isa-level")
    ]


def test_companions_on_hashed_copies(tmp_path):
    hip = library(
        tmp_path / "libamdhip64-0123abcd.so.6",
        source=opener_source("hip", "libamd_comgr.so.3"),
        rpath="$ORIGIN",
    )

    def beside_hip(*names):
        return make_wheel(
            tmp_path, {f"demo.libs/{f.name}": f for f in (hip, *(library(tmp_path / n) for n in names))}
        )

    def errors(wheel):
        return [code for severity, code in codes(wheel) if severity == "error"]

    assert errors(beside_hip("libamd_comgr.so.3")) == []
    assert errors(beside_hip()) == ["companion-missing"]
    assert errors(beside_hip("libamd_comgr-89abcdef.so.3")) == ["companion-renamed"]
    assert errors(beside_hip("libamd_comgr.so.3", "librocblas-0123abcd.so.4.1")) == ["data-missing"]


def test_gpu_coverage_of_hip_code_and_kernel_data(tmp_path):
    files = {"demo/k.so": hip_library(tmp_path / "k.so", "gfx90a:xnack-", "gfx1030")}

    def judged(target, **more):
        found = findings(make_wheel(tmp_path, files | more), "--exclude", "libamdhip64*", "--gpu", target)
        return [(code, text) for _, code, _, text in found if code.startswith("gpu-")]

    assert judged("gfx1030") == judged("gfx90a") == judged("gfx90a:sramecc+:xnack-") == []
    assert judged("gfx90a:xnack+") == [
        ("gpu-not-covered", "it has nothing for gfx90a:xnack+, only for gfx1030, gfx90a:xnack-")
    ]
    assert judged("gfx1030", **{"demo/rocblas/library/K_gfx10-3-generic.dat": ""}) == []
    assert judged("gfx1030", **{"demo/rocblas/library/K_gfx90a.dat": ""})[0][0] == "gpu-not-covered"
    run(
        "objcopy",
        "--update-section",
        f".hip_fatbin={sdks.write(tmp_path / 'moved', 'HIPK')}",
        files["demo/k.so"],
    )
    assert [code for code, _ in judged("gfx1100")] == ["gpu-unknown"]


def test_gpu_coverage_takes_ptx_into_account(tmp_path):
    wheel = make_wheel(tmp_path, {"k.so": cuda_library(tmp_path / "k.so", "sm_80", "compute_100")})

    def covered(target):
        return ("error", "gpu-not-covered") not in codes(wheel, "--gpu", target)

    assert [target for target in ("sm_75", "sm_80", "8.6", "sm_90", "sm_120") if covered(target)] == [
        "sm_80",
        "8.6",
        "sm_120",
    ]


def test_no_device_code_is_unknown_and_a_mistyped_target_is_refused(tmp_path):
    wheel = wheel_needing(tmp_path)
    assert codes(wheel, "--gpu", "gfx942", status=0) == [("warning", "gpu-unknown")]
    assert "or a target like sm_*" in felloe("verify", wheel, "--gpu", "xq300", status=2).stderr


def test_a_library_must_be_loaded_by_the_needers_turn(tmp_path):
    d = library(tmp_path / "libd.so")
    lost, knows = (
        library(tmp_path / "libb.so", needs=[d]),
        library(tmp_path / "libk.so", needs=[d], runpath="$ORIGIN/d"),
    )
    files = {"demo/libb.so": lost, "demo/libk.so": knows, "demo/d/libd.so": d}
    assert codes(wheel_needing(tmp_path, knows, lost, files=files, runpath="$ORIGIN")) == []
    assert codes(wheel_needing(tmp_path, lost, knows, files=files, runpath="$ORIGIN")) == [
        ("error", "library-off-path")
    ]


def test_files_that_will_be_loaded_and_are_no_binaries(tmp_path):
    x = library(tmp_path / "libx.so.4")
    files = {"demo/libx.so.4": "libx.so.4.1", "demo/lib/libx.so.4": x}
    assert codes(wheel_needing(tmp_path, x, files=files, rpath="$ORIGIN/lib:$ORIGIN")) == []
    assert codes(wheel_needing(tmp_path, x, files=files, rpath="$ORIGIN:$ORIGIN/lib")) == [
        ("error", "binary-malformed")
    ]
    assert codes(make_wheel(tmp_path, {"demo/_C.abi3.so": ""})) == [("error", "binary-malformed")]


@pytest.mark.parametrize(
    ("marker", "expected"),
    [
        ('sys_platform == "linux" and python_version >= "3.8"', ("note", "library-from-requirement")),
        ('sys_platform == "linux" and python_version >= "3.12"', ("error", "requirement-missing")),
        ('extra == "test"', ("error", "requirement-missing")),
        ('sys_platform == "win32"', ("error", "requirement-missing")),
        ('platform_machine == "aarch64" and extra == "test"', ("error", "requirement-missing")),
    ],
)
def test_a_requirement_counts_where_it_is_installed(tmp_path, marker, expected):
    assert codes(wheel_needing(tmp_path, library(tmp_path / "libc10.so"), requires=[f"torch; {marker}"])) == [
        expected
    ]


def test_a_loader_of_the_build_machine(tmp_path):
    tool = program(tmp_path / "tool", flags=["-Wl,--dynamic-linker=/nix/store/x/ld-linux-x86-64.so.2"])
    assert codes(make_wheel(tmp_path, {"demo/tool": tool})) == [("error", "search-path-leak")]


def test_damage_cannot_be_ignored(tmp_path):
    assert (
        "cannot be ignored"
        in felloe("verify", wheel_needing(tmp_path), "--ignore", "member-damaged", status=2).stderr
    )
