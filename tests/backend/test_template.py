"""The project that `felloe new` writes, built with pip and run on real torch."""

import re
import shutil
import sys

import pytest

from support.backends import (
    RELEASE,
    TORCH,
    Built,
    Project,
    overlay_environment,
    python,
    stand_in_sdk,
)
from support.commands import felloe, run
from support.manual import blocks
from support.rigs import require

USE = 'print((torch.ones(2, device="acme") + 1).cpu().tolist())'
# A broken backend must leave all of this working.
CPU_WORK = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
for inputs in torch.utils.data.DataLoader(torch.ones(4, 2), pin_memory=True):
    model(inputs).sum().backward()
torch.optim.Adam(model.parameters()).step()
print("available:", torch.acme.is_available(), torch.accelerator.is_available(), torch.acme.device_count())
for use in (lambda: torch.ones(2, device="acme"), lambda: torch.ones(2).to("acme"), lambda: model.acme()):
    try:
        use()
    except RuntimeError as error:
        print("refused:", error)
"""
# On one core, the main thread usually runs on before autograd's thread has let go of its task.
EXITS = """
import os, sys, torch
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
torch.nn.Linear(4, 2).to("acme")(torch.ones(3, 4, device="acme")).sum().backward()
"""


# One translation unit reads torch's headers once, where eight read them eight times.
QUICKLY = {"CMAKE_ARGS": "-DCMAKE_UNITY_BUILD=ON -DCMAKE_CXX_FLAGS_RELEASE=-O1"}


def pip(project, *words, executable=sys.executable, env=None):
    env = project.environment | QUICKLY | {"PIP_NO_INDEX": "1"} | (env or {})
    outcome = run(executable, "-m", "pip", *words, "--no-deps", "-v", env=env)
    return outcome.stdout + outcome.stderr


def build_and_install(project, folder, env=None):
    log = pip(project, "wheel", "--no-build-isolation", project.root, "-w", folder, env=env)
    (wheel,) = folder.glob("*.whl")
    pip(project, "install", "--target", folder / "site", wheel)
    return Built(wheel, log), folder / "site"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    require("g++")
    folder = tmp_path_factory.mktemp("template")
    project = Project(folder / "mon café")
    felloe("new", project.root, "--device", "acme")
    before = project.snapshot()
    built, site = build_and_install(project, folder / "plain")
    assert project.snapshot() == before
    return project, built, site


@pytest.fixture
def acme(original, tmp_path):
    """The project, to edit. Its folder and dates are put back, so that little is compiled again."""
    project = original[0]
    shutil.copytree(project.root, tmp_path / "saved")
    yield project
    shutil.rmtree(project.root)
    shutil.copytree(tmp_path / "saved", project.root)


@pytest.fixture
def site(original):
    return original[2]


@pytest.fixture
def editable_site(site, tmp_path):
    return shutil.copytree(site, tmp_path / "site")


def assert_refused_at_first_use(site, cause, env=None):
    output = python(CPU_WORK, site, env=env).stdout
    assert "available: False False 0" in output
    assert [cause in refusal for refusal in output.split("refused:")[1:]] == [True] * 3, output


def test_the_wheel_needs_only_torch_and_names_no_local_path(original):
    project, built, _ = original
    assert built.metadata.get_all("Requires-Dist") == [f"torch=={RELEASE}"]
    assert "warning" not in built.log.lower()
    for path in (project.root.parent, TORCH.root):
        assert [name for name, data in built.members.items() if str(path).encode() in data] == []


@pytest.mark.parametrize("chosen", ["not inductor", pytest.param("inductor", marks=pytest.mark.full)])
def test_the_projects_own_tests_pass(original, chosen, tmp_path):
    project, _, site = original
    if chosen == "inductor":
        # Inductor hashes its precompiled header with this program.
        require("openssl")
    command = (sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen)
    warnings = ("-W", "error", "-W", "ignore::DeprecationWarning")
    env = {"PYTHONPATH": site, "TORCHINDUCTOR_CACHE_DIR": tmp_path}
    assert " passed" in run(*command, *warnings, cwd=project.root, env=env).stdout


@pytest.mark.parametrize(
    ("imports", "autoload"),
    [
        ("import torch", "1"),
        ("import torch_acme, torch", "1"),
        ("import torch_acme.device, torch", "1"),
        ("import torch_acme._C, torch", "1"),
        ("import torch; assert not hasattr(torch, 'acme'); import torch_acme", "0"),
    ],
)
def test_any_import_order(site, imports, autoload):
    outcome = python(f"{imports}\n{USE}", site, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": autoload})
    assert (outcome.stdout, outcome.stderr) == ("[2.0, 2.0]\n", "")


@pytest.mark.parametrize("imports", ["torch", "torch_acme, torch"])
def test_a_package_that_imports_torch_first_and_shares_names_with_its_device_module(editable_site, imports):
    package = Project(editable_site / "torch_acme")
    package.replace(
        "__init__.py", "from _torch_acme_autoload", "import torch\nLATE = 1\nfrom _torch_acme_autoload"
    )
    package.replace("device.py", "from . import _C", "from . import LATE, _C")
    assert python(f"import {imports}\n{USE}", editable_site).stdout == "[2.0, 2.0]\n"


def test_the_generated_op_is_the_backends_own_and_every_view_has_a_kernel(site):
    code = """
        import torch
        has = torch._C._dispatch_has_kernel_for_dispatch_key
        print("RegisterPrivateUse1.cpp" in torch._C._dispatch_dump("aten::neg"))
        for name in torch._C._dispatch_get_all_op_names():
            space, _, rest = name.partition("::")
            op, _, overload = rest.partition(".")
            if space == "aten" and getattr(getattr(torch.ops.aten, op), overload or "default").is_view:
                if has(name, "CPU") and not has(name, "PrivateUse1") and "nested" not in name:
                    print(name)
    """
    assert python(code, site).stdout == "True\n"


@pytest.mark.parametrize("count", [4, pytest.param(50, marks=pytest.mark.full)])
def test_runs_that_end_with_backward_exit_cleanly(site, count):
    outcomes = [python(EXITS, site, status=None) for _ in range(count)]
    assert [(outcome.status, outcome.stderr) for outcome in outcomes] == [(0, "")] * count


def test_a_missing_device_is_reported_at_first_use(site):
    assert_refused_at_first_use(site, "no acme device was found", env={"ACME_VISIBLE_DEVICES": ""})


def test_a_wrong_torch_is_reported_at_first_use(editable_site):
    Project(editable_site).replace("_torch_acme_autoload.py", repr(RELEASE), "'2.10.0'")
    assert_refused_at_first_use(editable_site, f"built for torch 2.10.0, but this is torch {TORCH.version}")


def test_a_fault_in_the_package_is_reported_at_first_use(editable_site):
    Project(editable_site).write("torch_acme/__init__.py", "import helper_that_is_gone\n")
    assert_refused_at_first_use(editable_site, "No module named 'helper_that_is_gone'")


def test_a_second_backend_steps_aside(site):
    code = """
        import torch
        torch.utils.rename_privateuse1_backend("other")
        import torch_acme
        print(torch.acme.is_available(), "torch_acme._C" in sys.modules)
    """
    outcome = python(code, site, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    assert outcome.stdout == "False False\n"
    assert "'other' has taken it" in outcome.stderr


def test_an_editable_install(acme, tmp_path):
    executable = overlay_environment(tmp_path / "venv")
    before = acme.snapshot()
    log = pip(acme, "install", "--no-build-isolation", "-e", acme.root, executable=executable)
    assert "ninja: no work to do" in log
    assert acme.snapshot() == before
    acme.replace("src/torch_acme/device.py", "_initialized = False\n", "_initialized = False\nedited = 1\n")
    for imports in ("torch", "torch_acme, torch"):
        outcome = python(f"import {imports}\n{USE}\nprint(torch.acme.edited)", executable=executable)
        assert outcome.stdout == "[2.0, 2.0]\n1\n"
    # With the backend installed, and broken, the next build still must not load it.
    acme.write("src/torch_acme/__init__.py", "import os; os._exit(9)\n")
    pip(acme, "install", "--no-build-isolation", "-e", acme.root, executable=executable)


@pytest.mark.full
def test_the_manuals_sdk_is_linked_bundled_and_then_not_needed(acme, tmp_path):
    profile, settings = blocks("guides/backend", "toml")
    acme.write("acme.toml", profile)
    acme.replace(
        "pyproject.toml", '[tool.felloe.backend]\nformat = 1\ndevice = "acme"\n', "[tool.felloe.backend]\n"
    )
    acme.replace("pyproject.toml", "# sdk =", settings.partition("\n")[2] + "# sdk =")
    acme.replace("csrc/runtime.cpp", "#include <new>", "#include <new>\n#include <acme_runtime.h>")
    acme.replace("csrc/runtime.cpp", "? 0 : 1", "? 0 : acme_runtime_count()")
    env = {"ACME_HOME": stand_in_sdk(tmp_path / "the sdk", name="acme_runtime")}
    bundled, bundled_site = build_and_install(acme, tmp_path / "bundled", env)
    _, bare_site = build_and_install(acme, tmp_path / "bare", env | {"BUNDLE_SDK": "off"})
    assert python(f"import torch\n{USE}", bare_site, env={"LD_LIBRARY_PATH": tmp_path / "the sdk/lib"}).stdout

    shutil.rmtree(tmp_path / "the sdk")
    assert bundled.path.name.startswith(f"torch_acme-{RELEASE}+3.1.0-")
    assert "felloe: verified" in bundled.log
    assert not [name for name in bundled.members if re.search("lib(c10|torch|torch_cpu|gomp)[.-]", name)]
    assert [name for name, data in bundled.members.items() if str(tmp_path).encode() in data] == []
    assert python(f"import torch\n{USE}", bundled_site).stdout == "[2.0, 2.0]\n"
    assert_refused_at_first_use(bare_site, "libacme_runtime.so.3: cannot open shared object file")


@pytest.mark.full
def test_an_op_that_is_listed_but_not_written_fails_the_link(acme):
    acme.replace("ops.yaml", "- neg", "- neg\n  - abs")
    assert re.search(r"undefined reference to .*NativeFunctions::abs", acme.refusal(env=QUICKLY))
