"""Telling the user which target a GPU's product name was taken for."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from felloe.cli.terminal import Terminal


class _Notes(logging.Handler):
    """Prints each message once, since a command may read its `--gpu` values for every wheel."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._printed:
            self._printed.add(message)
            self._terminal.note(message)


@contextmanager
def noting_gpu_names(terminal: Terminal) -> Iterator[None]:
    """Print a note for each product name that is read meanwhile."""
    log = logging.getLogger("felloe.gpu")
    handler, level = _Notes(terminal), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
