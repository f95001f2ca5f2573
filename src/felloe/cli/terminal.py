"""Results go to stdout; progress, warnings and errors to stderr. Text is never read as markup."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TextIO

from felloe.errors import Error
from felloe.findings import Finding

_MOST_FILES = 5
_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36", "hint": "1;36"}
# A file name must not be able to move the cursor or reorder the line.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminal:
    def __init__(self, *, json_mode: bool = False) -> None:
        self.json_mode = json_mode

    def line(self, text: str = "") -> None:
        """One line of the result. Silent under --json."""
        if not self.json_mode:
            _write(sys.stdout, text)

    def json(self, result: object, **more: object) -> None:
        """The result as one JSON object. Silent without --json."""
        if self.json_mode:
            import json

            import msgspec

            plain = msgspec.to_builtins(result, enc_hook=str)
            _write(sys.stdout, json.dumps(plain | more, indent=2))

    def status(self, text: str) -> None:
        """Says what is going on, on stderr."""
        _write(sys.stderr, text)

    def warn(self, message: str, hint: str | None = None) -> None:
        _report(sys.stderr, "warning", message, hint)

    def note(self, message: str, hint: str | None = None) -> None:
        _report(sys.stderr, "note", message, hint)

    def finding(self, finding: Finding, *, is_result: bool = False) -> None:
        """Print a finding: on stdout if findings are the command's result, else on stderr."""
        if is_result and self.json_mode:
            return
        message = f"{finding.path}: {finding.message}" if finding.path else finding.message
        if len(finding.files) > 1:
            for path in finding.files[:_MOST_FILES]:
                message += f"\n  {path}"
            if len(finding.files) > _MOST_FILES:
                message += f"\n  and {len(finding.files) - _MOST_FILES} more"
        stream = sys.stdout if is_result else sys.stderr
        _report(stream, finding.severity, message, finding.hint, f"[{finding.code}]")

    def findings(self, findings: Iterable[Finding], *, is_result: bool = False) -> None:
        """Warnings and notes that differ only in their file are printed once."""
        groups: dict[Finding, list[str]] = {}
        for finding in findings:
            groups.setdefault(
                finding if finding.severity == "error" else replace(finding, path=""), []
            ).append(finding.path)
        for finding, paths in groups.items():
            path = ", ".join(paths) if len(paths) <= 3 else f"{paths[0]} and {len(paths) - 1} more"
            self.finding(replace(finding, path=path), is_result=is_result)

    def failure(self, error: Error) -> None:
        _report(sys.stderr, "error", error.message, error.hint)
        self.json({"error": {"message": error.message, "hint": error.hint}, "findings": error.findings})

    @contextmanager
    def progress(self) -> Iterator[Callable[[str, int, int], None] | None]:
        """Yield a callback `(stage, bytes done, bytes in all)` that draws a bar, or None off a terminal."""
        if not sys.stderr.isatty():
            yield None
            return
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)


def _report(stream: TextIO, label: str, message: str, hint: str | None, code: str = "") -> None:
    _write(stream, message, _label(stream, label, code))
    if hint:
        _write(stream, hint, _label(stream, "hint"))


def _label(stream: TextIO, label: str, code: str = "") -> str:
    if stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb":
        return f"\x1b[{_COLOURS[label]}m{label}{code}:\x1b[0m "
    return f"{label}{code}: "


def _write(stream: TextIO, text: str, prefix: str = "") -> None:
    text = _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    encoding = stream.encoding or "utf-8"
    stream.write(f"{prefix}{text.encode(encoding, 'backslashreplace').decode(encoding)}\n")
    stream.flush()
