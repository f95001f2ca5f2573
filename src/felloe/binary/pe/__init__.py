"""Reading and editing PE files."""
