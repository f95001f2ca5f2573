"""What the registry says about a finding code."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


class Code(NamedTuple):
    """One meaning of a finding code.

    `severity` is the default. `also` lists the other severities that it may have, and `text`, which is
    Markdown for the manual, says when they apply.
    """

    name: str
    severity: Severity
    text: str
    also: tuple[Severity, ...] = ()


class Subject(NamedTuple):
    """The codes of one subject, which make one table of the manual."""

    title: str
    codes: tuple[Code, ...]
    introduction: str = ""
