"""Reading what glibc's loader logs under `LD_DEBUG=files,libs`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_LINE = re.compile(r"\s*(\d+):\t\s*(.*)")
_REQUEST = re.compile(r"file=(.*?) \[\d+\];  (needed|dynamically loaded) by (.*) \[\d+\]$")


@dataclass(slots=True)
class Request:
    """One library that the loader was asked for."""

    name: str
    caller: str
    by_dlopen: bool
    # Empty if the loader found nothing.
    path: str = ""


def read_trace(lines: Iterable[str]) -> list[Request]:
    """Return the requests of one program, and of the processes that it forked, in order."""
    requests: list[Request] = []
    pending: dict[str, tuple[Request, str]] = {}
    for line in lines:
        match = _LINE.match(line)
        if match is None:
            continue
        process, text = match.groups()
        asked = _REQUEST.match(text)
        if asked:
            requests.append(Request(asked[1], asked[3], asked[2] != "needed"))
            pending[process] = requests[-1], asked[1]
        elif process not in pending:
            continue
        elif text.startswith("trying file="):
            pending[process] = pending[process][0], text.removeprefix("trying file=")
        elif text.endswith("generating link map"):
            request, tried = pending.pop(process)
            request.path = tried
        elif text.startswith("opening file="):
            # The file was loaded already, under another name.
            request, _ = pending.pop(process)
            if request.by_dlopen:
                request.path = text.removeprefix("opening file=").rpartition(" [")[0]
    return requests
