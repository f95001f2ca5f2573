"""What one build is asked for: environment variables, or config settings of the same names."""

import difflib
import os
from collections.abc import Iterable, Mapping

from felloe.errors import SettingsError

ConfigSettings = dict[str, str | list[str]]

BUILT_IN = (
    *("DEBUG", "REL_WITH_DEB_INFO", "SANITIZER", "USE_COVERAGE", "CPU_COUNT", "MAX_JOBS", "FETCH_DEPS"),
    *("BUILD_DIR", "NATIVE_INSTALL_PREFIX", "DEBUG_SYMBOLS_DIR", "PYTORCH_INSTALL_DIR", "BUNDLE_SDK"),
    *("PACKAGE_VERSION", "PACKAGE_COMMITID", "FIX_VERSION"),
)
_TRUE = ("ON", "1", "YES", "TRUE", "Y")
_FALSE = ("OFF", "0", "NO", "FALSE", "N", "")


class Switches:
    """A config setting wins over the variable. The settings that are not ours are left in `others`."""

    def __init__(self, settings: Mapping[str, str | list[str]], declared: Iterable[str] = ()) -> None:
        self._names = {name.upper(): name for name in (*BUILT_IN, *declared)}
        self._given: dict[str, str] = {}
        self.others: ConfigSettings = {}
        for key, value in settings.items():
            # `build-dir`, spelled so, is scikit-build-core's own setting.
            if key != "build-dir" and (name := self._names.get(_normalize(key))):
                self._given[name] = str(value[-1] if isinstance(value, list) else value)
            else:
                self.others[key] = value

    def text(self, name: str) -> str:
        return self._given.get(name, os.environ.get(name, ""))

    def flag(self, name: str, default: bool = False) -> bool:
        if name not in self._given and name not in os.environ:
            return default
        value = self.text(name)
        if value.strip().upper() not in _TRUE + _FALSE:
            raise SettingsError(
                f"{name} is {value!r}, which is neither on nor off",
                f"use one of {', '.join(_TRUE)}, or one of {', '.join(_FALSE[:-1])}",
            )
        return value.strip().upper() in _TRUE

    def sanitizer(self) -> str | None:
        value = self.text("SANITIZER").strip()
        if value.upper() in _FALSE:
            return None
        if value.lower() not in ("address", "thread"):
            raise SettingsError(f"SANITIZER is {value!r}", "use 'address' or 'thread', or leave it unset")
        return value.lower()

    def jobs(self) -> int | None:
        # Either name given as a config setting wins over both variables.
        for name in sorted(("CPU_COUNT", "MAX_JOBS"), key=lambda name: name not in self._given):
            if value := self.text(name).strip():
                if not (value.isdecimal() and int(value) > 0):
                    raise SettingsError(f"{name} is {value!r}", "give a whole number of jobs, 1 or more")
                return int(value)
        return None

    def refuse_near_miss(self, key: str) -> None:
        """For a config setting that scikit-build-core does not know either."""
        if close := difflib.get_close_matches(_normalize(key), self._names, n=1, cutoff=0.7):
            raise SettingsError(
                f"there is no config setting {key!r}", f"did you mean {self._names[close[0]]!r}?"
            )


def _normalize(key: str) -> str:
    return key.upper().replace("-", "_")
