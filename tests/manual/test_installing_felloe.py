"""felloe works outside the checkout, from a built wheel and from a git URL."""

import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from support.commands import run
from support.conda import create_environment
from support.gpu_wheels import hip_wheel
from support.rigs import CACHE, ROOT, require


def interpreter(version):
    if sys.version.startswith(f"{version}."):
        return sys.executable
    python = CACHE / f"python-{version}/bin/python"
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / "python.lock"):
        if not python.exists():
            create_environment(python.parents[1], f"python={version}")
    return python


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Made from the files that git tracks, as they are now."""
    folder = tmp_path_factory.mktemp("sources")
    for name in run(require("git"), "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).stdout.split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "repository" / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Test"],
    ):
        run("git", *words, cwd=folder / "repository")
    run(sys.executable, "-m", "build", "--no-isolation", "-o", folder / "dist", folder / "repository")
    return {"wheel": next(folder.glob("dist/*.whl")), "git": f"git+{(folder / 'repository').as_uri()}"}


@pytest.mark.parametrize(
    ("version", "source"),
    [
        ("3.11", "git"),
        ("3.15", "wheel"),
        pytest.param("3.11", "wheel", marks=pytest.mark.full),
        pytest.param("3.15", "git", marks=pytest.mark.full),
    ],
)
def test_the_main_job(tmp_path, sources, version, source):
    run(interpreter(version), "-m", "venv", "--without-pip", tmp_path / "env")
    run(sys.executable, "-m", "pip", "--python", tmp_path / "env", "install", "--no-compile", sources[source])
    felloe = Path(tmp_path, "env/bin/felloe")
    run(felloe, "bundle", hip_wheel(tmp_path), cwd=tmp_path)
    check = ["--python", sys.executable, "--import", "hipdemo", "--run", "assert hipdemo.compile()"]
    assert "passed" in run(felloe, "verify", "wheelhouse", *check, cwd=tmp_path).stdout
    # These two read data files, which a wheel can lack.
    run(felloe, "index", "wheelhouse", "-o", "site", cwd=tmp_path)
    run(felloe, "new", "project", "--device", "acme", cwd=tmp_path)
