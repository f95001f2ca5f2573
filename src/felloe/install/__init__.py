"""Choosing a matching set of packages, handing it to pip or uv, and checking the result."""

from felloe.install.checks import Report, Step, check
from felloe.install.choice import Choice, choose
from felloe.install.explanation import Replacement
from felloe.install.indexes import Recommendation, recommend
from felloe.install.installer import install
from felloe.install.lock import write_constraints, write_lock
from felloe.install.options import DetectOptions, InstallOptions
from felloe.install.request import Request

__all__ = [
    "Choice",
    "DetectOptions",
    "InstallOptions",
    "Recommendation",
    "Replacement",
    "Report",
    "Request",
    "Step",
    "check",
    "choose",
    "install",
    "recommend",
    "write_constraints",
    "write_lock",
]
