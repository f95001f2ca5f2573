"""A binary gets the library that it ran with, and a wrong one of the right name stops the run."""

import sys

import pytest

import felloe
from support import macos, windows
from support.bundling import added, bundled, opening, reported, warnings
from support.commands import run
from support.native import call, library
from support.rigs import require
from support.sdks import wheel_needing, write
from support.wheels import make_wheel

OTHER = "int other(void) { return 7; }"


def refusal(wheel, **options):
    with pytest.raises(felloe.DefectError) as raised:
        bundled(wheel, **options)
    assert not (wheel.parent / "out").exists() or not list((wheel.parent / "out").iterdir())
    (finding,) = [each for each in raised.value.findings if each.severity == "error"]
    assert finding.code == "symbol-missing"
    return finding


def calling(*functions):
    declarations = "".join(f"int {function}(void);\n" for function in functions)
    return f"{declarations}int ext(void) {{ return {' + '.join(f'{name}()' for name in functions)}; }}"


def defining(*functions):
    return "".join(f"int {function}(void) {{ return 20; }}\n" for function in functions)


def wheel_calling(folder, needed, *functions, files=None, **options):
    extension = library(
        folder / "ext.so", source=calling(*functions), needs=[needed], soname=False, **options
    )
    return make_wheel(folder, {"demo/__init__.py": "", "demo/ext.so": extension, **(files or {})})


@pytest.mark.parametrize("source", [None, OTHER], ids=["same symbols", "other symbols"])
@pytest.mark.parametrize("route", ["search path", "ahead of $ORIGIN", "LD_LIBRARY_PATH", "through a library"])
def test_the_library_that_the_loader_chose_is_bundled(tmp_path, monkeypatch, route, source):
    needed = real = library(tmp_path / "sdk/libfoo.so.1", value=40)
    files = {"demo/samples/libfoo.so.1": library(tmp_path / "libfoo.so.1", source=source)}
    options = {"runpath": real.parent}
    if route == "ahead of $ORIGIN":
        options = {"runpath": f"{real.parent}:$ORIGIN/samples"}
    elif route == "LD_LIBRARY_PATH":
        options = {}
        monkeypatch.setenv("LD_LIBRARY_PATH", str(real.parent))
    elif route == "through a library":
        needed = library(tmp_path / "sdk/libmid.so", needs=[real], value=0, runpath="$ORIGIN")
    result, site = bundled(wheel_needing(tmp_path, needed, files=files, **options), remove=[real.parent])
    assert call(site / "demo/ext.so") == 41
    assert len(reported(result, "library-ambiguous")) == (source is None)


def test_a_namesake_without_the_symbols_yields_to_the_systems_library(tmp_path):
    require("/usr/lib/x86_64-linux-gnu/libsqlite3.so.0")
    files = {"demo/samples/libsqlite3.so.0": library(tmp_path / "libsqlite3.so.0", source=OTHER)}
    real = library(tmp_path / "sdk/libsqlite3.so.0", source=defining("sqlite3_libversion_number"))
    result, site = bundled(wheel_calling(tmp_path, real, "sqlite3_libversion_number", files=files))
    assert call(site / "demo/ext.so") > 3_000_000 and warnings(result) == []


def test_a_namesake_without_the_symbols_yields_to_add_path(tmp_path):
    real = library(tmp_path / "sdk/libfoo.so.1", value=40)
    files = {"demo/libfoo.so.1": library(tmp_path / "libfoo.so.1", source=OTHER)}
    _, site = bundled(
        wheel_needing(tmp_path, real, files=files), add_path=[real.parent], remove=[real.parent]
    )
    assert call(site / "demo/ext.so") == 41


def test_a_library_that_the_import_loads_first_stays(tmp_path):
    outside = library(tmp_path / "sdk/libfoo.so.1", value=40)
    files = {
        "demo/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/lib/libfoo.so.1')\n",
        "demo/lib/libfoo.so.1": library(tmp_path / "libfoo.so.1", value=10),
    }
    result, site = bundled(wheel_needing(tmp_path, outside, files=files, rpath=outside.parent))
    assert added(result) == [] and call(site / "demo/ext.so") == 11
    assert "gets the wheel's demo/lib/libfoo.so.1" in reported(result, "library-ambiguous")[0].message


def test_a_stale_library_of_the_build_machine_does_not_replace_the_wheels(tmp_path):
    stale = library(tmp_path / "sdk/libfoo.so.1", source=defining("foo"))
    own = library(tmp_path / "libfoo.so.1", source=defining("foo", "fresh"))
    wheel = wheel_calling(
        tmp_path, own, "foo", "fresh", files={"demo/lib/libfoo.so.1": own}, rpath=stale.parent
    )
    result, site = bundled(wheel)
    assert added(result) == [] and call(site / "demo/ext.so") == 40


def test_a_namesake_that_is_all_there_is_stops_the_run(tmp_path):
    real = library(tmp_path / "gone/libfoo.so.1")
    files = {"demo/samples/libfoo.so.1": library(tmp_path / "libfoo.so.1", source=OTHER)}
    assert "demo/samples/libfoo.so.1" in refusal(wheel_needing(tmp_path, real, files=files)).hint


@pytest.mark.parametrize(("old", "new"), [("foo", "foo2"), ("xy_open", "xy_reopen")])
def test_an_older_release_on_add_path_stops_the_run(tmp_path, old, new):
    real = library(tmp_path / "new/libfoo.so.1", source=defining(old, new))
    older = library(tmp_path / "old/libfoo.so.1", source=defining(old))
    wheel = wheel_calling(tmp_path, real, old, new)
    finding = refusal(wheel, add_path=[older.parent])
    assert finding.details == (new,) and str(older) in finding.hint
    bundled(wheel, add_path=[older.parent], ignore=["symbol-missing"])


def test_a_flag_that_hides_the_loaders_choice_stops_the_run(tmp_path):
    real = library(tmp_path / "new/libfoo.so.1", source=defining("foo", "bar"))
    older = library(tmp_path / "old/libfoo.so.1", source=defining("foo"))
    wheel = wheel_calling(tmp_path, real, "foo", "bar", rpath=real.parent)
    assert f"the loader finds {real}" in refusal(wheel, add_path=[older.parent]).hint


def test_a_wrong_library_below_a_bundled_one_stops_the_run(tmp_path):
    middle = library(tmp_path / "sdk/libmid.so", needs=[library(tmp_path / "sdk/liblow.so")], rpath="$ORIGIN")
    wheel = wheel_needing(tmp_path, middle, rpath=middle.parent)
    library(tmp_path / "sdk/liblow.so", source=OTHER)
    assert refusal(wheel).path.startswith("demo.libs/libmid-")


def test_a_dll_without_an_import_stops_the_run(tmp_path):
    core = windows.dll(tmp_path / "core.pyd", needs=[windows.dll(tmp_path / "right/dep.dll")])
    wrong = windows.dll(tmp_path / "wrong/DEP.DLL", source=OTHER)
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "", "demo/core.pyd": core}, tag=windows.TAG)
    assert refusal(wheel, add_path=[wrong.parent]).details == ("dep",)


@pytest.mark.parametrize("route", ["search path", "--add-path"])
def test_a_symbol_that_the_input_lacked_too_is_a_warning(tmp_path, route):
    real = library(tmp_path / "sdk/libfoo.so.1", source=defining("foo"))
    wheel = wheel_calling(
        tmp_path, real, "foo", "host_api", rpath=real.parent if route == "search path" else None
    )
    result, site = bundled(wheel, add_path=[real.parent], remove=[real.parent])
    assert [code for code, _ in warnings(result)] == ["symbol-missing"]
    host = library(tmp_path / "libhost.so", source=defining("host_api"))
    code = f"import ctypes as c; c.CDLL('{host}', c.RTLD_GLOBAL); print(c.CDLL('{site}/demo/ext.so').ext())"
    assert run(sys.executable, "-c", code).stdout == "40\n"


def test_a_plug_in_may_take_symbols_from_its_opener(tmp_path):
    sdk = tmp_path / "sdk"
    helper = library(sdk / "libacme_util.so", source=defining("acme_util"))
    source = "int acme_util(void), acme_api(void); int plugin(void) { return acme_util() + acme_api(); }"
    library(sdk / "libacme_plug.so", source=source, needs=[helper])
    source = opening("acme", 'sprintf(name, "%s/libacme_plug.so", here)') + defining("acme_api")
    result, _ = bundled(wheel_needing(tmp_path, library(sdk / "libacme.so", source=source)), add_path=[sdk])
    assert len(added(result)) == 3 and warnings(result) == []


def test_a_library_that_python_loads_globally_is_no_fault(tmp_path):
    real = library(tmp_path / "sdk/libfoo.so.1", source=defining("foo"))
    init = write(tmp_path / "init.py", "import ctypes\nctypes.CDLL('libhost.so', ctypes.RTLD_GLOBAL)\n")
    wheel = wheel_calling(tmp_path, real, "foo", "foohost", files={"demo/__init__.py": init})
    assert warnings(bundled(wheel, add_path=[real.parent])[0]) == []


@pytest.mark.parametrize("is_one_build", [True, False])
def test_a_mach_o_namesake_is_told_by_its_uuid(tmp_path, is_one_build):
    real = macos.dylib(tmp_path / "sdk/libfoo.dylib")
    own = real.read_bytes().replace(b"sdk/libfoo", b"lib/libfoo")
    if not is_one_build:
        own = macos.dylib(tmp_path / "libfoo.dylib", source=defining("foo"))
    module = macos.extension(tmp_path / "_C.so", real)
    files = {"demo/__init__.py": "", "demo/_C.so": module, "demo/samples/libfoo.dylib": own}
    result, _ = bundled(make_wheel(tmp_path, files, tag=macos.TAG))
    assert added(result) == ([] if is_one_build else ["demo/.dylibs/libfoo.dylib"])
