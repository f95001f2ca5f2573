"""`verify --env` on popular packages, sound and broken. The real import settles each verdict and remedy."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from support import sdks
from support.commands import felloe, run
from support.conda import create_environment
from support.cuda_torch import UV_CACHE
from support.diagnosing import commands, diagnosed, import_error, packages, pasted
from support.native import library
from support.rigs import require
from support.verifying import MINOR

pytestmark = pytest.mark.full

LISTED = tomllib.loads(Path(__file__).with_name("environments.toml").read_text())
ONE_SCREEN = 24
# Gives a script its own copy of the system's folders, so that what apt installs goes when it ends.
THROW_AWAY_SYSTEM = """set -e
mount -t tmpfs none "$1"
for folder in usr etc var; do
    mkdir "$1/$folder" "$1/$folder.work"
    mount -t overlay none -o "lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work" "/$folder"
done
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin sh -c "$2"
"""


class Environment:
    """A fresh environment that pip or conda fills. It goes when the test ends."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "bin/python"

    def pip(self, *words):
        if not self.python.exists():
            run(sys.executable, "-m", "venv", "--without-pip", self.folder)
        run(sys.executable, "-m", "pip", "--python", self.python, *words)

    def install(self, *words):
        self.pip("install", "-q", "--no-compile", "--only-binary=:all:", *words)

    def uv_install(self, *words):
        run(sys.executable, "-m", "venv", "--without-pip", self.folder)
        run("uv", "pip", "install", "-q", "--link-mode=copy", "--python", self.python, *words)

    def conda(self, *names):
        create_environment(self.folder, f"python=3.{MINOR}", *names)

    def file(self, pattern):
        return min(packages(self.python).glob(pattern))


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(UV_CACHE))
    yield Environment(tmp_path / "env")
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


def assert_right_verdict(python, module):
    failure = import_error(python, module)
    outcome = felloe("verify", "--env", python, status=None)
    assert outcome.status == bool(failure), f"{failure}\n{outcome.stdout}"
    assert len(outcome.stdout.splitlines()) <= ONE_SCREEN and "--no-build-isolation" not in outcome.stdout


@pytest.mark.parametrize("module", LISTED["pip"])
def test_the_verdict_is_that_of_the_import(environment, module):
    environment.install(*LISTED["pip"][module])
    assert_right_verdict(environment.python, module)


@pytest.mark.parametrize("module", LISTED["conda"])
def test_the_verdict_on_a_conda_environment(environment, module):
    environment.conda(*LISTED["conda"][module])
    assert_right_verdict(environment.python, module)


def one_opencv_uninstalled(env):
    env.install("opencv-python==5.1.0.95", "opencv-python-headless==5.1.0.95")
    env.pip("uninstall", "-y", "opencv-python")
    return "cv2; cv2.imread"


def one_onnxruntime_uninstalled(env):
    env.uv_install("onnxruntime-gpu==1.32.0")
    env.uv_install("onnxruntime==1.32.0")
    run("uv", "pip", "uninstall", "--python", env.python, "onnxruntime-gpu")
    return "onnxruntime; onnxruntime.InferenceSession"


def bundled_library_deleted(env):
    env.install("numpy")
    env.file("numpy.libs/libscipy_openblas*").unlink()
    return "numpy"


def module_cut_short(env):
    env.uv_install("pillow==13.0.0")
    os.truncate(env.file("PIL/_imaging.*.so"), 100_000)
    return "PIL.Image"


def library_overwritten(env):
    env.install("h5py==3.16.0")
    shutil.copy(env.file("h5py.libs/libaec*"), env.file("h5py.libs/libhdf5_hl*"))
    return "h5py"


def installed_with_no_deps(env):
    env.install("--no-deps", "pandas==3.1.2")
    return "pandas"


def requirement_uninstalled(env):
    env.uv_install("scikit-learn==1.9.1")
    run("uv", "pip", "uninstall", "--python", env.python, "scipy")
    return "sklearn"


def pinned_core_downgraded(env):
    env.install("pydantic==2.12.3")
    env.install("--no-deps", "pydantic-core==2.27.2")
    return "pydantic; pydantic.BaseModel"


def compiler_downgraded(env):
    env.uv_install("numba==0.68.1")
    env.uv_install("--no-deps", "llvmlite==0.44.0")
    return "numba"


def built_for_the_old_numpy(env):
    env.install("pyarrow==14.0.2")
    return "pyarrow"


def copied_from_another_python(env):
    env.install("six")
    env.install("--python-version", f"3.{MINOR + 1}", "--target", packages(env.python), "lxml==6.2.1")
    return "lxml.etree"


def old_runtime_on_the_path(env):
    env.install("grpcio==1.86.1")
    script = sdks.write(env.folder / "old/map", "GLIBCXX_3.4 { global: *; };")
    library(env.folder / "old/libstdc++.so.6", source="int old;", flags=[f"-Wl,--version-script={script}"])
    # The test's own fixture puts the variable back.
    os.environ["LD_LIBRARY_PATH"] = str(env.folder / "old")
    return "grpc"


def conda_library_removed(env):
    env.conda("h5py")
    run("micromamba", "remove", "-qy", "--force", "-p", env.folder, "hdf5")
    return "h5py"


BREAKAGES = [
    one_opencv_uninstalled,
    one_onnxruntime_uninstalled,
    bundled_library_deleted,
    module_cut_short,
    library_overwritten,
    installed_with_no_deps,
    requirement_uninstalled,
    pinned_core_downgraded,
    compiler_downgraded,
    built_for_the_old_numpy,
    copied_from_another_python,
    old_runtime_on_the_path,
    conda_library_removed,
]


@pytest.mark.parametrize("break_it", BREAKAGES)
def test_the_remedy_mends_a_broken_environment(environment, monkeypatch, break_it):
    monkeypatch.setenv("LD_LIBRARY_PATH", "")
    module = break_it(environment)
    assert import_error(environment.python, module)
    verification = diagnosed(environment.python)
    assert not verification.passed
    run("sh", "-c", pasted(environment.python, verification, module))


@pytest.mark.parametrize("module", ["pyodbc", "sounddevice", "pyzbar.pyzbar", "mpi4py.MPI"])
def test_the_remedy_installs_a_library_of_the_system(environment, tmp_path, module):
    require("apt-get", "apt-cache", "unshare", "mount", "mkdir")
    environment.install(*LISTED["pip"][module])
    if not import_error(environment.python, module):
        pytest.skip("this machine has the library")
    (tmp_path / "system").mkdir()
    apart = ["unshare", "--mount", "sh", "-c", THROW_AWAY_SYSTEM, "-", tmp_path / "system"]
    if run(*apart, "true", status=None).status:
        pytest.skip("it takes root to give apt a system of its own")
    run(*apart, pasted(environment.python, diagnosed(environment.python), module))


def test_the_remedy_gives_cupy_its_libraries(environment):
    environment.uv_install(*LISTED["pip"]["cupy"])
    module = "cupy.cuda.cufft, cupy_backends.cuda.libs.cublas"
    assert import_error(environment.python, module)
    verification = diagnosed(environment.python)
    assert [finding.code for finding in verification.findings] == ["cpu-fallback"]
    assert "cupy-cuda13x[ctk]" in commands(verification)[0]
    run("sh", "-c", pasted(environment.python, verification, module))
    assert diagnosed(environment.python).findings == ()
