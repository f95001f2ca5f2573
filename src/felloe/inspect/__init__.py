"""Reports on what a wheel or binary needs and holds."""

from felloe.inspect.inspection import Dependency, InspectedBinary, Inspection
from felloe.inspect.inspector import inspect_path
from felloe.inspect.options import InspectOptions
from felloe.inspect.page import is_page, render_page

__all__ = [
    "Dependency",
    "InspectOptions",
    "InspectedBinary",
    "Inspection",
    "inspect_path",
    "is_page",
    "render_page",
]
