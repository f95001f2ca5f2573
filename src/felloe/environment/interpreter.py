"""Finding a Python, and asking it about itself."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from felloe.environment.installed import InstalledPackage, read_installed_packages
from felloe.errors import Error, SettingsError

_SCRIPT = Path(__file__).with_name("child") / "describe.py"
_TIMEOUT_SECONDS = 120
_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")
_PLACES_IN_ENVIRONMENT = ("bin/python", "Scripts/python.exe", "python.exe")


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    """Describes one Python and the environment that it belongs to."""

    executable: str
    prefix: str
    # The real program and its prefix, from which a virtual environment was made.
    base_executable: str
    base_prefix: str
    # Such as cpython-312-x86_64-linux-gnu.
    abi: str
    extension_suffixes: list[str]
    # The wheel tags that it takes, best first.
    tags: list[str]
    # The values of environment markers, such as python_version.
    markers: dict[str, str]
    # The system's package manager owns it.
    is_managed: bool
    has_pip: bool
    # sys.path, with the folders that .pth files add.
    import_path: list[str]
    # The site-packages folders, which need not exist.
    package_folders: list[str]
    # Where the standard library is.
    library_folders: list[str]
    base_package_folders: list[str]
    script_folders: list[str]

    @property
    def version(self) -> str:
        """Return Python's major and minor version, such as 3.12."""
        return self.markers["python_version"]

    @cached_property
    def packages(self) -> dict[str, InstalledPackage]:
        """Return the installed packages by normalised name, as they were when first asked for."""
        return read_installed_packages(self.import_path)


def python_in(folder: str | os.PathLike[str]) -> str | None:
    """Return the Python of the environment in `folder`, or None if that is no environment."""
    for place in _PLACES_IN_ENVIRONMENT:
        path = os.path.join(folder, place)
        if os.path.isfile(path):
            # Not resolved: a virtual environment's python is a link to the system's.
            return os.path.abspath(path)
    return None


def find_python(python: str | os.PathLike[str], origin: str = "--python") -> str:
    """Return the path of a Python that is given as a program or as an environment's folder.

    `origin` is the flag or variable that gave it, for the error.
    """
    name = os.fspath(python)
    found = python_in(name) if os.path.isdir(name) else shutil.which(name)
    if not found:
        raise SettingsError(
            f"{name}, which {origin} gives, is neither a Python nor an environment",
            "make one with `python -m venv DIR`, and name that folder",
        )
    return os.path.abspath(found)


def default_python(project_environment: Path | None = None, *, may_be_private: bool = False) -> str:
    """Return the Python that a command means if it is given none: the active one, or the project's.

    Only with `may_be_private` is it ever that of a pipx or `uv tool` environment that felloe lives in.
    """
    virtual_env = os.environ.get("VIRTUAL_ENV")
    if virtual_env:
        return find_python(virtual_env, "VIRTUAL_ENV")
    of_project = python_in(project_environment) if project_environment else None
    is_private = any(Path(sys.prefix, name).is_file() for name in _TOOL_RECEIPTS)
    is_in_venv = sys.prefix != sys.base_prefix and not is_private
    # conda activates its base in every shell, so that says nothing of what the user means.
    conda = os.environ.get("CONDA_PREFIX")
    is_conda_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"
    if conda and not is_in_venv and not (of_project and is_conda_base):
        return find_python(conda, "CONDA_PREFIX")
    if of_project:
        return of_project
    if is_private and not may_be_private:
        raise SettingsError(
            "no environment is active, and felloe's own is private to it",
            "activate one, or pass --python EXE",
        )
    return sys.executable


def inspect_interpreter(executable: str, *, isolated: bool = False, run_hooks: bool = True) -> Interpreter:
    """Run a Python to have it describe itself. None of its packages is imported.

    With `isolated`, it ignores PYTHONPATH and the user's own site-packages. Without `run_hooks`, it runs
    no line of a .pth file and no sitecustomize, so no code of the environment runs at all.
    """
    packaging = importlib.util.find_spec("packaging")
    assert packaging and packaging.origin
    flags = ["-B"]
    if isolated:
        flags.append("-I")
    if not run_hooks:
        flags.append("-S")
    with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
        # A file, since a .pth file or sitecustomize may print.
        output = Path(folder, "answer.json")
        command = [executable, *flags, str(_SCRIPT), os.path.dirname(packaging.origin), str(output)]
        try:
            done = subprocess.run(
                command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise _cannot_examine(executable, f"it gave no answer in {_TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise _cannot_examine(executable, str(error.strerror)) from None
        if done.returncode != 0 or not output.is_file():
            complaints = done.stderr.decode(errors="replace").strip().splitlines()
            raise _cannot_examine(executable, complaints[-1] if complaints else "it gave no answer")
        return Interpreter(**json.loads(output.read_bytes()))


def _cannot_examine(executable: str, problem: str) -> Error:
    return Error(f"cannot examine {executable}: {problem}", "name a working Python 3.8 or newer")
