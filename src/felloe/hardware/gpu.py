"""What detection finds."""

from dataclasses import dataclass

from felloe.findings import Finding


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    """Describes one GPU."""

    # amd, nvidia, intel, or another maker's PCI vendor ID, such as 0x1ed5.
    vendor: str
    # What code is compiled for: gfx1100, sm_86, bmg. None if that is not known.
    target: str | None
    name: str = ""
    integrated: bool = False
    driver: str | None = None
    # A compute driver has it.
    ready: bool = True
    # No variable such as CUDA_VISIBLE_DEVICES hides it.
    visible: bool = True
    uuid: str = ""
    # Where it was read from.
    source: str = ""
    # The other target that HSA_OVERRIDE_GFX_VERSION makes the runtime take it for.
    runs_as: str | None = None

    @property
    def targets(self) -> list[str]:
        """The targets whose code it needs, with the variables that are set now and without them."""
        return [target for target in (self.target, self.runs_as) if target]

    def __str__(self) -> str:
        kind = f"{self.vendor} {self.target or 'GPU'}"
        return f"{kind} ({self.name})" if self.name else kind


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    """Describes a machine: its system, its GPUs, and what is doubtful about them."""

    # linux, wsl, windows or macos.
    system: str
    gpus: tuple[Gpu, ...]
    findings: tuple[Finding, ...] = ()
    # x86_64 or aarch64. None for any other, and where that is not known.
    processor: str | None = None
