"""The addresses at which a loader runs a binary's code, unasked."""

from typing import NamedTuple


class Jump(NamedTuple):
    """One address that the loader calls."""

    # Such as "DT_INIT" or "entry point".
    name: str
    address: int
    # It is called when the process ends, or the library is closed.
    is_at_exit: bool = False
