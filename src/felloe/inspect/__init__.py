"""Reports on what a wheel or binary needs and holds."""

from felloe.inspect.inspection import Dependency, InspectedBinary, Inspection
from felloe.inspect.inspector import inspect_path
from felloe.inspect.options import InspectOptions
from felloe.inspect.page import render_page

__all__ = ["Dependency", "InspectOptions", "InspectedBinary", "Inspection", "inspect_path", "render_page"]
