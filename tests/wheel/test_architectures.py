"""A wheel's tag moves to its binaries' machine only where the tag cannot be right."""

import pytest

import felloe
from support.native import compile_c
from support.rigs import require
from support.wheels import make_wheel, names

ARMV5, ARMV6, ARMV7 = "armv5te-linux-gnueabi", "armv6-linux-gnueabihf", "armv7a-linux-gnueabihf"
MIPS, I386, AARCH64 = "mipsel-linux-gnu", "i386-linux-gnu", "aarch64-linux-gnu"


def built(path, triple, *flags, source="int PyInit_core(void) { return 0; }"):
    require("ld.lld")
    flags = [f"--target={triple}", "-fuse-ld=lld", "-nostdlib", "-shared", "-fPIC", *flags]
    return compile_c(path, source, *flags, cc="clang")


def wheel_for(folder, triple, platform):
    files = {"demo/core.so": built(folder / "core.so", triple)}
    return make_wheel(folder, files, tag=f"cp312-cp312-{platform}")


def bundled(wheel, **options):
    return felloe.bundle_wheel(wheel, felloe.BundleOptions(wheel_dir=wheel.parent / "out", **options)).path


def retagged(wheel, **options):
    return felloe.retag_wheel(wheel, felloe.RetagOptions(wheel_dir=wheel.parent / "out", **options)).path


def platform_of(wheel):
    return wheel.stem.rpartition("-")[2]


def errors(wheel):
    return [each.code for each in felloe.verify_wheels([wheel]).findings if each.severity == "error"]


@pytest.mark.parametrize(
    ("triple", "platform"),
    [
        (ARMV5, "linux_armv5tel"),
        (ARMV6, "linux_armv6l.linux_armv7l"),
        (ARMV7, "linux_armv8l"),
        (MIPS, "linux_mips"),
        (I386, "linux_i586"),
        ("riscv32-linux-gnu", "linux_riscv32"),
        (AARCH64, "linux_arm64"),
    ],
)
def test_a_tag_that_may_be_right_stays(tmp_path, triple, platform):
    wheel = wheel_for(tmp_path, triple, platform)
    assert platform_of(bundled(wheel)) == platform_of(retagged(wheel)) == platform
    assert errors(wheel) == []


@pytest.mark.parametrize(
    ("triple", "platform", "expected"),
    [
        (ARMV7, "linux_x86_64", "manylinux_2_17_armv7l"),
        (ARMV6, "linux_x86_64", "linux_armv6l"),
        (AARCH64, "linux_armv6l", "manylinux_2_17_aarch64"),
        (AARCH64, "linux_mips64", "manylinux_2_17_aarch64"),
    ],
)
def test_a_tag_that_cannot_be_right_follows_the_binaries(tmp_path, triple, platform, expected):
    wheel = wheel_for(tmp_path, triple, platform)
    assert errors(wheel) == ["wrong-architecture"]
    assert expected in platform_of(bundled(wheel)).split(".")


@pytest.mark.parametrize(("triple", "platform"), [(ARMV5, "linux_armv5tel"), (MIPS, "linux_mips")])
def test_a_machine_that_headers_do_not_name_must_be_given(tmp_path, triple, platform):
    wheel = wheel_for(tmp_path, triple, "linux_x86_64")
    for write in (bundled, retagged):
        with pytest.raises(felloe.Error, match="the wheel is tagged linux_x86_64"):
            write(wheel)
        assert platform_of(write(wheel, plat=platform)) == platform


def test_a_build_images_tag_does_not_move_a_wheel_to_a_newer_processor(tmp_path):
    with pytest.raises(felloe.Error, match="has not earned"):
        bundled(wheel_for(tmp_path, ARMV6, "linux_armv6l"), plat="manylinux_2_17_armv7l")


def test_an_armv6_wheel_gets_its_libraries(tmp_path):
    needed = built(tmp_path / "sdk/libx.so", ARMV6, "-Wl,-soname,libx.so", source="int x(void) { return 1; }")
    source = "int x(void); int PyInit_core(void) { return x(); }"
    core = built(tmp_path / "core.so", ARMV6, needed, source=source)
    files = {"demo/core.cpython-312-arm-linux-gnueabihf.so": core}
    result = bundled(make_wheel(tmp_path, files, tag="cp312-cp312-linux_armv6l"), add_path=[needed.parent])
    assert platform_of(result) == "linux_armv6l" and errors(result) == []
    assert any(name.startswith("demo.libs/libx-") for name in names(result))
