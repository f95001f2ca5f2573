"""What one build is asked for: its switches, and the preset of compiler flags that they choose."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Preset:
    """A CMake build type, and any instrumentation."""

    build_type: str
    sanitizer: str | None
    coverage: bool

    @property
    def name(self) -> str:
        """The name of the preset's build folder. Changing presets back and forth recompiles nothing."""
        parts = [self.build_type]
        if self.sanitizer:
            parts.append(self.sanitizer)
        if self.coverage:
            parts.append("coverage")
        return "-".join(parts)

    @property
    def debug(self) -> bool:
        """Whether the code is unoptimized."""
        return self.build_type == "Debug"

    @property
    def instrumented(self) -> bool:
        """Whether the code reports on itself, and so is not for release."""
        return bool(self.sanitizer or self.coverage)

    def compile_flags(self) -> list[str]:
        """Return the flags for GCC or Clang."""
        flags = ["-fstack-protector-strong"]
        if self.debug:
            flags += ["-O0", "-g"]
        elif not self.instrumented:
            flags += ["-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=2"]
        if self.sanitizer:
            flags += [f"-fsanitize={self.sanitizer}", "-fno-omit-frame-pointer", "-g", "-UNDEBUG"]
        if self.coverage:
            # Autograd runs kernels on threads of its own, which would lose counts.
            flags += ["--coverage", "-fprofile-update=atomic"]
        return flags

    def link_flags(self) -> list[str]:
        """Return the hardening flags, and a build ID by which a debugger finds the symbols."""
        return ["-Wl,-z,now,-z,relro,-z,noexecstack", "-Wl,--build-id=sha1"]


def choose_preset(switches: Switches, default_type: str) -> Preset:
    """Return the preset that the switches ask for."""
    debug = switches.flag("DEBUG")
    with_symbols = switches.flag("REL_WITH_DEB_INFO")
    if debug and with_symbols:
        raise SettingsError("DEBUG and REL_WITH_DEB_INFO are both on", "turn one of them off")
    build_type = default_type
    if debug:
        build_type = "Debug"
    elif with_symbols:
        build_type = "RelWithDebInfo"
    coverage = switches.flag("USE_COVERAGE")
    return Preset(build_type=build_type, sanitizer=switches.sanitizer(), coverage=coverage)
