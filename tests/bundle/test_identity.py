"""What the loader takes for one library stays one, and what it takes for two stays two."""

import os
import shutil
import sys

import pytest

from support import windows
from support.bundling import added, bundled
from support.commands import run
from support.native import library
from support.wheels import make_wheel, unpack

COUNTER = "static int count; int next(void) { return ++count; }"
USER = "int next(void); int ext(void) { return next(); }"
OPENER = """#include <dlfcn.h>
int ext(void) { void *handle = dlopen("%s", RTLD_NOW); return ((int (*)(void))dlsym(handle, "next"))(); }"""


def counts(site, *modules):
    code = "import ctypes, sys; print(*[ctypes.CDLL(path).ext() for path in sys.argv[1:]])"
    return run(
        sys.executable, "-S", "-c", code, *(site / f"demo/{name}.so" for name in modules)
    ).stdout.split()


def users(folder, *libraries, by_path=False):
    """A module for each library, which is linked by that library's file name or path."""
    files = {"demo/__init__.py": ""}
    for number, path in enumerate(libraries):
        stub = library(folder / "stub.so", source=COUNTER, soname=str(path) if by_path else path.name)
        user = library(folder / f"{number}.so", source=USER, needs=[stub], soname=False, rpath=path.parent)
        files[f"demo/{number}.so"] = user
    return files


def second_name(first, second, how):
    second.parent.mkdir(exist_ok=True)
    {"hard link": os.link, "link": os.symlink, "copy": shutil.copy}[how](first, second)
    return second


@pytest.mark.parametrize("how", ["hard link", "link", "copy"])
@pytest.mark.parametrize("shape", ["two folders", "one SONAME", "paths", "tree"])
def test_state_is_shared_as_before(tmp_path, how, shape):
    sdk = tmp_path / "rocm"
    first = library(
        sdk / "lib/liba.so", source=COUNTER, soname="libx.so.1" if shape == "one SONAME" else False
    )
    place = {"two folders": "lib64/libb.so", "paths": "lib64/liba.so"}.get(shape, "lib/libb.so")
    second = second_name(first, sdk / place, how)
    wheel = make_wheel(tmp_path, users(tmp_path, first, second, by_path=shape == "paths"))
    before = counts(unpack(wheel, tmp_path / "before"), 0, 1)
    assert before == (["1", "1"] if how == "copy" else ["1", "2"])
    options = {"sdk": [f"rocm={sdk}"], "tree": True} if shape == "tree" else {}
    _, site = bundled(wheel, remove=[sdk], **options)
    assert counts(site, 0, 1) == before


def test_equal_files_of_one_name_stay_one_library(tmp_path):
    first = library(tmp_path / "sdk/a/libx.so", source=COUNTER, soname=False)
    second = second_name(first, tmp_path / "sdk/b/libx.so", "copy")
    result, site = bundled(make_wheel(tmp_path, users(tmp_path, first, second)), remove=[tmp_path / "sdk"])
    assert counts(site, 0, 1) == ["1", "2"] and len(added(result)) == 1


@pytest.mark.parametrize("how", ["hard link", "link"])
def test_each_name_can_still_be_opened(tmp_path, how):
    first = library(tmp_path / "sdk/liba.so", source=COUNTER, soname=False)
    second = second_name(first, tmp_path / "sdk/libb.so", how)
    third = second_name(first, tmp_path / "sdk/libthird.so", how)
    files = users(tmp_path, first, second, third)
    files["demo/opener.so"] = library(tmp_path / "opener.so", source=OPENER % second.name, soname=False)
    files["demo/__init__.py"] = "import ctypes\nthird = ctypes.CDLL('libthird.so')\n"
    _, site = bundled(make_wheel(tmp_path, files), remove=[first.parent])
    assert counts(site, 0, 1, "opener") == ["1", "2", "3"]
    code = "import ctypes, demo; print(ctypes.CDLL('demo/0.so').ext(), demo.third.next())"
    assert run(sys.executable, "-c", code, cwd=site).stdout == "1 2\n"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"no_mangle_all": True}], ids=str)
def test_hard_links_to_a_dll_are_one_dll(tmp_path, options):
    files = {"demo/__init__.py": ""}
    for name in "ab":
        stub = windows.dll(tmp_path / f"{name}.dll", source=COUNTER)
        files[f"demo/{name}/_C.pyd"] = windows.extension(tmp_path / name / "_C.pyd", stub, function="next")
    first = windows.dll(tmp_path / "sdk/a.dll", source=COUNTER)
    second_name(first, tmp_path / "sdk/b.dll", "hard link")
    _, site = bundled(make_wheel(tmp_path, files, tag=windows.TAG), add_path=[first.parent], **options)
    code = "import demo.a._C as a, demo.b._C as b; print(a.call(), b.call())"
    assert windows.wine_python("-c", code, path=[site]).stdout.split() == ["1", "2"]
