"""Running code away from the SDK of the host."""
