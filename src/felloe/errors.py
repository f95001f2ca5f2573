"""The exceptions that felloe raises when it cannot go on."""

# A warm JIT load imports this module, so it imports nothing, not even typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from felloe.findings import Finding


class Error(Exception):
    """What went wrong, and a separate hint that says what to do about it.

    `findings` holds the defects that stopped the work, if any did.
    """

    findings: "tuple[Finding, ...]" = ()

    def __init__(self, message: str, hint: str | None = None, *, findings: "Iterable[Finding]" = ()) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint
        self.findings = tuple(findings)

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class FormatError(Error):
    """A file is damaged, or is not what it claims to be."""


class DefectError(Error):
    """The result has defects, so it was not written. `findings` lists them, and the command exits with 1."""


class SettingsError(Error):
    """A flag, profile, recipe or configuration value cannot be used."""
