"""Seeded edits within one process: `python jit_edits.py WAY SEED`, in a folder that has a stand-in torch.

Each part of the answer comes from another kind of definition. A load must give what the files now say,
unless the shared library is no longer the one that the process holds, and then it must be refused.
"""

import ctypes
import importlib
import os
import random
import subprocess
import sys
from pathlib import Path

import felloe
from felloe import jit

PARTS = ("function", "table", "inline_static", "per_thread", "source", "archive", "shared", "inner")
HEADER = """
__attribute__((noipa)) int function() {{ return {function}; }}
int table[] = {{{table}}};
inline int& kept() {{ static int n = {inline_static}; return n; }}
thread_local int per_thread = {per_thread};
"""
# Compiled without felloe's flags, so that GCC makes the static a "unique" symbol.
ARCHIVE = "inline int& once() {{ static int n = {archive}; return n; }}\nint archived() {{ return once(); }}"
SOURCE = """// cppimport
#include "parts.h"
int archived();
extern "C" int shared();
extern "C" int answer() {{
    int sum = 0;
    for (int part : (int[]){{function(), table[0], kept(), per_thread, {source}, archived()}})
        sum = sum * 10 + part;
    return sum * 100 + shared();
}}
"""
AS_MODULE = """
extern "C" {
void* PyModule_Create2(void*, int);
int PyModule_AddIntConstant(void*, const char*, long);
}
static struct { long count; void *type, *init, *index, *copy; const char* name; void* rest[7]; } definition =
    {1, 0, 0, 0, 0, "op"};
extern "C" void* PyInit_op() {
    void* module = PyModule_Create2(&definition, 3);
    PyModule_AddIntConstant(module, "value", answer());
    return module;
}
"""
AS_PROGRAM = 'extern "C" int printf(const char*, ...);\nint main() { printf("%d", answer()); }\n'
HERE = os.getcwd()
LINK = [f"-L{HERE}", "-larchived", "-lshared", f"-Wl,-rpath,{HERE}"]
AS_BLOCK = f"/*<% cfg['extra_link_args'] = {LINK!r} %>*/\n"


def load(**options):
    return jit.load("op", ["op.cpp"], extra_ldflags=LINK, **options)


def load_inline(**options):
    text = Path("op.cpp").read_text()
    return jit.load_inline(
        "op", text, extra_ldflags=LINK, extra_include_paths=[HERE], no_implicit_headers=True, **options
    )


def output_of(program):
    return int(subprocess.check_output([program]))


def imported_again():
    jit.install_import_hook()
    sys.modules.pop("op", None)
    return importlib.import_module("op").value


def reloaded():
    jit.install_import_hook()
    module = importlib.import_module("op")
    importlib.reload(module)
    return module.value


def global_module():
    sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
    return jit.load_module("op.cpp").value


LIBRARY = {"is_python_module": False}
PROGRAM = {"is_python_module": False, "is_standalone": True}
WAYS = {
    "load_lib": lambda: jit.load_lib("op.cpp").answer(),
    "load_lib, global": lambda: jit.load_lib("op.cpp", mode=ctypes.RTLD_GLOBAL).answer(),
    "load_folder": lambda: jit.load_folder(".")["op.cpp"].answer(),
    "load_module": lambda: jit.load_module("op.cpp").value,
    "load_module, global": global_module,
    "imp": lambda: jit.imp("op").value,
    "import": imported_again,
    "reload": reloaded,
    "load": lambda: load().value,
    "load, folder": lambda: load(build_directory="build").value,
    "load, library": lambda: ctypes.CDLL(load(**LIBRARY)).answer(),
    "load, library, folder": lambda: ctypes.CDLL(load(**LIBRARY, build_directory="build")).answer(),
    "load, made global": lambda: ctypes.CDLL(load(**LIBRARY), ctypes.RTLD_GLOBAL).answer(),
    "load, program": lambda: output_of(load(**PROGRAM)),
    "load, program, folder": lambda: output_of(load(**PROGRAM, build_directory="build")),
    "load_inline": lambda: load_inline().value,
    "load_inline, library, folder": lambda: ctypes.CDLL(load_inline(**LIBRARY, build_directory="b")).answer(),
}


def compile_text(text, *words):
    subprocess.run(["g++", "-fPIC", *words, "-xc++", "-"], input=text, text=True, check=True)


def write(way, values, changed):
    ending = AS_PROGRAM if "program" in way else AS_MODULE
    Path("op.cpp").write_text(SOURCE.format(**values) + ending + AS_BLOCK)
    Path("parts.h").write_text(HEADER.format(**values))
    if "archive" in changed:
        compile_text(ARCHIVE.format(**values), "-c", "-o", "archived.o")
        subprocess.run(["ar", "rcsD", "libarchived.a", "archived.o"], check=True)
    if "inner" in changed:
        compile_text(f"int inner() {{ return {values['inner']}; }}", "-shared", "-o", "libinner.so")
    if "shared" in changed:
        text = f'int inner(); extern "C" int shared() {{ return {values["shared"]} * 10 + inner(); }}'
        needs = "-Wl,--no-as-needed", "-L.", "-linner", f"-Wl,-rpath,{HERE}"
        compile_text(text, "-shared", "-o", "libshared.so", *needs)


def main(way, seed):
    chance = random.Random(seed)
    history = [dict.fromkeys(PARTS, 1)]
    edits = [*PARTS, "undo", "undo"]
    chance.shuffle(edits)

    def go_to(values, changed):
        write(way, values, changed)
        is_held = "program" in way or values["shared"] == values["inner"] == 1
        try:
            answer = WAYS[way]()
        except felloe.Error as error:
            assert not is_held and "old code" in error.message, error
            return False
        assert answer == int("".join(str(values[part]) for part in PARTS)), (answer, values)
        return True

    go_to(history[0], PARTS)
    for edit in edits:
        now = history[-1]
        values = chance.choice(history) if edit == "undo" else now | {edit: chance.randrange(2, 10)}
        changed = [part for part in PARTS if values[part] != now[part]]
        if go_to(values, changed):
            history.append(values)
        else:
            assert go_to(now, changed)
    print(len(history))


if __name__ == "__main__":
    sys.path[:0] = [HERE, f"{HERE}/site"]
    main(sys.argv[1], int(sys.argv[2]))
