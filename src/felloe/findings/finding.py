"""A defect or remark, reported as a value, and the code that says what kind it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self, get_args

Severity = Literal["error", "warning", "note"]


class Place(NamedTuple):
    """A file that a finding concerns. Among several wheels it prints as `PROJECT:PATH`."""

    path: str
    # The wheel's whole file name stands here if several builds of one project are judged.
    project: str = ""

    def __str__(self) -> str:
        return f"{self.project}:{self.path}" if self.project else self.path


@dataclass(frozen=True, slots=True)
class Finding:
    """A defect or remark. `code` is stable across releases; `path` is the file it concerns, or empty.

    `path`, `files` and `message` are as a user reads them, with `project` and `details` in them.
    `about` and `reworded` change a finding and keep the two forms in step.
    """

    code: str
    severity: Severity
    path: str
    message: str
    hint: str = ""
    # When one cause affects several files, all of them. `path` is then the first.
    files: tuple[str, ...] = ()
    # Which of several wheels holds the files. It is empty if there is only one wheel.
    project: str = field(default="", compare=False)
    # The items that the message lists after its heading, such as missing symbols.
    details: tuple[str, ...] = field(default=(), compare=False)

    @property
    def heading(self) -> str:
        """The message without its details."""
        return self.message.removesuffix(_listed(self.details))

    @property
    def places(self) -> list[Place]:
        """Every file that it concerns. A finding about no file has one place, with an empty path."""
        prefix = str(Place("", self.project))
        return [Place(path.removeprefix(prefix), self.project) for path in self.files or (self.path,)]

    @property
    def place(self) -> Place:
        """The first file that it concerns."""
        return self.places[0]

    def about(self, places: Sequence[Place]) -> Self:
        """Return the finding as one about `places`, which must all be in one project."""
        paths = tuple(map(str, places))
        files = paths if len(paths) > 1 else ()
        return replace(self, path=paths[0], files=files, project=places[0].project)

    def reworded(self, heading: str, details: Iterable[str] = ()) -> Self:
        """Return the finding with another heading and other details."""
        details = tuple(details)
        return replace(self, message=heading + _listed(details), details=details)


def _listed(details: Iterable[str]) -> str:
    return "".join(f"\n    {detail}" for detail in details)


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
        place: Place | str,
        message: str,
        hint: str = "",
        *,
        details: Iterable[str] = (),
        files: tuple[str, ...] = (),
        severity: Severity | None = None,
    ) -> Finding:
        """Return a finding of this kind.

        `place` is the file that it concerns, or empty. `details` are listed after the message, one a line.
        """
        if isinstance(place, str):
            place = Place(place)
        finding = Finding(str(self), severity or self.severity, str(place), "", hint, files, place.project)
        return finding.reworded(message, details)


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
