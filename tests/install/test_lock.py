"""`felloe install --lock` and `--constraints`."""

import hashlib
import os
import resource
import signal
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from random import Random

import pytest
from packaging.pylock import Pylock

from support.commands import felloe, run
from support.environments import interrupt, limited
from support.sysroots import put
from support.torch_builds import rocm_set, torch, trio, wheel

OLD = 'lock-version = "1.0"\ncreated-by = "felloe"\npackages = []\n'


def versions(path):
    return {str(each.version) for each in Pylock.from_dict(tomllib.loads(path.read_text("utf-8"))).packages}


@pytest.fixture
def lock(tmp_path):
    return put(tmp_path, "my project é/pylock.toml", OLD)


@pytest.fixture
def words(house, env, machine, lock):
    return ["install", "--python", env.python, "--sysroot", machine, "--index-url", house, "--lock", lock]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_lock_has_every_hash_and_installs(serve, install, house, env, tmp_path, installer):
    rocm_set(house, "10.0.0", gpus=["gfx942"], as_sdist=True, requires=["sympy"])
    wheel(tmp_path / "other", "sympy", "1.14", requires=["mpmath<1.4"])
    for version in ("1.3", "1.4"):
        wheel(tmp_path / "other", "mpmath", version)
    words = ["--index-url", serve().publish(house), "--gpu", "gfx942", "--dry-run", "--lock", "pylock.toml"]
    assert "cannot lock the set" in install(*words, status=2).stderr
    assert not (tmp_path / "pylock.toml").exists()
    install(*words, "--extra-index-url", serve().publish(tmp_path / "other", hashes=True))
    assert env.versions() == {}

    lock = Pylock.from_dict(tomllib.loads((tmp_path / "pylock.toml").read_text()))
    files = {path.name: path for path in (*house.iterdir(), *(tmp_path / "other").iterdir())}
    for _, file in lock.select():
        assert file.hashes == {"sha256": hashlib.sha256(files[file.filename].read_bytes()).hexdigest()}
    program = (
        [env.python, "-m", "pip", "install"]
        if installer == "pip"
        else ["uv", "pip", "install", "--python", env.python]
    )
    run(*program, "--no-index", "-r", "pylock.toml", env={"PIP_CONFIG_FILE": os.devnull})
    assert env.versions()["mpmath"] == "1.3"
    assert "passed" in install("--check").stdout


@pytest.mark.parametrize("seed", range(4))
def test_ordinary_dependencies_are_locked_as_uv_resolves_them(serve, install, house, env, tmp_path, seed):
    # In a chain, the newest version at each step that leaves a solution is the one best answer.
    random = Random(seed)
    torch(house, "2.9.1+cpu", requires=["p0"])
    for step, version in product(range(5), range(1, 5)):
        limit = (
            random.choice(["", f"<{random.randint(2, 5)}", f">={random.randint(1, 6)}"])
            if version > 1
            else ""
        )
        requires = [f"p{step + 1}{limit}", 'absent; sys_platform == "plan9"'] if step < 4 else []
        wheel(house, f"p{step}", f"{version}.0", requires=requires)
    url = serve(absent=404).publish(house, hashes=True, sidecars=True)
    install("torch", "--index-url", url, "--dry-run", "--lock", "pylock.toml")
    locked = tomllib.loads((tmp_path / "pylock.toml").read_text())["packages"]
    wanted = put(tmp_path, "wanted.in", "torch")
    oracle = run("uv", "pip", "compile", wanted, "--index-url", url, "--python", env.python, "--no-annotate")
    pins = [line for line in oracle.stdout.splitlines() if not line.startswith("#")]
    assert [f"{each['name']}=={each['version']}" for each in locked] == pins


def test_a_lock_that_cannot_be_written_stops_the_install(install, house, env, tmp_path):
    trio(house, "cpu")
    put(tmp_path, "file", "")
    assert "cannot write" in install("--index-url", house, "--lock", "file/pylock.toml", status=2).stderr
    assert env.versions() == {}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_keeps_the_old_lock_and_installs_nothing(command, house, env, lock, words, ending):
    trio(house, "cpu")
    interrupt(ending, 1, *words)
    assert (lock.read_text(), env.versions()) == (OLD, {})
    assert ending == signal.SIGKILL or list(lock.parent.iterdir()) == [lock]
    command(*words, "--dry-run")
    assert versions(lock) == {"2.9.1+cpu", "0.24.1+cpu"}


def test_a_full_disk_keeps_the_old_lock(house, env, lock, words):
    # Enough packages for the lock to be the largest file that the run writes.
    names = [f"{'long-name-' * 12}{number}" for number in range(150)]
    trio(house, "cpu", requires=[f"{name}==1.0" for name in names])
    for name in names:
        wheel(house, name, "1.0")
    error = felloe(*words, status=2, preexec_fn=limited(resource.RLIMIT_FSIZE, 80_000)).stderr
    assert f"cannot write {lock}" in error
    assert (lock.read_text(), list(lock.parent.iterdir()), env.versions()) == (OLD, [lock], {})


def test_runs_at_once_leave_one_whole_lock(house, lock, words):
    for label in ("cu126", "cu128"):
        trio(house, label)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda sdk: felloe(*words, "--dry-run", "--sdk-version", sdk), ("12.6", "12.8")))
    assert versions(lock) in [{f"2.9.1+{label}", f"0.24.1+{label}"} for label in ("cu126", "cu128")]
    assert list(lock.parent.iterdir()) == [lock]


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--constraints", "# ours\nnumpy<2\n"),
        ("--constraints", "torch==2.8.0\n"),
        ("--constraints", OLD),
        ("--lock", 'lock-version = "1.0"\ncreated-by = "uv"\n'),
        ("--lock", "not TOML"),
    ],
)
def test_a_users_file_is_never_replaced(install, house, env, tmp_path, flag, text):
    trio(house, "cpu")
    theirs = put(tmp_path, "theirs", text)
    other = {"--lock": "--constraints", "--constraints": "--lock"}[flag]
    error = install("--index-url", house, flag, theirs, other, "new", status=2).stderr
    assert "is not an earlier output of felloe" in error
    assert (theirs.read_text(), (tmp_path / "new").exists(), env.versions()) == (text, False, {})


def test_constraints_are_replaced_until_the_user_edits_them(install, house, tmp_path):
    path = tmp_path / "constraints.txt"
    words = ["torch", "--index-url", house, "--dry-run", "--constraints", path]
    for version in ("2.8.0+cpu", "2.9.1+cpu"):
        torch(house, version)
        install(*words)
        assert path.read_text().endswith(f"\ntorch=={version}\n")
    assert "input" in install(*words, "--lock", path, status=2).stderr
    path.write_text(path.read_text() + "numpy<2\n")
    install(*words, status=2)
    assert path.read_text().endswith("numpy<2\n")


def test_a_name_that_is_no_lock_files(install, house):
    trio(house, "cpu")
    words = ["--index-url", house, "--dry-run", "--lock"]
    assert "name it pylock.toml" in install(*words, "torch.lock").stderr
    assert "another tool keeps its own data" in install(*words, "uv.lock", status=2).stderr
    assert "is a folder" in install(*words, house, status=2).stderr


def test_constraints_keep_a_later_install_from_replacing_torch(serve, install, house, env, tmp_path):
    rocm_set(house, "10.0.0", gpus=["gfx942"])
    words = ["--gpu", "gfx942", "--installer", "uv", "--skip-verify", "--constraints", "constraints.txt"]
    install("--index-url", serve().publish(house), *words)
    torch(tmp_path / "general", "2.14.0")
    for version, needed in (("1.0", "torch"), ("2.0", "torch>=2.14")):
        wheel(tmp_path / "general", "server", version, requires=[needed])
    later = ["uv", "pip", "install", "--no-config", "--python", env.python]
    later += ["--index-url", serve(absent=404).publish(tmp_path / "general")]
    run(*later, "-c", "constraints.txt", "server")
    assert (env.versions()["server"], env.versions()["torch"]) == ("1.0", "2.9.1+rocm10.0.0")
    run(*later, "server==2.0")
    assert env.versions()["torch"] == "2.14.0"
