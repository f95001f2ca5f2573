"""The files that can be bundled: this machine's, and those in SDK wheels, each seen as a folder."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from felloe.binary import Elf, HostBinary, Pe, architecture_of, read_binary
from felloe.blob import FileBlob
from felloe.errors import FormatError
from felloe.findings import Finding
from felloe.rewrite.intake import sound_plan
from felloe.rewrite.links import broken_link
from felloe.wheel import Entry, Wheel
from felloe.wheel.plan import FILE, PROGRAM
from felloe.wheel.workers import Progress


def real_path(path: str | Path) -> str:
    return Path(os.path.realpath(path)).as_posix()


class Sources:
    """Paths use forward slashes on every host."""

    def __init__(
        self, target: tuple[str, str], stack: ExitStack, jobs: int | None, progress: Progress | None
    ) -> None:
        self._target = target
        self._stack = stack
        self._jobs = jobs
        self._progress = progress
        self._entries: dict[str, Entry] = {}
        self._listings: dict[str, list[str]] = {}
        self._mounts: dict[str, list[str]] = {}
        self.findings: list[Finding] = []

    def mount(self, wheel: Path) -> list[str]:
        """Show a wheel's files below its own path. Returns the folders that hold libraries."""
        root = real_path(wheel)
        if root not in self._mounts:
            plan = sound_plan(self._stack.enter_context(Wheel(wheel)), self._jobs, self._progress)
            self.findings += plan.findings
            for path, entry in plan.entries.items():
                self._entries[f"{root}/{path}"] = entry._replace(origin="", reason="", timestamp=None)
                folder, _, name = f"{root}/{path}".rpartition("/")
                self._listings.setdefault(folder, []).append(name)
            self._mounts[root] = list(
                dict.fromkeys(posixpath.dirname(f"{root}/{path}") for path in plan.host_binaries())
            )
        return self._mounts[root]

    def names_in(self, folder: str) -> list[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(folder))
            except (OSError, ValueError):
                self._listings[folder] = []
        return self._listings[folder]

    def identity(self, path: str) -> str | None:
        """The one path of the file that `path` leads to, if it leads to one."""
        if self._target[0] == "windows":
            folder, _, name = path.rpartition("/")
            path = next(
                (f"{folder}/{other}" for other in self.names_in(folder) if other.lower() == name.lower()),
                path,
            )
        if (plain := posixpath.normpath(path)) in self._entries and self._is_mounted(plain):
            return plain
        return real_path(path) if os.path.isfile(path) else None

    def entry(self, key: str) -> Entry:
        if key not in self._entries:
            blob = FileBlob(Path(key))
            try:
                binary = read_binary(blob)
            except FormatError as error:
                if architecture_of(blob) in (self._target, (self._target[0], "")):
                    raise FormatError(
                        f"{key} is not a valid binary: {error.message}", "install or build it again"
                    ) from error
                binary = None
            # On Windows a file's mode says nothing, so programs are told by their content.
            is_program = isinstance(binary, Elf) and binary.role in ("program", "static")
            runs = is_program or (os.name == "posix" and os.stat(key).st_mode & 0o111)
            self._entries[key] = Entry(blob, PROGRAM if runs else FILE, binary)
        return self._entries[key]

    def lookup(self, path: str) -> tuple[str, HostBinary] | None:
        key = self.identity(path)
        binary = self.entry(key).binary if key else None
        return (key, binary) if key and isinstance(binary, Elf | Pe) else None

    def walk(self, folder: str) -> Iterator[tuple[str, str]]:
        """Each file below `folder`: its relative path and its identity. Links are followed."""
        folder = posixpath.normpath(folder)
        if self._is_mounted(folder):
            yield from (
                (key[len(folder) + 1 :], key) for key in list(self._entries) if key.startswith(f"{folder}/")
            )
        elif os.path.isdir(folder):
            yield from self._walk(real_path(folder), "", ())

    def _walk(self, real: str, shown: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        for item in sorted(os.scandir(real), key=lambda item: item.name):
            path = f"{real}/{item.name}"
            target = real_path(path) if item.is_symlink() else path
            if os.path.isfile(target):
                yield shown + item.name, target
            elif os.path.isdir(target) and not any(
                f"{folder}/".startswith(f"{target}/") for folder in (*above, real)
            ):
                yield from self._walk(target, f"{shown}{item.name}/", (*above, real))
            elif item.is_symlink():
                problem = "leads round in a loop" if os.path.lexists(target) else "does not exist"
                self.findings.append(broken_link(path, os.readlink(path), problem))

    def _is_mounted(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{root}/") for root in self._mounts)
