"""A library that checks itself against a file beside it keeps its name, its bytes and that file."""

import sys

import pytest

import felloe
from support import macos, windows
from support.bundling import added, bundled, opening, warnings
from support.commands import run
from support.native import call, library, symbol
from support.rigs import require
from support.sdks import wheel_needing, write
from support.wheels import make_wheel

CHECKING = r"""#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
static int is_intact(void) {
    Dl_info self; char folder[4096], path[9000]; long sum = 0, recorded = -1;
    dladdr((void *)is_intact, &self);
    strcpy(folder, self.dli_fname);
    char *name = strrchr(folder, '/'); *name++ = 0;
    FILE *file = fopen(self.dli_fname, "rb");
    for (int byte; (byte = getc(file)) != EOF;) sum += byte;
    sprintf(path, "%s/FORM", folder, name);
    file = fopen(path, "r");
    return file && fscanf(file, "%ld", &recorded) == 1 && recorded == sum;
}
"""


def checking(path, form=".%s.hmac", *, needs=(), function=None, **options):
    """A library whose function returns 10 plus what those of `needs` do, or -100 if its check fails."""
    declarations = "".join(f"int {symbol(need)}(void);\n" for need in needs)
    total = " + ".join(["10", *(f"{symbol(need)}()" for need in needs)])
    body = f"int {function or symbol(path)}(void) {{ return is_intact() ? {total} : -100; }}"
    library(path, source=CHECKING.replace("FORM", form) + declarations + body, needs=needs, **options)
    write(path.parent / form.replace("%s", path.name), str(sum(path.read_bytes())))
    return path


def refusal(wheel, **options):
    with pytest.raises(felloe.DefectError) as raised:
        bundled(wheel, **options)
    return [each.code for each in raised.value.findings if each.severity == "error"]


@pytest.mark.parametrize("form", ["%s.hmac", "libfips.chk", "%s.sig", "%s.sha256", "fipscheck/%s.hmac"])
def test_each_form_of_checksum_comes_along(tmp_path, form):
    fips = checking(tmp_path / "sdk/libfips.so", form)
    wheel = wheel_needing(tmp_path, fips, rpath=fips.parent)
    result, site = bundled(wheel, strip=True, mangle=["*"], remove=[fips.parent])
    assert call(site / "demo/ext.so") == 11 and warnings(result) == []


@pytest.mark.parametrize("options", [{}, {"runpath": True}], ids=str)
@pytest.mark.parametrize("search", ["none", "RUNPATH", "$ORIGIN"])
def test_its_libraries_are_found_with_no_edit(tmp_path, search, options):
    sdk = tmp_path / "sdk"
    runpath = {"none": None, "RUNPATH": sdk, "$ORIGIN": "$ORIGIN"}[search]
    low = library(sdk / "liblow.so.1", needs=[library(sdk / "liblowest.so.1")])
    crypto = checking(sdk / "libcry.so.3", needs=[low], runpath=runpath)
    ssl = checking(sdk / "libtls.so.3", needs=[crypto], runpath=runpath)
    result, site = bundled(wheel_needing(tmp_path, ssl), add_path=[sdk], remove=[sdk], **options)
    assert call(site / "demo/ext.so") == 23
    assert {code for code, _ in warnings(result)} <= {"search-path-leak"}
    assert any(path.startswith("demo.libs/liblowest-") for path in added(result))
    assert [each for each in felloe.verify_wheels([result.path]).findings if each.severity == "error"] == []


def test_a_checksum_under_the_full_version_takes_the_soname(tmp_path):
    real = checking(tmp_path / "sdk/libfips.so.1.2.3", soname="libfips.so.1")
    (real.parent / "libfips.so.1").symlink_to(real.name)
    _, site = bundled(wheel_needing(tmp_path, real, rpath=real.parent), remove=[real.parent])
    assert call(site / "demo/ext.so") == 11


def test_a_plug_in_gets_its_libraries_from_its_opener(tmp_path):
    sdk = tmp_path / "sdk"
    checking(sdk / "libtoken.so", needs=[library(sdk / "libdb.so")], function="plugin", runpath=sdk)
    opener = library(sdk / "libnet.so", source=opening("net", 'sprintf(name, "%s/libtoken.so", here)'))
    _, site = bundled(wheel_needing(tmp_path, opener, rpath=sdk), remove=[sdk])
    assert call(site / "demo/ext.so") == 12


@pytest.mark.parametrize("place", ["in the wheel", "included"])
def test_what_python_loads_gets_its_libraries_at_import(tmp_path, place):
    sdk = tmp_path / "sdk"
    fips = checking(sdk / "libfips.so", needs=[library(sdk / "libdb.so")], runpath=sdk)
    files = {"demo/__init__.py": "import ctypes\nfips = ctypes.CDLL('libfips.so').fips\n"}
    options = {"include": [fips.name], "add_path": [sdk]}
    if place == "in the wheel":
        files = {f"demo/{name}": sdk / name for name in ("libfips.so", ".libfips.so.hmac")}
        files["demo/__init__.py"] = "import ctypes\nfips = ctypes.CDLL(__path__[0] + '/libfips.so').fips\n"
        options = {"strip": True}
    _, site = bundled(make_wheel(tmp_path, files), remove=[sdk], **options)
    assert run(sys.executable, "-c", "import demo; print(demo.fips())", cwd=site).stdout == "11\n"


def test_a_trees_library_is_left_whole(tmp_path):
    lib = tmp_path / "rocm/lib"
    fips = checking(lib / "libfips.so.1", needs=[library(lib / "libdb.so")], runpath=lib)
    wheel = wheel_needing(tmp_path, fips, rpath=lib)
    _, site = bundled(wheel, sdk=[f"rocm={lib.parent}"], tree=True, remove=[lib])
    assert call(site / "demo/ext.so") == 12


@pytest.mark.parametrize("renamed", ["libfips.so", "libdb.so"])
def test_a_flag_that_breaks_the_check_stops_the_run(tmp_path, renamed):
    sdk = tmp_path / "sdk"
    wheel = wheel_needing(tmp_path, checking(sdk / "libfips.so", needs=[library(sdk / "libdb.so")]))
    assert refusal(wheel, add_path=[sdk], mangle=[renamed]) == ["self-check-broken"]


def test_a_need_by_absolute_path_stops_the_run(tmp_path):
    sdk = tmp_path / "sdk"
    fips = checking(sdk / "libfips.so", needs=[library(sdk / "libdb.so", soname=False)])
    assert refusal(wheel_needing(tmp_path, fips, rpath=sdk)) == ["self-check-broken"]


def test_a_downloads_checksum_changes_nothing(tmp_path):
    plain = library(tmp_path / "sdk/libx.so.1")
    write(tmp_path / "sdk/libx.so.1.sha256", "0")
    (path,) = added(bundled(wheel_needing(tmp_path, plain, rpath=plain.parent))[0])
    assert path.startswith("demo.libs/libx-")


@pytest.mark.parametrize("module", ["demo/core.pyd", "core.pyd"])
def test_a_dll_keeps_its_checksum_and_its_imports(tmp_path, module):
    token = windows.dll(tmp_path / "sdk/token.dll", needs=[windows.dll(tmp_path / "sdk/db.dll")])
    write(tmp_path / "sdk/Token.CHK", "sum")
    files = {"demo/__init__.py": "", module: windows.dll(tmp_path / "core.pyd", needs=[token])}
    _, site = bundled(make_wheel(tmp_path, files, tag=windows.TAG), add_path=[token.parent])
    (copy,) = site.rglob("token.dll")
    assert copy.read_bytes() == token.read_bytes()
    assert (copy.parent / "token.chk").exists() and (copy.parent / "db.dll").exists()


def test_a_dylib_is_kept_unless_its_libraries_must_be_renamed(tmp_path):
    def wheel_with(*needs):
        token = macos.dylib(tmp_path / "sdk/libtoken.dylib", needs=needs)
        write(tmp_path / "sdk/libtoken.chk", "sum")
        files = {"demo/__init__.py": "", "demo/_C.so": macos.extension(tmp_path / "_C.so", token)}
        return make_wheel(tmp_path, files, tag=macos.TAG)

    _, site = bundled(wheel_with())
    for name in ("libtoken.dylib", "libtoken.chk"):
        assert (site / "demo/.dylibs" / name).read_bytes() == (tmp_path / "sdk" / name).read_bytes()
    assert refusal(wheel_with(macos.dylib(tmp_path / "sdk/libdb.dylib"))) == ["self-check-broken"]


# NSS goes into FIPS mode when its usual module is deleted.
NSS_USER = """
int NSS_InitReadWrite(const char *), SECMOD_DeleteInternalModule(const char *), PK11_IsFIPS(void);
int ext(void) {
    if (NSS_InitReadWrite("sql:.")) return -1;
    SECMOD_DeleteInternalModule("NSS Internal PKCS #11 Module");
    return PK11_IsFIPS();
}"""


@pytest.mark.slow
def test_the_systems_nss_goes_into_fips_mode(tmp_path):
    folder = "/usr/lib/x86_64-linux-gnu"
    require(f"{folder}/libnss3.so", f"{folder}/libsoftokn3.chk")
    extension = library(tmp_path / "ext.so", source=NSS_USER, needs=[f"{folder}/libnss3.so"])
    result, site = bundled(make_wheel(tmp_path, {"demo/ext.so": extension}), strip=True)
    assert "library-off-path" not in [each.code for each in felloe.verify_wheels([result.path]).findings]
    assert call(site / "demo/ext.so", cwd=tmp_path) == 1
    (site / "demo.libs/libsoftokn3.chk").unlink()
    assert call(site / "demo/ext.so", cwd=site) == 0
