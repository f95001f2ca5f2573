"""Python's ABI, and headers for which the loader refuses a file."""

import pytest

from support import windows
from support.native import compile_c, library, program
from support.verifying import MINOR, SUFFIX, TAG, extension, import_error, load_error, verdicts, verified
from support.wheels import make_wheel, unpack


def named(minor, rest="x86_64-linux-gnu"):
    return f"_e.cpython-3{minor}-{rest}.so"


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return extension(tmp_path_factory.mktemp("module") / "_e.so")


@pytest.mark.parametrize(
    ("name", "imports"),
    [
        (named(MINOR), True),
        ("_e.abi3.so", True),
        ("_e.so", True),
        (named(MINOR + 1), False),
        (named(f"{MINOR}t"), False),
        (named(MINOR, "aarch64-linux-gnu"), False),
        (named(MINOR, "darwin"), False),
        (f"_e.pypy3{MINOR}-pp73-x86_64-linux-gnu.so", False),
    ],
)
def test_a_module_has_a_name_that_the_wheels_python_looks_for(tmp_path, module, name, imports):
    wheel = make_wheel(tmp_path, {f"demo/{name}": module}, tag=TAG)
    assert (import_error(unpack(wheel, tmp_path / "site"), "demo._e") == "") == imports
    assert verdicts(wheel) == ([] if imports else [("error", "wrong-python")])


@pytest.mark.parametrize(
    ("names", "tag", "expected"),
    [
        ([named(10)], "cp310-abi3-linux_x86_64", "error"),
        (["_e.abi3.so"], "cp313-cp313t-linux_x86_64", "error"),
        ([named(12, "x86_64-linux-musl")], "cp312-cp312-manylinux_2_34_x86_64", "error"),
        ([named(11)], "py3-none-linux_x86_64", "warning"),
        ([named(10), "_e.py"], "cp311-cp311-linux_x86_64", "warning"),
        ([named(10), named(11)], "cp311-cp311-linux_x86_64", None),
        ([f"py310/{named(10)}", f"py311/{named(11)}"], "cp310.cp311-none-linux_x86_64", None),
        ([named("13t")], "cp313-cp313t-linux_x86_64", None),
    ],
)
def test_names_against_other_tags(tmp_path, module, names, tag, expected):
    files = {f"demo/{name}": "" if name.endswith(".py") else module for name in names}
    assert verdicts(make_wheel(tmp_path, files, tag=tag)) == (
        [(expected, "wrong-python")] if expected else []
    )


def test_requires_python_narrows_the_tags(tmp_path, module):
    metadata = "Name: demo\nVersion: 1.0\nRequires-Python: ==3.11.*\n"
    assert verified(make_wheel(tmp_path, {f"demo/{named(11)}": module, "METADATA": metadata})) == []


def test_a_module_exports_its_init_function(tmp_path, module):
    wheel = make_wheel(tmp_path, {f"demo/_renamed{SUFFIX}": module}, tag=TAG)
    assert "PyInit__renamed" in import_error(unpack(wheel, tmp_path / "site"), "demo._renamed")
    (found,) = verified(wheel)
    assert found.code == "module-init-missing" and "PyInit__renamed" in found.message
    assert found.message.endswith("it has PyInit__e")

    other_script = extension(tmp_path / "e.so", name="x", declare="void *PyInitU_caf_dma(void) { return 0; }")
    assert verified(make_wheel(tmp_path, {f"demo/café{SUFFIX}": other_script}, tag=TAG)) == []


@pytest.mark.parametrize(
    ("name", "code", "is_fault"),
    [
        ("_C.abi3.so", "", True),
        ("_C.abi3.so", "import torch\ntorch.ops.load_library(path)\n", False),
        ("_C.abi3.so", "import torch\nfrom . import _C\ntorch.ops.load_library(path)\n", True),
        ("_C.so", "from torch import _C\nimport torch._C\n", False),
        ("_C.so", "from demo._C import f\n", True),
    ],
)
def test_a_library_that_is_only_named_like_a_module_needs_none(tmp_path, name, code, is_fault):
    files = {f"demo/{name}": library(tmp_path / "ops.so"), "demo/__init__.py": code}
    assert verdicts(make_wheel(tmp_path, files, tag=TAG)) == [("error", "module-init-missing")] * is_fault


def test_an_abi3_wheel_keeps_to_the_stable_abi_of_its_oldest_python(tmp_path):
    def faults(symbol, tag):
        built = extension(tmp_path / "_e.abi3.so", declare=f"void {symbol}(void);", call=f"{symbol}()")
        found = verified(make_wheel(tmp_path, {"demo/_e.abi3.so": built}, tag=f"{tag}-linux_x86_64"))
        return [(each.severity, each.code, each.message.splitlines()[1].strip()) for each in found]

    assert faults("_PyLong_Sign", "cp39-abi3") == [
        ("error", "abi3-violation", "_PyLong_Sign (not in the stable ABI)")
    ]
    assert faults("PyType_GetName", "cp39-abi3") == [
        ("error", "abi3-violation", "PyType_GetName (stable from 3.11)")
    ]
    assert faults("PyType_GetName", "cp311-abi3") == faults("_PyLong_Sign", "cp311-cp311") == []


def test_a_windows_module_links_to_the_dll_of_its_python(tmp_path):
    def judged(python_dll, tag):
        python = windows.dll(tmp_path / python_dll, source="int PyLong_FromLong(void) { return 1; }")
        source = "int PyLong_FromLong(void); int PyInit__e(void) { return PyLong_FromLong(); }"
        built = windows.dll(tmp_path / "_e.pyd", source=source, flags=[python])
        return verdicts(make_wheel(tmp_path, {"demo/_e.pyd": built}, tag=f"{tag}-win_amd64"))

    assert judged("python311.dll", "cp311-cp311") == judged("python3.dll", "cp39-abi3") == []
    assert judged("python312.dll", "cp311-cp311") == [("error", "wrong-python")]
    assert judged("python39.dll", "cp39-abi3") == [("error", "wrong-python")]


def patched(path, offset, value):
    data = bytearray(path.read_bytes())
    data[offset] = value
    path.write_bytes(data)
    return path


def with_tls(path, size):
    declare = f'__attribute__((tls_model("initial-exec"))) static __thread volatile char state[{size}];'
    return extension(path, declare=declare, call="state[1]++")


REFUSED = {
    "nodlopen": lambda path: extension(path, flags=["-Wl,-z,nodlopen"]),
    "ident version": lambda path: patched(extension(path), 6, 2),
    "another system's ABI": lambda path: patched(extension(path), 7, 9),
    "ABI version": lambda path: patched(extension(path), 8, 1),
    "padding": lambda path: patched(extension(path), 12, 1),
    "file version": lambda path: patched(extension(path), 20, 0),
    "another machine": lambda path: patched(extension(path), 18, 183),
    "a program": program,
    "an object file": lambda path: compile_c(path, "int x;", "-c"),
    "static TLS": lambda path: with_tls(path, 4096),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_the_loader_refuses_is_an_error(tmp_path, case):
    built = REFUSED[case](tmp_path / f"_e{SUFFIX}")
    assert load_error(built)
    files = {f"demo/_e{SUFFIX}": built, "demo/libsound.so": library(tmp_path / "libsound.so")}
    (found,) = verified(make_wheel(tmp_path, files, tag=TAG))
    assert found.severity == "error" and found.code in ("load-refused", "wrong-architecture")


def test_a_little_static_tls_is_sound(tmp_path):
    built = with_tls(tmp_path / "_e.so", 64)
    assert load_error(built) == "" and verified(make_wheel(tmp_path, {"demo/_e.so": built})) == []


def test_a_program_is_no_library(tmp_path):
    user = library(
        tmp_path / "ext.so", needs=[library(tmp_path / "libx.so")], source="int e;", runpath="$ORIGIN"
    )
    files = {"demo/ext.so": user, "demo/libx.so": program(tmp_path / "libx.so")}
    assert "executable" in load_error(user)
    assert verdicts(make_wheel(tmp_path, files)) == [("error", "load-refused")]


@pytest.mark.parametrize(
    ("field", "change", "expected"),
    [
        (22, lambda value: value & ~2, "not marked as an executable image"),
        (24 + 70, lambda value: value | 0x80, "is not signed"),
        (24 + 56 + 1, lambda value: 0x10, "beyond the size"),
    ],
)
def test_what_windows_refuses(tmp_path, field, change, expected):
    built = windows.dll(tmp_path / "x.dll")
    offset = int.from_bytes(built.read_bytes()[0x3C:0x40], "little") + field
    patched(built, offset, change(built.read_bytes()[offset]))
    (found,) = verified(make_wheel(tmp_path, {"demo/x.dll": built}, tag=windows.TAG))
    assert found.code == "load-refused" and expected in found.message


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"demo-1.0.data/scripts/tool": "#!python\n"}, None),
        ({"demo-1.0.data/scripts/tool": "#!/usr/bin/env bash\n"}, None),
        ({"demo-1.0.data/scripts/tool": "#!/home/ci/venv/bin/python\n"}, "/home/ci/venv/bin/python"),
        ({"demo-1.0.data/data/bin/tool": "#!/bin/sh\r\n"}, "carriage return"),
        ({"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = demo.cli:main\n"}, None),
        ({"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = demo.main:main\n"}, "demo.main"),
        ({"demo-1.0.dist-info/entry_points.txt": "tool = demo.cli:main\n"}, "cannot read"),
    ],
)
def test_a_command_that_cannot_start(tmp_path, files, expected):
    found = verified(make_wheel(tmp_path, {"demo/__init__.py": "", "demo/cli.py": "", **files}))
    assert [(each.code, expected in each.message) for each in found] == [("command-broken", True)] * bool(
        expected
    )


@pytest.mark.parametrize("place", ["scripts", "data/bin"])
def test_a_command_is_judged_where_it_is_installed(tmp_path, place):
    x = library(tmp_path / "libx.so")
    climb = "/.." * (place.count("/") + 2)
    files = {
        "demo.libs/libx.so": x,
        "demo/_e.so": library(tmp_path / "_e.so", needs=[x], runpath="$ORIGIN/../demo.libs"),
        f"demo-1.0.data/{place}/tool": program(
            tmp_path / "tool", needs=[x], flags=[f"-Wl,-rpath,$ORIGIN{climb}/demo.libs"]
        ),
    }
    assert verdicts(make_wheel(tmp_path, files)) == [("error", "library-off-path")]


def test_binaries_that_cannot_be_read_are_not_passed_in_silence(tmp_path):
    files = {"demo/_e.cpython-312-wasm32-emscripten.so": b"\0asm\1\0\0\0"}
    assert verdicts(make_wheel(tmp_path, files, tag="cp312-cp312-pyodide_2024_0_wasm32")) == [
        ("warning", "not-checked")
    ]
    files = {"demo/libx.so": library(tmp_path / "libx.so")}
    assert verdicts(make_wheel(tmp_path, files, tag="py3-none-android_24_x86_64")) == [
        ("warning", "not-checked")
    ]
