"""What `felloe verify` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from felloe.findings import Finding

if TYPE_CHECKING:
    from felloe.cleanroom import RunReport


@dataclass(frozen=True, slots=True, kw_only=True)
class EnvironmentSummary:
    """What a maintainer needs to know about an installed environment."""

    path: str
    # Such as "Python 3.12", and the platform tag that suits it best.
    python: str
    platform: str
    package_count: int
    # The installed frameworks, such as "torch 2.14.1 for CUDA 13.0".
    frameworks: tuple[str, ...]
    # The GPUs whose code was looked for: those of `--gpu`, or else this machine's.
    gpus: tuple[str, ...]
    # What to install or rebuild, each once.
    remedies: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification:
    """The findings about some wheels, or about an installed environment."""

    findings: tuple[Finding, ...]
    # No error was found; with `strict`, no warning either.
    passed: bool
    # What happened in the clean room, if code was run.
    trial: "RunReport | None" = None
    environment: EnvironmentSummary | None = None
