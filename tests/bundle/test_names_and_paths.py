"""What bundled libraries are called, and the search paths that lead to them."""

import re
import shutil
import sys

import pytest

from support import sdks
from support.commands import run
from support.native import call, dynamic, library
from support.sdks import wheel_needing
from support.wheels import bundle, make_wheel, members, names, unpack

COUNTER = "static int n; int %s(void) { return ++n * 10; }"


def bundled(outcome):
    return [
        re.sub(r"-[0-9a-f]{8}", "-HASH", name.rpartition("/")[2])
        for name in names(outcome.wheel)
        if ".libs/" in name
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ["libgomp.so.1", "libhipfft.so.0", "libx-HASH.so.1"]),
        (["--mangle", "libgomp*"], ["libgomp-HASH.so.1", "libhipfft.so.0", "libx-HASH.so.1"]),
        (["--no-mangle", "libx*"], ["libgomp.so.1", "libhipfft.so.0", "libx.so.1"]),
        (["--no-mangle-all"], ["libgomp.so.1", "libhipfft.so.0", "libx.so.1"]),
    ],
)
def test_names(tmp_path, flags, expected):
    host = tmp_path / "host"
    needs = [
        sdks.versioned(host, name, source=COUNTER % name[3:].partition(".")[0])
        for name in ("libgomp.so.1", "libhipfft.so.0", "libx.so.1")
    ]
    outcome = bundle(wheel_needing(tmp_path, *needs, rpath=host), *flags)
    assert bundled(outcome) == expected
    site = unpack(outcome.wheel, tmp_path / "site")
    assert all(dynamic(path)["SONAME"] == [path.name] for path in site.glob("demo.libs/*"))
    assert call(site / "demo/ext.so") == 31


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")])
def test_two_wheels_share_one_runtime(tmp_path, order):
    runtime = sdks.versioned(tmp_path / "host", "libgomp.so.1", source=COUNTER % "gomp")
    for name in order:
        unpack(
            bundle(wheel_needing(tmp_path, runtime, rpath=runtime.parent, name=name)).wheel, tmp_path / "site"
        )
    code = f"import ctypes; print([ctypes.CDLL(f'{tmp_path}/site/{{n}}/ext.so').ext() for n in {order}])"
    assert run(sys.executable, "-c", code).stdout == "[11, 21]\n"


def test_a_hash_covers_dependencies_and_the_salt(tmp_path):
    a = library(tmp_path / "a/liba.so", needs=[library(tmp_path / "b1/libb.so", value=1)])
    library(tmp_path / "b2/libb.so", value=2)
    wheel = wheel_needing(tmp_path, a, runpath=a.parent)

    def name_of_a(*flags):
        return next(name for name in names(bundle(wheel, *flags).wheel) if "liba-" in name)

    first = name_of_a("--add-path", tmp_path / "b1")
    assert first == name_of_a("--add-path", tmp_path / "b1")
    assert first != name_of_a("--add-path", tmp_path / "b2")
    assert first != name_of_a("--add-path", tmp_path / "b1", "--salt", "mine")


def test_libraries_that_need_each_other(tmp_path):
    host = tmp_path / "host"
    b = library(host / "libb.so", flags=[library(host / "liba.so")])
    a = library(host / "liba.so", needs=[b])
    outcome = bundle(wheel_needing(tmp_path, a), "--add-path", host)
    assert bundled(outcome) == ["liba-HASH.so", "libb-HASH.so"]
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 3


def test_the_environment_cannot_replace_a_bundled_library(tmp_path):
    host = tmp_path / "host"
    c = library(host / "libc3.so", value=100)
    wheel = wheel_needing(tmp_path, library(host / "libb.so", needs=[c], runpath="$ORIGIN"), runpath=host)
    decoy = {"LD_LIBRARY_PATH": library(tmp_path / "decoy/libc3.so", value=500).parent}
    site = unpack(bundle(wheel, "--no-mangle-all").wheel, tmp_path / "site")
    assert call(site / "demo/ext.so", env=decoy) == 102
    assert all(dynamic(path)["RUNPATH"] == [] for path in site.glob("*/*.so"))
    site = unpack(bundle(wheel, "--no-mangle-all", "--runpath").wheel, tmp_path / "site")
    assert call(site / "demo/ext.so", env=decoy) == 502


def test_useful_entries_stay_and_the_build_machines_go(tmp_path):
    x = library(tmp_path / "host/libx.so")
    outcome = bundle(wheel_needing(tmp_path, x, rpath=f"$ORIGIN/lib:$ORIGIN/../other/lib:/opt/x:{x.parent}:"))
    found = dynamic(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so")
    assert found["RPATH"] == ["$ORIGIN/lib:$ORIGIN/../other/lib:$ORIGIN/../demo.libs"]
    assert "(was $ORIGIN/lib:$ORIGIN/../other/lib:/opt/x:" in outcome.stdout


def test_a_search_path_that_only_changes_kind_says_so(tmp_path):
    wheel = wheel_needing(tmp_path, library(tmp_path / "host/libx.so"), runpath="$ORIGIN/../demo.libs")
    assert (
        "RPATH $ORIGIN/../demo.libs (was a RUNPATH)" in bundle(wheel, "--add-path", tmp_path / "host").stdout
    )


def test_a_needed_entry_that_is_a_path(tmp_path):
    x = library(tmp_path / "host/libx.so", soname=False)
    wheel = wheel_needing(tmp_path, x)
    assert str(x) in dynamic(tmp_path / "ext.so")["NEEDED"]
    outcome = bundle(wheel)
    x.unlink()
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 2


def test_lib_sdir(tmp_path):
    x = library(tmp_path / "host/libx.so")
    wheel = wheel_needing(tmp_path, x, rpath=x.parent)
    outcome = bundle(wheel, "-L", "/.libs", "--no-mangle-all")
    assert "demo/.libs/libx.so" in names(outcome.wheel)
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 2
    assert "inside the wheel" in bundle(wheel, "-L", "/../../x", status=2).stderr


def test_two_different_files_cannot_share_a_name(tmp_path):
    one, two = (library(tmp_path / f"h{n}/libx.so", value=n) for n in (1, 2))
    other = library(tmp_path / "other.so", needs=[two], rpath=two.parent)
    wheel = wheel_needing(tmp_path, one, rpath=one.parent, files={"demo/other.so": other})
    assert (
        "two different files would be bundled as libx.so" in bundle(wheel, "--no-mangle-all", status=2).stderr
    )
    site = unpack(bundle(wheel).wheel, tmp_path / "site")
    assert (call(site / "demo/ext.so"), call(site / "demo/other.so")) == (2, 3)


def test_a_path_that_is_taken_is_not_overwritten(tmp_path):
    x = library(tmp_path / "host/libx.so")
    wheel = wheel_needing(tmp_path, x, rpath=x.parent, files={"demo.libs/libx.so": "a note"})
    assert "already holds a different demo.libs/libx.so" in bundle(wheel, "--no-mangle-all", status=2).stderr


def test_a_second_run_changes_nothing(tmp_path):
    sdk = sdks.rocm(tmp_path / "rocm")
    needs = [sdk / "lib/libamdhip64.so", sdk / "lib/librocblas.so", library(sdk / "libx.so")]
    first = bundle(wheel_needing(tmp_path, *needs), "--sdk", f"rocm={sdk}", "--local", "rocm").wheel
    second = bundle(first, "--sdk", f"rocm={sdk}", "--local", "rocm", into=tmp_path / "again").wheel
    assert (second.name, second.read_bytes()) == (first.name, first.read_bytes())


def test_strip_spares_the_sdk_and_keeps_build_ids(tmp_path):
    host = tmp_path / "host"
    needs = [library(host / name, flags=["-g", "-Wl,--build-id"]) for name in ("libhipfft.so.0", "libx.so")]
    outcome = bundle(wheel_needing(tmp_path, *needs, rpath=host), "--strip", "--no-mangle-all")
    assert members(outcome.wheel)["demo.libs/libhipfft.so.0"] == needs[0].read_bytes()
    site = unpack(outcome.wheel, tmp_path / "site")
    before, after = (run("readelf", "-nSW", path).stdout for path in (needs[1], site / "demo.libs/libx.so"))
    assert ".debug_info" in before and ".debug_info" not in after
    assert re.search(r"Build ID: \w+", before)[0] in after
    shutil.rmtree(host)
    assert call(site / "demo/ext.so") == 3


def test_an_executable_stack_is_reported_and_can_be_cleared(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/ext.so": library(tmp_path / "ext.so", flags=["-zexecstack"])})
    assert "[executable-stack]" in bundle(wheel).stderr
    outcome = bundle(wheel, "--clear-execstack")
    assert "[executable-stack]" not in outcome.stderr
    headers = run("readelf", "-lW", unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so").stdout
    assert re.search(r"GNU_STACK.* RW +0x", headers)
