"""`felloe index`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from felloe.cli.invocation import Invocation, Operand
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.index import IndexOptions, check, publish
from felloe.index.options import ONLY_TO_CHECK, ONLY_TO_PUBLISH

OPTIONS = IndexOptions
OPERANDS = [Operand("WHEELHOUSE", "?", "a folder of wheels and sdists")]
EXAMPLE = """\
felloe index wheelhouse -o site
felloe index wheelhouse -o by-torch --per-torch
felloe index families -o by-family --per-family --keep 5
felloe index --check https://wheels.example.com/"""

_MOST_LINES = 20


def run(invocation: Invocation[IndexOptions], terminal: Terminal) -> int:
    """Publish a wheelhouse, or check a published index."""
    options = invocation.options
    wheelhouse = invocation.operands[0] if invocation.operands else None
    if options.check is not None:
        if wheelhouse:
            raise SettingsError(
                "--check publishes nothing, so it takes no WHEELHOUSE", "publish first, then check"
            )
        invocation.refuse_typed(ONLY_TO_PUBLISH, "with --check")
        return _check(options.check, options, terminal)
    if not options.output:
        raise SettingsError("no site is named", "pass -o SITE to publish, or --check URL|SITE")
    invocation.refuse_typed(ONLY_TO_CHECK, "without --check")
    if not options.yank:
        invocation.refuse_typed(["reason"], "without --yank")
    return _publish(wheelhouse, options.output, options, terminal)


def _publish(wheelhouse: str | None, site: str, options: IndexOptions, terminal: Terminal) -> int:
    with terminal.progress() as progress:
        result = publish(wheelhouse, site, options, progress=progress)
    for finding in result.findings[:_MOST_LINES]:
        terminal.finding(finding)
    if len(result.findings) > _MOST_LINES:
        terminal.warn(
            f"{len(result.findings) - _MOST_LINES} more warnings", "--json and --check list them all"
        )
    _list_files(terminal, "+", result.added, in_full=options.dry_run)
    _list_files(terminal, "-", result.pruned, in_full=options.dry_run)
    verb = "would list" if options.dry_run else "lists"
    terminal.line(
        f"{result.site} {verb} {result.files} files: {len(result.added)} added, {len(result.pruned)} pruned"
    )
    for family in result.torch_folders or result.families:
        terminal.line(f"  index {Path(result.site, family)}")
    terminal.json(result)
    return 0


def _list_files(terminal: Terminal, sign: str, names: Sequence[str], *, in_full: bool) -> None:
    listed = names if in_full else names[:_MOST_LINES]
    for name in listed:
        terminal.line(f"{sign} {name}")
    if len(names) > len(listed):
        terminal.line(f"{sign} and {len(names) - len(listed)} more")


def _check(location: str, options: IndexOptions, terminal: Terminal) -> int:
    findings = check(location, options)
    for finding in findings:
        terminal.finding(finding, is_result=True)
    counts = Counter(finding.severity for finding in findings)
    errors, warnings = counts["error"], counts["warning"]
    terminal.line(f"errors: {errors}, warnings: {warnings}" if errors or warnings else "the index is sound")
    terminal.json({"findings": findings})
    return 1 if errors or (options.strict and warnings) else 0
