"""Reading and editing ELF files."""

# Public modules, each imported only by a command that needs it.
__all__ = ["alias", "comparison", "edit", "exports", "holes", "layout", "refusals", "symbols"]
