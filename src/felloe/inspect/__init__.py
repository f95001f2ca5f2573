"""Reports on what a wheel or binary needs and holds."""

from felloe.inspect.inspection import InspectedBinary, InspectedDependency, InspectedTorchAbi, Inspection
from felloe.inspect.inspector import InspectOptions, inspect_path
from felloe.inspect.page import is_page, render_page

__all__ = [
    "InspectOptions",
    "InspectedBinary",
    "InspectedDependency",
    "InspectedTorchAbi",
    "Inspection",
    "inspect_path",
    "is_page",
    "render_page",
]
