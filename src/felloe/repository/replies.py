"""What reading a URL gives: a reply, or one of the errors that callers tell from the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from felloe.errors import Error, FormatError
from felloe.repository.urls import redact_url

CHUNK = 1 << 18


class AbsentError(FormatError):
    """Says that the server has nothing at a URL. Buckets say so with 403."""

    def __init__(self, url: str, status: int) -> None:
        super().__init__(f"{redact_url(url)} answered {status}", "check the address, and any credentials")
        self.status = status


class RefusedError(Error):
    """Says that the server wants credentials, or refused the ones that it got."""

    def __init__(self, message: str, hint: str | None = None, *, status: int = 401) -> None:
        super().__init__(message, hint)
        self.status = status


class UnreachableError(Error):
    """Says that no connection to the server could be made."""


@dataclass(frozen=True, slots=True)
class Reply:
    """Holds a server's answer, whose body has yet to be read."""

    # After redirects.
    url: str
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]

    def body(self, limit: int) -> bytes:
        """Read the whole body, which may not be larger than `limit`."""
        data = bytearray()
        for chunk in self.chunks:
            data += chunk
            if len(data) > limit:
                raise FormatError(
                    f"{redact_url(self.url)} is larger than the limit of {limit >> 20} MiB",
                    "check the address",
                )
        return bytes(data)
