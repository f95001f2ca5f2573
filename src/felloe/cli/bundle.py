"""`felloe bundle`, which is also auditwheel's and delvewheel's `repair` and `show`."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from felloe.bundle import BundleOptions, bundle_wheel
from felloe.cli.changes import change_each, summarise
from felloe.cli.expanded_globs import check_not_expanded
from felloe.cli.invocation import Invocation, Operand
from felloe.cli.operands import wheel_paths
from felloe.cli.terminal import Terminal
from felloe.errors import Error
from felloe.findings import codes
from felloe.rewrite import Result

OPTIONS = BundleOptions
OPERANDS = [Operand("WHEEL", "+", "a wheel, or a folder of wheels")]
EXAMPLE = """\
felloe bundle dist/hipdemo-1.0-cp311-cp311-linux_x86_64.whl
felloe bundle torch-2.14.1-cp311-cp311-win_amd64.whl --sdk rocm=/opt/rocm --tree"""


def run(invocation: Invocation[BundleOptions], terminal: Terminal) -> int:
    """Bundle each wheel, and list what was added."""
    options, wheels = invocation.options, wheel_paths(invocation.operands)
    if "provided_by" in invocation.typed:
        doubts = check_not_expanded(
            "--provided-by", options.provided_by, invocation.words, invocation.operands
        )
        for doubt in doubts:
            terminal.warn(doubt)
    # Under delvewheel's spellings, its defaults apply.
    if invocation.command in ("repair", "show") and "use_path" not in invocation.given:
        options = replace(options, use_path=True)
    if "patcher" in invocation.typed and options.patcher != "none":
        terminal.note("--patcher is not needed: felloe edits ELF files itself")
    if invocation.command == "show":
        return _show(wheels, options, terminal)
    return change_each(wheels, bundle_wheel, options, terminal)


def _show(wheels: list[Path], options: BundleOptions, terminal: Terminal) -> int:
    """Report what bundling would do. What would stop it is part of the report, and no failure."""
    results = []
    for wheel in wheels:
        result = _dry_run_past_errors(wheel, replace(options, dry_run=True, require_included=False))
        summarise(result, terminal)
        terminal.findings(result.findings, is_result=True)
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
