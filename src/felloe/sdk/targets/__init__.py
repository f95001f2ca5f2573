"""GPU targets: reading their names, and which code runs on which GPU."""

from felloe.sdk.targets.rules import GpuRules
from felloe.sdk.targets.target import GpuTarget, TargetLike, split_targets

__all__ = ["GpuRules", "GpuTarget", "TargetLike", "split_targets"]
