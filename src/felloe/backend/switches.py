"""What one build is asked for: environment variables, or config settings of the same names."""

import os
from collections.abc import Iterable, Mapping

from felloe.errors import SettingsError
from felloe.spelling import closest
from felloe.text import is_off, parse_switch

ConfigSettings = dict[str, str | list[str]]

BUILT_IN = (
    *("DEBUG", "REL_WITH_DEB_INFO", "SANITIZER", "USE_COVERAGE", "CPU_COUNT", "MAX_JOBS", "FETCH_DEPS"),
    *("BUILD_DIR", "NATIVE_INSTALL_PREFIX", "DEBUG_SYMBOLS_DIR", "PYTORCH_INSTALL_DIR", "BUNDLE_SDK"),
    *("PACKAGE_VERSION", "PACKAGE_COMMITID", "FIX_VERSION"),
)
# A device backend may have features of these names.
FOR_EXTENSIONS = ("USE_GPU", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH")


class Switches:
    """Reads each switch from the config settings, or else from the environment.

    The config settings that are not switches are left in `others`, for scikit-build-core.
    """

    def __init__(self, settings: Mapping[str, str | list[str]], declared: Iterable[str] = ()) -> None:
        self._names = {name.upper(): name for name in (*BUILT_IN, *declared)}
        self._given: dict[str, str] = {}
        self.others: ConfigSettings = {}
        for key, value in settings.items():
            name = self._names.get(key.upper().replace("-", "_"))
            # `build-dir`, spelled so, is scikit-build-core's own setting.
            if name is None or key == "build-dir":
                self.others[key] = value
            elif isinstance(value, list):
                self._given[name] = str(value[-1])
            else:
                self._given[name] = str(value)

    def text(self, name: str) -> str:
        """Return a switch's value, which is empty if it is not set."""
        return self._given.get(name, os.environ.get(name, ""))

    def flag(self, name: str, default: bool = False) -> bool:
        """Return whether a boolean switch is on."""
        if name not in self._given and name not in os.environ:
            return default
        return parse_switch(name, self.text(name))

    def sanitizer(self) -> str | None:
        """Return the sanitizer that was asked for, if any."""
        value = self.text("SANITIZER").strip()
        if is_off(value):
            return None
        if value.lower() not in ("address", "thread"):
            raise SettingsError(f"SANITIZER is {value!r}", "use 'address' or 'thread', or leave it unset")
        return value.lower()

    def jobs(self) -> int | None:
        """Return the number of compile jobs that was asked for, if any."""
        # Either name given as a config setting wins over both variables.
        for name in sorted(("CPU_COUNT", "MAX_JOBS"), key=lambda name: name not in self._given):
            value = self.text(name).strip()
            if not value:
                continue
            if not value.isdecimal() or int(value) < 1:
                raise SettingsError(f"{name} is {value!r}", "give a whole number of jobs, 1 or more")
            return int(value)
        return None

    def refuse_near_miss(self, key: str) -> None:
        """Raise an error if a config setting that nothing knows is close to a switch's name."""
        meant = closest(key, self._names.values(), cutoff=0.7)
        if meant is not None:
            raise SettingsError(f"there is no config setting {key!r}", f"did you mean {meant!r}?")
