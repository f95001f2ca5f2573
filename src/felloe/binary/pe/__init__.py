"""Reading and editing PE files."""

# Public modules, each imported only by a command that needs it.
__all__ = ["editor", "refusals", "symbols"]
