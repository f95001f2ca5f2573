"""`verify --env`, on environments that real installers have filled."""

import shutil
import sys

import pytest

from support import sdks
from support.commands import felloe, run
from support.diagnosing import commands, diagnosed, import_error, mend, packages, verdicts
from support.manual import read_page
from support.native import library
from support.verifying import MINOR, SUFFIX, TAG, cxx_library, extension
from support.wheels import install, make_wheel

TRAP = "import os; os.mkdir(os.environ['TRAP'])\n"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Two releases of a torch, and an extension for the newer."""
    folder = tmp_path_factory.mktemp("stack")
    torches = {}
    for version, function in (("2.13.0", "seed"), ("2.14.1", "philox_state")):
        c10 = cxx_library(folder / version / "libc10.so", f"namespace c10 {{ void {function}() {{}} }}")
        files = {
            "torch/lib/libc10.so": c10,
            "torch/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/lib/libc10.so')\n",
            "torch/version.py": f"__version__ = '{version}+cu130'\ncuda = '13.0'\nhip = None\n",
        }
        torches[version] = make_wheel(folder, files, name="torch", version=version, tag=TAG)
    symbol = "_ZN3c1012philox_stateEv"
    module = extension(folder / f"_C{SUFFIX}", declare=f"void {symbol}();", call=f"{symbol}()", needs=[c10])
    files = {"moe/__init__.py": "import torch\nfrom . import _C\n", f"moe/_C{SUFFIX}": module}
    return torches, files, make_wheel(folder, files, name="moe", requires=["torch"], tag=TAG)


def test_a_sound_environment_takes_three_lines_and_none_of_it_runs(tmp_path, stack):
    torches, _, moe = stack
    trap = make_wheel(tmp_path, {"trap.pth": TRAP, "sitecustomize.py": TRAP}, name="trap")
    python = install(tmp_path / "env", torches["2.14.1"], moe, trap)
    for given in (python, tmp_path / "env", packages(python)):
        lines = felloe(
            "verify", "--env", given, "--strict", env={"TRAP": tmp_path / "ran"}
        ).stdout.splitlines()
        assert lines[0].startswith(f"{tmp_path}/env: Python 3.{MINOR} on manylinux_")
        assert lines[1].startswith("torch 2.14.1 for CUDA 13.0; ")
        assert lines[2:] == ["3 packages passed: no findings"]
    assert not (tmp_path / "ran").exists()
    run(python, "-c", "import moe", env={"TRAP": tmp_path / "ran"})
    assert (tmp_path / "ran").exists()


def test_an_extension_for_another_torch_is_named_with_what_to_do(tmp_path, stack):
    torches, _, moe = stack
    python = install(tmp_path / "env", torches["2.13.0"], moe)
    assert "undefined symbol" in import_error(python, "moe")
    lines = felloe("verify", "--env", python, status=1).stdout.splitlines()[2:]
    shown = "\n".join(lines).replace(SUFFIX, ".cpython-311-x86_64-linux-gnu.so")
    assert shown.replace(f"{tmp_path}/env", "/home/user/project/.venv") in read_page("guides/diagnose")
    assert lines == [
        f"error[symbol-missing]: moe:moe/_C{SUFFIX}: it needs symbols that torch:torch/lib/libc10.so lacks, "
        "so it was likely built against another torch than 2.13.0:",
        "    c10::philox_state()",
        "To mend it:",
        "  # install builds of torch and moe that match each other and this machine",
        f"  felloe install torch moe --python {python}",
        "1 of 2 packages failed: 1 error",
    ]


def test_a_label_that_names_another_torch(tmp_path, stack):
    attention = make_wheel(tmp_path, {}, name="attention", version="2.8+cu13torch2.8", requires=["torch"])
    (found,) = diagnosed(install(tmp_path / "env", stack[0]["2.14.1"], attention)).findings
    assert (found.severity, found.code) == ("error", "build-mismatch") and "torch 2.8" in found.message


def test_the_right_build_is_the_one_remedy_for_all_that_a_wrong_one_lacks(tmp_path, stack):
    torches, files, _ = stack
    moe = make_wheel(tmp_path, files, name="moe", version="1+cu13torch2.14", requires=["torch"], tag=TAG)
    result = diagnosed(install(tmp_path / "env", torches["2.13.0"], moe))
    (found,) = result.findings
    assert (found.code, found.details) == ("build-mismatch", (f"so moe:moe/_C{SUFFIX} fails",))
    assert commands(result) == [f"felloe install torch moe --python {tmp_path}/env/bin/python"]


def test_a_files_libraries_that_must_be_loaded_first_are_one_finding(tmp_path):
    needs = [library(tmp_path / name) for name in ("libone.so", "libtwo.so")]
    code = "import ctypes\nfor name in ('libone.so', 'libtwo.so', 'libuser.so'): ctypes.CDLL(name)\n"
    files = {f"base/{path.name}": path for path in needs}
    user = {"user/__init__.py": code, "user/libuser.so": library(tmp_path / "libuser.so", needs=needs)}
    wheels = [make_wheel(tmp_path, files, name="base"), make_wheel(tmp_path, user, name="user")]
    result = diagnosed(install(tmp_path / "env", *wheels))
    (found,) = [finding for finding in result.findings if finding.code == "library-off-path"]
    assert found.message.split()[-2:] == ["base:base/libone.so", "base:base/libtwo.so"]


HOOK = "MAPPING: dict[str, str] = {'moe': '%s'}\nraise SystemExit('this must not run')\n"


@pytest.mark.parametrize("kind", ["path", "table", "calls"])
def test_an_editable_install_is_checked_in_its_source_tree(tmp_path, stack, kind):
    torches, files, _ = stack
    source = tmp_path / "checkout"
    sdks.write(source / "moe/__init__.py")
    shutil.copy(files[f"moe/_C{SUFFIX}"], source / "moe")
    # Neither a build for another Python nor a build folder is in the way.
    shutil.copy(files[f"moe/_C{SUFFIX}"], source / "moe/_C.cpython-38-x86_64-linux-gnu.so")
    library(source / "build/lib/_x.so", source="int gone(); int x() { return gone(); }")
    hooks = {
        "path": {"moe.pth": f"{source}\n"},
        "table": {"__editable___moe_finder.py": HOOK % (source / "moe")},
        "calls": {"_editable_impl_moe.py": f"F.map_module('moe', '{source}/moe/__init__.py')"},
    }
    moe = make_wheel(tmp_path, hooks[kind], name="moe", requires=["torch"], tag="py3-none-any")
    python = install(tmp_path / "env", torches["2.13.0"], moe)
    origin = f'{{"url": "{source.as_uri()}", "dir_info": {{"editable": true}}}}'
    sdks.write(packages(python) / "moe-1.0.dist-info/direct_url.json", origin)
    assert [(each.code, each.path) for each in diagnosed(python).findings] == [
        ("symbol-missing", f"moe:moe/_C{SUFFIX}")
    ]


def test_broken_requirements(tmp_path):
    needs = ["b>=2", "absent", "gone; sys_platform == 'win32'", "dev; extra == 'dev'"]
    wheels = make_wheel(tmp_path, {}, name="a", requires=needs), make_wheel(tmp_path, {}, name="b")
    verification = diagnosed(install(tmp_path / "env", *wheels))
    assert [finding.message for finding in verification.findings] == [
        "a 1.0 requires b>=2, and the one at hand is 1.0",
        "a 1.0 requires absent, which is not installed",
    ]
    assert commands(verification) == [f"uv pip install --python {tmp_path}/env/bin/python 'b>=2' absent"]
    assert verification.environment.failed_packages == ("a",)


def test_two_packages_at_one_path_and_what_uninstalling_one_leaves(tmp_path):
    wheels = [
        make_wheel(
            tmp_path, {"nvidia/libx.so.9": library(tmp_path / "libx.so.9", value=major)}, name=f"x_cu{major}"
        )
        for major in (12, 13)
    ]
    python = install(tmp_path / "env", *wheels)
    (found,) = diagnosed(python).findings
    assert found.code == "file-clash" and "x-cu12 and x-cu13" in found.message
    run("uv", "pip", "uninstall", "--python", python, "x-cu12")
    (found,) = diagnosed(python).findings
    assert (found.code, found.path) == ("record-missing-file", "nvidia/libx.so.9")
    mend(python)
    assert (packages(python) / "nvidia/libx.so.9").exists() and verdicts(python) == []


def test_this_machines_libraries_count_as_they_do_for_an_import(tmp_path, monkeypatch):
    new = library(tmp_path / "libjit.so.13", source="void add_data_13(void) {}")
    library(tmp_path / "old/libjit.so.13", source="void add_data_12(void) {}")
    host = library(tmp_path / "opt/libhost.so")
    options = {"declare": "void add_data_13();", "call": "add_data_13()", "runpath": "$ORIGIN"}
    files = {
        "demo/_e.so": extension(tmp_path / "_e.so", needs=[new, host], **options),
        "demo/libjit.so.13": new,
    }
    python = install(tmp_path / "env", make_wheel(tmp_path, files))

    assert "libhost.so" in import_error(python, "demo._e")
    assert verdicts(python) == [("error", "library-missing")]
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/opt")
    assert import_error(python, "demo._e") == "" and verdicts(python) == []
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/opt:{tmp_path}/old")
    assert "undefined symbol: add_data_13" in import_error(python, "demo._e")
    (found,) = diagnosed(python).findings
    assert found.code == "symbol-missing" and f"{tmp_path}/old/libjit.so.13 lacks" in found.message


def test_the_real_interpreter_and_system_libraries_are_asked(tmp_path):
    script = sdks.write(tmp_path / "map", "GLIBCXX_9.9 { global: *; };")
    future = library(
        tmp_path / "libstdc++.so.6", source="void f() {}", flags=[f"-Wl,--version-script={script}"]
    )
    files = {
        "demo/_new.so": extension(tmp_path / "_new.so", declare="void f();", call="f()", needs=[future]),
        "demo/_api.so": extension(tmp_path / "_api.so", declare="void PyFPE_Gone();", call="PyFPE_Gone()"),
    }
    python = install(tmp_path / "env", make_wheel(tmp_path, files))
    assert "GLIBCXX_9.9" in import_error(python, "demo._new") and "PyFPE" in import_error(python, "demo._api")
    assert verdicts(python) == [("error", "symbol-version-missing"), ("error", "symbol-missing")]


def test_the_gpu_must_be_covered(tmp_path):
    files = {"demo/rocblas/library/Kernels_gfx90a.dat": "kernels"}
    python = install(tmp_path / "env", make_wheel(tmp_path, files))
    assert verdicts(python, gpu=["gfx90a"]) == []
    assert verdicts(python, gpu=["gfx1100"]) == [("error", "gpu-not-covered")]


def test_a_folder_of_packages_with_no_python_of_its_own(tmp_path, stack):
    torches, _, moe = stack
    run(
        "uv",
        "pip",
        "install",
        "--offline",
        "--no-deps",
        "--python",
        sys.executable,
        "--target",
        tmp_path / "t",
        moe,
        torches["2.13.0"],
    )
    assert verdicts(tmp_path / "t") == [("error", "symbol-missing")]


def test_what_is_no_environment_is_refused(tmp_path):
    assert "neither an environment nor" in felloe("verify", "--env", tmp_path, status=2).stderr
    assert "--with has no effect with --env" in felloe("verify", "--env", ".", "--with", "a", status=2).stderr
    assert "nothing to verify" in felloe("verify", status=2).stderr
