"""The environment of one build: a layer with what the project requires, over one that has the cell's torch.

The lower one is the user's own, or is kept in the cache for every project. A build never changes it.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import felloe
from felloe.build.cells import PlannedCell
from felloe.build.fetching import Fetcher
from felloe.build.store import BUILDS, Say, is_complete, make_once, require_room
from felloe.cache import cache_folder
from felloe.cleanroom.installing import VirtualEnvironment
from felloe.environment import Interpreter, inspect_interpreter
from felloe.errors import Error
from felloe.install import choose, install
from felloe.install.projects.project import find_uv
from felloe.pytorch import TorchBuild, find_torch, format_target_variable
from felloe.pytorch.projects import TORCH
from felloe.requirements import Dependency, MarkerEnvironment, PackageMetadata, walk_requirements
from felloe.sdk import load_profile

# torch with all that it requires, installed.
_TORCH_BYTES = {"cuda": 6 * 10**9, "rocm": 12 * 10**9}
_HOST_TORCH_BYTES = 10**9


def room_for_torch(planned: PlannedCell) -> int:
    """Return about how many bytes the cell's torch will add to the cache."""
    if planned.cell.environment is not None or is_complete(_torch_folder(planned)):
        return 0
    return _TORCH_BYTES.get(planned.cell.sdk, _HOST_TORCH_BYTES)


class BuildEnvironment:
    """An environment in `folder` that sees the cell's torch. `log` gets the installer's output."""

    def __init__(self, planned: PlannedCell, folder: Path, fetcher: Fetcher, log: Say) -> None:
        self._fetcher = fetcher
        self._log = log
        python = _python_with_headers(planned, fetcher)
        if planned.cell.environment is not None and planned.interpreter is not None:
            self._lower = planned.interpreter
        else:
            self._lower = _environment_with_torch(planned, python, fetcher, log)
        self._layer = VirtualEnvironment(python, folder)
        # Their own .pth files count too, and what this layer holds comes first.
        with_packages = {package.dist_info.parent for package in self._lower.packages.values()}
        folders = [folder for folder in self._lower.import_path if Path(folder) in with_packages]
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
        (self._layer.packages / "_felloe_torch.pth").write_text("".join(lines), "ascii")
        self.interpreter = inspect_interpreter(self.python)

    @property
    def python(self) -> str:
        """Its interpreter."""
        return str(self._layer.python)

    @property
    def script_folders(self) -> list[str]:
        """Where its commands are, such as ninja. The system's folder is left to its place in PATH."""
        is_system = self._lower.prefix in ("/usr", "/usr/local")
        return [
            str(self._layer.python.parent),
            *([] if is_system else [os.path.dirname(self._lower.executable)]),
        ]

    @property
    def torch(self) -> TorchBuild:
        """The cell's torch."""
        return find_torch(self._lower.packages[TORCH].dist_info.parent / TORCH)

    def require(self, dependencies: Iterable[Dependency], *, helpful: Iterable[Dependency] = ()) -> None:
        """Install those of `dependencies` that are not met, and the `helpful` ones if they are to be had."""
        dependencies = list(dependencies)
        if any(dependency.project == "felloe" and not dependency.url for dependency in dependencies):
            self._link_felloe()
        needed = self._unmet(dependencies)
        named = {dependency.project for dependency in dependencies}
        wanted = self._unmet(dependency for dependency in helpful if dependency.project not in named)
        if wanted:
            try:
                self._install([*needed, *wanted])
                return
            except Error:
                self._fetcher.say(f"going on without {', '.join(map(str, wanted))}, which were not found")
        if needed:
            self._install(needed)

    def assume_gpu(self, targets: Sequence[str]) -> dict[str, str]:
        """Return the variables under which its torch says that it has a GPU: the first of `targets`."""
        shutil.copyfile(
            Path(__file__).with_name("child") / "assume_gpu.py", self._layer.packages / "_felloe_gpu.py"
        )
        (self._layer.packages / "_felloe_gpu.pth").write_text("import _felloe_gpu\n")
        capability = re.match(r"\d+\.\d", format_target_variable(targets))
        return {"FELLOE_ASSUMED_GPU": capability[0] if capability else "9.0"}

    def _install(self, dependencies: Sequence[Dependency]) -> None:
        # The installer may not see the lower layer, and must not bring another torch.
        pins = [f"{TORCH}=={self._lower.packages[TORCH].version}"]
        texts = [dependency.text.partition(";")[0] for dependency in dependencies]
        self._fetcher.install(texts, self.interpreter, self._log, pins)
        self.interpreter = inspect_interpreter(self.python)

    def _unmet(self, dependencies: Iterable[Dependency]) -> list[Dependency]:
        """Return what is lacking of some requirements, and of what those lead to."""
        installed = self.interpreter.packages
        markers = MarkerEnvironment(self.interpreter.markers)

        def find(dependency: Dependency) -> str | None:
            package = installed.get(dependency.project)
            is_met = package is not None and dependency.allows(package.version)
            return dependency.project if is_met and dependency.project != TORCH else None

        def needs_of(project: str, extra: str) -> list[Dependency]:
            return markers.dependencies(PackageMetadata(requires=installed[project].requires), extra)

        unmet = []
        for _, dependency in walk_requirements(
            wanted=filter(markers.needs, dependencies), find=find, dependencies=needs_of
        ):
            if dependency.project == TORCH:
                if not dependency.allows(installed[TORCH].version):
                    self._log(f"the project asks for {dependency}, and is built against {installed[TORCH]}")
            elif find(dependency) is None:
                unmet.append(dependency)
        return unmet

    def _link_felloe(self) -> None:
        """Give the environment this felloe, for a project whose backend it is. No index has it."""
        if "felloe" in self.interpreter.packages:
            return
        (self._layer.packages / "felloe").symlink_to(Path(felloe.__file__).parent)
        dist_info = self._layer.packages / f"felloe-{felloe.__version__}.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(
            metadata.distribution("felloe").read_text("METADATA") or "", "utf-8"
        )
        self.interpreter = inspect_interpreter(self.python)


def _torch_folder(planned: PlannedCell) -> Path:
    return cache_folder(BUILDS) / f"{planned.cell.name}-{planned.identity}"


def _environment_with_torch(
    planned: PlannedCell, python: Interpreter, fetcher: Fetcher, log: Say
) -> Interpreter:
    cell = planned.cell
    profile = load_profile(cell.sdk)

    def fill(folder: Path) -> None:
        require_room(folder, room_for_torch(planned), f"torch {cell.torch} for {cell.sdk_title}")
        fetcher.say(f"installing torch {cell.torch} for {cell.sdk_title} into {folder}")
        # This machine's own GPU and driver do not matter. Only ROCm has packages for each GPU.
        gpus = fetcher.options.gpu if profile.install.families else ()
        request = fetcher.request(
            requirements=[f"{TORCH}=={planned.torch.version}"],
            sdk=profile,
            sdk_version=cell.sdk_version or None,
            gpus=() if profile.install.host_only else gpus or ["all"],
            python=VirtualEnvironment(python, folder).python,
        )
        install(choose(request), log=log)

    folder = make_once(_torch_folder(planned), fill, fetcher.say)
    executable = folder / "bin/python"
    if not executable.exists():
        # The Python that it was made from has gone, and any of that version will do.
        executable.unlink()
        executable.symlink_to(python.base_executable)
        (folder / "pyvenv.cfg").write_text(f"home = {os.path.dirname(python.base_executable)}\n")
    return inspect_interpreter(str(executable), isolated=True)


def _python_with_headers(planned: PlannedCell, fetcher: Fetcher) -> Interpreter:
    """Return the cell's Python, with Python.h: the user's, one that uv finds, or conda-forge's."""
    version = planned.cell.python

    def has_headers(interpreter: Interpreter) -> bool:
        return Path(interpreter.base_prefix, f"include/python{version}/Python.h").is_file()

    if planned.interpreter is not None and has_headers(planned.interpreter):
        return planned.interpreter
    command = [
        find_uv() or "uv",
        "python",
        "find",
        "--system",
        "--no-project",
        "--no-python-downloads",
        f"cpython{version}",
    ]
    found = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if found.returncode == 0:
        interpreter = inspect_interpreter(found.stdout.strip(), isolated=True)
        if has_headers(interpreter):
            return interpreter
    number = version.removesuffix("t")
    packages = [f"python {number}.*", f"python_abi {number}.* *_cp{version.replace('.', '')}"]
    prefix = fetcher.part(f"python-{version}", f"Python {version}", "conda", packages)
    return inspect_interpreter(str(prefix / "bin/python3"), isolated=True)
