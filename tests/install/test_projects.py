"""Projects: finding their environment, and recording the set so that real uv keeps it."""

import resource
import signal
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import felloe, run
from support.environments import Venv, interrupt_at, limited
from support.sysroots import put
from support.torch_builds import extension, rocm_set, torch, trio, wheel

PYPROJECT = """\
# Ours.
[project]
name   = 'demo'
version = "0.1"
requires-python = ">={}.{}"
dependencies = [
  "filelock",  # for locking
  "torch>=2.8",
]

[tool.ruff]
line-length = 99
"""


@pytest.fixture
def project(tmp_path, serve, monkeypatch):
    """A project, and a general index whose torch is newer than the vendor's."""
    torch(tmp_path / "general", "2.14.0", requires=["filelock"])
    wheel(tmp_path / "general", "filelock", "3.0")
    monkeypatch.setenv("UV_DEFAULT_INDEX", serve(absent=404).publish(tmp_path / "general"))
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    return put(tmp_path, "my project/pyproject.toml", PYPROJECT.format(*sys.version_info)).parent


@pytest.fixture
def into(command, machine):
    return lambda *words, status=0: command("install", "--sysroot", machine, *words, status=status)


def uv_run(project, code):
    return run("uv", "run", "--project", project, "python", "-c", code).stdout.strip()


@pytest.mark.parametrize("source", ["index", "path", "lock"])
@pytest.mark.parametrize("typed", [[], ["helper", "--upgrade"]])
def test_ordinary_packages_are_those_that_uv_sync_takes(
    project, into, serve, house, tmp_path, monkeypatch, source, typed
):
    torch(house, "2.9.1+cpu", requires=["helper"])
    wheel(project / "ours", "helper", "1.0")
    ours = serve(absent=404).publish(project / "ours", hashes=True)
    tables = {
        "index": f'helper.index = "us"\n[[tool.uv.index]]\nname = "us"\nurl = "{ours}"\nexplicit = true\n',
        "path": 'helper.path = "ours/helper-1.0-py3-none-any.whl"\n',
        "lock": "",
    }
    text = PYPROJECT.format(*sys.version_info).replace('"torch>=2.8"', '"helper"')
    put(project, "pyproject.toml", f"{text}[tool.uv.sources]\n{tables[source]}")
    general = serve(absent=404)
    wheel(tmp_path / "general", "helper", "1.0")
    monkeypatch.setenv("UV_DEFAULT_INDEX", general.publish(tmp_path / "general"))
    if source == "lock":
        run("uv", "lock", "--project", project, "--python", sys.executable)
    wheel(tmp_path / "general", "helper", "99.0")
    general.publish(tmp_path / "general")

    words = ["--project", project, "--index-url", serve().publish(house), "--skip-verify"]
    into("torch", *typed, *words, "--lock", "pylock.toml")
    assert (
        run(project / ".venv/bin/python", "-c", "import helper; print(helper.__version__)").stdout == "1.0\n"
    )
    assert "helper-1.0-" in (tmp_path / "pylock.toml").read_text()
    assert "helper" not in run("uv", "sync", "--project", project).stderr


def test_uv_keeps_a_set_with_an_extension(project, into, serve, house, tmp_path):
    for label, version in (("cu126", "2.8.0"), ("cu128", "2.9.1")):
        torch(house, f"{version}+{label}", cuda="12.6", requires=["filelock"])
    extension(tmp_path / "links", "flash-attn", "2.8.3+cu12torch2.8cxx11abiTRUE", in_name_only=True)
    links = serve().publish(tmp_path / "links", layout="flat")
    words = ["flash-attn", "--project", project, "--index-url", serve().publish(house), "-f", links]
    before = (project / "pyproject.toml").read_text()
    assert '+    "torch==2.8.0+cu126",' in into(*words, "--dry-run").stdout
    assert [path.name for path in project.iterdir()] == ["pyproject.toml"]
    assert (project / "pyproject.toml").read_text() == before

    into(*words)
    after = (project / "pyproject.toml").read_text()
    assert [line for line in before.splitlines() if line not in after.splitlines()] == []
    code = "import torch, flash_attn; print(torch.__version__, flash_attn.built_for)"
    assert uv_run(project, code) == "2.8.0+cu126 cu12torch2.8cxx11abiTRUE"
    assert " torch==" not in run("uv", "sync", "--project", project).stderr
    assert into(*words, "--json").json["pyproject_diff"] == ""


def test_a_locked_project_is_found_without_activating_it(project, into, serve, house, monkeypatch):
    run("uv", "venv", "--python", sys.executable, project / ".venv")
    assert uv_run(project, "import torch; print(torch.__version__)") == "2.14.0"
    rocm_set(house, "10.0.0", gpus=["gfx942"], requires=["filelock"])
    (project / "src").mkdir()
    monkeypatch.chdir(project / "src")
    result = into("--index-url", serve().publish(house), "--gpu", "gfx942", "--json").json
    assert result["python"] == str(project / ".venv/bin/python")
    run("uv", "sync")
    assert uv_run(project, "import torch; print(torch.__version__)") == "2.9.1+rocm10.0.0"
    assert list(project.glob(".venv/lib/*/site-packages/torch/.kpack/gfx942.kpack"))


def test_a_second_set_replaces_the_first_and_moves_a_version_that_it_breaks(project, into, serve, house):
    rocm_set(house, "7.12.0")
    trio(house, "cpu", ("2.7.1", None, None))
    path = project / "pyproject.toml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    server = serve(login="user:secret")
    url = server.publish(house).replace("://", "://user:secret@")
    words = ["--project", project, "--index-url", url, "--skip-verify"]
    into(*words, "--sdk", "rocm")
    assert "the index has no torch>=2.8" in into(*words, "--sdk", "cpu", status=2).stderr
    into("torch==2.7.1", *words, "--sdk", "cpu")
    data = path.read_bytes()
    assert data.startswith(b"\xef\xbb\xbf# Ours.\r\n")
    assert data.count(b"\n") == data.count(b"\r\n")
    assert b"secret" not in data
    document = tomllib.loads(data.decode("utf-8-sig"))
    assert document["project"]["dependencies"] == ["filelock", "torch==2.7.1"]
    assert document["dependency-groups"]["felloe"] == ["torch==2.7.1+cpu"]
    assert document["tool"]["uv"]["sources"] == {"torch": {"index": "felloe"}}
    assert len(document["tool"]["uv"]["index"]) == 1


def test_another_managers_project_is_installed_into_and_not_edited(project, into, house, monkeypatch):
    trio(house, "cpu")
    put(project, "poetry.lock", "")
    before = (project / "pyproject.toml").read_text()
    words = ["--project", project, "--index-url", house, "--installer", "uv"]
    assert "has no environment in .venv" in into(*words, status=2).stderr
    env = Venv(project / ".venv")
    into(*words)
    assert (env.versions(), (project / "pyproject.toml").read_text()) == ({"torch": "2.9.1+cpu"}, before)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_freeze_gives_versions_and_an_uninstall_leaves_nothing(serve, install, house, env, installer):
    trio(house, "cpu")
    install("--index-url", serve().publish(house), "--installer", installer, "--skip-verify")
    pins = ["torch==2.9.1+cpu", "torchaudio==2.9.1+cpu", "torchvision==0.24.1+cpu"]
    assert run(env.python, "-m", "pip", "freeze").stdout.split() == pins
    run("uv", "pip", "uninstall", "--python", env.python, *env.versions())
    assert [path.name for path in env.site.iterdir()] == ["pip"]


@pytest.fixture
def words(project, serve, house, machine):
    """A whole command, for runs in a process of their own."""
    trio(house, "cpu")
    url = serve().publish(house)
    return ["install", "--sysroot", machine, "--project", project, "--index-url", url, "--sdk", "cpu"]


def recorded_pins(project):
    return tomllib.loads((project / "pyproject.toml").read_text())["dependency-groups"]["felloe"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_keeps_the_old_pyproject_and_the_next_run_records_the_set(project, words, ending):
    before = (project / "pyproject.toml").read_bytes()
    interrupt_at("os.rename", 1, ending, *words, suffix=".partial")
    assert (project / "pyproject.toml").read_bytes() == before
    assert ending == signal.SIGKILL or not list(project.glob("*.partial"))
    felloe(*words)
    assert recorded_pins(project) == ["torch==2.9.1+cpu"]
    assert uv_run(project, "import torch; print(torch.__version__)") == "2.9.1+cpu"


def test_a_full_disk_keeps_the_old_pyproject(project, words):
    # Long enough to be the largest file that the run writes.
    before = (project / "pyproject.toml").read_text() + "# A comment.\n" * 200_000
    (project / "pyproject.toml").write_text(before)
    error = felloe(*words, status=2, preexec_fn=limited(resource.RLIMIT_FSIZE, 2_000_000)).stderr
    assert f"cannot write {project / 'pyproject.toml'}" in error
    assert (project / "pyproject.toml").read_text() == before


def test_a_full_temporary_folder_is_named_as_a_cause(project, words):
    before = (project / "pyproject.toml").read_text()
    limit = limited(resource.RLIMIT_FSIZE, 100_000)
    before += f"# {'long ' * 20_000}\n"
    (project / "pyproject.toml").write_text(before)
    assert "TMPDIR" in felloe(*words, status=2, preexec_fn=limit).stderr
    assert (project / "pyproject.toml").read_text() == before


def test_runs_at_once_record_one_set(project, words):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: felloe(*words), range(2)))
    assert recorded_pins(project) == ["torch==2.9.1+cpu"]
    assert uv_run(project, "import torch; print(torch.__version__)") == "2.9.1+cpu"
