"""The exceptions that felloe raises when it cannot go on."""


class Error(Exception):
    """What went wrong, and a separate hint that says what to do about it."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class FormatError(Error):
    """A file is damaged, or is not what it claims to be."""


class DefectError(Error):
    """The work was done as far as the result, and the result is not fit to keep."""


class SettingsError(Error):
    """A flag, profile, recipe or configuration value cannot be used."""
