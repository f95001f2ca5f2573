"""The commands and flags of auditwheel, delvewheel and delocate, translated into felloe's.

With these, a build script changes only the name of the tool.
"""
