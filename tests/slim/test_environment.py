"""`slim --env` and `inspect --env`: installed packages, as pip and uv leave them."""

import base64
import csv
import hashlib
import json
import platform
import resource
import shutil
import signal
import sys
from itertools import count

import pytest

import felloe
from support.browser import evaluate
from support.commands import felloe as run_felloe
from support.commands import run
from support.containers import fatbin
from support.cuda_torch import SELDOM_CALLED, compute_on_cpu, install_cuda_set
from support.environments import DYING_FELLOE, Venv, command, limited
from support.native import library
from support.slimming import SIX, gpu_library, images, offered, walk
from support.wheels import make_wheel

__all__ = ["command"]

BIG = "const char padding_of_{0}[400000] = {{1}};\nint {0}(void) {{ return {1}; }}\n"
INIT = "import ctypes\nlib = ctypes.CDLL(__path__[0] + '/libmain.so')\n"


@pytest.fixture
def wheels(tmp_path):
    """A package with kernels, and one whose library needs two large ones."""
    build = tmp_path / "build"
    kernels = gpu_library(build / "libk.so", [fatbin(images(*SIX, size=60_000))], flags=["-g"])
    make_wheel(tmp_path / "dist", {"kernels/libk.so": kernels, "kernels/__init__.py": ""}, name="kernels")
    used, spare = (
        library(build / f"lib{name}.so.1", source=BIG.format(name, 7)) for name in ("used", "spare")
    )
    source = (
        "int used(void), spare(void);\nint common(void) "
        "{ return used(); }\nint rare(void) { return spare(); }"
    )
    main = library(
        build / "libmain.so",
        source=source,
        needs=[used, spare],
        runpath="$ORIGIN",
        flags=["-g3", "-Wl,-z,now"],
    )
    files = {f"app/{path.name}": path for path in (main, used, spare)} | {
        "app/__init__.py": INIT,
        "app/api.h": "int x;",
    }
    make_wheel(tmp_path / "dist", files, name="app")
    return tmp_path / "dist"


@pytest.fixture
def env(tmp_path, wheels):
    env = Venv(tmp_path / "my env é")
    run(
        "uv",
        "pip",
        "install",
        "--no-config",
        "--no-index",
        "--cache-dir",
        tmp_path / "cache",
        "--link-mode=hardlink",
        "--python",
        env.python,
        *wheels.iterdir(),
    )
    return env


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def assert_records_are_true(site):
    for record in site.glob("*.dist-info/RECORD"):
        for path, digest, size in csv.reader(record.read_text().splitlines()):
            data = (site / path).read_bytes()
            actual = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            assert (digest, size) in (("", ""), (f"sha256={actual}", str(len(data)))), path


def test_it_is_slimmed_in_place_and_can_be_restored(env, wheels, command, tmp_path):
    whole, cached = contents(env.site), contents(tmp_path / "cache")
    before = walk(env.site / "kernels/libk.so")
    words = ("slim", "--env", env.path, "--gpu", "h100", "--strip")
    planned = command(*words, "--dry-run", "--json").json
    assert contents(env.site) == whole
    result = command(*words, "--json").json
    assert result["size"] == planned["size"] and result["size"]["after"] < result["size"]["before"] - 200_000
    assert offered(walk(env.site / "kernels/libk.so"), "sm_90") == offered(before, "sm_90")
    assert ".debug_info" not in run("readelf", "-S", env.site / "app/libmain.so").stdout
    assert json.loads((env.site / "kernels-1.0.dist-info/felloe-gpus.json").read_text())["targets"] == [
        "sm_90"
    ]
    assert_records_are_true(env.site)
    assert contents(tmp_path / "cache") == cached and env.output("import app; print(app.lib.common())") == "7"
    command("verify", "--env", env.path, "--gpu", "sm_90")

    dates = {path: path.lstat().st_ctime_ns for path in env.site.rglob("*")}
    assert "there is nothing to change" in command(*words).stdout
    assert {path: path.lstat().st_ctime_ns for path in env.site.rglob("*")} == dates
    assert (
        "restore it first: uv pip install"
        in command("slim", "--env", env.path, "--gpu", "8.0", status=2).stderr
    )
    (restore,) = result["restore"]
    run("sh", "-c", restore, env={"UV_OFFLINE": 1, "UV_CACHE_DIR": tmp_path / "cache"})
    assert {
        path: data
        for path, data in contents(env.site).items()
        if path.suffix != ".json" and path.name != "RECORD"
    } == {path: data for path, data in whole.items() if path.suffix != ".json" and path.name != "RECORD"}
    assert not list(env.site.glob("*/felloe-gpus.json"))


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_it_can_be_uninstalled(env, command, installer):
    command("slim", "--env", env.site, "--gpu", "sm_90", "--drop", "libspare.so*")
    tool = (
        [env.python, "-m", "pip", "uninstall", "-y"]
        if installer == "pip"
        else ["uv", "pip", "uninstall", "--python", env.python]
    )
    run(*tool, "app", "kernels")
    assert [path.name for path in env.site.iterdir()] == ["pip"]


@pytest.mark.parametrize("event", ["os.rename", "os.symlink", "os.remove"])
def test_a_kill_at_any_point_leaves_each_package_whole(env, command, tmp_path, event):
    words = ["slim", "--gpu", "sm_90", "--strip", "--env"]
    shutil.copytree(env.path, tmp_path / "done", symlinks=True)
    command(*words, tmp_path / "done")
    site = env.site.relative_to(env.path)

    def state(home, package):
        folders = [home / site / package, home / site / f"{package}-1.0.dist-info"]
        return {
            path.name: data
            for folder in folders
            for path, data in contents(folder).items()
            if not path.name.startswith(".felloe")
        }

    step = {"os.rename": 1, "os.symlink": 4, "os.remove": 7}[event]
    for number in count(1, step):
        copy = tmp_path / f"killed-{number}"
        shutil.copytree(env.path, copy, symlinks=True)
        killed = run(
            sys.executable,
            "-B",
            "-c",
            DYING_FELLOE,
            event,
            "",
            number,
            int(signal.SIGKILL),
            *words,
            copy,
            status=None,
        )
        for package in ("app", "kernels"):
            assert state(copy, package) in (state(env.path, package), state(tmp_path / "done", package))
        assert run(copy / "bin/python", "-Bc", "import app; print(app.lib.common())").stdout == "7\n"
        command(*words, copy)
        assert sorted(
            path.relative_to(copy) for path in (copy / site).rglob("*") if not path.is_symlink()
        ) == sorted(
            path.relative_to(tmp_path / "done")
            for path in (tmp_path / "done" / site).rglob("*")
            if not path.is_symlink()
        )
        assert_records_are_true(copy / site)
        if killed.status == 0:
            assert number > 3
            break


def test_a_full_disk_leaves_it_as_it_was(env):
    whole = contents(env.site)
    full = limited(resource.RLIMIT_FSIZE, 100_000)
    outcome = run_felloe("slim", "--env", env.path, "--strip", preexec_fn=full, status=2)
    assert "cannot write in" in outcome.stderr and contents(env.site) == whole


def test_what_is_not_its_own_is_left_alone(env, wheels, command, tmp_path, monkeypatch):
    direct_url = {"url": tmp_path.as_uri(), "dir_info": {"editable": True}}
    (env.site / "app-1.0.dist-info/direct_url.json").unlink()
    (env.site / "app-1.0.dist-info/direct_url.json").write_text(json.dumps(direct_url))
    (env.site / "kernels").rename(tmp_path / "elsewhere")
    (env.site / "kernels").symlink_to(tmp_path / "elsewhere")
    whole = contents(env.site), contents(tmp_path / "elsewhere")
    assert "editable installs: app" in command("slim", "--env", env.path, "--strip").stderr
    assert (contents(env.site), contents(tmp_path / "elsewhere")) == whole
    monkeypatch.setattr("felloe.slim.environment.SYSTEM_FOLDERS", (str(tmp_path),))
    run(
        "uv",
        "pip",
        "install",
        "--no-config",
        "--no-index",
        "--no-cache",
        "--target",
        tmp_path / "system",
        *wheels.iterdir(),
    )
    assert (
        "belongs to another package manager"
        in command("slim", "--env", tmp_path / "system", "--strip", status=2).stderr
    )


def test_a_call_into_a_stub_ends_the_process_and_says_how_to_go_back(env, command):
    command("slim", "--env", env.path, "--drop", "libspare.so*")
    assert (env.site / "app/libspare.so.1").stat().st_size < 5000
    outcome = run(env.python, "-uc", "import app; print(app.lib.common()); print(app.lib.rare())", status=127)
    assert outcome.stdout == "7\n"
    assert (
        "the function spare was called in libspare.so.1" in outcome.stderr and "--reinstall" in outcome.stderr
    )
    command("verify", "--env", env.path)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--drop", "libsprae.so*"], "matches no library"),
        ([], "no GPU is named"),
        (["--gpu", "gfx942"], "no code for gfx942"),
        (["--strip", "-w", "out"], "-w has no effect with --env"),
        (["--strip", "a.whl"], "--env has no effect with wheels"),
        (["--find-unused", "absent.py"], "does not exist"),
        (["--find-unused", "import absent"], "fails with every library in place"),
    ],
)
def test_bad_input_changes_nothing(env, command, words, expected):
    whole = contents(env.site)
    assert expected in command("slim", "--env", env.path, *words, status=2).stderr
    assert contents(env.site) == whole


@pytest.mark.parametrize(
    ("code", "unused"),
    [
        ("import app; app.lib.common()", ["app/libspare.so.1", "kernels/libk.so"]),
        # A child's failure is swallowed, and its output is lost.
        (
            "import subprocess, sys; subprocess.run([sys.executable, '-c', "
            "'import app; app.lib.rare()'], capture_output=True)",
            ["app/libused.so.1", "kernels/libk.so"],
        ),
        (
            "import app, ctypes; ctypes.c_char.in_dll(app.lib, 'padding_of_used')",
            ["app/libmain.so", "app/libspare.so.1", "kernels/libk.so"],
        ),
    ],
)
def test_the_libraries_that_a_workload_never_calls_are_found(env, command, code, unused):
    whole = contents(env.site)
    result = command("slim", "--env", env.path, "--find-unused", code, "--json").json
    assert sorted(each["path"] for each in result["unused"]) == unused
    assert contents(env.site) == whole
    run("sh", "-c", result["recipe"])
    run(env.python, "-c", code)


def test_inspect_says_where_the_bytes_are_and_what_slim_saves(env, wheels, command):
    footprint = felloe.inspect_environment(env.path)
    on_disk = [path for path in env.path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert footprint.size == sum(footprint.kinds.values()) == sum(path.stat().st_size for path in on_disk)
    packages = {package.project: package for package in footprint.packages}
    assert set(packages["kernels"].gpu_bytes) == set(SIX) and packages["app"].kinds["development"] == len(
        "int x;"
    )
    of_wheels = command("inspect", "--env", wheels, "--gpu", "h100", "--json").json
    assert (of_wheels["gpu_bytes"], of_wheels["savings"]) == (
        footprint.gpu_bytes,
        {"sm_90": footprint.savings["sm_90"]},
    )
    promised = footprint.savings["sm_90"]
    size = felloe.slim_environment(env.path, felloe.SlimOptions(gpu="sm_90", strip=True)).size
    assert size.before - size.after == pytest.approx(promised["--gpu"] + promised["--strip"], rel=0.1)


def test_the_pages_first_screen_is_the_picture_and_the_command(env, command, tmp_path):
    command("inspect", "--env", env.path, "--html", tmp_path / "page.html")
    found = evaluate(
        tmp_path / "page.html",
        """({
        top: document.querySelector("#treemap").getBoundingClientRect().top,
        overflow: document.documentElement.scrollWidth - innerWidth,
        tiles: [...document.querySelectorAll("#treemap title")].map(title => title.textContent),
        advice: document.querySelector("aside").textContent,
        })""",
    )
    assert found["top"] < 150 and found["overflow"] <= 0
    assert any(tile.startswith("kernels/libk.so: ") for tile in found["tiles"])
    assert f"felloe slim --env '{env.path}' --gpu sm_" in found["advice"]


@pytest.mark.full
def test_the_whole_cuda_set(tmp_path):
    env = Venv(tmp_path / "env", with_pip=False)
    install_cuda_set("--python", env.python)
    size = felloe.slim_environment(
        env.path, felloe.SlimOptions(gpu="h100", strip=True, drop=SELDOM_CALLED)
    ).size
    assert size.after < 3.8e9
    compute_on_cpu(env.python)
    run_felloe("verify", "--env", env.path, "--gpu", "h100")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_folder_for_another_python_is_restored_for_that_python(command, tmp_path, installer):
    for minor in (11, 12, 19):
        files = {f"ext/lib{minor}.so": library(tmp_path / "ext.so", flags=["-g3"])}
        make_wheel(
            tmp_path / "dist", files, name="ext", tag=f"cp3{minor}-cp3{minor}-linux_{platform.machine()}"
        )
    offline = {f"{tool}_FIND_LINKS": tmp_path / "dist" for tool in ("PIP", "UV")} | {
        "PIP_NO_INDEX": 1,
        "UV_OFFLINE": 1,
    }
    tool = ["pip"] if installer == "pip" else ["uv", "pip"]
    run(
        *tool,
        "install",
        "--target",
        tmp_path / "packages",
        "--python-version",
        "3.19",
        "--no-deps",
        "ext",
        env=offline,
    )
    whole = contents(tmp_path / "packages/ext")
    (restore,) = command("slim", "--env", tmp_path / "packages", "--strip", "--json").json["restore"]
    run("sh", "-c", restore, env=offline)
    assert contents(tmp_path / "packages/ext") == whole
