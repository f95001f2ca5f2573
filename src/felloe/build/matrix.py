"""`felloe build`: building each cell, unless a wheel for it is there already."""

import hashlib
import json
import os
import platform
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TextIO

from packaging.version import Version

import felloe
from felloe.atomic import replacing
from felloe.build import store
from felloe.build.cells import Cell, PlannedCell, fetcher_for, plan_cells
from felloe.build.environments import BuildEnvironment, room_for_torch
from felloe.build.fetching import PART_BYTES, Fetcher, require_extra
from felloe.build.options import BuildOptions
from felloe.build.project import Backend, build_system, parse_config_settings
from felloe.build.sources import Source, open_source
from felloe.build.store import BUILDS, Say
from felloe.build.toolchain import LAUNCHER, Toolchain, find_toolchain, sysroot_version, variables_for
from felloe.cache import cache_folder
from felloe.errors import Error
from felloe.findings import Finding
from felloe.hardware import visible_targets
from felloe.pytorch.projects import TORCH
from felloe.repository import parse_file_name, parse_metadata
from felloe.requirements import Dependency, parse_requirement
from felloe.resolve import Rules, describe_wheel, extension_conflict
from felloe.text import write_if_changed
from felloe.wheel import Wheel

# What many a setup.py imports and does not declare. Without ninja, torch compiles one file at a time.
_USUAL_TOOLS = ("setuptools", "wheel", "ninja", "packaging", "numpy", "psutil")
# They change what any compiler or backend makes. A project's own variables are those that its scripts name.
_BUILD_VARIABLES = re.compile(
    r"(C|CXX|CPP|LD|CUDA|HIP)FLAGS|CC|CXX|CMAKE_ARGS|SOURCE_DATE_EPOCH|USE_GPU"
    r"|(NVCC|HIPCC|SKBUILD|SETUPTOOLS_SCM|FELLOE_BUILD)_\w+|TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH|FORCE_CUDA"
)
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
_NO_BEARING = (
    "MAX_JOBS",
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "PATH",
    "HOME",
    "PWD",
    "OLDPWD",
    "USER",
    "SHELL",
    "TERM",
    "TMPDIR",
    "_",
)
_DEFAULTS = {
    # Otherwise these projects download a wheel that somebody else has built.
    "FLASH_ATTENTION_FORCE_BUILD": "TRUE",
    "CAUSAL_CONV1D_FORCE_BUILD": "TRUE",
    "MAMBA_FORCE_BUILD": "TRUE",
    # CMake 4 refuses a project that asks for a version before 3.5.
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
    # By its content, a compiler is the same on another machine that shares ccache's storage.
    "CCACHE_COMPILERCHECK": "content",
    # On a miss, this spares a pass of the preprocessor.
    "CCACHE_DEPEND": "1",
    "PYTHONUNBUFFERED": "1",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class CellResult:
    """What became of one cell."""

    cell: Cell
    # `kept`: an earlier run built it. `shared`: another cell's wheel serves it too.
    status: Literal["built", "kept", "shared", "failed"]
    wheel: Path | None = None
    log: Path | None = None
    # For a failure: its first real error, and what to do.
    error: str | None = None
    hint: str | None = None
    findings: tuple[Finding, ...] = ()
    seconds: float = 0


def build_wheels(
    source: str | os.PathLike[str],
    options: BuildOptions | None = None,
    *,
    say: Say = lambda line: None,
    has_terminal: bool = False,
) -> list[CellResult]:
    """Build a folder, an sdist, a requirement or a git URL for each cell. It runs the project's code.

    A cell that fails is a result, and does not stop the others. Raises Error if none can be started.
    """
    options = options or BuildOptions()
    fetcher = fetcher_for(options, say, has_terminal=has_terminal)
    require_extra("pyproject_hooks", "felloe build")
    sysroot_version(options.plat)
    parse_config_settings(options.config_setting)
    for text in options.requires:
        parse_requirement(text)
    with tempfile.TemporaryDirectory(prefix="felloe-") as scratch, store.building(say):
        opened = open_source(os.fspath(source), Path(scratch), fetcher, Path(options.wheel_dir))
        build_system(opened.top / opened.inner)
        return list(_Matrix(opened, options, fetcher).build(plan_cells(fetcher)))


class _Matrix:
    """Builds one source for some cells."""

    def __init__(self, source: Source, options: BuildOptions, fetcher: Fetcher) -> None:
        self._source = source
        self._options = options
        self._fetcher = fetcher
        self._output = Path(options.wheel_dir)

    def build(self, cells: Sequence[PlannedCell]) -> Iterator[CellResult]:
        """Yield the result of each cell."""
        kept = {planned.cell: self._finished_wheel(planned) for planned in cells}
        pending = [planned for planned in cells if kept[planned.cell] is None]
        if pending:
            size = min(map(room_for_torch, pending)) + PART_BYTES
            store.require_room(cache_folder(BUILDS), size, f"building for {pending[0].cell}")
            (self._output / "logs").mkdir(parents=True, exist_ok=True)
        wheels: list[tuple[Cell, Path]] = []
        for planned in cells:
            cell = planned.cell
            shared = next(
                (wheel for made_for, wheel in wheels if self._serves(wheel, made_for, planned)), None
            )
            if shared is not None:
                yield CellResult(cell=cell, status="shared", wheel=shared)
                continue
            result = (
                CellResult(cell=cell, status="kept", wheel=kept[cell]) if kept[cell] else self._try(planned)
            )
            if result.wheel is not None:
                wheels.append((cell, result.wheel))
            yield result

    def _try(self, planned: PlannedCell) -> CellResult:
        cell, say = planned.cell, self._fetcher.say
        name = f"{self._source.name}-{cell.name}"
        log_path = self._output / "logs" / f"{name}.log"
        # Always the same folder, since ccache knows a file by its path too.
        work = cache_folder(BUILDS) / f"work-{name}"
        with store.locked(work, lambda: say(f"waiting for another build of {name}")) as lock:
            finished = self._finished_wheel(planned)
            if finished is not None:
                return CellResult(cell=cell, status="kept", wheel=finished)
            say(f"building {self._source.name} for {cell}; the log is {log_path}")
            started = time.monotonic()
            log_path.unlink(missing_ok=True)
            with log_path.open("a", encoding="utf-8", errors="backslashreplace", buffering=1) as log:
                try:
                    store.empty(work)
                    result = self._build(planned, work, log, lock)
                except (Error, OSError) as error:
                    failure = error if isinstance(error, Error) else Error(str(error))
                    log.write(f"error: {failure}\n")
                    result = CellResult(
                        cell=cell,
                        status="failed",
                        error=failure.message,
                        hint=failure.hint,
                        findings=failure.findings,
                    )
                finally:
                    store.remove(work)
                for finding in result.findings:
                    heading = f"{finding.severity}[{finding.code}]"
                    log.write(": ".join(filter(None, [heading, finding.path, finding.message])) + "\n")
        return replace(result, log=log_path, seconds=round(time.monotonic() - started, 1))

    def _build(self, planned: PlannedCell, work: Path, log: TextIO, lock: int) -> CellResult:
        # A run in which every cell is finished does without the readers of binaries.
        from felloe.build.finishing import finish_wheel

        started = time.monotonic()

        def to_log(line: str) -> None:
            log.write(f"[{time.monotonic() - started:.1f} s] {line}\n")

        options, fetcher = self._options, self._fetcher
        environment = BuildEnvironment(planned, work / "env", fetcher, to_log)
        # The wheels are for other machines, unless `--gpu native` says otherwise.
        gpus = visible_targets if options.gpu else None
        toolchain = find_toolchain(
            environment.torch, fetcher, glibc=sysroot_version(options.plat), for_wheels=True, gpus=gpus
        )
        variables = self._variables(toolchain, environment, work)
        to_log(f"compiling with {toolchain}")
        for name, value in variables.items():
            to_log(f"{name}={value}")

        folder = self._source.copy_to(work / "source")
        declared = [*build_system(folder)["requires"], *options.requires]
        environment.require(map(parse_requirement, declared), helpful=self._usual_tools())
        inherited = dict(os.environ)
        if planned.cell.environment is None:
            # The cache's torch is compiled once, and not for each import.
            inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        backend = Backend(folder, environment.python, inherited | variables, log, lock)
        settings = parse_config_settings(options.config_setting)
        environment.require(backend.further_requirements(settings))
        to_log("calling the project's backend")
        built = backend.build_wheel(work / "built", settings)

        to_log("bundling and verifying")
        finished = finish_wheel(built, self._source, environment, toolchain, options, work / "bundled")
        wheel = self._output / finished.path.name
        with finished.path.open("rb") as original, replacing(wheel) as copy:
            shutil.copyfileobj(original, copy)
        to_log(f"wrote {wheel}")
        record = self._record_of(planned)
        record.parent.mkdir(exist_ok=True)
        write_if_changed(record, json.dumps({"wheel": wheel.name, "sha256": _sha256(wheel)}))
        return CellResult(cell=planned.cell, status="built", wheel=wheel, findings=finished.findings)

    def _usual_tools(self) -> list[Dependency]:
        tools = list(_USUAL_TOOLS)
        if self._source.has_file("CMakeLists.txt"):
            tools.append("cmake")
        if "pybind11" in self._source.script_words:
            tools.append("pybind11")
        return list(map(parse_requirement, tools))

    def _variables(self, toolchain: Toolchain, environment: BuildEnvironment, work: Path) -> dict[str, str]:
        """Return what the backend's environment has beyond felloe's own."""
        variables = variables_for(
            toolchain, has_gpu_flag=bool(self._options.gpu), first_on_path=environment.script_folders
        )
        variables["VIRTUAL_ENV"] = str(work / "env")
        if self._options.assume_gpu and toolchain.toolkit is not None:
            variables |= environment.assume_gpu(toolchain.targets.targets)
        defaults = dict(_DEFAULTS)
        if shutil.which("ccache") is None:
            defaults["CCACHE_DIR"] = str(cache_folder(BUILDS) / "ccache")
            store.mark_used(cache_folder(BUILDS) / "ccache")
        ccache = self._ccache()
        if ccache is not None:
            defaults[LAUNCHER] = ccache
            if toolchain.toolkit is not None and toolchain.toolkit.sdk.name != "cuda":
                defaults["PYTORCH_NVCC"] = f"{ccache} {toolchain.device_compiler}"
                defaults["CMAKE_HIP_COMPILER_LAUNCHER"] = ccache
        return {name: value for name, value in defaults.items() if name not in os.environ} | variables

    def _ccache(self) -> str | None:
        """Return the user's ccache, or else conda-forge's. A build can do without."""
        if LAUNCHER in os.environ:
            return None
        try:
            return shutil.which("ccache") or str(
                self._fetcher.part("ccache", "ccache", "conda", ["ccache>=4.10"]) / "bin/ccache"
            )
        except Error as error:
            self._fetcher.say(f"an interrupted build will start again from nothing: {error.message}")
            return None

    def _record_of(self, planned: PlannedCell) -> Path:
        """Return the file that names the wheel of a cell, for just this source and these settings."""
        options, words = self._options, self._source.script_words
        variables = []
        for name, value in sorted(os.environ.items()):
            if _BUILD_VARIABLES.fullmatch(name) or (name in words and name not in _NO_BEARING):
                variables.append((name, value))
        variables += _listings(os.environ.get(name, "") for name in _SEARCH_VARIABLES)
        settings = (options.gpu, options.plat, options.requires, options.config_setting, options.assume_gpu)
        checks = (options.imports, options.skip_import, options.exclude, options.ignore)
        cell = (planned.cell.name, planned.identity, platform.machine())
        key = store.digest(felloe.__version__, self._source.fingerprint, cell, settings, checks, variables)
        return cache_folder(BUILDS) / "finished" / f"{key}.json"

    def _finished_wheel(self, planned: PlannedCell) -> Path | None:
        """Return the wheel that an earlier run made for a cell, if it is still there and unchanged."""
        if self._options.rebuild:
            return None
        with suppress(OSError, ValueError, KeyError):
            record = json.loads(self._record_of(planned).read_bytes())
            wheel = self._output / str(record["wheel"])
            if _sha256(wheel) == record["sha256"]:
                store.mark_used(cache_folder(BUILDS) / "finished")
                return wheel
        return None

    def _serves(self, wheel: Path, made_for: Cell, other: PlannedCell) -> bool:
        """Return whether the wheel of one cell is all that another needs."""
        name = parse_file_name(wheel.name)
        assert name is not None and name.wheel is not None
        with Wheel(wheel) as opened:
            metadata = parse_metadata(opened.read(f"{opened.dist_info}/METADATA"), name)
        if other.target.rank(name.wheel) is None or not other.target.runs(metadata.requires_python):
            return False
        rules = Rules()
        build = describe_wheel(name.project, name.version, metadata, rules, platforms=name.wheel.platforms)
        if (made_for.sdk, made_for.sdk_version) != (other.cell.sdk, other.cell.sdk_version):
            # Another SDK may have been asked for as such, and its torch may have other GPUs.
            is_any_sdk = bool(self._options.gpu) and not self._options.sdk_version
            if made_for.sdk != other.cell.sdk or (build.label is not None and not is_any_sdk):
                return False
        on_torch = [each for each in other.target.dependencies(metadata) if each.project == TORCH]
        is_allowed = all(dependency.allows(Version(other.cell.torch)) for dependency in on_torch)
        return is_allowed and extension_conflict(rules, other.torch, build) is None


def _listings(search_paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each file below the folders of some search paths, with its size and date."""
    for folder in filter(None, os.pathsep.join(search_paths).split(os.pathsep)):
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                yield str(path), f"{path.stat().st_size} {path.stat().st_mtime_ns}"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
