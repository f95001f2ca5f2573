"""Real pip and uv, against each layout."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.commands import felloe, run
from support.environments import Venv
from support.rigs import missing
from support.sysroots import put
from support.torch_builds import NATIVE, remove, rocm_set, torch, trio, wheel

both = pytest.mark.parametrize("installer", ["pip", "uv"])


@both
def test_the_scripts_command_line_on_a_per_family_index(serve, install, house, env, installer):
    rocm_set(
        house,
        "7.12.0",
        family="gfx110X-all",
        as_sdist=True,
        build_requires=["helper>=1"],
        requires=["filelock"],
    )
    rocm_set(house, "7.13.0", ("2.10.0", "0.25.0", "2.10.0"), family="gfx110X-all")
    for name in ("helper", "filelock"):
        wheel(house, name, "3.0")
    server = serve()
    server.publish(house, "/v2/gfx110X-all", layout="legacy")
    words = "--amdgpu-family gfx110X-all --rocm-version 7.12.0 --torch-version-prefix 2.9"
    words += " --no-break-system-packages"
    text = install("--index-url", f"{server.url}/v2", *words.split(), "--installer", installer).stdout
    assert env.versions() == {
        **dict.fromkeys(
            ("rocm", "rocm-sdk-core", "rocm-sdk-devel", "rocm-sdk-libraries-gfx110x-all"), "7.12.0"
        ),
        **dict.fromkeys(("torch", "torchaudio"), "2.9.1+rocm7.12.0"),
        "torchvision": "0.24.1+rocm7.12.0",
        "triton": "3.5.1+rocm7.12.0",
        "filelock": "3.0",
    }
    assert (env.site / "rocm_sdk/ran").read_text() == "init"
    for line in ("rocm[devel,libraries]==7.12.0", "torch 2.9.1+rocm7.12.0, HIP 7.2.26015", "  rocm==7.12.0"):
        assert line in text


@both
def test_an_upgrade_takes_the_newer_set_and_another_fetches_no_wheel(serve, install, house, env, installer):
    server = serve()
    for sdk in ("7.14.0", "10.0.0", "10.0.0"):
        rocm_set(house, sdk, gpus=["gfx1100", "gfx942"])
        url = server.publish(house, sidecars=True, hashes=True)
        server.hits.clear()
        install(
            "--index-url", url, "--gpu", "gfx1100", "--installer", installer, "--skip-verify", "--upgrade"
        )
        assert env.versions()["amd-torch-device-gfx1100"] == f"2.9.1+rocm{sdk}"
    assert server.sent(".whl") == 0
    assert [path.name for path in (env.site / "torch/.kpack").iterdir()] == ["gfx1100.kpack"]
    assert not (env.site / "rocm_sdk/ran").exists()


@both
def test_a_flat_page_with_an_extra_index_that_is_a_bucket(serve, install, house, env, tmp_path, installer):
    trio(house, "rocm7.2.1", hip="7.2", requires=["filelock", "triton==3.5.1", "numpy"])
    wheel(house, "triton", "3.5.1", files={"triton/__init__.py": "maker = 'amd'"})
    wheel(house, "numpy", "2.0")
    wheel(tmp_path / "other", "filelock", "3.0")
    wheel(tmp_path / "other", "triton", "3.5.1", tag=NATIVE, files={"triton/__init__.py": "maker = 'other'"})
    trio(tmp_path / "other", "", ("2.14.0", "0.29.0", "2.11.0"))
    extra = serve().publish(tmp_path / "other")
    install(
        "--index-url",
        serve().publish(house, layout="flat"),
        "--extra-index-url",
        extra,
        "--installer",
        installer,
    )
    assert (env.versions()["torch"], env.versions()["filelock"]) == ("2.9.1+rocm7.2.1", "3.0")
    assert env.output("import triton; print(triton.maker)") == "amd"


@both
def test_the_users_other_indexes_never_supply_the_set(
    serve, install, house, env, tmp_path, monkeypatch, installer
):
    trio(house, "cu128", cuda="12.8", requires=["filelock"])
    wheel(house, "filelock", "3.0")
    env.put(torch(tmp_path / "old", "2.9.1+cpu"))
    other = serve(absent=404)
    trio(tmp_path / "other", "cu128", code="raise ImportError('the wrong torch')")
    torch(tmp_path / "other", "2.14.0")
    url = other.publish(tmp_path / "other")
    settings = {
        **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL", "UV_INDEX", "UV_DEFAULT_INDEX"), url),
        **dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), tmp_path / "other"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    install("--index-url", serve().publish(house), "--installer", installer)
    assert (env.versions()["torch"], env.versions()["filelock"]) == ("2.9.1+cu128", "3.0")
    assert not any("torch" in hit.path for hit in other.hits)


@both
@pytest.mark.parametrize("fault", ["hash", "dependency"])
def test_a_failure_leaves_the_environment_as_it_was(serve, install, house, env, tmp_path, installer, fault):
    env.put(
        torch(tmp_path / "old", "2.8.0+cpu"),
        wheel(tmp_path / "old", "triton-rocm", "3.4.0", files={"triton/a.py": ""}),
    )
    rocm_set(house, "7.12.0", requires=["absent"] if fault == "dependency" else [])
    url = serve().publish(house, hashes=True, sidecars=True)
    if fault == "hash":
        wheel(house, "torchaudio", "2.9.1+rocm7.12.0", tag=NATIVE, requires=["torch"], files={"other.py": ""})
    before = env.snapshot()
    error = install("--index-url", url, "--installer", installer, status=2).stderr
    assert {"hash": "hash", "dependency": "absent"}[fault] in error.rpartition(f"error: {installer} failed")[
        2
    ].lower()
    assert env.snapshot() == before


@both
@pytest.mark.parametrize("is_there", [False, True])
def test_a_triton_of_another_name_is_replaced(serve, install, house, env, tmp_path, installer, is_there):
    rocm_set(house, "7.12.0")
    url = serve().publish(house)
    if is_there:
        install("--index-url", url, "--installer", "uv", "--skip-verify")
    files = {"triton/__init__.py": "maker = 'the old one'", "triton/old/part.py": ""}
    env.put(wheel(tmp_path / "old", "pytorch-triton-rocm", "3.0.0", files=files))
    install("--index-url", url, "--installer", installer)
    assert "pytorch-triton-rocm" not in env.versions()
    assert env.output("import triton; print(triton.maker)") == "triton"
    assert not (env.site / "triton/old/part.py").exists()


@both
def test_another_familys_file_of_the_same_name_is_replaced(serve, install, tmp_path, env, installer):
    server = serve()
    for family in ("gfx94X-dcgpu", "gfx110X-all"):
        rocm_set(tmp_path / family, "7.12.0", family=family, code=f"family = {family!r}")
        server.publish(tmp_path / family, f"/v2/{family}")
        install(
            "--index-url",
            f"{server.url}/v2",
            "--amdgpu-family",
            family,
            "--no-devel",
            "--installer",
            installer,
            "--skip-verify",
        )
        assert env.output("import torch; print(torch.family)") == family
    assert "rocm-sdk-libraries-gfx110x-all" in env.versions()
    assert "rocm-sdk-devel" not in env.versions()


def test_a_system_python_is_guarded(serve, command, house, machine, tmp_path):
    # A copy of the interpreter, with a standard library of links, is a system Python that may be broken.
    prefix, library = tmp_path / "system", Path(os.__file__).parent
    folder = prefix / "lib" / library.name
    (folder / "site-packages").mkdir(parents=True)
    for item in library.iterdir():
        if item.name not in ("site-packages", "EXTERNALLY-MANAGED"):
            (folder / item.name).symlink_to(item)
    put(folder, "EXTERNALLY-MANAGED", "[externally-managed]\n")
    (prefix / "bin").mkdir()
    python = shutil.copy(os.path.realpath(sys.executable), prefix / "bin/python")
    assert run(python, "-c", "import sys; print(sys.prefix)").stdout.strip() == str(prefix)

    trio(house, "cpu")
    words = ["install", "--python", python, "--sysroot", machine, "--index-url", serve().publish(house)]
    assert "--break-system-packages" in command(*words, status=2).stderr
    assert "--break-system-packages" in command(*words, "--no-break-system-packages", status=2).stderr
    assert not list(prefix.rglob("torch-*"))
    command(*words, "--break-system-packages")
    assert len(list(prefix.rglob("torch-2.9.1+cpu.dist-info"))) == 1


@both
def test_the_active_environment_is_the_default_even_without_pip(house, machine, tmp_path, installer):
    trio(house, "cpu")
    bare = Venv(tmp_path / "bare", with_pip=False)
    felloe(
        "install",
        "--index-url",
        house.name,
        "--sysroot",
        machine,
        "--installer",
        installer,
        "--extra-index-url",
        (tmp_path / "machine").as_uri(),
        env={"VIRTUAL_ENV": bare.path},
    )
    assert bare.versions()["torch"] == "2.9.1+cpu"
    assert (bare.site / "torch-2.9.1+cpu.dist-info/INSTALLER").read_text().strip() == installer


def test_felloes_private_environment_is_never_the_default(command, house, tmp_path, monkeypatch):
    put(tmp_path, "tool/pipx_metadata.json", "{}")
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "tool"))
    assert "--python" in command("install", "--index-url", house, "--dry-run", status=2).stderr


def test_a_failing_devel_step_is_reported(serve, install, house):
    rocm_set(house, "7.12.0")
    files = {"rocm_sdk/__init__.py": "def main(): raise SystemExit('error: no room to unpack')"}
    wheel(
        house,
        "rocm",
        "7.12.0",
        extras=["libraries", "devel"],
        files=files,
        scripts="rocm-sdk = rocm_sdk:main",
    )
    error = install("--index-url", serve().publish(house), "--devel", "--installer", "uv", status=2).stderr
    assert "rocm-sdk init failed with exit status 1\n  error: no room to unpack" in error


def test_two_runs_at_once_leave_one_set(serve, house, env, machine):
    for sdk in ("7.12.0", "7.13.0"):
        rocm_set(house, sdk)
    words = ["install", "--python", env.python, "--sysroot", machine]
    url = serve().publish(house)
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda sdk: felloe(*words, "--index-url", url, "--rocm-version", sdk, "--skip-verify"),
                ("7.12", "7.13"),
            )
        )
    assert len(list(env.site.glob("torch-*"))) == 1
    assert felloe(*words, "--check", "--json").json["passed"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_changes_nothing(serve, install, house, env, machine, tmp_path, ending):
    trio(house, "cpu")
    server, reached, released = serve(), threading.Event(), threading.Event()
    url = server.publish(house, sidecars=True)
    server.routes[f"/whl/torchaudio/torchaudio-2.9.1+cpu-{NATIVE}.whl"] = lambda handler: (
        reached.set(),
        released.wait(60),
    )
    before = env.snapshot()
    (tmp_path / "temp").mkdir()
    words = ["install", "--python", env.python, "--sysroot", machine, "--index-url", url]
    process = subprocess.Popen(
        [sys.executable, "-m", "felloe", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"TMPDIR": str(tmp_path / "temp")},
        start_new_session=True,
        # A test runner in the background passes on SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert reached.wait(60)
    os.killpg(process.pid, ending)
    assert process.wait(60) == (130 if ending == signal.SIGINT else -signal.SIGKILL)
    released.set()
    assert env.snapshot() == before
    assert ending == signal.SIGKILL or not list((tmp_path / "temp").glob("felloe-*"))
    install("--index-url", server.publish(house), "--installer", "uv")
    assert env.versions()["torch"] == "2.9.1+cpu"


@both
def test_a_package_whose_install_was_cut_short_is_installed_again(serve, install, house, env, installer):
    rocm_set(house, "7.12.0")
    env.put(*house.iterdir())
    # What pip has not yet written when it is killed while compiling.
    for pattern in ("bin/rocm-sdk", "lib/*/*/rocm-7*/INSTALLER", "lib/*/*/*/direct_url.json"):
        remove(env.path, pattern)
    install("--index-url", serve().publish(house), "--devel", "--installer", installer, "--skip-verify")
    assert (env.site / "rocm_sdk/ran").read_text() == "init"


def test_a_set_that_is_only_partly_there_installs_nothing(serve, install, house, env):
    rocm_set(house, "7.12.0")
    remove(house, "torchaudio-*")
    assert "torchaudio is not on the index" in install("--index-url", serve().publish(house), status=2).stderr
    assert env.versions() == {}


def test_the_pip_that_comes_with_python(serve, command, house, machine, tmp_path):
    if run(sys.executable, "-m", "venv", tmp_path / "stock", status=None).status:
        missing("ensurepip", "apt-get install python3-venv")
    rocm_set(house, "10.0.0", gpus=["gfx942"], as_sdist=True)
    words = ["--index-url", serve().publish(house), "--gpu", "gfx942", "--devel", "--json"]
    result = command("install", "--python", tmp_path / "stock", "--sysroot", machine, *words).json
    assert result["check"]["packages"]["rocm-sdk-device-gfx942"] == "10.0.0"
