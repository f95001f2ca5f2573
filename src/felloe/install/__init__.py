"""Choosing a matching set of packages, handing it to pip or uv, and checking the result."""

from felloe.install.applying.installer import install
from felloe.install.applying.lock import write_constraints, write_files, write_lock
from felloe.install.checking.checks import Report, Step, check
from felloe.install.choice import Choice, Replacement
from felloe.install.choosing.comparison import choose
from felloe.install.choosing.recommendation import Recommendation, recommend
from felloe.install.request import DetectOptions, InstallOptions, Request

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
    "write_files",
    "write_lock",
]
