"""Reports on what a wheel or binary needs and holds."""

from felloe.inspect.inspection import Inspection
from felloe.inspect.inspector import inspect_path

__all__ = ["Inspection", "inspect_path"]
