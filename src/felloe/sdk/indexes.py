"""The `[install]` table of a profile: where its packages are published."""

from felloe.settings import Table


class Install(Table, frozen=True):
    pass
