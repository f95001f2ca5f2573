"""cibuildwheel's default repair commands, with felloe in each peer's place, beside the peer itself.

The module is compiled here, against conda-forge's libtiff and the half-dozen libraries that it needs.
"""

import os
import re
import shlex
import sysconfig
import tomllib
import zipfile

import pytest
from filelock import FileLock

from support import macos, windows
from support.commands import felloe, run
from support.conda import create_environment
from support.native import library
from support.rigs import CACHE, published_wheel
from support.wheels import make_wheel, names, unpack

pytestmark = pytest.mark.full

SOURCE = """#include <Python.h>
const char *TIFFGetVersion(void);
static PyObject *version(PyObject *self, PyObject *unused) { return PyUnicode_FromString(TIFFGetVersion()); }
static PyMethodDef methods[] = {{"version", version, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", 0, -1, methods};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"""
INIT = "from ._C import *\n"
PROGRAM = "import demo; print(demo.version())"


def libtiff(platform):
    prefix = (CACHE / f"libtiff-{platform}").resolve()
    with FileLock(f"{prefix}.lock"):
        if not list(prefix.glob("conda-meta/libtiff-*")):
            create_environment(prefix, "libtiff", platform=platform)
    return prefix


def default_command(system):
    with zipfile.ZipFile(published_wheel("cibuildwheel==4.4.0")) as archive:
        defaults = tomllib.loads(archive.read("cibuildwheel/resources/defaults.toml").decode())
    return defaults["tool"]["cibuildwheel"][system]["repair-wheel-command"]


def repair_with_both(system, wheel, env):
    """Return felloe's wheel and the peer's."""
    results = []
    for is_ours in (True, False):
        folder = wheel.parent / ("felloe" if is_ours else "peer")
        line = default_command(system).format(dest_dir=folder, wheel=wheel, delocate_archs="arm64")
        peer, *words = shlex.split(line)
        run("felloe" if is_ours else peer, *words, env=env)
        results += folder.glob("*.whl")
    return results


def libraries(wheel):
    """The bundled libraries, without the hashes and versions in which the tools' names differ."""
    bundled = [name for name in names(wheel) if re.search(r"\.(dy)?libs/[^/]*\.(so|dll|dylib)", name)]
    return {re.sub(r"(-[0-9a-f]{8,})?\..*", "", name.rpartition("/")[2].lower()) for name in bundled}


def size_without_licences(wheel):
    """felloe adds the licences of what it bundles, which the peers leave out."""
    with zipfile.ZipFile(wheel) as archive:
        licences = [member for member in archive.infolist() if ".dist-info/licenses/" in member.filename]
    # A member takes its data, and a local and a central header that each hold its name.
    taken = sum(member.compress_size + 30 + 46 + 2 * len(member.filename) for member in licences)
    return wheel.stat().st_size - taken


def assert_alike(ours, theirs):
    our_size, their_size = size_without_licences(ours), size_without_licences(theirs)
    print(f"{ours.name}: {our_size} bytes without licences, and the peer's {their_size}")
    assert ours.name == theirs.name
    assert libraries(ours) == libraries(theirs) and len(libraries(ours)) > 4
    assert our_size <= 1.02 * their_size


def test_linux(tmp_path):
    folder = libtiff("linux-64") / "lib"
    include = f"-I{sysconfig.get_path('include')}"
    module = library(
        tmp_path / "_C.so", source=SOURCE, soname=False, needs=[folder / "libtiff.so"], flags=[include]
    )
    wheel = make_wheel(tmp_path, {"demo/__init__.py": INIT, "demo/_C.so": module})
    ours, theirs = repair_with_both("linux", wheel, {"AUDITWHEEL_LD_LIBRARY_PATH": folder})
    assert_alike(ours, theirs)
    assert "LIBTIFF, Version 4." in felloe("verify", ours, "--run", PROGRAM).stdout


def test_windows(tmp_path):
    prefix = libtiff("win-64")
    folder = prefix / "Library/bin"
    module = windows.extension(tmp_path / "_C.pyd", folder / "tiff.dll", source=SOURCE)
    wheel = make_wheel(tmp_path, {"demo/__init__.py": INIT, "demo/_C.pyd": module}, tag=windows.TAG)
    path = os.pathsep.join([os.environ["PATH"], str(folder), str(prefix)])
    ours, theirs = repair_with_both("windows", wheel, {"PATH": path})
    assert_alike(ours, theirs)
    site = unpack(ours, tmp_path / "site")
    assert "LIBTIFF, Version 4." in windows.wine_python("-c", PROGRAM, path=[site]).stdout


def test_macos(tmp_path):
    folder = macos.conda_libraries()
    source = "const char *TIFFGetVersion(void); const char *version(void) { return TIFFGetVersion(); }\n"
    module = macos.extension(tmp_path / "_C.so", folder / "libtiff.dylib", rpaths=[folder], source=source)
    files = {"demo/__init__.py": INIT, "demo/_C.so": module}
    wheel = make_wheel(tmp_path, files, tag="cp311-cp311-macosx_11_0_arm64")
    path = os.pathsep.join([str(macos.cctools()), os.environ["PATH"]])
    ours, theirs = repair_with_both("macos", wheel, {"PATH": path})
    assert_alike(ours, theirs)
    macos.assert_loadable(unpack(ours, tmp_path / "site"))
