"""Which GPUs a machine has, found without any SDK."""

from felloe.hardware.gpu import Gpu, Machine
from felloe.hardware.pci import known_targets
from felloe.hardware.probe import detect

__all__ = ["Gpu", "Machine", "detect", "known_targets"]
