"""The kind of build, and the compiler and linker flags that it takes."""

from dataclasses import dataclass

from felloe.backend.config import Config, Feature
from felloe.backend.switches import Switches
from felloe.errors import SettingsError


@dataclass(frozen=True, slots=True, kw_only=True)
class Preset:
    build_type: str
    sanitizer: str | None
    coverage: bool

    @property
    def name(self) -> str:
        """Names the build folder, so that changing presets back and forth recompiles nothing."""
        return "-".join(filter(None, [self.build_type, self.sanitizer, "coverage" if self.coverage else ""]))

    @property
    def debug(self) -> bool:
        return self.build_type == "Debug"

    @property
    def instrumented(self) -> bool:
        return bool(self.sanitizer or self.coverage)

    def compile_flags(self) -> list[str]:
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
        return ["-Wl,-z,now,-z,relro,-z,noexecstack", "-Wl,--build-id=sha1"]


def choose_preset(switches: Switches, default_type: str) -> Preset:
    debug, with_symbols = switches.flag("DEBUG"), switches.flag("REL_WITH_DEB_INFO")
    if debug and with_symbols:
        raise SettingsError("DEBUG and REL_WITH_DEB_INFO are both on", "turn one of them off")
    return Preset(
        build_type="Debug" if debug else "RelWithDebInfo" if with_symbols else default_type,
        sanitizer=switches.sanitizer(),
        coverage=switches.flag("USE_COVERAGE"),
    )


def feature_states(config: Config, switches: Switches) -> dict[str, bool]:
    return {name: switches.flag(name, _feature(config, name).default) for name in config.features}


def feature_defines(config: Config, states: dict[str, bool]) -> list[str]:
    defines = []
    for name, enabled in states.items():
        feature = _feature(config, name)
        if (value := feature.on if enabled else feature.off) is not None:
            defines.append(f"-D{name}={value}")
        elif enabled:
            defines.append(f"-D{name}")
    return defines


def _feature(config: Config, name: str) -> Feature:
    declared = config.features[name]
    return Feature(default=declared) if isinstance(declared, bool) else declared
