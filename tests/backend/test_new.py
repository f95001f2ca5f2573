import errno
import os
import re
import resource
import signal
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import felloe as api
from felloe.backend import new_project
from support.backends import PROFILE, RELEASE
from support.commands import felloe, run
from support.conda import create_environment
from support.environments import interrupt_at
from support.jit_project import without_privilege


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_project_carries_the_device_name_everywhere(tmp_path):
    folder = tmp_path / "dossier d'été" / "new"
    result = felloe("new", folder, "--device", "my_npu", "--json").json
    files = tree(folder)
    assert result["package"] == "torch_my_npu"
    assert sorted(result["files"]) == sorted(str(folder / name) for name in files)
    assert {"src/torch_my_npu/device.py", ".gitignore", "CMakeLists.txt"} <= set(files)
    assert [name for name, data in files.items() if b"acme" in data.lower() or b"@TORCH" in data] == []
    assert f"torch=={RELEASE}" in tomllib.loads(files["pyproject.toml"].decode())["build-system"]["requires"]
    assert len(files["pyproject.toml"].splitlines()) <= 30


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("Acme", "such as 'acme'"),
        ("npu2", "no digits"),
        ("my-npu", "such as 'my_npu'"),
        ("", "no digits"),
        ("acme\n", "no digits"),
        ('x"; import os', "no digits"),
        ("../up", "no digits"),
        ("class", "keyword"),
        *((name, "torch uses that name") for name in ("cuda", "python", "nn", "add", "view", "leaf")),
    ],
)
def test_a_name_that_torch_cannot_take_is_refused(tmp_path, name, reason):
    with pytest.raises(api.Error, match=reason):
        new_project(tmp_path / "new", name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["npu", "gcu", "mlu", "musa", "spyre", "openreg", "demo", "foo", "tpu"])
def test_names_in_real_use_are_taken(tmp_path, name):
    assert tmp_path / f"src/torch_{name}/device.py" in new_project(tmp_path, name)


def test_the_current_folder_may_hold_a_fresh_repository(tmp_path):
    (tmp_path / ".git").mkdir()
    inode = tmp_path.stat().st_ino
    felloe("new", ".", "--device", "acme", cwd=tmp_path)
    assert (tmp_path / "pyproject.toml").is_file()
    assert tmp_path.stat().st_ino == inode
    assert not list(tmp_path.glob(".felloe*"))


@pytest.mark.parametrize(
    ("target", "reason"), [(".", "is not empty"), ("notes", "is a file"), ("notes/sub", "cannot write")]
)
def test_nothing_is_overwritten(tmp_path, target, reason):
    (tmp_path / "notes").write_text("mine")
    assert reason in felloe("new", tmp_path / target, "--device", "acme", status=2).stderr
    assert tree(tmp_path) == {"notes": b"mine"}


@pytest.mark.parametrize("target", [".", "new"])
def test_a_failed_write_leaves_nothing_and_the_next_run_works(tmp_path, target):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    words = ("new", tmp_path / target, "--device", "acme")
    failed = felloe(*words, status=2, preexec_fn=limit_file_size, env={"PYTHONDONTWRITEBYTECODE": 1})
    assert os.strerror(errno.EFBIG) in failed.stderr
    assert list(tmp_path.iterdir()) == []
    felloe(*words)


def test_an_interruption_while_moving_in_is_undone(tmp_path, monkeypatch):
    rename = Path.rename

    def interrupted(source, target):
        if target == tmp_path / "pyproject.toml":
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        new_project(tmp_path, "acme")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize(
    ("target", "event", "count"),
    [
        ("new", "os.mkdir", 6),
        ("new", "os.rename", 1),
        (".", "os.mkdir", 6),
        *((".", "os.rename", n) for n in (2, 6, 8)),
    ],
)
def test_a_run_that_is_stopped_leaves_no_project_and_the_next_works(tmp_path, sent, target, event, count):
    (tmp_path / "here").mkdir()
    words = ("new", tmp_path / "here" / target, "--device", "acme")
    interrupt_at(event, count, sent, *words)
    assert not (tmp_path / "here" / target / "pyproject.toml").exists()
    if sent == signal.SIGINT:
        assert list((tmp_path / "here").iterdir()) == []
    felloe(*words)
    new_project(tmp_path / "alone" / target, "acme")
    assert tree(tmp_path / "here") == tree(tmp_path / "alone")


def test_what_a_killed_run_left_is_not_overwritten_once_it_is_edited(tmp_path):
    words = ("new", tmp_path, "--device", "acme")
    interrupt_at("os.rename", 6, signal.SIGKILL, *words)
    (tmp_path / "csrc/runtime.h").write_text("mine")
    assert "is not empty: it holds csrc" in felloe(*words, status=2).stderr
    assert (tmp_path / "csrc/runtime.h").read_text() == "mine"


def test_a_finished_project_is_not_written_again(tmp_path):
    new_project(tmp_path, "acme")
    with pytest.raises(api.Error, match="is not empty"):
        new_project(tmp_path, "acme")


@pytest.mark.parametrize("target", [".", "new"])
def test_an_unwritable_folder_is_named(tmp_path, target):
    tmp_path.chmod(0o555)
    command = without_privilege(sys.executable, "-m", "felloe", "new", tmp_path / target, "--device", "acme")
    errors = run(*command, status=2).stderr
    tmp_path.chmod(0o755)
    assert f"cannot write {tmp_path / target}: Permission denied\nhint: " in errors
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("target", [".", "new"])
def test_of_two_runs_at_once_one_writes_a_whole_project(tmp_path, target):
    folder, names = tmp_path / "race" / target, ["left", "right"]
    (tmp_path / "race").mkdir()
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda name: felloe("new", folder, "--device", name, status=None), names)
        statuses = [outcome.status for outcome in runs]
    assert sorted(statuses) == [0, 2]
    new_project(tmp_path / "alone", names[statuses.index(0)])
    assert tree(folder) == tree(tmp_path / "alone")


@pytest.mark.parametrize(
    ("words", "hint"),
    [([], "--extension myops for custom ops, or --device acme"), (["--devise=a"], "did you mean '--device'")],
)
def test_a_missing_or_mistyped_flag(tmp_path, words, hint):
    assert hint in felloe("new", tmp_path, *words, status=2).stderr


def test_help_has_an_example():
    assert "felloe new torch_acme --device acme" in felloe("new", "--help").stdout


@pytest.mark.parametrize(
    ("sdk", "kernel", "absent"),
    [
        (None, None, "(?i)cuda|hip|rocm"),
        ("cuda", "kernels.cu", "(?i)hip|rocm"),
        ("rocm", "kernels.hip", "cuda[A-Z/]"),
    ],
)
def test_an_extension_has_the_files_of_its_sdk_alone(tmp_path, sdk, kernel, absent):
    words = ["--sdk", sdk] if sdk else []
    result = felloe("new", tmp_path, "--extension", "Fast-ops2", *words, "--json").json
    files = {name: data.decode() for name, data in tree(tmp_path).items()}
    assert (result["package"], result["device"]) == ("Fast_ops2", None)
    assert (f"csrc/gpu/{kernel}" in files) == (sdk is not None)
    assert [name for name, text in files.items() if re.search(r"myops|@[A-Z]|(?m:^@\w+ )", text)] == []
    assert [name for name, text in files.items() if re.search(absent, text)] == []
    assert tomllib.loads(files["pyproject.toml"])["tool"]["felloe"]["backend"].get("sdk") == sdk
    jobs = yaml.safe_load(files[".github/workflows/wheels.yml"])["jobs"]
    assert list(jobs) == ["cells", "build", "publish"]
    assert f"--sdk {sdk or 'cpu'}" in jobs["cells"]["steps"][-1]["run"]


@pytest.mark.full
def test_actionlint_accepts_the_workflows(tmp_path):
    create_environment(tmp_path / "tools", "actionlint", "shellcheck")
    for sdk in (None, "cuda", "rocm"):
        new_project(tmp_path / str(sdk), extension="myops", sdk=sdk)
    flags = ["-shellcheck", tmp_path / "tools/bin/shellcheck"]
    run(tmp_path / "tools/bin/actionlint", *flags, *tmp_path.glob("*/.github/workflows/wheels.yml"))


@pytest.mark.parametrize("kind", ["device", "extension"])
def test_a_profiles_file_is_copied_into_the_project(tmp_path, kind):
    profile = tmp_path / 'the "widget".toml'
    profile.write_text(PROFILE)
    new_project(tmp_path / "new", **{kind: "acme"}, sdk=profile)
    table = tomllib.loads((tmp_path / "new/pyproject.toml").read_text())["tool"]["felloe"]["backend"]
    assert (tmp_path / "new" / table["sdk"]).read_text() == PROFILE


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"extension": "my ops"}, "such as 'my_ops'"),
        ({"extension": "3d"}, "starting with a letter"),
        ({"extension": "ops\n"}, "cannot name an extension"),
        ({"extension": "../up"}, "cannot name an extension"),
        ({"extension": ""}, "such as 'myops'"),
        *(({"extension": name}, "Python uses it") for name in ("class", "json")),
        *(({"extension": name}, "torch or its tools use it") for name in ("aten", "quantized", "torch")),
        ({"extension": "ops", "device": "acme"}, "not both"),
        ({"extension": "ops", "sdk": "cdua"}, "did you mean 'cuda'?"),
    ],
)
def test_an_extension_that_could_not_work_is_refused(tmp_path, arguments, reason):
    with pytest.raises(api.Error, match=reason):
        new_project(tmp_path / "new", **arguments)
    assert list(tmp_path.iterdir()) == []
