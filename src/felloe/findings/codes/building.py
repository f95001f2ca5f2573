"""Finding codes: building."""

from felloe.findings.code import Subject

SUBJECT = Subject(
    title="Building",
    codes=(),
)
