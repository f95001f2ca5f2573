"""`felloe build`."""

import json
import signal
import sys
from collections.abc import Sequence

from felloe.build.cells import Cell, list_cells
from felloe.build.matrix import CellResult, build_wheels
from felloe.build.options import BuildOptions
from felloe.build.sources import check_is_there
from felloe.build.store import list_cache, prune_cache, require_linux
from felloe.cli.invocation import Invocation, Operand, parse_age
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.sizes import format_size

OPTIONS = BuildOptions
OPERANDS = [Operand("SOURCE", "?", "a folder, an sdist, a requirement or a git URL")]
EXAMPLE = """\
felloe build .
felloe build torchsort --torch 2.13,2.14 --python 3.12,3.13 --gpu 8.0,9.0+PTX
felloe build git+https://example.com/ops.git@v1.0 --torch '>=2.12' --sdk-version all --dry-run
felloe build --torch 2.13,2.14 --python 3.12 --matrix
felloe build --prune-cache 30d"""


def run(invocation: Invocation[BuildOptions], terminal: Terminal) -> int:
    """Build the cells, or list them, or look after the cache."""
    options = invocation.options
    if options.list_cache or options.prune_cache is not None:
        return _look_after_cache(invocation, terminal)
    if options.matrix or options.dry_run:
        for operand in invocation.operands:
            check_is_there(operand)
        _show_cells(list_cells(options, say=terminal.status), terminal, as_matrix=options.matrix)
        return 0
    if not invocation.operands:
        raise SettingsError("there is nothing to build", "name a source, as in `felloe build .`")
    # The compilers must end with felloe, also when a CI service ends it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    results = build_wheels(
        invocation.operands[0], options, say=terminal.status, has_terminal=sys.stderr.isatty()
    )
    _show_results(results, terminal)
    return int(any(result.status == "failed" for result in results))


def _show_cells(cells: Sequence[Cell], terminal: Terminal, *, as_matrix: bool) -> None:
    if as_matrix:
        entries = []
        for cell in cells:
            # `all` is the one value that also stands for a CPU build's lack of a version.
            sdk_version = cell.sdk_version or "all"
            entries.append(
                {
                    "name": cell.name,
                    "torch": cell.torch,
                    "sdk": cell.sdk,
                    "sdk_version": sdk_version,
                    "python": cell.python,
                }
            )
        # One line, as a CI service's outputs must be.
        terminal.line(json.dumps({"include": entries}))
        terminal.json({"include": entries})
        return
    rows = [[cell.torch, cell.sdk_title, cell.python, cell.environment or "new"] for cell in cells]
    _show_table([["torch", "SDK", "Python", "environment"], *rows], terminal)
    terminal.json({"cells": cells})


def _show_results(results: Sequence[CellResult], terminal: Terminal) -> None:
    warnings = [finding for result in results if result.wheel for finding in result.findings]
    terminal.findings(dict.fromkeys(finding for finding in warnings if finding.severity == "warning"))
    rows = [["torch", "SDK", "Python", "result", ""]]
    for result in results:
        detail = str(result.wheel) if result.wheel else " ".join((result.error or "").split())
        rows.append([result.cell.torch, result.cell.sdk_title, result.cell.python, result.status, detail])
    _show_table(rows, terminal)
    failed = [result for result in results if result.status == "failed"]
    for result in failed:
        terminal.line(f"log: {result.log}")
    for hint in dict.fromkeys(result.hint for result in failed if result.hint):
        terminal.line(f"hint: {hint}")
    terminal.json({"passed": not failed, "cells": results})


def _show_table(rows: Sequence[Sequence[str]], terminal: Terminal) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        terminal.line("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())


def _look_after_cache(invocation: Invocation[BuildOptions], terminal: Terminal) -> int:
    require_linux("build")
    if invocation.operands:
        raise SettingsError("--list-cache and --prune-cache take no source", "build in a run of its own")
    age = invocation.options.prune_cache
    if age is not None:
        invocation.refuse_typed(["dry_run"], "with --prune-cache")
    removed = [] if age is None else prune_cache(parse_age("--prune-cache", age))
    folders = list_cache()
    for folder in folders if invocation.options.list_cache else ():
        terminal.line(
            f"{folder.last_used.astimezone():%Y-%m-%d %H:%M}  {format_size(folder.size):>8}  {folder.path}"
        )
    if age is not None:
        terminal.line(
            f"removed {len(removed)} folders, of {format_size(sum(folder.size for folder in removed))}"
        )
    size = sum(folder.size for folder in folders)
    terminal.line(f"toolchains and build environments take {format_size(size)}")
    terminal.json({"size": size, "folders": folders, "removed": removed})
    return 0
