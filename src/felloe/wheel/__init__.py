"""A wheel as a read-only view, a plan of the next one, and the writer that joins them."""

from felloe.wheel.name import WheelName
from felloe.wheel.plan import Entry, Plan
from felloe.wheel.view import Wheel

__all__ = ["Entry", "Plan", "Wheel", "WheelName"]
