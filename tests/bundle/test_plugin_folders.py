"""A library that opens others gets its package's plug-in folders, though no string names them."""

import pytest

from support import sdks, windows
from support.bundling import added, bundled, install_as_conda, install_as_wheel
from support.native import call, library
from support.sdks import wheel_needing
from support.wheels import make_wheel

# Adds up what the libraries of a folder return. The folder's name is in no string: it is given at run time.
LISTS_A_FOLDER = """
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
void *OPEN(const char *, int);
int acme(void) {
    char folder[4096], path[8192]; Dl_info self; int sum = 0;
    dladdr((void *)acme, &self);
    strcpy(folder, self.dli_fname); strcpy(strrchr(folder, '/') + 1, getenv("FOLDER"));
    DIR *listing = opendir(folder);
    for (struct dirent *each; listing && (each = readdir(listing));) {
        sprintf(path, "%s/%s", folder, each->d_name);
        void *handle = each->d_type == DT_REG ? OPEN(path, RTLD_NOW) : 0;
        if (handle) sum += ((int (*)(void))dlsym(handle, ENTRY))();
    }
    return sum;
}"""


def host(lib, *, entry='"acme_plugin_main"', opens="dlopen", extra="", **options):
    source = LISTS_A_FOLDER.replace("OPEN", opens).replace("ENTRY", entry) + extra
    return library(lib / "libacme.so.1", source=source, rpath="$ORIGIN", **options)


def plugin(path, value=20, entry="acme_plugin_main", **options):
    return library(path, source=f"int {entry}(void) {{ return {value}; }}", **options)


def total(site, folder):
    return call(site / "demo/ext.so", env={"FOLDER": folder, "ENTRY": "start"})


@pytest.mark.parametrize("folder", ["parts", "acme-2/linux/x", "../libexec/things"])
def test_a_folder_whose_libraries_export_what_the_opener_looks_up(tmp_path, folder):
    lib = tmp_path / "sdk/lib"
    plugin(lib / folder / "one.so", 20)
    plugin(lib / folder / "libtwo.so.3", 21)
    wheel = wheel_needing(tmp_path, host(lib), rpath=lib)
    result, site = bundled(wheel, remove=[tmp_path / "sdk"])
    assert total(site, folder) == 42 and len(added(result)) == 3


@pytest.mark.parametrize("evidence", ["link", "name", "interface"])
def test_a_folder_whose_entry_point_is_in_no_string_either(tmp_path, evidence):
    lib = tmp_path / "sdk/lib"
    opener = host(lib, entry='getenv("ENTRY")')
    folder = "backends" if evidence == "name" else "parts"
    needs = [opener] if evidence == "link" else []
    files = [plugin(lib / folder / "one.so", 41, "start", needs=needs)]
    if evidence == "interface":
        files.append(plugin(lib / folder / "two.so", 0, "start"))
    install_as_conda(tmp_path / "sdk", "acme", "1.0", [opener, *files])
    _, site = bundled(wheel_needing(tmp_path, opener, rpath=lib), remove=[tmp_path / "sdk"])
    assert total(site, folder) == 42


@pytest.mark.parametrize(
    ("helper", "function"), [("libacme_base.so.1", "load"), ("libltdl.so.7", "lt_dlopen")]
)
def test_an_opener_that_leaves_dlopen_to_a_helper(tmp_path, helper, function):
    lib = tmp_path / "sdk/lib"
    home = lib if function == "load" else tmp_path / "system"
    source = (
        f"#include <dlfcn.h>\nvoid *{function}(const char *path, int how) {{ return dlopen(path, how); }}"
    )
    opener = host(lib, opens=function, needs=[library(home / helper, source=source)])
    plugin(lib / "parts/one.so", 41)
    wheel = wheel_needing(tmp_path, opener, rpath=lib)
    _, site = bundled(wheel, add_path=[home], remove=[tmp_path / "sdk"])
    assert total(site, "parts") == 42


def test_the_layout_is_kept_with_namesakes_helpers_and_data(tmp_path):
    lib = tmp_path / "sdk/lib"
    base = plugin(lib / "plugins/audio/libz_base.so", 1)
    plugin(lib / "plugins/audio/codec.so", 40, needs=[base], rpath="$ORIGIN")
    plugin(lib / "plugins/video/codec.so", 6)
    sdks.write(lib / "plugins/video/codec.json")
    sdks.write(lib / "plugins/video/README.txt")
    result, site = bundled(wheel_needing(tmp_path, host(lib), rpath=lib), remove=[tmp_path / "sdk"])
    assert (total(site, "plugins/audio"), total(site, "plugins/video")) == (42, 7)
    assert [path for path in added(result) if ".so" not in path] == ["demo.libs/plugins/video/codec.json"]


def test_what_is_no_plugin_stays_out(tmp_path):
    lib = tmp_path / "sdk/lib"
    opener = host(lib)
    for folder in ("stubs", "glibc-hwcaps/x86-64-v3", "tests", "python3.11/site-packages", "acme/examples"):
        plugin(lib / folder / "libx.so", needs=[opener])
    host(lib / "avx512")
    plugin(lib / "plugins/aarch64/one.so", cc="aarch64-linux-gnu-gcc")
    plugin(lib / "bindings/_acme.so", entry="PyInit__acme", needs=[opener])
    plugin(lib / "java/libacme_java.so", entry="JNI_OnLoad", needs=[opener])
    library(lib / "private/libunrelated.so.1")
    result, _ = bundled(wheel_needing(tmp_path, opener, rpath=lib))
    assert len(added(result)) == 1 and not any(each.code == "plugin-left-out" for each in result.findings)


@pytest.mark.parametrize("record", [None, install_as_wheel, install_as_conda])
def test_the_plugins_of_others_in_a_shared_prefix_stay_out(tmp_path, record):
    root = tmp_path / "prefix"
    lib = root / "lib"
    own = [host(lib), plugin(lib / "acme/one.so", 41)]
    other = library(lib / "libother.so.1", source="void *dlopen(); void *f(char *p) { return dlopen(p, 2); }")
    others = [other, plugin(lib / "modules/linked.so", entry="other_main", needs=[other])]
    for folder in ("other/plugins", "plugins", "third/backends"):
        others += [plugin(lib / folder / name, entry="other_main") for name in ("a.so", "b.so")]
    if record:
        record(root, "acme", "1.0", own)
        record(root, "other", "1.0", others)
    result, site = bundled(wheel_needing(tmp_path, own[0], rpath=lib), remove=[root])
    assert total(site, "acme") == 42 and len(added(result)) == 2


@pytest.mark.parametrize("path", ["{lib}/acme/plugins", "/nowhere:{lib}/acme/plugins:/else", "{lib}/acme"])
def test_a_folder_that_is_reached_by_a_built_in_path_stays_out(tmp_path, path):
    lib = tmp_path / "sdk/lib"
    opener = host(lib, extra=f'const char *folder = "{path.format(lib=lib)}";')
    plugin(lib / "acme/plugins/one.so", needs=[opener])
    result, _ = bundled(wheel_needing(tmp_path, opener, rpath=lib))
    assert len(added(result)) == 1


def test_a_built_in_path_that_is_only_the_fallback(tmp_path):
    lib = tmp_path / "sdk/lib"
    paths = f'const char *fallback(int n) {{ return n ? "{lib}/acme-1.0" : "acme-1.0"; }}'
    opener = host(lib, extra=paths, flags=["-O1"])
    plugin(lib / "acme-1.0/one.so", 41)
    _, site = bundled(wheel_needing(tmp_path, opener, rpath=lib), remove=[tmp_path / "sdk"])
    assert total(site, "acme-1.0") == 42


def test_an_opener_that_looks_for_its_own_name_keeps_it(tmp_path):
    lib = tmp_path / "sdk/lib"
    plugin(lib / "parts/one.so")
    opener = host(lib, extra='const char *own_name = "/libacme.";')
    assert "demo.libs/libacme.so.1" in added(bundled(wheel_needing(tmp_path, opener, rpath=lib))[0])


def test_a_folder_that_is_joined_to_the_built_in_prefix_stays_out(tmp_path):
    lib = tmp_path / "sdk/lib"
    source = f'void *dlopen(); const char *home = "{lib}"; void *acme(char *p) {{ return dlopen(p, 2); }}'
    opener = library(lib / "libacme.so.1", source=source)
    plugin(lib / "acme/loaders/one.so", needs=[opener])
    assert len(added(bundled(wheel_needing(tmp_path, opener, rpath=lib))[0])) == 1


def test_a_library_that_opens_nothing_gets_no_folder(tmp_path):
    lib = tmp_path / "sdk/lib"
    plain = library(lib / "libacme.so.1")
    plugin(lib / "plugins/one.so", needs=[plain])
    assert len(added(bundled(wheel_needing(tmp_path, plain, rpath=lib))[0])) == 1


def test_a_dlls_folder(tmp_path):
    folder = tmp_path / "sdk/bin"
    source = """#include <windows.h>
    int acme(char *path) { return (int)GetProcAddress(LoadLibraryA(path), "AcmeCreate")(); }"""
    opener = windows.dll(folder / "acme.dll", source=source)
    windows.dll(folder / "parts/one.dll", source="int AcmeCreate(void) { return 1; }")
    windows.dll(folder / "tools/unrelated.dll")
    files = {"demo/__init__.py": "", "demo/ext.pyd": windows.dll(tmp_path / "ext.pyd", needs=[opener])}
    result, _ = bundled(make_wheel(tmp_path, files, tag="py3-none-win_amd64"), add_path=[folder])
    assert [path for path in added(result) if path.count("/") > 1] == ["demo.libs/parts/one.dll"]


def test_a_dll_that_opens_nothing_gets_no_folder(tmp_path):
    folder = tmp_path / "sdk/bin"
    plain = windows.dll(folder / "acme.dll")
    windows.dll(folder / "plugins/one.dll", needs=[plain])
    files = {"demo/__init__.py": "", "demo/ext.pyd": windows.dll(tmp_path / "ext.pyd", needs=[plain])}
    result, _ = bundled(make_wheel(tmp_path, files, tag="py3-none-win_amd64"), add_path=[folder])
    assert not any("plugins" in path for path in added(result))
