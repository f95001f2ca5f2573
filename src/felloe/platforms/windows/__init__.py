"""Windows: the search for DLLs, the DLLs that the system supplies, and editing imports."""

from felloe.platforms.windows.added_folders import AddedFolders, hides_added_folders
from felloe.platforms.windows.editing import edited
from felloe.platforms.windows.search import SiteDllLoader

__all__ = ["AddedFolders", "SiteDllLoader", "edited", "hides_added_folders"]
