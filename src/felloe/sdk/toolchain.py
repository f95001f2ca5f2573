"""The `[toolchain]` table of a profile: how to compile against the SDK."""

from felloe.settings import Table


class Toolchain(Table, frozen=True):
    pass
