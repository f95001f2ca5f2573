import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from felloe import Error
from felloe.wheel import WheelName
from support.commands import felloe, run
from support.native import library
from support.wheels import findings, install, make_wheel, members, names, rewrite

NEEDS_2_34 = "#include <dlfcn.h>\nvoid *demo(void) { return dlopen(0, 1); }"


@pytest.mark.parametrize(
    "name",
    [
        "demo-1.0-py3-none-any.whl",
        "demo-1.0+cpu-12a-cp310.cp311-abi3-manylinux1_x86_64.manylinux_2_5_x86_64.whl",
        "demo-1.0-py3-none-linux_x86_64-rocm7.1.whl",
        "demo-1!2.0.post1-3-py3-none-win_amd64-null.whl",
    ],
)
def test_names_round_trip(name):
    assert str(WheelName.parse(name)) == name


@pytest.mark.parametrize("saved", ["demo-1.0%2Bcpu-py3-none-any.whl", "demo-1.0+cpu-py3-none-any (1).whl"])
def test_a_name_that_a_browser_changed_is_understood(tmp_path, saved):
    wheel = make_wheel(tmp_path, {}, version="1.0+cpu", tag="py3-none-any").rename(tmp_path / saved)
    assert rewrite("retag", wheel).wheel.name == "demo-1.0+cpu-py3-none-any.whl"


@pytest.mark.parametrize(
    ("version", "label", "expected"),
    [
        ("1.0", "rocm", "1.0+rocm"),
        ("1.0+cpu", "rocm", "1.0+rocm.cpu"),
        ("1.0+rocm.cpu", "rocm", "1.0+rocm.cpu"),
        ("1.0+cpu", "rocm.cpu", "1.0+rocm.cpu"),
        ("1.0+rocm7", "rocm", "1.0+rocm.rocm7"),
        ("1.0", "+ROCm_cpu", "1.0+rocm.cpu"),
    ],
)
def test_labels_join_and_never_repeat(version, label, expected):
    assert str(WheelName.parse(f"demo-{version}-py3-none-any.whl").with_local(label).version) == expected


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(st.text("ab1.+-_ %/é", max_size=8), st.text("ab1.-_+! ", max_size=24))
def test_any_label_or_name_gives_a_result_or_an_error(label, middle):
    try:
        once = WheelName.parse("demo-1.0+cpu-py3-none-any.whl").with_local(label)
        assert once.with_local(label) == once == WheelName.parse(str(once))
        parsed = WheelName.parse(f"demo-{middle}-py3-none-any.whl")
        assert WheelName.parse(str(parsed)).tags == parsed.tags
    except Error as error:
        assert error.hint


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_label_changes_everything_together(tmp_path, installer):
    metadata = "Metadata-Version: 2.1\r\nName: demo\r\nVersion: 1.0+cpu\r\n"
    metadata += "Summary: é\r\n\r\nVersion: 1.0+cpu in the text\r\n"
    files = {"demo-1.0+cpu.data/scripts/hello": "#!/bin/sh\necho hi", "METADATA": metadata}
    outcome = rewrite(
        "retag", make_wheel(tmp_path, files, version="1.0+cpu", tag="py3-none-any"), "--local", "rocm"
    )
    assert "PyPI refuses local versions" in outcome.stderr
    assert outcome.wheel.name == "demo-1.0+rocm.cpu-py3-none-any.whl"
    assert names(outcome.wheel) == ["demo-1.0+rocm.cpu.data/scripts/hello"]
    assert members(outcome.wheel)["demo-1.0+rocm.cpu.dist-info/METADATA"].decode() == metadata.replace(
        "+cpu", "+rocm.cpu", 1
    )
    python = install(tmp_path / "env", outcome.wheel, installer=installer)
    assert (
        run(python, "-c", "import importlib.metadata as m; print(m.version('demo'))").stdout
        == "1.0+rocm.cpu\n"
    )


def test_two_platforms_with_a_build_tag_and_a_variant(tmp_path):
    wheel = make_wheel(
        tmp_path,
        {"demo/_C.so": library(tmp_path / "libc_.so")},
        tag="cp311.cp312-abi3-linux_x86_64",
        build="7",
    )
    wheel = wheel.rename(wheel.with_name(wheel.name.replace(".whl", "-gpu.whl")))
    felloe("retag", wheel, "--plat", "manylinux_2_28_x86_64.manylinux2014_x86_64", "-w", tmp_path / "out")
    (result,) = (tmp_path / "out").iterdir()
    assert result.name == "demo-1.0-7-cp311.cp312-abi3-manylinux2014_x86_64.manylinux_2_28_x86_64-gpu.whl"
    assert members(result)["demo-1.0.dist-info/WHEEL"].decode().splitlines()[2:] == [
        "Tag: cp311-abi3-manylinux2014_x86_64",
        "Tag: cp311-abi3-manylinux_2_28_x86_64",
        "Tag: cp312-abi3-manylinux2014_x86_64",
        "Tag: cp312-abi3-manylinux_2_28_x86_64",
        "Build: 7",
    ]


def test_a_tag_must_be_earned(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/libdemo.so": library(tmp_path / "libdemo.so", source=NEEDS_2_34)})
    error = rewrite("retag", wheel, "--plat", "manylinux_2_28_x86_64", status=2).stderr
    assert "demo/libdemo.so: it needs dlopen@GLIBC_2.34" in error
    assert "it has earned manylinux_2_34_x86_64" in error
    forced = rewrite("retag", wheel, "--plat", "manylinux_2_28_x86_64", "--force")
    assert "manylinux_2_28" in forced.wheel.name and "warning[tag-not-earned]" in forced.stderr
    assert rewrite("retag", wheel).wheel.name.endswith("-manylinux_2_34_x86_64.whl")
    assert "manylinux_2_50" in rewrite("retag", wheel, "--plat", "manylinux_2_50_x86_64").wheel.name


@pytest.mark.parametrize(
    ("tag", "words"),
    [
        ("musllinux_1_2_x86_64", "linked against glibc"),
        ("manylinux_2_34_aarch64", "built for linux on x86_64"),
        ("win_amd64", "built for linux on x86_64"),
        ("any", "built for linux on x86_64"),
        ("manylinux_2_34", "no platform tag"),
        ("../x", "not a platform tag"),
    ],
)
def test_tags_for_another_platform_are_refused(tmp_path, tag, words):
    wheel = make_wheel(tmp_path, {"demo/libdemo.so": library(tmp_path / "libdemo.so", source=NEEDS_2_34)})
    assert words in rewrite("retag", wheel, "--plat", tag, status=2).stderr


def test_retag_only_warns_about_outside_libraries(tmp_path):
    extension = library(tmp_path / "libext.so", needs=[library(tmp_path / "libgone.so.1")])
    outcome = rewrite(
        "retag", make_wheel(tmp_path, {"demo/libext.so": extension}), "--plat", "manylinux_2_28_x86_64"
    )
    assert "warning[library-missing]: demo/libext.so: it needs libgone.so.1" in outcome.stderr


def test_wheels_for_other_systems_are_retagged(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/_C.so": b"code"}, tag="cp311-cp311-freebsd_13_0_amd64")
    assert (
        rewrite("retag", wheel, "--plat", "freebsd_14_0_amd64", "--local", "x").wheel.name
        == "demo-1.0+x-cp311-cp311-freebsd_14_0_amd64.whl"
    )
    assert "cannot bundle libraries for" in rewrite("bundle", wheel, status=2).stderr


def test_a_stale_record_draws_a_warning_and_is_mended(tmp_path):
    record = "demo/a,sha256=AAAA,1\ndemo/gone,sha256=AAAA,1\ndemo/,,\n"
    wheel = make_wheel(tmp_path, {"demo/a": "a", "demo/new": "n", "RECORD": record}, tag="py3-none-any")
    assert {"record-mismatch", "record-missing-file", "record-unlisted-file", "record-lists-folder"} == {
        f[1] for f in findings(wheel, status=1)
    }
    outcome = rewrite("retag", wheel)
    assert "warning[record-mended]" in outcome.stderr
    assert findings(outcome.wheel) == []


def test_record_is_real_csv_of_files_only(tmp_path):
    files = {
        "demo/": "",
        'demo/a,"b".dat': "x",
        "demo/RECORD": "mine",
        "demo-1.0.dist-info/RECORD.jws": "old signature",
    }
    result = rewrite("retag", make_wheel(tmp_path, files, tag="py3-none-any")).wheel
    assert names(result) == ["demo/RECORD", 'demo/a,"b".dat']
    assert zipfile.ZipFile(result).namelist()[-3:] == [
        f"demo-1.0.dist-info/{name}" for name in ("METADATA", "WHEEL", "RECORD")
    ]
    assert b'"demo/a,""b"".dat",sha256=' in members(result)["demo-1.0.dist-info/RECORD"]


def test_a_wheel_that_was_only_renamed_is_made_consistent(tmp_path):
    wheel = make_wheel(tmp_path, {}).rename(tmp_path / "demo-1.0+rocm-py3-none-manylinux_2_28_x86_64.whl")
    found = findings(wheel, status=1)
    assert {f[1] for f in found} == {"version-mismatch", "tag-mismatch"}
    assert any("py3-none-linux_x86_64" in f[3] and "py3-none-manylinux_2_28_x86_64" in f[3] for f in found)
    assert findings(rewrite("retag", wheel, "--plat", "manylinux_2_28_x86_64").wheel) == []
