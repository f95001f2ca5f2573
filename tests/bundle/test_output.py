"""Tags, destinations and reports."""

import os
import pty
import subprocess
import sys

import pytest

import felloe as api
from support.commands import felloe
from support.native import library
from support.sdks import wheel_needing
from support.wheels import assert_valid, bundle, make_wheel, members, names

NEW_GLIBC = "#include <dlfcn.h>\nint x(void) { return !dlopen(0, 1); }"


@pytest.fixture
def wheel(tmp_path):
    x = library(tmp_path / "host/libx.so")
    return wheel_needing(tmp_path, x, rpath=x.parent)


@pytest.mark.parametrize(
    ("flags", "env", "platform"),
    [
        ([], {}, "manylinux1_x86_64.manylinux_2_5_x86_64"),
        (
            ["--plat", "manylinux_2_28_x86_64"],
            {},
            "manylinux1_x86_64.manylinux_2_28_x86_64.manylinux_2_5_x86_64",
        ),
        (["--plat", "manylinux_2_28_x86_64", "--only-plat"], {}, "manylinux_2_28_x86_64"),
        (
            ["--only-plat"],
            {"AUDITWHEEL_PLAT": "manylinux2014_x86_64"},
            "manylinux2014_x86_64.manylinux_2_17_x86_64",
        ),
        (["--no-update-tags"], {}, "linux_x86_64"),
    ],
)
def test_tags_follow_auditwheels_flags(wheel, flags, env, platform):
    assert bundle(wheel, *flags, env=env).wheel.name == f"demo-1.0-py3-none-{platform}.whl"


def test_a_bundled_library_must_earn_the_tag_too(tmp_path):
    x = library(tmp_path / "host/libx.so", source=NEW_GLIBC)
    wheel = wheel_needing(tmp_path, x, rpath=x.parent)
    assert bundle(wheel).wheel.name.endswith("-manylinux_2_34_x86_64.whl")
    stderr = bundle(wheel, "--plat", "manylinux_2_28_x86_64", status=2).stderr
    assert "demo.libs/libx-" in stderr and "dlopen@GLIBC_2.34" in stderr
    assert "manylinux_2_28" in bundle(wheel, "--plat", "manylinux_2_28_x86_64", "--force").wheel.name


def test_several_wheels_go_to_wheelhouse_and_replace_an_earlier_result(tmp_path, wheel):
    pure = make_wheel(tmp_path, {"pure.py": ""}, name="pure", tag="py3-none-any")
    earlier = make_wheel(tmp_path / "earlier", {"old.py": ""}, name="pure", tag="py3-none-any")
    felloe("bundle", earlier, cwd=tmp_path)
    written = felloe("bundle", wheel, pure, "--json", cwd=tmp_path).json["wheels"]
    assert sorted(tmp_path / each["path"] for each in written) == sorted((tmp_path / "wheelhouse").iterdir())
    for each in written:
        assert_valid(tmp_path / each["path"])
    assert "pure.py" in members(tmp_path / "wheelhouse" / pure.name)


def test_a_dry_run_lists_the_changes(wheel):
    stdout = bundle(wheel, "--dry-run").stdout
    assert "added   demo.libs/libx-" in stdout and "changed demo/ext.so" in stdout and "would write" in stdout


def test_max_size(wheel):
    stderr = bundle(wheel, "--max-size", "2kB", status=1).stderr
    assert "over --max-size 2,000" in stderr and "demo/ext.so" in stderr
    bundle(wheel, "--max-size", "1MiB")
    assert "900MB" in bundle(wheel, "--max-size", "big", status=2).stderr


def test_an_output_path_must_fit_the_metadata(tmp_path, wheel):
    flags = ["--no-update-tags", "--output-path"]
    wrong = tmp_path / "a/demo-1.0+rocm-py3-none-linux_x86_64.whl"
    assert "version '1.0+rocm'" in felloe("bundle", wheel, *flags, wrong, status=2).stderr
    assert not wrong.parent.exists()
    felloe("bundle", wheel, "--local", "rocm", *flags, wrong)
    assert_valid(wrong)


def test_the_input_is_never_replaced(tmp_path, wheel):
    before = wheel.read_bytes()
    assert (
        "would replace its input"
        in felloe("bundle", wheel, "--no-update-tags", "-w", tmp_path, status=2).stderr
    )
    assert wheel.read_bytes() == before


def test_a_wheel_for_an_unknown_system_is_refused(tmp_path):
    wheel = make_wheel(tmp_path, {"a.py": ""}, tag="py3-none-freebsd_14_0_amd64")
    assert "`felloe retag` takes any wheel" in bundle(wheel, status=2).stderr


def on_a_terminal(*words, env=()):
    ours, theirs = pty.openpty()
    variables = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **dict(env)}
    with subprocess.Popen(
        [sys.executable, "-m", "felloe", *map(str, words)], stdout=theirs, stderr=theirs, env=variables
    ):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output error"):
            while True:
                shown += os.read(ours, 1 << 16)
    os.close(ours)
    return shown.decode()


def test_a_terminal_gets_a_progress_bar_and_colour_unless_told_not_to(tmp_path, wheel):
    words = ["bundle", wheel, "-w", tmp_path / "out", "--local", "x"]
    shown = on_a_terminal(*words)
    assert "writing" in shown and "━" in shown and "\x1b[1;36mnote" in shown
    assert "\x1b[1;36m" not in on_a_terminal(*words, env={"NO_COLOR": "1"})
    assert "━" not in bundle(wheel).stderr


def test_the_library_does_what_the_command_does(tmp_path, wheel):
    result = api.bundle_wheel(wheel, api.BundleOptions(wheel_dir=tmp_path / "api", no_mangle="libx*"))
    assert result.path.read_bytes() == bundle(wheel, "--no-mangle", "libx*").wheel.read_bytes()
    assert "demo.libs/libx.so" in names(result.path)
    assert api.verify_wheels([result.path]).passed
    assert api.inspect_path(result.path).why("libx") == [["demo/ext.so", "demo.libs/libx.so"]]
    with pytest.raises(api.Error, match="cannot read"):
        api.bundle_wheel(tmp_path / "absent-1.0-py3-none-any.whl")


def test_one_inputs_result_does_not_replace_another_input(tmp_path, wheel):
    other = make_wheel(tmp_path, {"demo/b.py": ""}, tag="py3-none-manylinux1_x86_64.manylinux_2_5_x86_64")
    before = other.read_bytes()
    assert f"{other} exists and is not" in felloe("bundle", wheel, other, "-w", tmp_path, status=2).stderr
    flags = ["--plat", "manylinux1_x86_64.manylinux_2_5_x86_64", "--in-place"]
    assert "would replace another wheel" in felloe("relocate", wheel, *flags, status=2).stderr
    assert other.read_bytes() == before
    # This is what a run leaves that is killed between writing the output and removing the input.
    other.unlink()
    felloe("relocate", wheel, *flags[:2], "-w", tmp_path)
    felloe("relocate", wheel, *flags)
    assert list(tmp_path.glob("*.whl")) == [other]


def test_a_wheel_that_is_its_own_result(tmp_path):
    wheel = make_wheel(tmp_path, {}, tag="py3-none-any")
    assert "needed a change" in felloe("retag", wheel, "-w", tmp_path).stdout
    wheel.write_bytes(wheel.read_bytes() + b"trailing")
    assert "would replace its input" in felloe("retag", wheel, "-w", tmp_path, status=2).stderr


def test_a_cross_built_wheel_is_tagged_for_its_binaries(tmp_path):
    cc = "aarch64-linux-gnu-gcc"
    x = library(tmp_path / "host/libx.so", source=NEW_GLIBC, cc=cc)
    wheel = make_wheel(tmp_path, {"demo/ext.so": library(tmp_path / "ext.so", needs=[x], cc=cc)})
    outcome = bundle(wheel, "--add-path", x.parent)
    assert outcome.wheel.name.endswith("-manylinux_2_34_aarch64.whl") and len(names(outcome.wheel)) == 2
    assert "[wrong-architecture]" in outcome.stderr
    assert (
        "GLIBC_2.34"
        in bundle(wheel, "--add-path", x.parent, "--plat", "manylinux_2_17_aarch64", status=2).stderr
    )


def test_a_tag_that_is_kept_must_still_be_earned(tmp_path):
    x = library(tmp_path / "host/libx.so", source=NEW_GLIBC)
    wheel = wheel_needing(tmp_path, x, rpath=x.parent, tag="py3-none-manylinux_2_17_x86_64")
    assert "GLIBC_2.34" in bundle(wheel, "--no-update-tags", status=2).stderr


def test_only_a_copy_that_is_found_excuses_a_system_librarys_versions(tmp_path):
    (tmp_path / "map").write_text("GLIBCXX_3.4.30 { global: *; };")
    own = library(tmp_path / "libstdc++.so.6", flags=[f"-Wl,--version-script={tmp_path}/map"])
    files = {"demo/tools/libstdc++.so.6": own}
    assert (
        "manylinux_2_5" in bundle(wheel_needing(tmp_path, own, files=files, rpath="$ORIGIN/tools")).wheel.name
    )
    assert "manylinux_2_35" in bundle(wheel_needing(tmp_path, own, files=files)).wheel.name
