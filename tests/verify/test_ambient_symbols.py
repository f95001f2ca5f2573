"""What the interpreter and the system are taken to define, they really do."""

import ctypes
import sys

import pytest

import felloe
from felloe.platforms import Python
from felloe.verify.python_symbols import exporters_of
from support import macos
from support.commands import run
from support.environments import Venv
from support.native import library
from support.verifying import MINOR, SUFFIX, TAG, extension, import_error, verdicts, verified
from support.wheels import make_wheel, unpack


def calling(tmp_path, symbol, name=f"ext{SUFFIX}", **options):
    call = f"static void *volatile kept; kept = {symbol}"
    return extension(
        tmp_path / name,
        declare=f"int {symbol}();",
        call=call,
        flags=["-w", *options.pop("flags", [])],
        **options,
    )


def wheel_of(tmp_path, module, **options):
    return make_wheel(tmp_path, {f"demo/{module.name}": module, "demo/__init__.py": ""}, **options)


@pytest.mark.parametrize(
    "symbol",
    [
        "PyLong_AsInt",
        "PyType_GetName",
        "PyParser_ASTFromString",
        "_Py_DecRefShared",
        "PyInt_FromLong",
        "PyArray_API",
    ],
)
def test_the_verdict_on_a_wheel_is_this_pythons(tmp_path, symbol):
    wheel = wheel_of(tmp_path, calling(tmp_path, symbol), tag=TAG)
    error = import_error(unpack(wheel, tmp_path / "site"), "demo.ext")
    assert verdicts(wheel) == ([("error", "symbol-missing")] if error else [])


def test_the_table_has_what_this_python_exports():
    this = Python("cp", MINOR, "t" in sys.abiflags)
    for name in (
        "PyLong_AsInt",
        "PyCode_New",
        "PyUnicode_AsUnicode",
        "_PyObject_New",
        "Py_NewRef",
        "Py_IsNone",
    ):
        assert (this in exporters_of(name)) == hasattr(ctypes.pythonapi, name)


@pytest.mark.parametrize(
    ("name", "tag", "python", "severity"),
    [
        ("ext.cpython-312-x86_64-linux-gnu.so", "cp312-cp312", "", "error"),
        ("ext.cpython-313-x86_64-linux-gnu.so", "cp313-cp313", "", None),
        ("ext.cpython-399-x86_64-linux-gnu.so", "cp399-cp399", "", None),
        ("libhelper.so", "cp312-cp312", "", "error"),
        ("ext.so", "py3-none", "", "warning"),
        ("ext.so", "py3-none", "<3.13", "error"),
        ("ext.so", "py3-none", ">=3.13", None),
        ("libhelper_py313.so", "py3-none", "", None),
    ],
)
def test_each_python_that_the_tags_serve(tmp_path, name, tag, python, severity):
    metadata = "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n" + (
        python and f"Requires-Python: {python}\n"
    )
    files = {f"demo/{name}": calling(tmp_path, "PyLong_AsInt", name), "METADATA": metadata}
    found = verified(make_wheel(tmp_path, files, tag=f"{tag}-linux_x86_64"))
    assert [each.severity for each in found] == ([severity] if severity else [])
    assert all(each.details == ("PyLong_AsInt  (new in Python 3.13)",) for each in found)


def test_a_library_of_the_wheel_may_supply_it(tmp_path):
    shim = library(tmp_path / "libshim.so", source="int PyInt_FromLong, PyDict_GetItemRef;")
    for symbol in ("PyInt_FromLong", "PyDict_GetItemRef"):
        module = calling(tmp_path, symbol, needs=[shim], runpath="$ORIGIN")
        assert verified(make_wheel(tmp_path, {module.name: module, shim.name: shim}, tag=TAG)) == []


def test_a_library_that_was_not_given_is_no_excuse(tmp_path):
    module = calling(tmp_path, "PyLong_AsInt", "ext.so", needs=[library(tmp_path / "libc10.so")])
    wheel = wheel_of(tmp_path, module, tag="cp311-cp311-linux_x86_64", requires=["torch"])
    assert ("error", "symbol-missing") in verdicts(wheel)


def test_a_mach_o_module(tmp_path):
    source = "int PyLong_AsInt(void); int call(void) { return PyLong_AsInt(); }"
    module = macos.extension(tmp_path / "_C.so", source=source)
    assert verdicts(wheel_of(tmp_path, module, tag=macos.TAG)) == [("error", "symbol-missing")]
    assert verdicts(wheel_of(tmp_path, module, tag=macos.TAG.replace("311", "313"))) == []


@pytest.mark.parametrize(
    ("symbol", "needs"),
    [
        ("getpid", None),
        ("strlcpy", None),
        ("stdc_no_such_function", None),
        ("_ZSt9terminatev", "libstdc++.so.6"),
        ("_ZSt12no_such_namev", "libstdc++.so.6"),
        # libstdc++ loads the library that defines it.
        ("_Unwind_Backtrace", "libstdc++.so.6"),
        ("__nosuchdi3", "libgcc_s.so.1"),
    ],
)
def test_an_environment_is_bound_against_this_machine(tmp_path, symbol, needs):
    # Linked against stand-ins, the symbol gets no version.
    stand_ins = [library(tmp_path / "link" / needs, flags=["-nostdlib"])] if needs else []
    module = calling(tmp_path, symbol, needs=stand_ins, flags=["-nostdlib"])
    environment = Venv(tmp_path / "env", with_pip=False)
    unpack(wheel_of(tmp_path, module, tag=TAG), environment.site)
    has_failed = run(environment.python, "-c", "import demo.ext", status=None).status != 0
    assert has_failed or "such" not in symbol
    found = felloe.verify_environment(environment.python).findings
    assert [each.code for each in found] == (["symbol-missing"] if has_failed else [])
    assert all(
        "built for a newer system" in each.message and (needs or "libc") in each.message for each in found
    )
