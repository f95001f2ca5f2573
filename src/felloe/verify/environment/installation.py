"""What `--env` names: a Python, an environment's folder, or a folder of packages."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from felloe.environment import (
    InstalledPackage,
    Interpreter,
    find_python,
    inspect_interpreter,
    python_in,
    read_installed_packages,
)
from felloe.environment.plans import wheel_name
from felloe.errors import SettingsError
from felloe.platforms import Python

# Where a distribution's own package manager installs.
SYSTEM_FOLDERS = ("/usr/lib/", "/usr/lib64/", "/nix/store/")


@dataclass(frozen=True, kw_only=True)
class Installation:
    """Some installed packages, and the Python that they are for."""

    path: str
    # None for a folder of packages that has no Python of its own.
    executable: str | None
    # The environment's own Python, or the running one in its place.
    interpreter: Interpreter
    python: Python
    platform_tag: str
    markers: dict[str, str]
    packages: list[InstalledPackage]

    def package(self, project: str) -> InstalledPackage | None:
        """Return the installed package of a project, by its normalised name."""
        return next((package for package in self.packages if package.project == project), None)

    def changeable_packages(self) -> list[InstalledPackage]:
        """Return the packages whose files felloe may replace."""
        return [package for package in self.packages if self.why_unchangeable(package) is None]

    def why_unchangeable(self, package: InstalledPackage) -> str | None:
        """Return why felloe leaves such packages as this one alone, if it does."""
        home, site = os.path.realpath(self.path), os.path.realpath(package.dist_info.parent)
        if package.is_editable:
            return "they are editable installs"
        if not f"{site}/".startswith(f"{home}/") or package.dist_info.is_symlink():
            return f"they lie outside {self.path}"
        if site.startswith(SYSTEM_FOLDERS) and not Path(home, "pyvenv.cfg").exists():
            return "the system's package manager owns them"
        if not (package.dist_info / "RECORD").is_file():
            return "they have no RECORD"
        return None

    def standard_modules(self) -> list[str]:
        """Return the paths of the standard library's extension modules, if the packages have a Python."""
        folders = self.interpreter.import_path if self.executable else []
        modules: list[Path] = []
        for folder in folders:
            if folder.endswith("/lib-dynload"):
                modules += sorted(Path(folder).glob("*.so"))
        return list(map(str, modules))


def examine(given: str) -> Installation:
    """Describe what `--env` names: a Python, its environment's folder, or a folder of packages."""
    if not os.path.isdir(given) or python_in(given):
        return _examine_python(find_python(given, "--env"))
    packages = list(read_installed_packages([given]).values())
    if not packages:
        raise SettingsError(
            f"{given}, which --env gives, is neither an environment nor a folder of installed packages",
            "name a Python, the folder of a virtual environment, or a site-packages folder",
        )
    executable = _python_above(Path(given))
    if executable:
        return _examine_python(executable)

    # The packages have no Python of their own, so this one stands in for all that their tags do not tell.
    interpreter = inspect_interpreter(sys.executable, run_hooks=False)
    python = _python_of(packages) or _kind_of(interpreter)
    version = {"python_version": f"3.{python.minor}", "python_full_version": f"3.{python.minor}.99"}
    return Installation(
        path=os.path.abspath(given),
        executable=None,
        interpreter=interpreter,
        python=python,
        platform_tag=_platform_tag(interpreter),
        markers=interpreter.markers | version,
        packages=packages,
    )


def _examine_python(executable: str) -> Installation:
    interpreter = inspect_interpreter(executable, run_hooks=False)
    return Installation(
        path=interpreter.prefix,
        executable=executable,
        interpreter=interpreter,
        python=_kind_of(interpreter),
        platform_tag=_platform_tag(interpreter),
        markers=interpreter.markers,
        packages=list(interpreter.packages.values()),
    )


def _kind_of(interpreter: Interpreter) -> Python:
    implementation = "pp" if interpreter.markers["implementation_name"] == "pypy" else "cp"
    minor = int(interpreter.version.split(".")[1])
    abi = interpreter.tags[0].split("-")[1]
    return Python(implementation, minor, is_free_threaded=abi.endswith("t"))


def _platform_tag(interpreter: Interpreter) -> str:
    platforms = [tag.rpartition("-")[2] for tag in interpreter.tags]
    # A versioned tag says more than the plain one, which may come first.
    for platform in platforms:
        if re.search(r"_\d+_\d+_", platform):
            return platform
    return platforms[0]


def _python_above(folder: Path) -> str | None:
    """Return the Python of the virtual environment whose site-packages this is."""
    if folder.resolve().name == "site-packages":
        for parent in folder.resolve().parents[:3]:
            if (parent / "pyvenv.cfg").is_file():
                return python_in(parent)
    return None


def _python_of(packages: list[InstalledPackage]) -> Python | None:
    """Return the one CPython that the packages' wheels were for, if there is one."""
    pythons = set()
    for package in packages:
        for abi in wheel_name(package).abis:
            match = re.fullmatch(r"cp3(\d+)(t?)", abi)
            if match:
                pythons.add(Python("cp", int(match[1]), is_free_threaded=bool(match[2])))
    if len(pythons) != 1:
        return None
    return pythons.pop()
