"""Running a command that writes wheels, and reporting what it did."""

import posixpath
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from felloe.bundle import Change, Result, RetagOptions
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.sizes import format_size

T = TypeVar("T", bound=RetagOptions)
# More files than this for one reason are shown as one line, unless this is a dry run.
_MOST_LISTED = 8


def change_each(wheels: list[Path], change: Callable[..., Result], options: T, terminal: Terminal) -> int:
    if options.output_path and len(wheels) > 1:
        raise SettingsError(f"--output-path names one file, and there are {len(wheels)} wheels", "use -w")
    _check_inputs_are_safe(wheels, change, options)
    results: list[Result] = []
    for wheel in wheels:
        with terminal.progress() as progress:
            result = change(wheel, options, progress=progress)
        if not options.dry_run and (
            earlier := next((other for other in results if other.path == result.path), None)
        ):
            terminal.warn(f"{result.path} from {earlier.source} was replaced by the one from {wheel}")
        results.append(result)
        terminal.findings(result.findings)
        _summarise(result, terminal)
    terminal.json({"wheels": results})
    return 0


def _check_inputs_are_safe(wheels: list[Path], change: Callable[..., Result], options: RetagOptions) -> None:
    exposed = {
        path for wheel in wheels if (path := wheel.resolve()).parent == Path(options.wheel_dir).resolve()
    }
    if len(wheels) > 1 and exposed and not getattr(options, "in_place", False):
        for wheel in wheels:
            path = change(wheel, structs.replace(options, dry_run=True)).path
            if path.resolve() in exposed - {wheel.resolve()}:
                raise SettingsError(
                    f"the result of {wheel} would replace the input {path}", "give -w another folder"
                )


def _summarise(result: Result, terminal: Terminal) -> None:
    rows: list[Change] = []
    ordered = sorted(result.changes, key=lambda change: (change.action, change.reason))
    for (action, reason), members in groupby(ordered, key=lambda change: (change.action, change.reason)):
        group = list(members)
        if len(group) > _MOST_LISTED and result.size is not None and not reason.startswith("needed by"):
            folder = posixpath.commonpath([change.path for change in group])
            group = [
                Change(
                    action, f"{folder}/ ({len(group)} files)".lstrip("/ "), sum(c.size for c in group), reason
                )
            ]
        rows += group
    width = min(60, max((len(row.path) for row in rows), default=0))
    for row in sorted(rows, key=lambda row: (row.action, ".dist-info/" in row.path, row.path)):
        terminal.line(f"{row.action:8}{row.path:{width}}  {format_size(row.size):>9}  {row.reason}".rstrip())
    added = [change.size for change in result.changes if change.action == "added"]
    growth = f"{len(added)} files added, {format_size(sum(added))} unpacked" if added else "no file added"
    if result.size is None:
        terminal.line(f"would write {result.path} ({growth})")
    elif not result.changes and result.path.resolve() == result.source.resolve():
        terminal.line(f"no file of {result.path} needed a change")
    else:
        terminal.line(f"wrote {result.path} ({format_size(result.size)}; {growth})")
