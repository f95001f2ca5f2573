"""Calling a project's own build backend, as an installer does."""

import os
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from felloe.build.logs import first_error, hint_for
from felloe.errors import Error, SettingsError
from felloe.jobs import kill_tree
from felloe.requirements import Dependency, parse_requirement
from felloe.settings import read_toml

# What installers assume for a project that names no backend.
_LEGACY: dict[str, Any] = {
    "requires": ["setuptools>=40.8"],
    "build-backend": "setuptools.build_meta:__legacy__",
}

ConfigSettings = dict[str, str | list[str]]


def parse_config_settings(values: Sequence[str]) -> ConfigSettings:
    """Return the values of `--config-setting` as a backend takes them. A repeated key gives a list."""
    lists: dict[str, list[str]] = {}
    for text in values:
        key, equals, value = text.partition("=")
        if not key or not equals:
            raise SettingsError(f"--config-setting is {text!r}", "write KEY=VALUE")
        lists.setdefault(key, []).append(value)
    return {key: items if len(items) > 1 else items[0] for key, items in lists.items()}


def build_system(folder: Path) -> dict[str, Any]:
    """Return a project's `[build-system]`, with what it leaves out filled in."""
    path = folder / "pyproject.toml"
    table = read_toml(path).get("build-system", {}) if path.is_file() else {}
    requires = table.get("requires", []) if isinstance(table, dict) else None
    if not isinstance(requires, list) or not all(isinstance(text, str) for text in requires):
        raise SettingsError(
            f"[build-system] in {path.name} has no list of requirements", "correct its `requires`"
        )
    if "build-backend" in table:
        return {**table, "requires": requires}
    return {**_LEGACY, "requires": [*_LEGACY["requires"], *requires]}


class Backend:
    """Runs the hooks of the project in `folder` with `python`. All that they print goes to `log`.

    They hold the descriptor `lock` too, so that the compilers of a felloe that was killed keep its folder.
    """

    def __init__(
        self, folder: Path, python: str, variables: Mapping[str, str], log: TextIO, lock: int
    ) -> None:
        import pyproject_hooks

        self._variables = variables
        self._log = log
        self._lock = lock
        system = build_system(folder)
        self._hooks = pyproject_hooks.BuildBackendHookCaller(
            str(folder), system["build-backend"], system.get("backend-path"), self._run, python
        )

    def further_requirements(self, settings: ConfigSettings) -> list[Dependency]:
        """Return what the backend needs beyond `[build-system]`."""
        return list(map(parse_requirement, self._call("get_requires_for_build_wheel", settings)))

    def build_wheel(self, output: Path, settings: ConfigSettings) -> Path:
        """Build the wheel into the folder `output`, and return its path."""
        output.mkdir()
        return output / str(self._call("build_wheel", str(output), settings))

    def _call(self, hook: str, *arguments: object) -> Any:
        import pyproject_hooks

        try:
            # The backend's warnings come back as felloe's own.
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: self._log.writelines(
                    [f"warning: {message}\n"]
                )
                return getattr(self._hooks, hook)(*arguments)
        except pyproject_hooks.BackendUnavailable as error:
            self._log.write(error.traceback)
            raise Error(
                f"the backend {error.backend_name} cannot be imported: "
                f"{first_error(error.traceback.splitlines())}",
                "pass --requires with the package that has it",
            ) from None
        except pyproject_hooks.HookMissing:
            raise Error(f"the project's backend has no {hook}", "correct its [build-system]") from None

    def _run(
        self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        self._log.flush()
        start = os.path.getsize(self._log.name)
        with subprocess.Popen(
            cmd,
            cwd=cwd,
            env={**self._variables, **(extra_environ or {})},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            pass_fds=[self._lock],
        ) as process:
            try:
                status = process.wait()
            except BaseException:
                kill_tree(process.pid)
                raise
        if status < 0:
            raise Error(f"the backend was ended by signal {-status}", hint_for("Killed"))
        if status != 0:
            with open(self._log.name, "rb") as file:
                file.seek(start)
                output = file.read().decode(errors="replace")
            problem = first_error(output.replace(f"{cwd}/", "").splitlines())
            raise Error(problem, hint_for(problem))
