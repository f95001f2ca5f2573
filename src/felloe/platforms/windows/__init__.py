"""Windows: the search for DLLs, the DLLs that the system supplies, and editing imports."""

from felloe.platforms.windows.platform import edited
from felloe.platforms.windows.search import AddedFolders, SiteDllLoader, hides_added_folders

__all__ = ["AddedFolders", "SiteDllLoader", "edited", "hides_added_folders"]
