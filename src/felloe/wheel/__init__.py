"""A wheel as a read-only view, a plan of the next one, and the writer that joins them."""

from felloe.wheel.name import WheelName, WheelTags
from felloe.wheel.plan import FILE, PROGRAM, Entry, Plan, is_extension_name
from felloe.wheel.view import Wheel
from felloe.wheel.workers import Progress, working

__all__ = [
    "FILE",
    "PROGRAM",
    "Entry",
    "Plan",
    "Progress",
    "Wheel",
    "WheelName",
    "WheelTags",
    "is_extension_name",
    "working",
]
# Public modules, each imported only by a command that needs it.
__all__ += ["gpu_record", "metadata", "record", "scan", "write"]
