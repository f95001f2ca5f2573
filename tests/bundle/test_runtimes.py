"""A library gets the C++ runtime that it was built with, or the result names that as the cause of its tag."""

import sys

import pytest

from support.bundling import added, bundled, reported
from support.commands import run
from support.native import compile_c, library
from support.sdks import wheel_needing, write
from support.wheels import make_wheel

# No system has the first. Every system that can run the tests has the second, and manylinux_2_17 lacks it.
FUTURE, USUAL = "CXXABI_1.3.99", "CXXABI_1.3.9"


def runtime(path, version, function="newest", **options):
    script = write(path.with_name(f"{function}.map"), f"{version} {{ global: {function}; }};")
    source = options.pop("source", f"int {function}(void) {{ return 41; }}")
    return library(path, source=source, flags=[f"-Wl,--version-script={script}"], **options)


def user_of(needed, path, **options):
    source = f"int newest(void); int {path.name[3:].partition('.')[0]}(void) {{ return newest(); }}"
    return library(path, source=source, needs=[needed], **options)


def prefix_with(folder, version):
    return user_of(runtime(folder / "libstdc++.so.6", version), folder / "libacme.so.1", rpath="$ORIGIN")


def after_the_systems(site):
    code = "import ctypes, sys; ctypes.CDLL('libstdc++.so.6'); print(ctypes.CDLL(sys.argv[1]).ext())"
    return int(run(sys.executable, "-S", "-c", code, site / "demo/ext.so").stdout)


def runtimes(result):
    return [path.rpartition("/")[2].partition("-")[0] for path in added(result) if "acme" not in path]


def test_a_runtime_that_this_machine_lacks_is_bundled_once(tmp_path):
    acme = prefix_with(tmp_path / "sdk", FUTURE)
    # This one finds the system's copy.
    other = library(tmp_path / "other.so", flags=["-l:libstdc++.so.6"])
    wheel = wheel_needing(tmp_path, acme, rpath=acme.parent, files={"demo/other.so": other})
    result, site = bundled(wheel, remove=[acme.parent])
    assert runtimes(result) == ["libstdc++"] and after_the_systems(site) == 42
    assert "manylinux" in result.path.name and reported(result, "runtime-raises-tag") == []


def test_a_runtime_brings_the_newer_libgcc_that_it_needs(tmp_path):
    sdk = tmp_path / "sdk"
    support = runtime(sdk / "libgcc_s.so.1", "GCC_99.0.0", "support")
    source = "int support(void); int newest(void) { return support(); }"
    newest = runtime(sdk / "libstdc++.so.6", FUTURE, source=source, needs=[support])
    acme = user_of(newest, sdk / "libacme.so.1")
    result, site = bundled(wheel_needing(tmp_path, acme), add_path=[sdk], remove=[sdk])
    assert runtimes(result) == ["libgcc_s", "libstdc++"] and after_the_systems(site) == 42


def test_a_runtime_that_the_tag_does_not_promise_is_bundled(tmp_path):
    acme = prefix_with(tmp_path / "sdk", USUAL)
    wheel = wheel_needing(tmp_path, acme, rpath=acme.parent)
    result, site = bundled(wheel, plat="manylinux_2_17_x86_64")
    assert runtimes(result) == ["libstdc++"] and after_the_systems(site) == 42


def test_a_runtime_that_only_raises_the_tag_is_named_with_a_flag_that_works(tmp_path):
    acme = prefix_with(tmp_path / "sdk", USUAL)
    other = library(tmp_path / "other.so", flags=["-l:libstdc++.so.6"])
    wheel = wheel_needing(tmp_path, acme, rpath=acme.parent, files={"demo/other.so": other})
    result, _ = bundled(wheel)
    (finding,) = reported(result, "runtime-raises-tag")
    assert runtimes(result) == [] and finding.severity == "note"
    assert "manylinux_2_24_x86_64, and not manylinux_2_5_x86_64" in finding.message
    result, _ = bundled(wheel, include=[finding.hint.partition("--include ")[2]])
    assert runtimes(result) == ["libstdc++"] and "manylinux_2_5_x86_64" in result.path.name


@pytest.mark.parametrize("reason", ["torch", "--exclude"])
def test_a_runtime_that_is_shared_or_excluded_stays_the_systems(tmp_path, reason):
    acme = prefix_with(tmp_path / "sdk", FUTURE)
    needs, options = [acme], {"exclude": ["libstdc++.so.6"]}
    if reason == "torch":
        needs, options = [acme, library(tmp_path / "torch/libc10.so")], {}
    result, _ = bundled(wheel_needing(tmp_path, *needs, rpath=acme.parent, requires=["torch"]), **options)
    assert runtimes(result) == []
    assert reason in reported(result, "runtime-raises-tag")[0].hint


def test_the_systems_own_runtime_is_never_copied(tmp_path):
    source = '#include <string>\nextern "C" int ext(char *text) { return std::string(text).find("a"); }'
    extension = compile_c(tmp_path / "ext.so", source, "-shared", "-fPIC", cc="g++")
    result, _ = bundled(make_wheel(tmp_path, {"demo/ext.so": extension}))
    assert added(result) == []
    assert "a build of it for older systems" in reported(result, "runtime-raises-tag")[0].hint


@pytest.mark.parametrize("needs_more", [True, False])
def test_another_promised_library_is_bundled_only_if_the_systems_lacks_a_symbol(tmp_path, needs_more):
    source = "int newest(void) { return 41; } int zlibCompileFlags(void) { return 41; }"
    zlib = library(tmp_path / "sdk/libz.so.1", source=source)
    function = "newest" if needs_more else "zlibCompileFlags"
    source = f"int {function}(void); int acme(void) {{ return {function}(); }}"
    acme = library(tmp_path / "sdk/libacme.so.1", source=source, needs=[zlib], rpath="$ORIGIN")
    result, site = bundled(wheel_needing(tmp_path, acme, rpath=acme.parent), remove=[acme.parent])
    assert runtimes(result) == ["libz"] * needs_more
    if needs_more:
        code = "import ctypes, sys; ctypes.CDLL('libz.so.1'); print(ctypes.CDLL(sys.argv[1]).ext())"
        assert run(sys.executable, "-S", "-c", code, site / "demo/ext.so").stdout == "42\n"
