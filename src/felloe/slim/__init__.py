"""Dropping the GPU code that some GPUs cannot use from a finished wheel: `felloe slim` and `felloe split`."""

from felloe.slim.commands import UNTRIED, slim_plan, slim_wheel, slim_wheels, split_wheels
from felloe.slim.options import SlimOptions, SplitOptions
from felloe.slim.report import FileReport, Sizes, SlimResult
from felloe.slim.slimmer import LEFT_ALONE_CODES, LeftAlone

__all__ = [
    "LEFT_ALONE_CODES",
    "UNTRIED",
    "FileReport",
    "LeftAlone",
    "Sizes",
    "SlimOptions",
    "SlimResult",
    "SplitOptions",
    "slim_plan",
    "slim_wheel",
    "slim_wheels",
    "split_wheels",
]
