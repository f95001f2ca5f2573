"""The client of a package index: HTTP, pages and metadata."""
