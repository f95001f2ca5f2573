"""Projects: finding their environment, and recording a set in a uv project's pyproject.toml."""
