"""Running a command that writes wheels, and reporting what it did."""

import posixpath
import shlex
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from felloe.atomic import Guard, is_same_file
from felloe.cli.terminal import Terminal, shortened
from felloe.errors import FormatError, SettingsError
from felloe.rewrite import Change, Result, WriteOptions
from felloe.sizes import format_size
from felloe.wheel import WheelName
from felloe.wheel.write import is_written_by_felloe, project_of

# More files than this for one reason are shown as one line, unless this is a dry run.
_MOST_LISTED = 8
_WIDEST_PATH_COLUMN = 60
_MOST_LICENCE_ROWS = 3
_ALIASES = "other names for libraries"
_CHECKED = {"": "", "files": "; checked the files alone", "run": "; checked the files and a run"}


def change_each(
    wheels: list[Path], change: Callable[..., Result], options: WriteOptions, terminal: Terminal
) -> int:
    """Call `change(wheel, options, progress=...)` for each wheel, and report each result."""
    if options.output_path and len(wheels) > 1:
        raise SettingsError(f"--output-path names one file, and there are {len(wheels)} wheels", "use -w")
    _check_destinations(wheels, change, options)
    results: list[Result] = []
    for wheel in wheels:
        with terminal.progress() as progress:
            result = change(wheel, options, progress=progress)
        results.append(result)
        terminal.partial_result["wheels"] = results
        summarise(result, terminal, verbose=options.verbose)
    terminal.json({"wheels": results})
    return 0


def summarise(result: Result, terminal: Terminal, *, verbose: bool = False, is_report: bool = False) -> None:
    """Print a line for each changed file, then what needs action, and last a line for the wheel.

    The findings go to stdout if the run `is_report`, and otherwise to stderr.
    """
    rows = _rows(result, verbose)
    longest = max((len(row.path) for row in rows), default=0)
    width = min(_WIDEST_PATH_COLUMN, longest)
    for row in rows:
        size = format_size(row.size)
        terminal.line(f"{row.action:8}{row.path:{width}}  {size:>9}  {row.reason}{_origin(row)}".rstrip())
    for assumption in result.assumptions:
        terminal.line(f"assumed that {assumption}")
    findings = sorted(result.findings, key=lambda finding: finding.severity != "note")
    if not verbose:
        findings = [shortened(finding, _MOST_LISTED) for finding in findings]
    terminal.findings(findings, is_result=is_report)
    if result.flags:
        terminal.line(f"for the same wheel with no run, add: {shlex.join(result.flags)}")

    checked = _CHECKED[result.checked]
    added = [change.size for change in result.changes if change.action == "added"]
    growth = "no file added"
    if added:
        files = "1 file" if len(added) == 1 else f"{len(added)} files"
        growth = f"{files} added, {format_size(sum(added))} unpacked"
    if result.size is None:
        terminal.line(f"would write {result.path} ({growth}){checked}")
    elif not result.changes and result.path.resolve() == result.source.resolve():
        terminal.line(f"no file of {result.path} needed a change{checked}")
    else:
        terminal.line(f"wrote {result.path} ({format_size(result.size)}; {growth}){checked}")


def _origin(change: Change) -> str:
    """Say where a file was copied from: its package, or else its folder."""
    place = change.package or posixpath.dirname(change.source)
    return f", from {place}" if place else ""


def _rows(result: Result, verbose: bool) -> list[Change]:
    """Return the changes to show, with many files that share a reason folded into one row."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in result.changes:
        reason = _ALIASES if change.reason.startswith("another name for ") else change.reason
        groups.setdefault((change.action, reason), []).append(change)
    lists_all = verbose or result.size is None
    rows: list[Change] = []
    licences: list[list[Change]] = []
    for (_, reason), group in groups.items():
        if reason.startswith("licence of ") and not verbose:
            licences.append(group)
        elif len(group) <= _MOST_LISTED or lists_all or reason.startswith(("needed by", "opened at")):
            rows += group
        else:
            rows.append(_folded(group, reason))
    if len(licences) > _MOST_LICENCE_ROWS:
        files = [change for group in licences for change in group]
        rows.append(_folded(files, f"licences of {len(licences)} packages"))
    else:
        rows += [_folded(group, group[0].reason) for group in licences]
    return sorted(rows, key=lambda row: (row.action, ".dist-info/" in row.path, row.path))


def _folded(group: list[Change], reason: str) -> Change:
    if len(group) == 1:
        return group[0]
    folder = posixpath.commonpath([change.path for change in group])
    label = f"{folder}/ ({len(group)} files)".lstrip("/ ")
    packages = ", ".join(sorted({change.package for change in group} - {""})[:_MOST_LISTED])
    return Change(group[0].action, label, sum(change.size for change in group), reason, package=packages)


def _check_destinations(wheels: list[Path], change: Callable[..., Result], options: WriteOptions) -> None:
    """Refuse to start if the result of one wheel would replace an input, a user's file or another result."""
    if len(wheels) < 2 or getattr(options, "in_place", False):
        return
    # A result's name is known only after a dry run, which is left out where nothing can collide.
    have_namesakes = len(set(map(_lasting_part_of_name, wheels))) < len(wheels)
    if not have_namesakes and not _holds_wheel_to_keep(Path(options.wheel_dir), wheels):
        return
    sources: dict[Path, Path] = {}
    for wheel in wheels:
        path = change(wheel, structs.replace(options, dry_run=True)).path
        others = [other for other in wheels if not is_same_file(other, wheel)]
        Guard(is_own=lambda _: True, inputs=others, hint="give -w another folder").check(path)
        _claim(path, wheel, sources)


def _holds_wheel_to_keep(folder: Path, inputs: list[Path]) -> bool:
    """Return whether `folder` has an input, or another tool's wheel of the same project as one."""
    projects = {project_of(wheel.name) for wheel in inputs}
    for path in folder.glob("*.whl"):
        if any(is_same_file(path, wheel) for wheel in inputs):
            return True
        project = project_of(path.name)
        if project in projects and not (path.is_file() and is_written_by_felloe(path, project)):
            return True
    return False


def _lasting_part_of_name(wheel: Path) -> object:
    """Return what tells a wheel's result from the others, whatever platform tag and label it gets."""
    try:
        name = WheelName.parse(wheel.name)
    except FormatError:
        # Opening the wheel reports it.
        return wheel
    return name.project, name.version.public, name.pythons, name.abis


def _claim(path: Path, wheel: Path, sources: dict[Path, Path]) -> None:
    other = sources.setdefault(path, wheel)
    if not is_same_file(other, wheel):
        raise SettingsError(
            f"{other} and {wheel} would both become {path}",
            "give one of them, or run once for each with another -w",
        )
