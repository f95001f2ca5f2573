"""The kind of build, and the compiler and linker flags that it takes."""

from dataclasses import dataclass

from felloe.backend.config import Config
from felloe.backend.switches import Switches
from felloe.errors import SettingsError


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


def feature_states(config: Config, switches: Switches) -> dict[str, bool]:
    """Return whether each of the project's features is on."""
    return {name: switches.flag(name, config.feature(name).default) for name in config.features}


def feature_defines(config: Config, states: dict[str, bool]) -> list[str]:
    """Return the -D flags for features in those states."""
    defines = []
    for name, enabled in states.items():
        feature = config.feature(name)
        value = feature.on if enabled else feature.off
        if value is not None:
            defines.append(f"-D{name}={value}")
        elif enabled:
            defines.append(f"-D{name}")
    return defines
