"""Acting on a `Choice`: handing it to pip or uv, and writing it down as a lock or as constraints."""
