"""The command with which this machine's package manager installs a library that it lacks."""

import os
import platform
import re
import shutil
import struct
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from felloe.environment.commands import shell_line
from felloe.settings import read_toml

# With fewer, apt has no lists, as in most images, and knows only what is installed.
_FEWEST_LISTED = 10_000
_TIMEOUT_SECONDS = 30


class PackageManager:
    """This machine's package manager. It is asked for names, and never told to change anything."""

    def knows(self, library: str) -> bool:
        """Return whether a package is known, or likely, to hold the library."""
        return self._package_of(library) is not None

    def install(self, libraries: Sequence[str]) -> str:
        """Return the command that installs some libraries, all of which it `knows`."""
        packages = dict.fromkeys(filter(None, map(self._package_of, libraries)))
        as_root = [] if os.geteuid() == 0 else ["sudo"]
        if self._manager == "apt-get":
            install = shell_line(*as_root, "apt-get", "install", "-y", *packages)
            return install if self._apt_names else f"{shell_line(*as_root, 'apt-get', 'update')} && {install}"
        action = ["add"] if self._manager == "apk" else ["install", "-y"]
        return shell_line(*as_root, self._manager, *action, *packages)

    def _package_of(self, library: str) -> str | None:
        if self._manager is None or not re.fullmatch(r"lib[\w.+-]+\.so[\d.]*", library):
            return None
        if self._manager == "apk":
            return f"so:{library}"
        if self._manager != "apt-get":
            return f"{library}()(64bit)" if struct.calcsize("P") == 8 else library
        for name in self._debian_names(library):
            # Debian renamed its packages for 64-bit time, and the new ones still answer to the old names.
            if not self._apt_names or {name, f"{name}t64"} & self._apt_names:
                return name
        return None

    def _debian_names(self, library: str) -> list[str]:
        """Return the package that Debian has for a library, or else the name that its policy would give."""
        stem, _, version = library.partition(".so")
        for package, libraries in self._debian_exceptions.items():
            if library in libraries:
                return [package]
        if not version:
            # Any version serves code that asks for none, and only the lists can tell which there is.
            numbered = re.compile(rf"{re.escape(stem.lower())}-?\d+(?:t64|[a-z])?")
            return sorted(filter(numbered.fullmatch, self._apt_names), reverse=True)
        separator = "-" if stem[-1].isdigit() else ""
        return [f"{stem}{separator}{version[1:]}".lower().replace("_", "-")]

    @cached_property
    def _debian_exceptions(self) -> dict[str, list[str]]:
        return read_toml(Path(__file__).with_name("debian_packages.toml"))

    @cached_property
    def _manager(self) -> str | None:
        if platform.system() != "Linux":
            return None
        return next(filter(shutil.which, ("apt-get", "dnf", "yum", "zypper", "apk")), None)

    @cached_property
    def _apt_names(self) -> set[str]:
        """The names of the packages that apt can install, or none if it has no lists."""
        try:
            listed = subprocess.run(
                ["apt-cache", "pkgnames"],
                capture_output=True,
                text=True,
                timeout=_TIMEOUT_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return set()
        names = set(listed.stdout.split())
        return names if len(names) >= _FEWEST_LISTED else set()
