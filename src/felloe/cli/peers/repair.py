"""Command lines of the other repair tools: their flags, and their commands `repair` and `show`."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from felloe.bundle import BundleOptions, RepairFlags, bundle_wheel
from felloe.cli.changes import summarise
from felloe.cli.invocation import Invocation
from felloe.cli.terminal import Terminal
from felloe.errors import Error
from felloe.findings import codes
from felloe.rewrite import Result

# Why each flag that has no effect is not needed.
_NOT_NEEDED = {
    "allow_pure_python_wheel": "a pure wheel always passes through",
    "analyze_existing": "the wheel's own DLLs are always read",
    "analyze_existing_exes": "the wheel's own programs are always read",
    "no_diagnostic": "the wheel never records the command line",
    "extract_dir": "the wheel is never unpacked",
}


def translate(invocation: Invocation[RepairFlags], terminal: Terminal) -> BundleOptions:
    """Return the options that a command line means, and print a note for each flag that is not needed."""
    flags, typed = invocation.options, invocation.typed
    for name, reason in _NOT_NEEDED.items():
        if name in typed:
            terminal.note(f"{typed[name]} is not needed: {reason}")
    if "patcher" in typed and flags.patcher != "none":
        terminal.note("--patcher is not needed: felloe edits ELF files itself")

    # Under delvewheel's names for the command, its default applies.
    if invocation.command in ("repair", "show") and "use_path" not in invocation.given:
        flags = replace(flags, use_path=True)
    return flags.translated()


def show(wheels: list[Path], options: BundleOptions, terminal: Terminal) -> int:
    """Report what bundling would do. What would stop it is part of the report, and no failure."""
    results = []
    for wheel in wheels:
        result = _dry_run_past_errors(wheel, replace(options, dry_run=True, require_included=False))
        summarise(result, terminal, is_report=True)
        results.append(result)
    terminal.json({"wheels": results})
    return 0


def _dry_run_past_errors(wheel: Path, options: BundleOptions) -> Result:
    try:
        return bundle_wheel(wheel, options)
    except Error as error:
        obstacles = [each for each in error.findings if each.severity == "error"]
        in_the_way = {each.code for each in obstacles} - set(options.ignore)
        if not in_the_way or codes.MEMBER_DAMAGED in in_the_way:
            raise
    result = _dry_run_past_errors(wheel, replace(options, ignore=(*options.ignore, *sorted(in_the_way))))
    return dataclasses.replace(result, findings=(*obstacles, *result.findings))
