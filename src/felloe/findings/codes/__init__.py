"""The entries of the registry, one module a subject."""
