"""`--find-unused`: finding the large libraries that a workload never calls.

The workload runs in a mirror of the environment, in which all those libraries are stubs. A library whose stub
is called is put back, and the workload runs again. So the advice is what a run has passed with.
"""

import os
import posixpath
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from felloe.binary import System
from felloe.cleanroom import CodeToRun, Observation, report_outcome, run_in_place
from felloe.cleanroom.installing import VirtualEnvironment
from felloe.environment.plans import whole_plans
from felloe.errors import Error, SettingsError
from felloe.findings import Finding, codes
from felloe.hardware import visible_targets
from felloe.sdk import Catalog, all_profiles, load_profile
from felloe.sdk.targets import GpuRules
from felloe.slim.options import SlimOptions
from felloe.slim.served import parse_gpus
from felloe.slim.stubs import Library, Stubs, is_stub
from felloe.verify.environment.installation import Installation, examine
from felloe.wheel import Plan

# A library is large from this size, or in a small environment from this share of it.
_LARGE_BYTES, _LARGE_SHARE = 10_000_000, 0.005
_LONGEST_RUN_SECONDS = 24 * 60 * 60


@dataclass(frozen=True, slots=True, kw_only=True)
class UnusedLibrary:
    """A library that the workload never called."""

    project: str
    path: str
    size: int
    # Otherwise it was not even loaded.
    was_loaded: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class UnusedLibraries:
    """The large libraries that a workload does without, the largest first."""

    unused: tuple[UnusedLibrary, ...]
    # The paths of the other large libraries.
    used: tuple[str, ...]
    runs: int
    # The command that drops them. Empty if there is none.
    recipe: str
    findings: tuple[Finding, ...]


def find_unused(
    python: str | os.PathLike[str] | None,
    options: SlimOptions,
    *,
    say: Callable[[str], None] = lambda line: None,
) -> UnusedLibraries:
    """Run `options.find_unused`, which is Python code or a script's path, and return what it never calls.

    It runs several times, in this process's folder and with its variables. The environment is not changed.
    """
    if not (options.find_unused or "").strip():
        raise SettingsError("--find-unused has no code", "give Python code, or the path of a script")
    profiles = list(map(load_profile, options.sdk))
    present = visible_targets()
    gpus = parse_gpus(options.gpu, GpuRules(all_profiles(profiles))) if options.gpu else tuple(present)
    installation = examine(os.fspath(python or options.env or sys.executable))
    own = installation.changeable_packages()
    plans = whole_plans(installation.packages, changeable=own)
    stubs, projects = Stubs(plans), {package.project for package in own}
    total = sum(entry.blob.size for plan in plans for entry in plan.entries.values())
    large = []
    for library in sorted(stubs.binaries, key=lambda each: -each.entry.blob.size):
        is_large = library.entry.blob.size >= min(_LARGE_BYTES, total * _LARGE_SHARE)
        # Python code may try any import, and cannot catch the end of its process.
        is_module = ".cpython-" in library.path or ".abi3" in library.path
        if (
            is_large
            and not is_module
            and library.binary.role == "library"
            and library.plan.name.project in projects
            and not is_stub(library.entry)
        ):
            large.append(library)

    with tempfile.TemporaryDirectory(prefix="felloe-", ignore_cleanup_errors=True) as temporary:
        mirror = _Mirror(
            installation, plans, Path(temporary).resolve(), _as_code(options.find_unused or ""), say
        )
        loaded = mirror.run_whole(large)
        catalog = Catalog(System.LINUX, profiles)
        candidates = []
        for library in large:
            # As it loads, it may register kernels with its framework, which then calls them by no name.
            is_plugin = any(map(catalog.framework, (*library.names, *library.binary.needed)))
            if not (is_plugin and library.path in loaded):
                with suppress(Error):
                    mirror.add_stub(library, stubs)
                    candidates.append(library)
        unused = mirror.unused_among(candidates, [])

    paths = {library.path for library in unused}
    findings = []
    if not present or not set(gpus) <= set(present):
        message = (
            f"this machine has no {' or '.join(gpus) or 'GPU'}, "
            "and on one that has, the workload may call more"
        )
        findings.append(codes.SLIM_NO_GPU.at("", message, "run --find-unused on a machine with that GPU"))
    return UnusedLibraries(
        unused=tuple(
            UnusedLibrary(
                project=each.plan.name.project,
                path=each.path,
                size=each.entry.blob.size,
                was_loaded=each.path in loaded,
            )
            for each in unused
        ),
        used=tuple(library.path for library in large if library.path not in paths),
        runs=mirror.runs,
        recipe=_recipe(unused, stubs, installation, gpus, options),
        findings=tuple(findings),
    )


def _as_code(text: str) -> CodeToRun:
    if text.endswith(".py") and "\n" not in text and (os.path.isfile(text) or " " not in text):
        if not os.path.isfile(text):
            raise SettingsError(f"{text}, which --find-unused gives, does not exist", "check the path")
        path = os.path.abspath(text)
        text = (
            f"import runpy, sys; sys.path[0] = {os.path.dirname(path)!r}; "
            f"runpy.run_path({path!r}, run_name='__main__')"
        )
    return CodeToRun(imports=(), statements=[text], timeout=_LONGEST_RUN_SECONDS)


def _recipe(
    unused: Sequence[Library],
    stubs: Stubs,
    installation: Installation,
    gpus: Sequence[str],
    options: SlimOptions,
) -> str:
    if not unused:
        return ""
    words = ["felloe", "slim", "--env", installation.path]
    if gpus:
        words += ["--gpu", ",".join(gpus)]
    if options.strip:
        words.append("--strip")
    names = [posixpath.basename(library.path) for library in stubs.binaries]
    lines = [shlex.join(words)]
    for library in unused:
        name = posixpath.basename(library.path)
        lines.append(shlex.join(["--drop", escape(name if names.count(name) == 1 else library.path)]))
    return " \\\n    ".join(lines)


class _Mirror:
    """An environment in `folder` with the same packages, mostly as links, in which stubs can stand."""

    def __init__(
        self,
        installation: Installation,
        plans: Sequence[Plan],
        folder: Path,
        code: CodeToRun,
        say: Callable[[str], None],
    ) -> None:
        self.runs = 0
        self._code = code
        self._say = say
        self._stubs, self._witnesses = folder / "stubs", folder / "called"
        self._stubs.mkdir()
        self._numbers: dict[str, str] = {}
        self._environment = VirtualEnvironment(installation.interpreter, folder / "env")
        with_binaries = {path.partition("/")[0] for plan in plans for path in plan.host_binaries()}
        # The first folder on the import path wins, as for Python.
        for site in dict.fromkeys(package.dist_info.parent for package in installation.packages):
            for path in site.iterdir():
                copy = self._environment.packages / path.name
                if os.path.lexists(copy):
                    continue
                if path.name in with_binaries and path.is_dir():
                    shutil.copytree(path, copy, copy_function=_copy_or_link, ignore_dangling_symlinks=True)
                else:
                    _copy_or_link(str(path), str(copy))

    def add_stub(self, library: Library, stubs: Stubs) -> None:
        """Prepare a stub that leaves a sign when it is called, even in a process whose output is lost."""
        if library.path.startswith("../"):
            raise Error(f"{library.path} lies outside site-packages")
        number = str(len(self._numbers))
        (self._stubs / number).write_bytes(
            stubs.make(library, "it is put back", str(self._witnesses / number))
        )
        self._numbers[library.path] = number

    def run_whole(self, libraries: Sequence[Library]) -> set[str]:
        """Run the workload with no stub, and return the paths of those of `libraries` that it loads."""
        observation, loaded = self._run([])
        for finding in report_outcome(observation, self._code):
            raise Error(
                f"the workload fails with every library in place: {finding.message}", "make it pass first"
            )
        return {
            library.path for library in libraries if os.path.realpath(library.entry.copied_from) in loaded
        }

    def unused_among(self, candidates: Sequence[Library], settled: Sequence[Library]) -> list[Library]:
        """Return the candidates that the workload does without, beside the `settled` ones."""
        candidates = list(candidates)
        while candidates:
            observation, real = self._run([*settled, *candidates])
            called = set(os.listdir(self._witnesses))
            # Code that found its way to the real library has called who knows what.
            used = [
                each
                for each in candidates
                if self._numbers[each.path] in called or os.path.realpath(each.entry.copied_from) in real
            ]
            if used:
                self._say(f"it uses {', '.join(posixpath.basename(each.path) for each in used)}")
                candidates = [each for each in candidates if each.path not in {other.path for other in used}]
            elif observation.has_passed and not called:
                break
            elif len(candidates) == 1:
                return []
            else:
                # It needs something of a library other than a call, such as a variable that it looks up.
                half = len(candidates) // 2
                first = self.unused_among(candidates[:half], settled)
                return [*first, *self.unused_among(candidates[half:], [*settled, *first])]
        return candidates

    def _run(self, stubbed: Sequence[Library]) -> tuple[Observation, set[str]]:
        """Run the workload, and also return the real path of each file that the loader took."""
        self.runs += 1
        self._say(f"run {self.runs}, with {len(stubbed)} libraries stubbed")
        shutil.rmtree(self._witnesses, ignore_errors=True)
        self._witnesses.mkdir()
        for library in stubbed:
            self._point(library, self._stubs / self._numbers[library.path])
        try:
            observation = run_in_place(str(self._environment.python), self._code)
            return observation, {os.path.realpath(each.path) for each in observation.requests if each.path}
        finally:
            for library in stubbed:
                self._point(library, Path(library.entry.copied_from))

    def _point(self, library: Library, target: Path) -> None:
        link = self._environment.packages / library.path
        link.unlink()
        link.symlink_to(target)


def _copy_or_link(source: str, destination: str) -> None:
    # Python code may resolve its own path, and must then still be in the mirror.
    if source.endswith(".py"):
        shutil.copy2(source, destination)
    else:
        os.symlink(source, destination)
