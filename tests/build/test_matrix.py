"""`felloe build`: its sources, its cells, and what becomes of each."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from felloe.build.logs import first_error
from support.building import KERNEL, buildable_torch, project
from support.commands import run
from support.environments import command, loopback_only
from support.index_servers import serve
from support.rigs import require
from support.torch_abi import STABLE
from support.torch_builds import torch, wheel
from support.wheels import members

__all__ = ["command", "loopback_only", "serve"]

PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture
def house(tmp_path):
    for version in ("2.11.0+cpu", "2.13.0+cpu"):
        buildable_torch(tmp_path / "house", version)
    return tmp_path / "house"


@pytest.fixture
def build(command, env, house):
    def call(source, *flags, status=0):
        call.outcome = command(
            "build", source, "--index-url", house, "--plat", "auto", "--json", *flags, status=status
        )
        return call.outcome.stderr if status == 2 else call.outcome.json["cells"]

    return call


def statuses(cells):
    return [cell["status"] for cell in cells]


def test_a_matrix_reaches_a_user_through_pip(build, command, env, house, tmp_path):
    source = project(tmp_path / "my ops")
    before = sorted(source.rglob("*"))
    cells = build(source, "--torch", "2.11, 2.13")
    assert statuses(cells) == ["built", "built"] and sorted(source.rglob("*")) == before
    assert [Path(cell["wheel"]).name.split("-")[1] for cell in cells] == [
        "1.0+torch2.11.0",
        "1.0+torch2.13.0",
    ]
    command("index", "wheelhouse", "-o", "site", "--per-torch")
    env.put(*house.glob("torch-2.11*"))
    index = (tmp_path / "site/torch2.11.0").as_uri()
    run(sys.executable, "-m", "pip", "--python", env.python, "install", "ops", "--index-url", index)
    assert env.output("import ops, torch; print(ops.answer(), torch.__version__)") == "42 2.11.0+cpu"
    assert len(command("build", "--prune-cache", "30d", "--json").json["removed"]) == 0
    assert command("build", "--prune-cache", "--json").json["folders"] == []


def test_a_finished_cell_is_built_again_only_for_a_change(build, env, house, tmp_path, monkeypatch):
    env.put(*house.glob("torch-2.13*"))
    before = env.snapshot()
    source = project(tmp_path)
    # The project is the working folder, which holds the output, an environment and felloe's cache too.
    for name in ("house", "caches"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "CACHEDIR.TAG").touch()
    flags = (".", "--skip-import")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (first,) = build(*flags)
    assert first["cell"]["environment"] == str(env.python) and env.snapshot() == before
    monkeypatch.setenv("UNRELATED", "1")
    assert statuses(build(*flags)) == ["kept"]
    changes = [
        lambda: monkeypatch.setenv("OPS_ANSWER", "7"),
        lambda: (monkeypatch.setenv("CPATH", str(house)), (house / "a.h").touch()),
        lambda: (house / "a.h").write_text("int changed;"),
        lambda: (source / "init.py").write_text(""),
        lambda: Path(first["wheel"]).write_bytes(b"cut short"),
    ]
    for change in changes:
        change()
        assert statuses(build(*flags)) == ["built"]


def test_a_wheel_that_serves_several_cells_is_built_once(build, tmp_path):
    source = project(tmp_path / "ops", STABLE[1])
    cells = build(
        source, "--torch", "all", "--python", f"{PYTHON},3.19", "-C", "python=py3-none", "--skip-import"
    )
    assert statuses(cells) == ["built", "shared", "shared", "shared"]
    assert [path.name.split("-")[1] for path in Path("wheelhouse").glob("*.whl")] == [
        "1.0+torch2.10andhigher"
    ]


def test_a_failed_cell_does_not_stop_the_others(command, env, house, tmp_path):
    breaking = "if torch.__version__ < '2.12': open('ops.c', 'a').write('int bad = missing;')"
    source = project(tmp_path / "ops", files={"before.py": breaking})
    table = command(
        "build", source, "--index-url", house, "--plat", "auto", "--torch", "all", status=1
    ).stdout
    _, failed, built, log = table.splitlines()
    assert (
        "failed  ops.c:4:" in failed
        and "missing" in failed
        and "built   wheelhouse/ops-1.0+torch2.13.0" in built
    )
    assert "CalledProcessError" in Path(log.removeprefix("log: ")).read_text()


def test_a_wheel_that_lost_its_compiled_code_fails(build, env, house, tmp_path):
    env.put(*house.glob("torch-2.13*"))
    optional = "subprocess.run = lambda *_, **__: open('libops.so', 'w').close()"
    (cell,) = build(project(tmp_path / "ops", files={"before.py": optional}), "--skip-import", status=1)
    assert "holds no compiled code" in cell["error"]


def test_the_import_is_tried_with_what_the_wheel_needs(build, env, house, tmp_path):
    env.put(*house.glob("torch-2.13*"))
    source = project(tmp_path / "ops", files={"init.py": "import helper"})
    (cell,) = build(source, status=1)
    assert "No module named 'helper'" in cell["error"] and "--requires" in cell["hint"]
    assert list(Path("wheelhouse").glob("*.whl")) == []
    wheel(house, "helper", "1.0", files={"helper.py": ""})
    assert statuses(build(source, "--requires", "helper")) == ["built"]
    assert "helper" not in env.versions()


def test_the_wheel_must_have_code_for_each_gpu_that_was_asked_for(build, env, tmp_path):
    require("nvcc")
    env.put(buildable_torch(tmp_path, "2.13.0+cu130", cuda="13.0"))
    source = project(tmp_path / "ops", files={"kernel.cu": KERNEL})
    asks_torch = ("-C", "has-gpu=torch.cuda.is_available()")
    (cell,) = build(source, "--gpu", "h100", *asks_torch, status=1)
    assert "no code for any GPU" in cell["error"] and "--assume-gpu" in cell["hint"]
    (cell,) = build(source, "--gpu", "8.0,9.0", "-C", "targets=8.0", status=1)
    assert "nothing for sm_90" in cell["error"]
    (cell,) = build(source, "--gpu", "h100", *asks_torch, "--assume-gpu")
    assert "+cu130torch2.13.0-" in cell["wheel"]
    (cell,) = build(source, "-C", "targets=8.0")
    assert ("warning", "gpu-not-covered") in [(each["severity"], each["code"]) for each in cell["findings"]]


def test_ending_felloe_ends_the_build(env, house, tmp_path):
    env.put(*house.glob("torch-2.13*"))
    os.mkfifo(tmp_path / "started")
    hang = f"subprocess.run(['sh', '-c', 'exec sleep 600 > {tmp_path}/started'])"
    source = project(tmp_path / "ops", files={"before.py": hang})
    words = [sys.executable, "-m", "felloe", "build", source, "--index-url", house, "--plat", "auto"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process, open(tmp_path / "started") as pipe:
        process.send_signal(signal.SIGTERM)
        assert (pipe.read(), process.wait()) == ("", 130)
    assert list(tmp_path.glob("caches/*/builds-v1/work-*")) == []


@pytest.mark.parametrize("kind", ["sdist", "zip", "requirement", "url", "git", "checkout"])
def test_each_kind_of_source(build, env, house, serve, tmp_path, kind):
    env.put(*house.glob("torch-2.13*"))
    folder = project(tmp_path / "repository/ops-1.0", files={"init.py": "wanted = 1"})
    (folder / "PKG-INFO").write_text("Metadata-Version: 2.1\nName: ops\nVersion: 1.0\n")
    source = shutil.make_archive(house / "ops-1.0", "zip" if kind == "zip" else "gztar", folder.parent)
    if kind == "requirement":
        (house / "ops-2.0.tar.gz").touch()
        source = "Ops<2"
    elif kind == "url":
        source = f"ops @ {Path(source).as_uri()}"
    elif kind in ("git", "checkout"):
        git = ("git", "-C", folder.parent, "-c", "user.name=test", "-c", "user.email=test@example.com")
        (folder / "before.py").write_text(
            "assert os.path.exists('../shared') and not os.path.exists('stale.so')"
        )
        (folder.parent / "shared").touch()
        (folder.parent / ".gitignore").write_text("*.so")
        (folder / "stale.so").touch()
        for words in (["init"], ["add", "."], ["commit", "-m", "first"], ["tag", "v1"]):
            run(*git, *words)
        source = folder
        if kind == "git":
            (folder / "init.py").write_text("later = 1")
            run(*git, "commit", "-am", "second")
            source = f"git+{folder.parent.as_uri()}@v1#subdirectory=ops-1.0"
    (cell,) = build(source, "--skip-import")
    assert b"wanted = 1" in members(cell["wheel"])["ops/__init__.py"]


def test_bad_input_is_refused_before_anything_is_fetched(build, command, tmp_path, monkeypatch):
    source = project(tmp_path / "ops")
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.tar.gz").write_bytes(b"\x1f\x8b\x08")
    with tarfile.open(tmp_path / "outside.tar", "w") as archive:
        archive.add(source / "ops.c", "../ops.c")
    for words, expected in [
        (["absent/ops"], "there is no source at absent/ops"),
        (["absent"], "not a file, a folder, or a project"),
        (["empty"], "neither a pyproject.toml nor a setup.py"),
        (["cut.tar.gz"], "not a sound archive"),
        (["outside.tar"], "would lie outside"),
        ([source, "--torch", "2.11,2.12"], "the newest are: 2.13.0+cpu, 2.11.0+cpu"),
        ([source, "--torch", "latest"], "--torch is 'latest'"),
        ([source, "--python", "312"], "two numbers"),
        ([source, "--gpu", "9.0"], "there is no torch for CUDA"),
        ([source, "--gpu", "9.0,gfx942"], "one SDK at a time"),
        ([source, "-C", "flag"], "KEY=VALUE"),
    ]:
        assert expected in build(*words, status=2)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**9))
    assert "has 1.0 GB free" in build(source, status=2)
    assert (
        command("build", "--list-cache", "--json").json["folders"] == [] and not Path("wheelhouse").exists()
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ["2.14.1 13.0 3.12"]),
        (["--torch", "2.13"], ["2.13.1 13.0 3.12"]),
        (["--torch", "2.13.0"], ["2.13.0 12.6 3.12"]),
        (["--torch", ">=2.13,<3", "--sdk-version", "12"], ["2.13.1 12.8 3.12"]),
        (
            ["--torch", "2.13", "--sdk-version", "all"],
            ["2.13.0 12.6 3.12", "2.13.1 12.8 3.12", "2.13.1 13.0 3.12"],
        ),
        (
            ["--torch", "2.13,2.14", "--python", "3.13"],
            ["2.13.1 13.0 3.12", "2.14.1 13.0 3.12", "2.14.1 13.0 3.13"],
        ),
        (["--gpu", "gfx942"], ["2.14.1 7.2 3.12"]),
    ],
)
def test_the_cells_that_exist_are_read_from_the_index(command, env, serve, tmp_path, flags, expected):
    versions = (
        "2.13.0+cu126",
        "2.13.1+cu128",
        "2.13.1+cu130",
        "2.14.1+cu130",
        "2.14.1+rocm7.2",
        "2.15.0.dev1+cu130",
    )
    for version in versions:
        torch(tmp_path / "torches", version, tag="cp312-cp312-manylinux_2_28_x86_64")
    torch(tmp_path / "torches", "2.14.1+cu130", tag="cp313-cp313-manylinux_2_28_x86_64")
    flags = ["--index-url", serve().publish(tmp_path / "torches"), "--python", "3.12", *flags]
    (line,) = command("build", "--matrix", *flags).stdout.splitlines()
    cells = json.loads(line)["include"]
    assert [f"{cell['torch']} {cell['sdk_version']} {cell['python']}" for cell in cells] == expected
    # Each job of the matrix comes back to its one cell.
    for cell in cells:
        words = [f"--{key.replace('_', '-')}={value}" for key, value in cell.items() if key != "name"]
        assert command("build", "--matrix", "--json", *flags[:2], *words).json["include"] == [cell]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            "t.c:1:1: error: a probe\nFAILED: a.o\nnvcc -c a.cu\na.cu(3): "
            "error: identifier x\nRuntimeError: Error compiling",
            "a.cu(3): error: identifier x",
        ),
        (
            "a.h:2:10: fatal error: z.h: No such file\nerror: command 'g++' failed",
            "a.h:2:10: fatal error: z.h: No such file",
        ),
        (
            "g++: fatal error: Killed signal terminated program cc1plus",
            "g++: fatal error: Killed signal terminated program cc1plus",
        ),
        (
            "nvcc fatal   : Unsupported gpu architecture\nninja: error: x",
            "nvcc fatal   : Unsupported gpu architecture",
        ),
        ("/bin/ld: cannot find -lz\ncollect2: error: ld returned 1", "/bin/ld: cannot find -lz"),
        (
            "CMake Error at a.txt:3 (message):\n\n  No MPI\nCall Stack (most recent)",
            "CMake Error at a.txt:3 (message): No MPI",
        ),
        ("Traceback:\nKeyError: 1\nDuring that:\n\x1b[31mOSError: no CUDA\x1b[0m\n", "OSError: no CUDA"),
    ],
)
def test_the_first_real_error_is_found(output, expected):
    assert first_error(output.splitlines()) == expected
