"""Which libraries are bundled, and from where."""

import shutil
import sys

import pytest

from felloe.pytorch import find_torch
from support import sdks
from support.commands import run
from support.native import call, dynamic, library, opener_source, program
from support.sdks import wheel_needing
from support.wheels import bundle, install, make_wheel, members, names, unpack


def test_the_closure_is_bundled_and_each_file_loads_alone(tmp_path):
    host = tmp_path / "host"
    c = library(host / "libc3.so.3", value=100)
    b = library(host / "libb.so.2", needs=[c], value=10, runpath=host)
    wheel = wheel_needing(tmp_path, b, runpath=host)
    before = wheel.read_bytes()
    outcome = bundle(wheel)
    shutil.rmtree(host)
    site = unpack(outcome.wheel, tmp_path / "site")
    assert call(site / "demo/ext.so") == 111
    assert call(next(site.glob("demo.libs/libb-*.so.2")), "b") == 110
    assert "needed by libb.so.2" in outcome.stdout
    assert wheel.read_bytes() == before


def test_all_missing_libraries_are_reported_at_once(tmp_path):
    host = tmp_path / "host"
    hip, blas = library(host / "libamdhip64.so.7"), library(host / "librocblas.so.5")
    wheel = wheel_needing(
        tmp_path, hip, files={"demo/lib/libgemm.so": library(host / "libgemm.so", needs=[blas])}
    )
    assert bundle(wheel, status=2).stderr == (
        "error: 2 libraries needed by demo-1.0 were not found\n"
        "  libamdhip64.so.7   needed by demo/ext.so\n"
        "  librocblas.so.5    needed by demo/lib/libgemm.so\n"
        "hint: both belong to ROCm; pass --sdk rocm=PATH, or set ROCM_PATH\n"
    )


@pytest.mark.parametrize("how", ["--add-path", "--ldpaths", "LD_LIBRARY_PATH", "AUDITWHEEL_LD_LIBRARY_PATH"])
def test_folders_to_search(tmp_path, how):
    host = tmp_path / "my libs é"
    wheel = wheel_needing(tmp_path, library(host / "libx.so.1"))
    assert "--add-path" in bundle(wheel, status=2).stderr
    outcome = bundle(wheel, how, host) if how.startswith("--") else bundle(wheel, env={how: host})
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 2


def test_ldpaths_replaces_the_systems_folders(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/ext.so": library(tmp_path / "ext.so", flags=["-lgomp"])})
    assert "libgomp.so.1" in bundle(wheel, "--ldpaths", tmp_path, status=2).stderr


def test_the_wheels_copy_of_a_build_is_preferred_and_other_files_stay_untouched(tmp_path):
    outside = library(tmp_path / "host/libx.so.1", value=10)
    inside = library(tmp_path / "libx.so.1", value=10, flags=["-s"])
    files = {
        "demo/lib/libx.so.1": inside,
        "demo/other.so": library(tmp_path / "other.so", runpath="$ORIGIN/a"),
    }
    wheel = wheel_needing(tmp_path, outside, files=files, rpath=outside.parent)
    outcome = bundle(wheel)
    assert "library-ambiguous" not in outcome.stderr
    assert names(outcome.wheel) == names(wheel)
    assert all(members(outcome.wheel)[path] == file.read_bytes() for path, file in files.items())
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 11


def test_a_file_for_another_machine_is_passed_over(tmp_path):
    library(tmp_path / "arm/libx.so.1", value=50, cc="aarch64-linux-gnu-gcc")
    wheel = wheel_needing(tmp_path, library(tmp_path / "x86/libx.so.1"))
    outcome = bundle(wheel, "--add-path", f"{tmp_path}/arm:{tmp_path}/x86")
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 2


def test_the_result_does_not_depend_on_visiting_order(tmp_path):
    c = library(tmp_path / "host/libz9.so")
    b = library(tmp_path / "libb.so", needs=[c])
    wheel = wheel_needing(tmp_path, b, c, files={"demo/libb.so": b}, runpath=f"$ORIGIN:{c.parent}")
    results = {bundle(wheel, env={"PYTHONHASHSEED": seed}).wheel.read_bytes() for seed in range(4)}
    assert len(results) == 1
    assert call(unpack(bundle(wheel).wheel, tmp_path / "site") / "demo/libb.so") == 2


def test_a_driver_and_its_stub_are_never_bundled(tmp_path):
    stub = library(tmp_path / "cuda/lib64/stubs/libcuda.so", soname="libcuda.so.1")
    shutil.copy(stub, stub.with_name("libcuda.so.1"))
    wheel = wheel_needing(tmp_path, stub, rpath=stub.parent)
    outcome = bundle(wheel, "--add-path", stub.parent)
    assert names(outcome.wheel) == names(wheel)
    assert "libcuda.so.1 from the driver" in outcome.stderr


def test_a_stub_does_not_stand_in_for_a_library(tmp_path):
    stub = library(tmp_path / "cuda/lib64/stubs/libcublas.so.99")
    assert "libcublas.so.99" in bundle(wheel_needing(tmp_path, stub, rpath=stub.parent), status=2).stderr


def test_a_driver_is_bundled_only_on_explicit_request(tmp_path):
    driver = library(tmp_path / "host/libnvidia-ml.so.1")
    wheel = wheel_needing(tmp_path, driver, rpath=driver.parent)
    assert "must come from the user's machine" in bundle(wheel, "--include", driver.name, status=2).stderr
    outcome = bundle(wheel, "--include", driver.name, "--ignore", "bundled-driver")
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 2


def test_libpython_is_dropped_from_extensions_only(tmp_path):
    python = library(tmp_path / "host/libpython3.11.so.1.0")
    extension = library(tmp_path / "ext.so", flags=[python], rpath=python.parent)
    embedder = program(tmp_path / "embed", needs=[python])
    outcome = bundle(make_wheel(tmp_path, {"demo/ext.so": extension, "demo/embed": embedder}))
    site = unpack(outcome.wheel, tmp_path / "site")
    assert names(outcome.wheel) == ["demo/embed", "demo/ext.so"]
    assert python.name not in dynamic(site / "demo/ext.so")["NEEDED"]
    assert python.name in dynamic(site / "demo/embed")["NEEDED"]


@pytest.mark.parametrize("pattern", ["libx.so.5", "libx.so*", "*/host/libx*"])
def test_exclude_leaves_out_a_library_and_what_only_it_needs(tmp_path, pattern):
    host = tmp_path / "host"
    x = library(host / "libx.so.5", needs=[library(host / "liby.so")], rpath=host)
    wheel = wheel_needing(tmp_path, x, rpath=host)
    outcome = bundle(wheel, "--exclude", pattern)
    assert names(outcome.wheel) == names(wheel)
    assert "matched nothing" not in outcome.stderr


def test_a_pattern_that_matches_nothing_is_reported(tmp_path):
    x = library(tmp_path / "host/libx.so.5")
    outcome = bundle(wheel_needing(tmp_path, x, rpath=x.parent), "--exclude", "libx.so", "--mangle", "libq*")
    assert "--exclude libx.so matched nothing" in outcome.stderr
    assert "'libx.so*' would also match" in outcome.stderr
    assert "--mangle libq* matched nothing" in outcome.stderr


def test_a_library_opened_by_another_name_gets_that_name_too(tmp_path):
    host = tmp_path / "host"
    x = sdks.versioned(host, "libx.so.1", source="static int n; int x(void) { return ++n * 10; }")
    opener = library(host / "libopener.so.1", source=opener_source("opener", "libx.so"))
    wheel = wheel_needing(tmp_path, opener, x, rpath=host)
    assert "demo.libs/libx.so" in names(bundle(wheel).wheel)
    outcome = bundle(wheel, "--include", "libx.so")
    shutil.rmtree(host)
    # Two copies would each count from the start, and give 21.
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 31
    assert len(members(outcome.wheel)["demo.libs/libx.so"]) < 2000


def test_an_included_library_brings_its_own_dependencies(tmp_path):
    host = tmp_path / "host"
    library(host / "libplug.so.1", needs=[library(host / "libdeep.so.1", value=40)], value=2)
    extension = library(tmp_path / "ext.so", source=opener_source("ext", "libplug.so.1"))
    outcome = bundle(
        make_wheel(tmp_path, {"demo/ext.so": extension}), "--add-path", host, "--include", "libplug*"
    )
    shutil.rmtree(host)
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 42


def test_a_built_in_data_path_is_reported(tmp_path):
    source = f'const char *ids = "{tmp_path}/sdk/share/gpu.ids"; int drm(void) {{ return *ids; }}'
    drm = library(tmp_path / "sdk/lib/libdrm.so.2", source=source)
    stderr = bundle(wheel_needing(tmp_path, drm, rpath=drm.parent)).stderr
    assert "[embedded-path]" in stderr and f"{tmp_path}/sdk/share/gpu.ids" in stderr


def test_a_damaged_library_stops_the_run_by_name(tmp_path):
    x = library(tmp_path / "host/libx.so.1")
    wheel = wheel_needing(tmp_path, x, rpath=x.parent)
    x.write_bytes(x.read_bytes()[:3000])
    assert f"{x} is not a valid binary: it is cut short" in bundle(wheel, status=2).stderr


def test_a_wheel_that_would_not_load_is_not_written(tmp_path):
    script = sdks.write(tmp_path / "map", "X_2 { global: x; };")
    new = library(tmp_path / "new/libx.so.1", flags=[f"-Wl,--version-script={script}"])
    script.write_text("X_1 { global: x; };")
    library(tmp_path / "old/libx.so.1", flags=[f"-Wl,--version-script={script}"])
    wheel = wheel_needing(tmp_path, new)
    stderr = bundle(wheel, "--add-path", tmp_path / "old", status=1).stderr
    assert "[symbol-version-missing] demo/ext.so: it needs X_2" in stderr
    bundle(wheel, "--add-path", tmp_path / "old", "--ignore", "symbol-version-missing")


def test_a_torch_extension_bundles_with_no_flags(tmp_path):
    lib = find_torch().library_dir
    extension = library(tmp_path / "ext.so", flags=[f"-L{lib}", "-lc10", "-ltorch_cpu"])
    files = {"demo/__init__.py": "", "demo/ext.so": extension}
    outcome = bundle(make_wheel(tmp_path, files, requires=["torch"]), env={"LD_LIBRARY_PATH": lib})
    assert names(outcome.wheel) == sorted(files)
    assert "error" not in outcome.stderr
    site = unpack(outcome.wheel, tmp_path / "site")
    run(sys.executable, "-c", f"import torch, ctypes; assert ctypes.CDLL('{site}/demo/ext.so').ext() == 1")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_files_under_data_work_where_they_are_installed(tmp_path, installer):
    host = tmp_path / "host"
    x = library(host / "libx.so.1", value=41)
    tool = program(tmp_path / "tool", needs=[x], flags=[f"-Wl,-rpath,{host}"])
    extension = library(tmp_path / "ext.so", needs=[x], rpath=host)
    files = {
        "demo-1.0.data/scripts/tool": tool,
        "demo-1.0.data/platlib/demo/ext.so": extension,
        "demo-1.0.data/data/lib/demo/ext.so": extension,
    }
    outcome = bundle(make_wheel(tmp_path, files), "--local", "x")
    shutil.rmtree(host)
    env = install(tmp_path / "env", outcome.wheel, installer=installer).parents[1]
    assert run(env / "bin/tool").stdout == "41\n"
    assert call(next(env.glob("lib/*/site-packages/demo/ext.so"))) == 42
    assert call(env / "lib/demo/ext.so") == 42


def test_aarch64_is_bundled_on_this_machine(tmp_path):
    cc, host = "aarch64-linux-gnu-gcc", tmp_path / "host"
    tool = program(tmp_path / "tool", needs=[library(host / "libx.so.1", value=5, cc=cc)], cc=cc)
    outcome = bundle(
        make_wheel(tmp_path, {"demo/tool": tool}, tag="py3-none-linux_aarch64"), "--add-path", host
    )
    assert outcome.wheel.name.endswith("manylinux_2_34_aarch64.whl")
    site = unpack(outcome.wheel, tmp_path / "site")
    assert run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", site / "demo/tool").stdout == "5\n"


def test_musl_gets_a_musllinux_tag(tmp_path):
    host = tmp_path / "host"
    tool = program(
        tmp_path / "tool", needs=[library(host / "libx.so.1", value=5, cc="musl-gcc")], cc="musl-gcc"
    )
    outcome = bundle(make_wheel(tmp_path, {"demo/tool": tool}), "--add-path", host)
    assert outcome.wheel.name == "demo-1.0-py3-none-musllinux_1_2_x86_64.whl"
    assert run(unpack(outcome.wheel, tmp_path / "site") / "demo/tool").stdout == "5\n"


def test_a_link_to_a_stub_is_a_stub(tmp_path):
    stub = library(tmp_path / "cuda/stubs/libcublas.so", soname="libcublas.so.99")
    (tmp_path / "libcublas.so.99").symlink_to(stub)
    assert "libcublas.so.99" in bundle(wheel_needing(tmp_path, stub, rpath=tmp_path), status=2).stderr


def test_a_build_for_the_other_c_library_is_passed_over(tmp_path):
    library(tmp_path / "glibc/libx.so.1")
    tool = program(
        tmp_path / "tool", needs=[library(tmp_path / "musl/libx.so.1", value=5, cc="musl-gcc")], cc="musl-gcc"
    )
    outcome = bundle(
        make_wheel(tmp_path, {"demo/tool": tool}), "--add-path", f"{tmp_path}/glibc:{tmp_path}/musl"
    )
    assert run(unpack(outcome.wheel, tmp_path / "site") / "demo/tool").stdout == "5\n"


def test_a_filters_target_is_bundled(tmp_path):
    host = tmp_path / "host"
    library(host / "libreal.so", source="int x(void) { return 40; }")
    outcome = bundle(
        wheel_needing(tmp_path, library(host / "libx.so", flags=["-Wl,--filter=libreal.so"])),
        "--add-path",
        host,
    )
    shutil.rmtree(host)
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 41


@pytest.mark.parametrize("name", ["libplug.so.1", "libplug.so"])
def test_python_code_can_open_an_included_library_by_name(tmp_path, name):
    sdks.versioned(tmp_path / "host", "libplug.so.1", value=8)
    files = {"demo/__init__.py": "", "demo/use.py": f"import ctypes\nprint(ctypes.CDLL('{name}').plug())"}
    outcome = bundle(make_wheel(tmp_path, files), "--add-path", tmp_path / "host", "--include", name)
    assert (
        run(sys.executable, "-c", "import demo.use", cwd=unpack(outcome.wheel, tmp_path / "site")).stdout
        == "8\n"
    )
