"""Windows: the search for DLLs, and the DLLs that the system supplies."""
