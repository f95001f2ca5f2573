"""One build of a project: its preset and its folders."""

import platform
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from felloe.backend.preset import Preset
from felloe.backend.project import Project
from felloe.sdk.placeholders import fill

# Where felloe and its CMake module leave files for each other. The number is the version of their formats.
OWN_FOLDER = "felloe-v1"


@dataclass(frozen=True, slots=True, kw_only=True)
class Build:
    project: Project
    preset: Preset
    editable: bool
    work: Path

    @property
    def own_dir(self) -> Path:
        return self.work / OWN_FOLDER

    @property
    def install_prefix(self) -> Path | None:
        return self._chosen("NATIVE_INSTALL_PREFIX", self.project.config.install_prefix, "install-prefix")

    @property
    def debug_symbols_dir(self) -> Path | None:
        return self._chosen("DEBUG_SYMBOLS_DIR", self.project.config.debug_symbols_dir, "debug-symbols-dir")

    def folder(self, template: str, key: str) -> Path:
        values = {"build": self.work, "preset": self.preset.name, "arch": platform.machine()}
        values |= {"sdk-dir": self.project.sdk.root} if self.project.sdk else {}
        return self.project.request.path(fill(template, values, key)).resolve()

    def local_paths(self) -> dict[Path, str]:
        """The folders of this machine that the compiler sees, and what the binaries call each."""
        project = self.project
        names = {
            project.request.root: ".",
            self.work: ".",
            project.torch.root: "torch",
            Path(sysconfig.get_path("include")): "python",
        }
        if project.sdk and not project.sdk.shares_root:
            names[project.sdk.root] = project.sdk.name
        # GCC follows links in the path of a system header when that makes the path shorter.
        return {path.resolve(): name for path, name in names.items()} | names

    def cmake_report(self) -> dict[str, str]:
        """What the CMake module noted when it last ran here."""
        path = self.own_dir / "report.txt"
        lines = path.read_text("utf-8", "surrogateescape").splitlines() if path.is_file() else []
        return {key: value for key, _, value in (line.partition("=") for line in lines)}

    def _chosen(self, switch: str, template: str | None, key: str) -> Path | None:
        if given := self.project.request.switches.text(switch):
            return self.project.request.path(given).resolve()
        return self.folder(template, key) if template else None
