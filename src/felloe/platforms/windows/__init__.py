"""Windows: the search for DLLs, and the DLLs that the system supplies."""

from felloe.platforms.windows.added_folders import AddedFolders

__all__ = ["AddedFolders"]
