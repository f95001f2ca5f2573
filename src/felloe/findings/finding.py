"""A defect or remark, reported as a value, and the code that says what kind it is."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Finding:
    """A defect or remark. `code` is stable across releases; `path` is the file it concerns, or empty."""

    code: str
    severity: Severity
    path: str
    message: str
    hint: str = ""
    # When one cause affects several files, all of them. `path` is then the first.
    files: tuple[str, ...] = ()


class Code(str):
    """A kind of finding. It equals its name, so `finding.code == codes.LIBRARY_MISSING` holds.

    `also` lists its other severities, and `text`, which is Markdown for the manual, says when they apply.
    """

    severity: Severity
    text: str
    also: tuple[Severity, ...]

    def __new__(
        cls, name: str, severity: Severity = "note", text: str = "", also: tuple[Severity, ...] = ()
    ) -> Self:
        code = super().__new__(cls, name)
        code.severity, code.text, code.also = severity, text, also
        return code

    def at(
        self,
        path: str,
        message: str,
        hint: str = "",
        *,
        files: tuple[str, ...] = (),
        severity: Severity | None = None,
    ) -> Finding:
        """Return a finding of this kind. `path` is the file that it concerns, or empty."""
        return Finding(str(self), severity or self.severity, path, message, hint, files)


@dataclass(frozen=True, slots=True)
class Subject:
    """The codes that make one table of the manual."""

    title: str
    introduction: str = ""
    codes: list[Code] = field(default_factory=list)

    def error(self, name: str, text: str, also: tuple[Severity, ...] = ()) -> Code:
        """Add a code for a defect that fails a check, and return it."""
        return self._add(Code(name, "error", text, also))

    def warning(self, name: str, text: str, also: tuple[Severity, ...] = ()) -> Code:
        """Add a code for something doubtful, and return it."""
        return self._add(Code(name, "warning", text, also))

    def note(self, name: str, text: str, also: tuple[Severity, ...] = ()) -> Code:
        """Add a code for a remark, and return it."""
        return self._add(Code(name, "note", text, also))

    def _add(self, code: Code) -> Code:
        self.codes.append(code)
        return code


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return the findings without repeats: errors, then warnings, then notes."""
    severities = get_args(Severity)
    distinct = dict.fromkeys(findings)
    return tuple(sorted(distinct, key=lambda finding: severities.index(finding.severity)))
