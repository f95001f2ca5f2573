"""Builds inputs/binaries, which is committed because every compiler gives other bytes.

Run it only to add a binary: `python tests/released/build_inputs.py`. Existing ones are left alone.
None has start-up files or a static library linked in, so each holds only the code below.
"""

import os
import subprocess
from pathlib import Path

GCC = "gcc"
ARM = "aarch64-linux-gnu-gcc"
MINGW = "x86_64-w64-mingw32-gcc"


def build(name, source, *flags, cc=GCC):
    if Path(name).exists():
        return
    if cc == MINGW:
        common = ["-Wl,--entry=0,--no-insert-timestamp"]
    else:
        common = ["-fPIC", "-Wl,--no-as-needed,--allow-shlib-undefined,-z,noseparate-code"]
    command = [cc, "-Os", "-s", "-nostdlib", "-fno-ident", *common, "-o", name, "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=source, text=True, check=True)


def adding(function, *called):
    """The source of a function that returns 1 plus what the `called` ones return."""
    declarations = "".join(f"int {name}(void);\n" for name in called)
    calls = "".join(f" + {name}()" for name in called)
    return f"{declarations}int {function}(void) {{ return 1{calls}; }}\n"


def library(soname, source, *flags, cc=GCC):
    build(soname, source, "-shared", f"-Wl,-soname,{soname}", *flags, cc=cc)


def build_linux():
    library("libbase.so.1", adding("base"), "-Wl,--default-symver")
    library("libutil9.so.2", adding("util", "base"), "libbase.so.1", "-Wl,-rpath,/opt/build/lib")
    library("libplugin.so", adding("plugin"), "-Wl,-z,execstack")
    build("plain.so", adding("ext", "util"), "-shared", "libutil9.so.2", "-Wl,-rpath,/opt/build/lib:$ORIGIN")
    start = """void exit(int); int util(void);
    __attribute__((force_align_arg_pointer)) void _start(void) { exit(util()); }"""
    build("tool", start, "-pie", "libutil9.so.2", "-lc")

    library("libacme_compiler.so.3", adding("compiler"))
    library("libacme_driver.so.1", adding("driver"))
    opener = """void *dlopen(const char *, int); int base(void);
    int acme(void) { return base() + !!dlopen("libacme_compiler.so.3", 2); }"""
    library("libacme.so.3", opener, "libbase.so.1", "-lc")
    build("acme.so", adding("ext", "acme"), "-shared", "libacme.so.3", "-Wl,-rpath,/opt/acme/lib")

    library("libarm.so.1", adding("arm"), cc=ARM)
    build("arm.so", adding("ext", "arm"), "-shared", "libarm.so.1", cc=ARM)


def build_windows():
    build("base.dll", adding("base"), "-shared", cc=MINGW)
    build("util.dll", adding("util", "base"), "-shared", "base.dll", cc=MINGW)
    build("plain.pyd", adding("ext", "util"), "-shared", "util.dll", cc=MINGW)
    build("acme_compiler.dll", adding("compiler"), "-shared", cc=MINGW)
    opener = (
        'void *LoadLibraryA(const char *); int acme(void) { return !!LoadLibraryA("acme_compiler.dll"); }'
    )
    build("acme.dll", opener, "-shared", "-lkernel32", cc=MINGW)
    build("acme.pyd", adding("ext", "acme"), "-shared", "acme.dll", cc=MINGW)


if __name__ == "__main__":
    folder = Path(__file__).parent / "inputs/binaries"
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    build_linux()
    build_windows()
