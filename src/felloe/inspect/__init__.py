"""Reports on what a wheel or binary needs and holds."""

from felloe.inspect.inspection import Inspection
from felloe.inspect.inspector import inspect_path
from felloe.inspect.options import InspectOptions

__all__ = ["InspectOptions", "Inspection", "inspect_path"]
