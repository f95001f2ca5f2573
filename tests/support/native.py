"""Compiling small libraries and programs, and asking real tools about them."""

import re
import sys
from pathlib import Path

from support.commands import run
from support.rigs import require


def compile_c(output, source, *flags, cc="gcc"):
    output = Path(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    file = output.with_name(f".{output.name}.c")
    file.write_text(source)
    linkers = [f"ld.{flag.partition('=')[2]}" for flag in map(str, flags) if flag.startswith("-fuse-ld=")]
    run(require(cc, *linkers), file, "-o", output, *flags)
    file.unlink()
    return output


def symbol(path):
    """libfoo.so.1 exports foo()."""
    return re.sub(r"\W", "_", Path(path).name.removeprefix("lib").partition(".")[0])


def library(
    path, *, needs=(), value=1, source=None, soname=True, rpath=None, runpath=None, flags=(), cc="gcc"
):
    """A library whose one function returns `value` plus what the functions of `needs` return."""
    if source is None:
        declarations = "".join(f"int {symbol(need)}(void);\n" for need in needs)
        calls = "".join(f" + {symbol(need)}()" for need in needs)
        source = f"{declarations}int {symbol(path)}(void) {{ return {value}{calls}; }}\n"
    flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", *needs, *flags]
    if soname:
        flags.append(f"-Wl,-soname,{Path(path).name if soname is True else soname}")
    if rpath is not None:
        flags += ["-Wl,--disable-new-dtags", "-Xlinker", f"-rpath={rpath}"]
    if runpath is not None:
        flags += ["-Wl,--enable-new-dtags", "-Xlinker", f"-rpath={runpath}"]
    return compile_c(path, source, *flags, cc=cc)


def opener_source(function, opened):
    """A function that opens a library by name and returns what that one's function does, or -1."""
    return f"""#include <dlfcn.h>
    int {function}(void) {{
        void *handle = dlopen("{opened}", RTLD_NOW);
        return handle ? ((int (*)(void))dlsym(handle, "{symbol(opened)}"))() : -1;
    }}"""


def program(path, *, needs=(), flags=(), cc="gcc"):
    """A program that prints the sum of what the functions of `needs` return."""
    declarations = "".join(f"int {symbol(need)}(void);\n" for need in needs)
    total = " + ".join(["0", *(f"{symbol(need)}()" for need in needs)])
    main = f'int main(void) {{ printf("%d\\n", {total} + bss[9]); }}'
    source = f"#include <stdio.h>\n{declarations}char bss[70000];\n{main}"
    return compile_c(path, source, *needs, "-Wl,--allow-shlib-undefined", *flags, cc=cc)


def call(path, function=None, **options):
    """Load a library in a new process, with the real loader, and call its function."""
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1])[sys.argv[2]]())"
    return int(run(sys.executable, "-S", "-c", code, path, function or symbol(path), **options).stdout)


def dynamic(path):
    """What readelf shows: lists under NEEDED, SONAME, RPATH and RUNPATH. It must have no complaint."""
    outcome = run(require("readelf"), "-W", "-d", "-l", "-S", "-V", "-n", path)
    assert outcome.stderr == ""
    found = {"NEEDED": [], "SONAME": [], "RPATH": [], "RUNPATH": []}
    for tag, value in re.findall(r"\((NEEDED|SONAME|RPATH|RUNPATH)\).*?\[(.*)\]", outcome.stdout):
        found[tag].append(value)
    return found
