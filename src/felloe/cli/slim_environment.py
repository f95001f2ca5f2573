"""`felloe slim --env`, and its `--find-unused`."""

from collections import Counter

from felloe.cli.invocation import Invocation
from felloe.cli.terminal import Terminal
from felloe.sizes import format_size
from felloe.slim import SlimOptions
from felloe.slim.environment import SlimmedEnvironment, SlimmedPackage, slim_environment

_MOST_LISTED = 8
_FOR_WHEELS = ("wheel_dir", "output_path", "max_size", "zip_compression_level")
_WORDS = {"holes": "slimmed", "shortened": "slimmed"}
_UNTRIED = "no slimmed kernel has been launched yet, so try your workload on a GPU"


def run_on_environment(invocation: Invocation[SlimOptions], terminal: Terminal) -> int:
    """Slim an environment and report it on one screen, or find the libraries that a workload never calls."""
    options = invocation.options
    invocation.refuse_typed(_FOR_WHEELS, "with --env")
    if options.find_unused is not None:
        invocation.refuse_typed(["drop"], "with --find-unused, which changes nothing")
        _find_unused(options, terminal)
        return 0
    with terminal.progress() as progress:
        result = slim_environment(None, options, progress=progress)
    is_told = ("slim-passed-over", "slim-unreadable")
    terminal.findings(each for each in result.findings if each.severity != "note" or each.code in is_told)
    _print_packages(result, None if options.verbose else _MOST_LISTED, terminal)
    if any(set(package.files.values()) - {"stripped", "stubbed"} for package in result.packages):
        terminal.line(f"checked: each GPU is offered the same images; not checked: {_UNTRIED}")
    if result.still_cached:
        terminal.line(
            "the old files are links into a cache, "
            f"which still holds their {format_size(result.still_cached)}"
        )
    for command in () if result.is_dry_run else result.restore:
        terminal.line(f"to restore: {command}")
    terminal.line(_total(result))
    for flag, size in result.further.items():
        terminal.line(f"  {flag:<20} would save {format_size(size)} more")
    if not options.drop:
        terminal.line(f"  {'--find-unused CODE':<20} finds the libraries that --drop could take")
    terminal.json(result)
    return 0


def _print_packages(result: SlimmedEnvironment, most: int | None, terminal: Terminal) -> None:
    shown, rest = result.packages[:most], result.packages[most:] if most else ()
    width = max((len(package.project) for package in shown), default=0)
    for package in shown:
        before, after = format_size(package.size.before), format_size(package.size.after)
        terminal.line(f"{package.project:<{width}}  {before:>9} -> {after:>9}  {_what_was_done(package)}")
        for path, action in package.files.items() if most is None else ():
            terminal.line(f"  {action:<9}  {path}")
    if rest:
        saved = sum(package.size.before - package.size.after for package in rest)
        terminal.line(f"and {len(rest)} more packages, by {format_size(saved)}; -v lists all")


def _what_was_done(package: SlimmedPackage) -> str:
    counts = Counter(_WORDS.get(action, action) for action in package.files.values())
    if package.stripped:
        counts["stripped"] = len(package.stripped)
    return ", ".join(f"{count} {word}" for word, count in counts.items()) or "records its GPUs"


def _total(result: SlimmedEnvironment) -> str:
    before, after = result.size.before, result.size.after
    if not result.packages:
        return f"total: {_exactly(before)}; there is nothing to change"
    verb = "would save" if result.is_dry_run else "saved"
    return (
        f"total: {_exactly(before)} -> {_exactly(after)}; "
        f"{verb} {format_size(before - after)}, or {(before - after) / before:.0%}"
    )


def _exactly(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 10**9 else format_size(size)


def _find_unused(options: SlimOptions, terminal: Terminal) -> None:
    from felloe.slim.unused import find_unused

    result = find_unused(None, options, say=terminal.status)
    terminal.findings(result.findings)
    for library in result.unused:
        state = "never called" if library.was_loaded else "never loaded"
        terminal.line(f"{format_size(library.size):>9}  {state}  {library.path}")
    if result.unused:
        size = format_size(sum(library.size for library in result.unused))
        terminal.line(
            f"the workload passes without these {size}. Nothing was changed. To drop them, "
            "in the step that installs them:"
        )
        terminal.line(f"RUN {result.recipe}")
    else:
        terminal.line(f"the workload needs each of the {len(result.used)} large libraries")
    terminal.json(result)
