"""ZIP as bytes: reading, writing, parallel deflate and the reuse of compressed ranges."""
