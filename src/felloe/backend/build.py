"""One build of a project: its preset and its folders."""

import platform
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from felloe.backend.preset import Preset
from felloe.backend.project import Project
from felloe.sdk import fill

# Where felloe and its CMake module leave files for each other. The number is the version of their formats.
OWN_FOLDER = "felloe-v1"


@dataclass(frozen=True, slots=True, kw_only=True)
class Build:
    """A project, a preset, and the folder in which the one is built with the other."""

    project: Project
    preset: Preset
    editable: bool
    work: Path

    @property
    def own_dir(self) -> Path:
        """The folder of felloe's own files, which is also the CMake package `Felloe`."""
        return self.work / OWN_FOLDER

    @property
    def install_prefix(self) -> Path | None:
        """Where `cmake --install` is to put the native build, if anywhere."""
        return self._chosen("NATIVE_INSTALL_PREFIX", self.project.config.install_prefix, "install-prefix")

    @property
    def debug_symbols_dir(self) -> Path | None:
        """Where the debug symbols are to be kept, if anywhere."""
        return self._chosen("DEBUG_SYMBOLS_DIR", self.project.config.debug_symbols_dir, "debug-symbols-dir")

    def folder(self, template: str, key: str) -> Path:
        """Return the folder that a value of the setting `key` means, with its placeholders filled."""
        values = {"build": self.work, "preset": self.preset.name, "arch": platform.machine()}
        if self.project.sdk:
            values["sdk-dir"] = self.project.sdk.root
        return self.project.settings.path(fill(template, values, key)).resolve()

    def local_paths(self) -> dict[Path, str]:
        """Return the folders of this machine that the compiler sees, and what the binaries call each."""
        project = self.project
        names = {
            project.settings.root: ".",
            self.work: ".",
            project.torch.root: "torch",
            Path(sysconfig.get_path("include")): "python",
        }
        if project.build_sdk is not None:
            sdk = project.build_sdk.sdk
            if not sdk.shares_root:
                names[sdk.root] = sdk.name
            for folder in project.build_sdk.include_dirs:
                if not folder.is_relative_to(sdk.root):
                    names[folder] = f"{sdk.name}/include"
        # GCC follows links in the path of a system header when that makes the path shorter.
        resolved = {path.resolve(): name for path, name in names.items()}
        return resolved | names

    def cmake_report(self) -> dict[str, str]:
        """Return what the CMake module noted when it last ran here."""
        path = self.own_dir / "report.txt"
        report = {}
        if path.is_file():
            for line in path.read_text("utf-8", "surrogateescape").splitlines():
                key, _, value = line.partition("=")
                report[key] = value
        return report

    def _chosen(self, switch: str, template: str | None, key: str) -> Path | None:
        given = self.project.settings.switches.text(switch)
        if given:
            return self.project.settings.path(given).resolve()
        if template:
            return self.folder(template, key)
        return None
