"""Results go to stdout; progress, warnings and errors to stderr. Text is never read as markup."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from felloe.credentials import hide_secrets
from felloe.errors import Error

if TYPE_CHECKING:
    from felloe.findings import Finding

_MOST_FILES = 5
_MOST_PATHS_IN_A_LINE = 3
_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36", "hint": "1;36"}
# A file name must not be able to move the cursor or reorder the line.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminal:
    """Prints what a command has to say.

    A stream that cannot be written does not stop the work. It is given up, and `finish` reports the loss.
    """

    def __init__(self, *, json_mode: bool = False, debug: bool = False, typed: Iterable[str] = ()) -> None:
        # An address may be typed in any place, and the complaint about it would quote its password.
        self._addresses = [word for word in typed if "@" in word or "?" in word]
        self.json_mode = json_mode
        self.debug = debug
        # Keys for the JSON of a failure, such as the wheels that were written before it.
        self.partial_result: dict[str, object] = {}
        self._has_printed_json = False
        self._stdout_error: OSError | None = None

    def line(self, text: str = "") -> None:
        """Print one line of the result. Silent under --json."""
        if not self.json_mode:
            self._write(sys.stdout, text)

    def json(self, result: object, **more: object) -> None:
        """Print the result, with the keys of `more`, as one JSON object. Silent without --json."""
        if not self.json_mode:
            return
        import json

        import msgspec

        plain = msgspec.to_builtins(result, enc_hook=str) | msgspec.to_builtins(more, enc_hook=str)
        self._write(sys.stdout, json.dumps(plain, indent=2))
        self._has_printed_json = True

    def status(self, text: str) -> None:
        """Say what is going on, on stderr."""
        self._write(sys.stderr, text)

    def warn(self, message: str, hint: str | None = None) -> None:
        """Print a warning that is not a finding."""
        self._report(sys.stderr, "warning", message, hint)

    def note(self, message: str, hint: str | None = None) -> None:
        """Print a note that is not a finding."""
        self._report(sys.stderr, "note", message, hint)

    def finding(self, finding: "Finding", *, is_result: bool = False) -> None:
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
        self._report(stream, finding.severity, message, finding.hint, f"[{finding.code}]")

    def findings(self, findings: Iterable["Finding"], *, is_result: bool = False) -> None:
        """Print findings. Warnings and notes that differ only in their file are printed as one."""
        from dataclasses import replace

        groups: dict[Finding, list[str]] = {}
        for finding in findings:
            key = finding if finding.severity == "error" else replace(finding, path="")
            groups.setdefault(key, []).append(finding.path)
        for finding, paths in groups.items():
            path = ", ".join(paths)
            if len(paths) > _MOST_PATHS_IN_A_LINE:
                path = f"{paths[0]} and {len(paths) - 1} more"
            self.finding(replace(finding, path=path), is_result=is_result)

    def failure(self, error: Error) -> None:
        """Report the error that ended the command. Stdout never gets a second JSON object."""
        self._report(sys.stderr, "error", error.message, error.hint)
        if not self._has_printed_json:
            hint = error.hint and self._without_secrets(error.hint)
            details = {"message": self._without_secrets(error.message), "hint": hint}
            self.json({"error": details, "findings": error.findings, **self.partial_result})

    def traceback(self, error: BaseException) -> None:
        """Print where `error` was raised. Silent without --debug."""
        if self.debug:
            import traceback

            text = "".join(traceback.format_exception(error)).rstrip()
            self._write(sys.stderr, self._without_secrets(text))

    def finish(self) -> bool:
        """Flush both streams, and return whether all of the result reached stdout."""
        self._send(sys.stdout, "")
        error = self._stdout_error
        # A reader that has gone, such as `head`, wanted no more, so there is nothing to explain.
        if error is not None and not isinstance(error, BrokenPipeError):
            message = f"the result could not be printed: {error.strerror or error}"
            self._report(sys.stderr, "error", message, "check where stdout leads")
        self._send(sys.stderr, "")
        return error is None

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

    @contextmanager
    def noting_gpu_names(self) -> Iterator[None]:
        """Print, for each GPU's product name that is read meanwhile, the target that it was taken for."""
        import logging

        printed = set()

        def note_once(record: logging.LogRecord) -> bool:
            # A command may read its `--gpu` values for every wheel.
            message = record.getMessage()
            if message not in printed:
                printed.add(message)
                self.note(message)
            return False

        log = logging.getLogger("felloe.gpu")
        level = log.level
        log.addFilter(note_once)
        log.setLevel(logging.INFO)
        try:
            yield
        finally:
            log.setLevel(level)
            log.removeFilter(note_once)

    def _report(self, stream: TextIO, label: str, message: str, hint: str | None, code: str = "") -> None:
        self._write(stream, self._without_secrets(message), _label(stream, label, code))
        if hint:
            self._write(stream, self._without_secrets(hint), _label(stream, "hint"))

    def _without_secrets(self, text: str) -> str:
        for address in self._addresses:
            text = hide_secrets(text, address)
        return text

    def _write(self, stream: TextIO, text: str, prefix: str = "") -> None:
        text = _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
        encoding = stream.encoding or "utf-8"
        printable = text.encode(encoding, "backslashreplace").decode(encoding)
        self._send(stream, f"{prefix}{printable}\n")

    def _send(self, stream: TextIO, text: str) -> None:
        try:
            stream.write(text)
            stream.flush()
        except OSError as error:
            if stream is sys.stdout:
                self._stdout_error = error
            # What is still buffered would fail again, in the interpreter's last flush.
            _lead_to_nowhere(stream.fileno())


def shortened(finding: "Finding", most: int) -> "Finding":
    """Return the finding with only its first details, set apart from the files that follow."""
    details = list(finding.details)
    if len(details) > most + 1:
        details = [*details[:most], f"and {len(details) - most} more, which --json lists"]
    if details and finding.files:
        details[-1] += "\nin these files:"
    return finding.reworded(finding.heading, details)


def open_closed_streams() -> None:
    """Point a closed stdin, stdout or stderr at the null device, as a daemon may have closed them.

    Otherwise the next file to be opened would take the free descriptor, and receive what a child prints.
    """
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            _lead_to_nowhere(descriptor)
            mode = "r" if name == "stdin" else "w"
            setattr(sys, name, open(descriptor, mode, encoding="utf-8", closefd=False))  # noqa: SIM115


def _lead_to_nowhere(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null == descriptor:
        os.set_inheritable(null, True)
    else:
        os.dup2(null, descriptor)
        os.close(null)


def _label(stream: TextIO, label: str, code: str = "") -> str:
    wants_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb"
    if wants_colour and stream.isatty():
        return f"\x1b[{_COLOURS[label]}m{label}{code}:\x1b[0m "
    return f"{label}{code}: "
