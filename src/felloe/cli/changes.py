"""Running a command that writes wheels, and reporting what it did."""

import posixpath
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.rewrite import Change, Result, WriteOptions
from felloe.sizes import format_size

# More files than this for one reason are shown as one line, unless this is a dry run.
_MOST_LISTED = 8
_WIDEST_PATH_COLUMN = 60


def change_each(
    wheels: list[Path], change: Callable[..., Result], options: WriteOptions, terminal: Terminal
) -> int:
    """Call `change(wheel, options, progress=...)` for each wheel, and report each result."""
    if options.output_path and len(wheels) > 1:
        raise SettingsError(f"--output-path names one file, and there are {len(wheels)} wheels", "use -w")
    _check_inputs_are_safe(wheels, change, options)
    results: list[Result] = []
    sources: dict[Path, Path] = {}
    for wheel in wheels:
        with terminal.progress() as progress:
            result = change(wheel, options, progress=progress)
        if result.path in sources and not options.dry_run:
            terminal.warn(f"{result.path} from {sources[result.path]} was replaced by the one from {wheel}")
        sources[result.path] = result.source
        results.append(result)
        terminal.partial_result["wheels"] = results
        terminal.findings(result.findings)
        summarise(result, terminal, verbose=options.verbose)
    terminal.json({"wheels": results})
    return 0


def summarise(result: Result, terminal: Terminal, *, verbose: bool = False) -> None:
    """Print a line for each changed file, and one for the wheel."""
    rows = _rows(result, verbose)
    longest = max((len(row.path) for row in rows), default=0)
    width = min(_WIDEST_PATH_COLUMN, longest)
    for row in rows:
        size = format_size(row.size)
        terminal.line(f"{row.action:8}{row.path:{width}}  {size:>9}  {row.reason}{_origin(row)}".rstrip())
    for assumption in result.assumptions:
        terminal.line(f"assumed that {assumption}")

    added = [change.size for change in result.changes if change.action == "added"]
    growth = "no file added"
    if added:
        files = "1 file" if len(added) == 1 else f"{len(added)} files"
        growth = f"{files} added, {format_size(sum(added))} unpacked"
    if result.size is None:
        terminal.line(f"would write {result.path} ({growth})")
    elif not result.changes and result.path.resolve() == result.source.resolve():
        terminal.line(f"no file of {result.path} needed a change")
    else:
        terminal.line(f"wrote {result.path} ({format_size(result.size)}; {growth})")


def _origin(change: Change) -> str:
    """Say where a file was copied from: its package, or else its folder."""
    place = change.package or posixpath.dirname(change.source)
    return f", from {place}" if place else ""


def _rows(result: Result, verbose: bool) -> list[Change]:
    """Return the changes to show, with many files that share a reason folded into one row."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in result.changes:
        groups.setdefault((change.action, change.reason), []).append(change)
    lists_all = verbose or result.size is None
    rows: list[Change] = []
    for group in groups.values():
        first = group[0]
        if len(group) <= _MOST_LISTED or lists_all or first.reason.startswith(("needed by", "opened at")):
            rows += group
            continue
        folder = posixpath.commonpath([change.path for change in group])
        label = f"{folder}/ ({len(group)} files)".lstrip("/ ")
        packages = ", ".join(sorted({change.package for change in group} - {""})[:_MOST_LISTED])
        rows.append(
            Change(first.action, label, sum(change.size for change in group), first.reason, package=packages)
        )
    return sorted(rows, key=lambda row: (row.action, ".dist-info/" in row.path, row.path))


def _check_inputs_are_safe(wheels: list[Path], change: Callable[..., Result], options: WriteOptions) -> None:
    """Refuse to start if the result of one wheel would replace another of the inputs."""
    if len(wheels) < 2 or getattr(options, "in_place", False):
        return
    output_folder = Path(options.wheel_dir).resolve()
    exposed = {wheel.resolve() for wheel in wheels if wheel.resolve().parent == output_folder}
    if not exposed:
        return
    for wheel in wheels:
        path = change(wheel, structs.replace(options, dry_run=True)).path
        if path.resolve() in exposed - {wheel.resolve()}:
            raise SettingsError(
                f"the result of {wheel} would replace the input {path}", "give -w another folder"
            )
