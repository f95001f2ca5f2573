"""Building other people's extensions: `felloe run` and `felloe build`.

`felloe run` must start quickly, so nothing is imported here. The public names are those of `felloe` itself.
"""
