"""What an import needs. Each verdict is settled by the real import, in an environment and as a wheel."""

import pytest

from support import verifying
from support.commands import felloe
from support.diagnosing import commands, diagnosed, import_error, verdicts
from support.native import library
from support.verifying import SUFFIX, TAG, extension
from support.wheels import install, make_wheel

LOAD = (
    "import ctypes, os\ndef load(name): return ctypes.CDLL(os.path.join(os.path.dirname(__file__), name))\n"
)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """A module that works, and a module and a library that need one which is nowhere."""
    folder = tmp_path_factory.mktemp("parts")
    absent = library(folder / "libabsent.so.1")
    return {
        f"demo/_cpu{SUFFIX}": extension(folder / f"_cpu{SUFFIX}"),
        f"demo/_fast{SUFFIX}": extension(folder / f"_fast{SUFFIX}", needs=[absent]),
        "demo/libengine.so": library(folder / "libengine.so", needs=[absent]),
    }


def has_error(findings):
    return any(severity == "error" for severity, _ in findings)


FORGIVEN = "try:\n    from . import _fast\nexcept ImportError:\n    _fast = None\n"
SHAPES = {
    "at the top": ("from . import _fast", True),
    "in a try": (FORGIVEN, False),
    "under suppress": (
        "import contextlib\nwith contextlib.suppress(ImportError):\n    import demo._fast",
        False,
    ),
    "in a try that raises": (
        "try:\n    from . import _fast\nexcept ImportError as e:\n    raise OSError from e",
        True,
    ),
    "in a try for absent modules": (
        "try:\n    import demo._fast\nexcept ModuleNotFoundError:\n    pass",
        True,
    ),
    "with the error put off": (
        "error = None\ntry:\n    from . import _fast\nexcept Exception as e:\n    error = e\n"
        "if error:\n    raise error",
        True,
    ),
    "in a function": ("def run():\n    from . import _fast", False),
    "in a function that is called": ("def run():\n    from . import _fast\nrun()", True),
    "in a constructor that is called": (
        "class A:\n    def __init__(self):\n        import demo._fast\nA()",
        True,
    ),
    "in a function that a try calls": (
        "def run():\n    import demo._fast\ntry:\n    run()\nexcept Exception:\n    pass",
        False,
    ),
    "by its name": ("import importlib\nimportlib.import_module('._fast', __name__)", True),
    "by a list of names": ("names = ['os', 'demo._fast']\nfor name in names:\n    __import__(name)", True),
    "on another system": ("import sys\nif sys.platform == 'win32':\n    from . import _fast", False),
    "on this system": ("import sys\nif sys.platform != 'win32':\n    from . import _fast", True),
    "for type checkers": (
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from . import _fast",
        False,
    ),
    "through a module": ("from . import _middle", True),
    "through a module in a try": (FORGIVEN.replace("_fast", "_middle"), False),
    "a library at the top": (FORGIVEN + LOAD + "load('libengine.so')", True),
    "a library in a try": (
        FORGIVEN + LOAD + "try:\n    load('libengine.so')\nexcept OSError:\n    pass",
        False,
    ),
}


@pytest.mark.parametrize(("code", "fails"), SHAPES.values(), ids=SHAPES)
def test_an_error_means_that_the_import_fails(tmp_path, parts, code, fails):
    files = parts | {"demo/__init__.py": f"from . import _cpu\n{code}\n"}
    if "_middle" in code:
        files["demo/_middle.py"] = "from demo._fast import *\n"
    wheel = make_wheel(tmp_path, files, tag=TAG)
    python = install(tmp_path / "env", wheel)
    assert bool(import_error(python, "demo")) == fails
    assert has_error(verdicts(python)) == fails
    assert has_error(verifying.verdicts(wheel)) == fails


def test_a_module_that_another_package_imports_is_needed(tmp_path, parts):
    files = parts | {"demo/__init__.py": "from . import _cpu\n", "demo/fast.py": "from . import _fast\n"}
    files |= {f"demo/part{number}.py": "" for number in range(9)}
    demo = make_wheel(tmp_path, files, tag=TAG)
    assert verdicts(install(tmp_path / "alone", demo)) == [("warning", "library-missing")]
    app = make_wheel(tmp_path, {"app.py": "import demo.fast\n"}, name="app", requires=["demo"])
    python = install(tmp_path / "both", demo, app)
    assert "libabsent" in import_error(python, "app")
    assert verdicts(python) == [("error", "library-missing")]


def test_a_module_that_another_extension_imports_is_needed(tmp_path, parts):
    importing = {"declare": "void *PyImport_ImportModule(const char *);"}
    importing["call"] = 'if (!PyImport_ImportModule("demo._fast")) return 0'
    files = parts | {"demo/__init__.py": "from . import _top\n"}
    files[f"demo/_top{SUFFIX}"] = extension(tmp_path / f"_top{SUFFIX}", **importing)
    python = install(tmp_path / "env", make_wheel(tmp_path, files, tag=TAG))
    assert "libabsent" in import_error(python, "demo")
    assert verdicts(python) == [("error", "library-missing")]


@pytest.mark.parametrize(("needed", "severity"), [("libcudart.so.13", "warning"), ("libyaml.so.2", "error")])
def test_a_wheels_only_module_may_leave_only_an_sdk_to_its_users(tmp_path, needed, severity):
    module = extension(tmp_path / f"_fast{SUFFIX}", needs=[library(tmp_path / needed)])
    wheel = make_wheel(tmp_path, {"demo/__init__.py": FORGIVEN, f"demo/_fast{SUFFIX}": module}, tag=TAG)
    assert verifying.verdicts(wheel) == [(severity, "library-missing")]


def test_a_module_that_no_user_could_load_fails_its_wheel_even_in_a_try(tmp_path, parts):
    module = extension(tmp_path / f"_fast{SUFFIX}", declare="void gone();", call="gone()")
    files = {"demo/__init__.py": "from . import _cpu\n" + FORGIVEN, f"demo/_fast{SUFFIX}": module}
    wheel = make_wheel(tmp_path, files | {f"demo/_cpu{SUFFIX}": parts[f"demo/_cpu{SUFFIX}"]}, tag=TAG)
    assert verifying.verdicts(wheel) == [("error", "symbol-missing")]
    assert verdicts(install(tmp_path / "env", wheel)) == [("warning", "symbol-missing")]


def test_a_private_package_that_nothing_imports_needs_nothing(tmp_path, parts):
    files = {f"demo/_fast{SUFFIX}": parts[f"demo/_fast{SUFFIX}"], "demo/__init__.py": FORGIVEN}
    files["_demo/__init__.py"] = "from demo._fast import *\n"
    assert verdicts(install(tmp_path / "env", make_wheel(tmp_path, files, tag=TAG))) == []


@pytest.mark.parametrize("headers", [1, 2])
@pytest.mark.parametrize("installed", ["1.26.4", "2.3.0"])
def test_numpy_2_refuses_what_was_built_for_numpy_1(tmp_path, headers, installed):
    core = {1: "numpy.core._multiarray_umath", 2: "numpy._core._multiarray_umath"}[headers]
    strings = f'const char *words[] = {{"{core}", "module compiled against ABI version 0x%x"}};'
    files = {f"demo{SUFFIX}": extension(tmp_path / f"demo{SUFFIX}", declare=strings)}
    numpy = make_wheel(tmp_path, {}, name="numpy", version=installed)
    python = install(tmp_path / "env", numpy, make_wheel(tmp_path, files, requires=["numpy"], tag=TAG))
    assert verdicts(python) == [("error", "numpy-abi")] * (headers == 1 and installed == "2.3.0")


def test_a_run_names_a_library_whose_name_is_computed(tmp_path):
    code = "import ctypes\nctypes.CDLL('lib%s.so.%d' % ('nowhere', 42))\n"
    python = install(tmp_path / "env", make_wheel(tmp_path, {"demo.py": code}, tag="py3-none-any"))
    missing, failed = diagnosed(python, imports=["demo"]).findings
    assert (missing.code, missing.details) == ("library-missing", ("libnowhere.so.42",))
    assert failed.code == "run-failed" and "OSError: libnowhere.so.42" in failed.message


def test_a_command_needs_what_its_module_imports(tmp_path, parts):
    files = parts | {
        "demo/__init__.py": "from . import _cpu\n",
        "demo/_tool.py": "from . import _fast\nmain = 0\n",
    }
    files["demo-1.0.dist-info/entry_points.txt"] = "[console_scripts]\ntool = demo._tool:main\n"
    assert verdicts(install(tmp_path / "env", make_wheel(tmp_path, files, tag=TAG))) == [
        ("error", "library-missing")
    ]


CHOICES = {
    "libraries in a loop": (
        "libcore{}.so",
        LOAD + "for n in (8, 7, 6):\n    try:\n        load(f'libcore{n}.so')\n        break\n"
        "    except OSError:\n        pass\nelse:\n    raise ImportError('none loads')\n",
    ),
    "libraries in a function": (
        "libcore{}.so",
        LOAD
        + "def first():\n    for n in '876':\n        try:\n            return load('libcore%s.so' % n)\n"
        "        except OSError:\n            continue\n    raise RuntimeError\ncore = first()\n",
    ),
    "modules in a chain": (
        "_core{}" + SUFFIX,
        "try:\n    from . import _core8\nexcept ImportError:\n    try:\n        from . import _core7\n"
        "    except ImportError:\n        from . import _core6\n",
    ),
}


@pytest.mark.parametrize(("pattern", "code"), CHOICES.values(), ids=CHOICES)
def test_one_of_a_needed_group_must_load_and_the_nearest_is_named(tmp_path, monkeypatch, pattern, code):
    common = library(tmp_path / "common/libcommon.so.2")
    files = {"demo/__init__.py": code}
    for number in (6, 7, 8):
        codec = library(tmp_path / f"codec{number}/libcodec.so.{number}")
        name = pattern.format(number)
        if name.startswith("lib"):
            built = library(tmp_path / name, source="int decode(void) { return 1; }", needs=[codec, common])
        else:
            built = extension(tmp_path / name, needs=[codec, common])
        files[f"demo/{name}"] = built
    python = install(tmp_path / "env", make_wheel(tmp_path, files, tag=TAG))

    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/codec7")
    assert import_error(python, "demo")
    (found,) = diagnosed(python).findings
    assert (found.severity, found.path) == ("error", f"demo/{pattern.format(7)}")
    assert "libcommon.so.2" in found.hint and "libcodec" not in found.hint
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/codec7:{tmp_path}/common")
    assert not import_error(python, "demo") and verdicts(python) == []


OPENINGS = {
    "found or raised": (
        "path = find_library('nowhere')\nif not path:\n    raise OSError('no library')\nCDLL(path)",
        True,
    ),
    "opened by name": ("CDLL('libnowhere.so.3')", True),
    "in a loop": (
        "def load():\n    for name in ('libnowhere.so.3', 'libnowhere.so.2'):\n        try:\n"
        "            return CDLL(name)\n        except OSError:\n            pass\n"
        "    raise ImportError\nload()",
        True,
    ),
    "with a second choice": (
        "try:\n    CDLL('libnowhere.so.3')\nexcept OSError:\n    CDLL('libm.so.6')",
        False,
    ),
    "by a list of words": (
        "names = 'nowhere nowhere-3'\nfor name in names.split():\n    if find_library(name):\n        break\n"
        "else:\n    raise ImportError",
        True,
    ),
    "opened though not found": (
        "path = find_library('nowhere')\ntry:\n    CDLL(path)\nexcept OSError:\n    raise ImportError",
        False,
    ),
    "only looked for": ("path = find_library('nowhere')", False),
    "forgiven": ("try:\n    CDLL('libnowhere.so.3')\nexcept OSError:\n    pass", False),
    "later": ("def load():\n    return CDLL('libnowhere.so.3')", False),
    "present": ("CDLL('libm.so.6')", False),
}


@pytest.mark.parametrize(("code", "fails"), OPENINGS.values(), ids=OPENINGS)
def test_a_library_of_the_machine_that_python_code_opens(tmp_path, code, fails):
    source = f"from ctypes import CDLL\nfrom ctypes.util import find_library\n{code}\n"
    python = install(tmp_path / "env", make_wheel(tmp_path, {"demo.py": source}, tag="py3-none-any"))
    assert bool(import_error(python, "demo")) == fails
    assert verdicts(python) == [("error", "library-missing")] * fails


DEMANDS = {
    "absent, imported": ("helper", "import helper", "error"),
    "absent, under another name": ("pillow", "import PIL", "error"),
    "absent, imported later": ("helper", "def run():\n    import helper", "warning"),
    "absent, in a try": ("helper", "try:\n    import helper\nexcept ImportError:\n    pass", "warning"),
    "another pin": ("base==1.2.1", "import base", "error"),
    "another major release": ("base>=2", "import base", "error"),
    "a little too old": ("base>=1.3", "import base", "warning"),
    "another pin, not imported": ("base==3", "", "warning"),
}


@pytest.mark.parametrize(("requirement", "code", "severity"), DEMANDS.values(), ids=DEMANDS)
def test_an_unmet_requirement_is_graded_by_its_use(tmp_path, requirement, code, severity):
    base = make_wheel(tmp_path, {"base.py": ""}, name="base", version="1.2")
    demo = make_wheel(tmp_path, {"demo.py": code}, requires=[requirement])
    assert verdicts(install(tmp_path / "env", base, demo)) == [(severity, "requirement-conflict")]


def gpu_package(tmp_path, name, *, linked):
    """A package with an extra for cuBLAS, which it links to or opens by name."""
    cublas = library(tmp_path / "cuda/libcublas.so.13")
    module = extension(tmp_path / f"_fast{SUFFIX}", needs=[cublas] if linked else [])
    metadata = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nProvides-Extra: all\nProvides-Extra: ctk\n"
        "Requires-Dist: nvidia-cublas; extra == 'all'\nRequires-Dist: nvidia-cublas; extra == 'ctk'\n"
    )
    files = {"demo/__init__.py": FORGIVEN, f"demo/_fast{SUFFIX}": module, "METADATA": metadata}
    return install(tmp_path / "env", make_wheel(tmp_path, files, name=name, tag=TAG))


@pytest.mark.parametrize("linked", [True, False], ids=["linked", "opened"])
def test_a_gpu_package_without_its_sdk_says_that_it_falls_back(tmp_path, monkeypatch, linked):
    python = gpu_package(tmp_path, "demo_cuda13", linked=linked)
    verification = diagnosed(python)
    (found,) = verification.findings
    assert (found.severity, found.code) == ("warning", "cpu-fallback") and "libcublas.so.13" in found.message
    assert commands(verification)[0] == f"uv pip install --python {python} 'demo-cuda13[ctk]==1.0'"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"))
    assert verdicts(python) == []


def test_a_package_that_is_not_named_for_a_gpu_falls_back_only_beside_one(tmp_path):
    python = gpu_package(tmp_path, "demo", linked=True)
    assert verdicts(python) == []
    assert ("warning", "cpu-fallback") in verdicts(python, gpu=["sm_90"])


def test_a_run_shows_that_an_optional_part_is_needed(tmp_path, parts):
    code = "from . import _cpu\ndef run():\n    from . import _fast\n"
    python = install(tmp_path / "env", make_wheel(tmp_path, parts | {"demo/__init__.py": code}, tag=TAG))
    passed = felloe("verify", "--env", python, "--import", "demo", "--json").json
    assert f"_cpu{SUFFIX}" in [load["name"] for load in passed["trial"]["loads"] if load["origin"] == "wheel"]
    failed = verdicts(python, imports=["demo"], run=["demo.run()"])
    assert failed == [("error", "library-missing"), ("error", "run-failed")]


def test_a_run_shows_that_a_library_is_found_after_all(tmp_path, parts):
    absent = library(tmp_path / "elsewhere/libabsent.so.1")
    code = f"import ctypes\nctypes.CDLL({str(absent)!r})\nfrom . import _fast\n"
    python = install(tmp_path / "env", make_wheel(tmp_path, parts | {"demo/__init__.py": code}, tag=TAG))
    assert verdicts(python) == [("error", "library-missing")]
    lines = felloe("verify", "--env", python, "--import", "demo").stdout.splitlines()
    assert f"  host     {absent}" in lines and lines[-1] == "1 package passed: no findings"
