"""Finding codes: macOS wheels."""

from felloe.findings.code import Subject

SUBJECT = Subject(
    title="macOS wheels",
    codes=(),
)
