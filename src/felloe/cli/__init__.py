"""The `felloe` command. This package is the only code that prints."""

from felloe.cli.dispatch import main

__all__ = ["main"]
