"""Which GPUs a machine has, found without any SDK."""

from felloe.hardware.adapters import known_targets
from felloe.hardware.machine import Gpu, Machine
from felloe.hardware.probes import detect, visible_targets

__all__ = ["Gpu", "Machine", "detect", "known_targets", "visible_targets"]
