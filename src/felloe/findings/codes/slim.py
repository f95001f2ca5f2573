"""Finding codes: slimming and splitting."""

from felloe.findings.code import Subject

SUBJECT = Subject(
    title="Slimming and splitting",
    codes=(),
)
