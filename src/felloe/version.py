"""The version of felloe."""

__version__ = "0.3.0"
