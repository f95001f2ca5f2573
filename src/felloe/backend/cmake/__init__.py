"""What the backend gives to CMake, and what it takes from a finished CMake build."""
