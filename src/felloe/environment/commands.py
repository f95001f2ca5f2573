"""The commands that change an environment, for the installer that filled it, ready to be pasted."""

import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from felloe.binary.strings import chunks_of
from felloe.blob import Blob
from felloe.environment.installed import InstalledPackage
from felloe.environment.owners import Owners
from felloe.environment.packages import Kind

_CONDA_PROGRAMS = ("conda", "mamba", "micromamba")
_TIMEOUT_SECONDS = 30


def shell_line(*words: object) -> str:
    """Return a command as this system's shell reads it."""
    texts = list(map(str, words))
    if sys.platform != "win32":
        return shlex.join(texts)
    # cmd takes the < and > of a range of versions for redirections.
    quoted = (f'"{text}"' if {"<", ">"} & set(text) else subprocess.list2cmdline([text]) for text in texts)
    return " ".join(quoted)


class InstallCommands:
    """Words pip's, uv's or conda's commands for one environment. None of them is run.

    `python` is None for a folder of packages, which is then `prefix`.
    """

    def __init__(self, prefix: str, python: str | None, packages: Sequence[InstalledPackage]) -> None:
        self._prefix = prefix
        self._python = python
        self._packages = packages

    def install(self, requirements: Iterable[str], *, upgrades: Iterable[str] = ()) -> str:
        """Return the command that installs `requirements`, and takes the newest of `upgrades` that fits."""
        words = list(requirements)
        flags = []
        for project in upgrades:
            words.append(project)
            flags += ["--upgrade-package", project] if self._is_uv else ["--upgrade"]
        return self._pip("install", *dict.fromkeys(flags) if not self._is_uv else flags, *words)

    def reinstall(self, package: InstalledPackage, *, same_file: bool = True) -> str:
        """Return the command that puts a package's files back, and changes no other package.

        Without `same_file`, the installer chooses among that version's wheels again.
        """
        if package.installer() == "conda":
            return shell_line(
                self._conda, "install", "-y", "-p", self._prefix, "--force-reinstall", package.project
            )
        again = ["--reinstall" if self._is_uv else "--force-reinstall", "--no-deps"]
        # uv links files from its cache, so a file that was damaged in place is damaged there too.
        if self._is_uv:
            again.append("--no-cache")
        source = _local_path(package) if same_file else None
        if source and package.is_editable:
            return self._pip("install", *again, "--editable", source)
        return self._pip("install", *again, source or f"{package.project}=={package.version}")

    def reinstall_all(self, packages: Sequence[InstalledPackage]) -> list[str]:
        """Return the commands, usually one, that put the files of several packages back."""
        from_conda = [package for package in packages if package.installer() == "conda"]
        commands = list(map(self.reinstall, from_conda))
        sources = [
            _local_path(each) or f"{each.project}=={each.version}"
            for each in packages
            if each not in from_conda
        ]
        if sources:
            commands.append(
                self._pip(
                    "install", "--reinstall" if self._is_uv else "--force-reinstall", "--no-deps", *sources
                )
            )
        return commands

    def rebuild(self, package: InstalledPackage) -> str:
        """Return the command that builds a package again, against what is installed."""
        flags = ["--reinstall" if self._is_uv else "--force-reinstall", "--no-deps", "--no-build-isolation"]
        flags.append("--no-cache" if self._is_uv else "--no-cache-dir")
        source = _local_path(package)
        if source is None or source.endswith(".whl"):
            return self._pip(
                "install", *flags, "--no-binary", package.project, f"{package.project}=={package.version}"
            )
        return self._pip("install", *flags, *(["--editable"] if package.is_editable else []), source)

    def uninstall(self, packages: Iterable[InstalledPackage]) -> str:
        """Return the command that removes some packages."""
        projects = [package.project for package in packages]
        if self._python is None and not self._is_uv:
            # pip can install into a folder, and cannot uninstall from one.
            return shell_line("uv", "pip", "uninstall", "--target", self._prefix, *projects)
        return self._pip("uninstall", *([] if self._is_uv else ["-y"]), *projects)

    def matching_set(self, projects: Iterable[str]) -> str:
        """Return the command that installs builds of `projects` which match each other and this machine."""
        return shell_line("felloe", "install", *projects, "--python", self._python or self._prefix)

    def update_owner(self, path: str) -> str | None:
        """Return the command that updates the conda package which holds a file, if one does."""
        package = Owners().package_of(path, may_run_tools=False)
        if package is None or package.kind is not Kind.CONDA:
            return None
        return shell_line(self._conda, "update", "-y", "-p", package.root, package.name)

    def _pip(self, action: str, *words: str) -> str:
        if self._python is None and action == "install" and "--no-build-isolation" not in words:
            words = (*self._flags_for_folder(words), *words)
        if self._is_uv:
            place = ["--python", self._python] if self._python else ["--target", self._prefix]
            return shell_line("uv", "pip", action, *place, *words)
        if self._python is None:
            return shell_line("pip", action, "--upgrade", "--target", self._prefix, *words)
        if any(package.project == "pip" for package in self._packages):
            return shell_line(self._python, "-m", "pip", action, *words)
        return shell_line("pip", "--python", self._python, action, *words)

    def _flags_for_folder(self, words: Sequence[str]) -> list[str]:
        """Name the Python that a folder's packages are for, since the installer may run on another."""
        abis = {tag.abi for package in self._packages for tag in package.tags()}
        minors = {abi.removeprefix("cp3") for abi in abis if re.fullmatch(r"cp3\d+", abi)}
        if len(minors) != 1:
            return []
        flags = ["--python-version", f"3.{minors.pop()}"]
        return flags if self._is_uv or "--no-deps" in words else [*flags, "--only-binary=:all:"]

    @cached_property
    def _is_uv(self) -> bool:
        installers = Counter(package.installer() for package in self._packages)
        return installers["uv"] > installers["pip"]

    @cached_property
    def _conda(self) -> str:
        return next(filter(shutil.which, _CONDA_PROGRAMS), "conda")


def is_built_here(package: InstalledPackage, binaries: Sequence[Blob]) -> bool:
    """Return whether a package was compiled for this environment, and is nobody's published binary."""
    if package.installer() == "conda":
        return False
    if package.origin:
        return not urlsplit(package.origin).path.endswith(".whl")
    # Some published wheels keep the plain tag of a local build in their WHEEL file.
    has_plain_tag = any(tag.platform.startswith("linux_") for tag in package.tags())
    if not has_plain_tag or package.version.local or not binaries:
        return False
    stamp = _compiler_stamp()
    reader = min(binaries, key=lambda blob: blob.size).reader()
    return bool(stamp) and any(stamp in data for _, data, _ in chunks_of(reader, range(reader.size)))


@cache
def _compiler_stamp() -> bytes:
    """Return the words with which this machine's compiler signs its work, or nothing if there is none."""
    try:
        answer = subprocess.run(
            ["cc", "--version"], capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return b""
    return answer.stdout.partition(b"\n")[0].removeprefix(b"cc ")


def _local_path(package: InstalledPackage) -> str | None:
    """Return the file or folder that a package was installed from, if it is still there."""
    address = urlsplit(package.origin or "")
    if address.scheme != "file":
        return None
    path = Path(url2pathname(address.path))
    return str(path) if path.exists() else None
