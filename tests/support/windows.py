"""Building Windows binaries with MinGW, and running real Windows CPython under Wine."""

import os
import struct
import subprocess

from filelock import FileLock

from support.commands import run
from support.conda import create_environment
from support.native import compile_c, symbol
from support.rigs import CACHE, require

MINGW = "x86_64-w64-mingw32-gcc"
TAG = "cp311-cp311-win_amd64"
PYTHON = CACHE / "windows-python"
_WINE = {"WINEPREFIX": CACHE / "wine", "WINEDEBUG": "-all", "KMP_AFFINITY": "disabled"}


def windows_python():
    require("wine")
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / "wine.lock"):
        if not (CACHE / "wine.ready").exists():
            create_environment(PYTHON, "python=3.11", platform="win-64")
            # Python's own installer brings no C++ runtime, and the tests must not be helped by one.
            (PYTHON / "msvc").mkdir()
            for dll in PYTHON.glob("msvcp*.dll"):
                dll.rename(PYTHON / "msvc" / dll.name)
            run("wine", "wineboot", "-i", env=_WINE)
            (CACHE / "wine.ready").touch()
    return PYTHON / "python.exe"


def _keep_wine_running():
    """Start a server that outlives its last program by a minute. Otherwise each call boots Wine, for 4 s."""
    environment = os.environ | {name: str(value) for name, value in _WINE.items()}
    # Wine's services would hold a pipe open until they end.
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with FileLock(CACHE / "wine.lock"):
        server = subprocess.run([require("wineserver"), "-p60"], env=environment, cwd=CACHE, **quiet)
        was_not_running = server.returncode == 0
        if was_not_running:
            subprocess.run(["wine", "cmd", "/c", "exit"], env=environment, cwd=CACHE, check=True, **quiet)


def wine_python(*words, path=(), env=None, **options):
    python = windows_python()
    _keep_wine_running()
    variables = _WINE | {"PYTHONPATH": ";".join(map(os.fspath, path))} | (env or {})
    return run("wine", python, *words, env=variables, timeout=600, **options)


def dll(path, *, needs=(), value=1, source=None, flags=()):
    """x.dll exports x(), which returns `value` plus what the functions of `needs` return."""
    if source is None:
        declarations = "".join(f"int {symbol(need).lower()}(void);\n" for need in needs)
        calls = "".join(f" + {symbol(need).lower()}()" for need in needs)
        source = f"{declarations}int {symbol(path).lower()}(void) {{ return {value}{calls}; }}\n"
    return compile_c(path, source, "-shared", "-s", *needs, *flags, cc=MINGW)


def opener_source(function, opened):
    return f"""#include <windows.h>
    int {function}(void) {{
        HMODULE handle = LoadLibraryA("{opened}");
        return handle ? ((int (*)(void))GetProcAddress(handle, "{symbol(opened)}"))() : -1;
    }}"""


def extension(path, *link, function=None, source=None):
    """The module _C, whose call() returns what `function`, by default the first DLL's, does."""
    windows_python()
    function = function or symbol(link[0]).lower()
    source = (
        source
        or f"""#include <Python.h>
    int {function}(void);
    static PyObject *call(PyObject *self, PyObject *unused) {{ return PyLong_FromLong({function}()); }}
    static PyMethodDef methods[] = {{{{"call", call, METH_NOARGS}}, {{0}}}};
    static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "_C", 0, -1, methods}};
    PyMODINIT_FUNC PyInit__C(void) {{ return PyModule_Create(&module); }}"""
    )
    return dll(
        path, source=source, flags=["-DMS_WIN64", f"-I{PYTHON}/include", *link, PYTHON / "python311.dll"]
    )


def delay_library(library):
    """An import library through which `library` is loaded at its first call, as MSVC's /DELAYLOAD does."""
    definition = library.with_suffix(".def")
    definition.write_text(f"LIBRARY {library.name}\nEXPORTS\n{symbol(library)}\n")
    run(require("llvm-dlltool"), "-m", "i386:x86-64", "-d", definition, "-l", library.with_suffix(".lib"))
    return library.with_suffix(".lib")


def with_linker_version(path, major, minor):
    data = bytearray(path.read_bytes())
    struct.pack_into("BB", data, int.from_bytes(data[0x3C:0x40], "little") + 26, major, minor)
    path.write_bytes(data)
    return path
