"""`relocate`, and the recipe for the ROCm triton wheel."""

import pytest

from support import sdks
from support.commands import felloe, run
from support.native import call, dynamic, library, opener_source, program
from support.rigs import ROOT, published_wheel
from support.wheels import Link, assert_valid, findings, make_wheel, members, names, rewrite, unpack

LIB, LLD = "triton/backends/amd/lib", "triton/backends/amd/llvm/bin/ld.lld"
EXTENSION = "triton/_C/deep/libtriton.so"
RECIPE = ("--recipe", "triton-rocm")


@pytest.fixture(scope="module")
def triton_files(tmp_path_factory):
    """libtriton needs hip, which needs hsa by a version and opens comgr by name; ld.lld needs tinfo."""
    host = tmp_path_factory.mktemp("host")
    script = sdks.write(host / "map", "ROCR_1 { global: hsa; };")
    hsa = library(
        host / "libhsa.so.1.13.0", soname="libhsa.so.1", value=10, flags=[f"-Wl,--version-script={script}"]
    )
    source = (
        opener_source("open_it", "libcomgr.so.2")
        + "int hsa(void); int hip(void) { return hsa() + open_it(); }"
    )
    hip = library(host / "libhip.so.6", source=source, flags=[hsa], rpath="/opt/rocm/lib")
    tinfo = library(host / "libtinfo9.so.6", value=3)
    return {
        "triton/_C/libtriton.so": library(host / "libtriton.so", needs=[hip]),
        EXTENSION: host / "libtriton.so",
        f"{LIB}/libhip.so.6": hip,
        f"{LIB}/sub/libhsa.so.1.13.0": hsa,
        f"{LIB}/libcomgr.so.2": library(host / "libcomgr.so.2", value=100),
        f"{LIB}/libtinfo9.so.6": tinfo,
        f"{LIB}/notes.so.1": "not a binary",
        LLD: program(host / "ld.lld", needs=[tinfo]),
    }


@pytest.fixture
def triton(tmp_path, triton_files):
    return make_wheel(tmp_path, triton_files, name="pytorch_triton_rocm", tag="cp311-cp311-linux_x86_64")


def search_paths(wheel, folder):
    site = unpack(wheel, folder)
    facts = [dynamic(site / path) for path in (LLD, EXTENSION, f"{LIB}/libhip.so")]
    return [(tag, *each[tag]) for each in facts for tag in ("RPATH", "RUNPATH") if each[tag]]


def test_the_recipe(tmp_path, triton):
    result = rewrite("relocate", triton, *RECIPE).wheel
    assert result.name == triton.name
    assert [name.removeprefix(f"{LIB}/") for name in names(result) if LIB in name] == [
        *("libcomgr.so", "libhip.so", "libhsa.so", "libtinfo9.so", "notes.so.1")
    ]
    assert search_paths(result, tmp_path / "site") == [
        ("RUNPATH", "$ORIGIN:$ORIGIN/../../lib"),
        ("RUNPATH", "$ORIGIN:$ORIGIN/../backends/amd/lib"),
        ("RUNPATH", "$ORIGIN"),
    ]
    hip = dynamic(tmp_path / "site" / LIB / "libhip.so")
    assert hip["SONAME"] == ["libhip.so.6"]
    assert hip["NEEDED"] == ["libhsa.so", "libc.so.6", "libcomgr.so"]
    assert call(tmp_path / "site/triton/_C/libtriton.so") == 111
    assert run(tmp_path / "site" / LLD).stdout == "3\n"
    again = rewrite("relocate", result, *RECIPE, into=tmp_path / "again").wheel
    assert again.read_bytes() == result.read_bytes()


def test_the_recipes_variables(tmp_path, triton):
    env = {"FORCE_RPATH": "--force-rpath", "MANYLINUX_VERSION": "manylinux_2_34_x86_64", "LD_SO_RPATH": ""}
    env |= {"C_SO_RPATH": "${ORIGIN}/c", "LIB_SO_RPATH": "$ORIGIN:$ORIGIN/l"}
    result = rewrite("relocate", triton, *RECIPE, env=env).wheel
    assert result.name.endswith("-cp311-cp311-manylinux_2_34_x86_64.whl")
    assert search_paths(result, tmp_path / "site") == [
        ("RUNPATH", "$ORIGIN:$ORIGIN/../../lib"),
        ("RPATH", "${ORIGIN}/c"),
        ("RPATH", "$ORIGIN:$ORIGIN/l"),
    ]


def test_in_place_takes_the_folders_triton_wheels_and_keeps_an_input_that_fails(tmp_path, triton):
    other = make_wheel(tmp_path, {"torch/a.py": ""}, name="torch")
    before = {path: path.read_bytes() for path in (triton, other)}
    words = ["relocate", tmp_path, *RECIPE, "--in-place"]
    assert "GLIBC_2.34" in felloe(*words, env={"MANYLINUX_VERSION": "manylinux_2_28_x86_64"}, status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    felloe(*words)
    assert f"{LIB}/libhip.so" in names(triton)
    felloe(*words, env={"MANYLINUX_VERSION": "manylinux_2_34_x86_64"})
    renamed = triton.with_name(triton.name.replace("linux", "manylinux_2_34"))
    assert set(tmp_path.iterdir()) == {other, renamed}
    assert other.read_bytes() == before[other]
    assert_valid(renamed)


def test_links_become_one_file_and_two_versions_are_an_error(tmp_path):
    one, two = (library(tmp_path / f"libx.so.{n}", value=n) for n in (1, 2))
    files = {
        f"{LIB}/libx.so.1.0": one,
        f"{LIB}/libx.so.1": Link("libx.so.1.0"),
        f"{LIB}/libx.so": Link("libx.so.1"),
    }
    result = rewrite("relocate", make_wheel(tmp_path, files, name="triton"), *RECIPE).wheel
    assert names(result) == [f"{LIB}/libx.so"]
    assert call(unpack(result, tmp_path / "site") / LIB / "libx.so") == 1
    clash = make_wheel(tmp_path, {f"{LIB}/libx.so.1": one, f"{LIB}/sub/libx.so.2": two}, name="triton")
    assert f"both would become {LIB}/libx.so" in rewrite("relocate", clash, *RECIPE, status=2).stderr


def test_flags_match_whole_names_and_host_binaries_only(tmp_path):
    needs = [library(tmp_path / name) for name in ("libx.so.1", "libxx.so.1")]
    files = {
        "demo/ext.so": library(tmp_path / "ext.so", needs=needs, runpath="/old"),
        "demo/arm.so": library(tmp_path / "arm.so", cc="aarch64-linux-gnu-gcc"),
        "demo/text.so": "text",
    }
    flags = [
        "--set-rpath",
        "*.so=$ORIGIN/a=b",
        "--replace-needed",
        "libx.so.1=liby.so",
        "--replace-needed",
        "libx=z",
    ]
    outcome = rewrite("relocate", make_wheel(tmp_path, files), *flags, "--unversion", "libq*")
    found = dynamic(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so")
    assert (found["NEEDED"][:2], found["RPATH"], found["RUNPATH"]) == (
        ["liby.so", "libxx.so.1"],
        ["$ORIGIN/a=b"],
        [],
    )
    assert members(outcome.wheel)["demo/arm.so"] == files["demo/arm.so"].read_bytes()
    for expected in (
        "--replace-needed libx matched",
        "--unversion libq* matched",
        "warning[library-missing]",
    ):
        assert expected in outcome.stderr


def test_an_edit_that_cuts_a_file_off_from_its_library_leaves_the_input(tmp_path):
    x = library(tmp_path / "libx.so.1")
    files = {
        "demo/lib/libx.so.1": x,
        "demo/ext.so": library(tmp_path / "ext.so", needs=[x], rpath="$ORIGIN/lib"),
    }
    wheel = make_wheel(tmp_path, files)
    before = wheel.read_bytes()
    words = ["relocate", wheel, "--in-place", "--set-rpath", "ext.so=$ORIGIN/libs"]
    assert "[library-off-path] demo/ext.so" in felloe(*words, status=1).stderr
    assert wheel.read_bytes() == before
    felloe(*words, "--ignore", "library-off-path")
    assert wheel.read_bytes() != before


HIPRTC = """
import ctypes, sysconfig
hip = ctypes.CDLL(sysconfig.get_path("platlib") + "/triton/third_party/rocm/lib/libamdhip64.so")
program = ctypes.c_void_p()
kernel = b'extern "C" __global__ void k(float *x) { x[0] += 1; }'
assert hip.hiprtcCreateProgram(ctypes.byref(program), kernel, b"k.cu", 0, None, None) == 0
assert hip.hiprtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--gpu-architecture=gfx90a")) == 0
print("compiled")
"""


def test_the_published_triton_wheel_is_mended_and_its_hiprtc_works(tmp_path):
    wheel = published_wheel("pytorch-triton-rocm==2.1.0")
    codes = [code for severity, code, _, _ in findings(wheel, status=1) if severity == "error"]
    expected = {"record-mismatch": 5, "record-unlisted-file": 5, "record-missing-file": 8, "tag-mismatch": 1}
    assert {code: codes.count(code) for code in expected} == expected
    result = rewrite("relocate", wheel, "--recipe", ROOT / "examples/triton-2.1.toml", into=tmp_path).wheel
    report = felloe("verify", result, "--run", HIPRTC, "--json").json
    assert report["trial"]["output"] == "compiled\n"


def test_an_entry_that_means_another_library_does_not_follow(tmp_path):
    theirs = library(tmp_path / "theirs/libx.so.1", value=20)
    files = {
        f"{LIB}/libx.so.1": library(tmp_path / "libx.so.1"),
        f"{LIB}/libz.so.1": library(tmp_path / "libz.so.1"),
        "triton/nvidia/libx.so.1": theirs,
        "triton/nvidia/ext.so": library(
            tmp_path / "ext.so", needs=[theirs], flags=[tmp_path / "libz.so.1"], rpath="$ORIGIN"
        ),
    }
    result = rewrite("relocate", make_wheel(tmp_path, files, name="triton"), *RECIPE).wheel
    assert call(unpack(result, tmp_path / "site") / "triton/nvidia/ext.so") == 21
