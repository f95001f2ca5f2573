"""Windows: the search for DLLs, the DLLs that the system supplies, and editing imports."""

from felloe.platforms.windows.added_folders import AddedFolders, hides_added_folders
from felloe.platforms.windows.editing import edited

__all__ = ["AddedFolders", "edited", "hides_added_folders"]
