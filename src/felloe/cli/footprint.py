"""`felloe inspect --env`."""

from pathlib import Path

from felloe.atomic import Guard, replacing
from felloe.cli.invocation import Invocation
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.inspect import InspectOptions, is_page
from felloe.inspect.footprint import KINDS, Footprint, inspect_environment
from felloe.inspect.footprint_page import render_footprint
from felloe.sizes import format_size

_MOST_PACKAGES, _MOST_TARGETS, _MOST_GPUS = 12, 8, 8
_COLUMNS = {
    "gpu": "GPU",
    "host": "host",
    "debug": "debug",
    "development": "headers",
    "python": "Python",
    "data": "data",
}


def run_on_environment(invocation: Invocation[InspectOptions], terminal: Terminal) -> int:
    """Say where the bytes are, by package and by kind, and what `felloe slim` would save."""
    options = invocation.options
    invocation.refuse_typed(["why", "for_torch"], "with --env")
    assert options.env is not None
    # The shell expands `--env dist/*.whl` into one value and further operands.
    places = [options.env, *invocation.operands]
    if len(places) > 1 and not all(place.endswith(".whl") for place in places):
        raise SettingsError(
            "--env takes one environment, or wheels", "inspect the others in a run of their own"
        )
    guard = Guard(is_page, hint="give --html another name")
    if options.html:
        guard.check(Path(options.html))
    with terminal.progress() as progress:
        footprint = inspect_environment(
            places if len(places) > 1 else options.env, options, progress=progress
        )
    _print_packages(footprint, terminal)
    _print_kinds(footprint, terminal)
    _print_savings(footprint, terminal)
    if options.html:
        with replacing(Path(options.html), guard) as file:
            file.write(render_footprint(footprint).encode("utf-8", "backslashreplace"))
        terminal.status(f"wrote {options.html}")
    terminal.json(footprint)
    return 0


def _cell(size: int) -> str:
    return f"{format_size(size) if size else '-':>9}"


def _print_packages(footprint: Footprint, terminal: Terminal) -> None:
    shown, rest = footprint.packages[:_MOST_PACKAGES], footprint.packages[_MOST_PACKAGES:]
    rows = [(package.project, package.kinds) for package in shown]
    if rest:
        rows.append(
            (f"{len(rest)} more", {kind: sum(package.kinds[kind] for package in rest) for kind in KINDS})
        )
    width = max((len(name) for name, _ in rows), default=0)
    terminal.line(f"{footprint.name}: {format_size(footprint.size)}\n")
    terminal.line(" ".join([" " * width, *(f"{heading:>9}" for heading in ("all", *_COLUMNS.values()))]))
    for name, kinds in rows:
        terminal.line(
            " ".join(
                [name.ljust(width), _cell(sum(kinds.values())), *(_cell(kinds[kind]) for kind in _COLUMNS)]
            )
        )


def _print_kinds(footprint: Footprint, terminal: Terminal) -> None:
    terminal.line("\nBy kind:")
    for kind, title in KINDS.items():
        size = footprint.kinds[kind]
        terminal.line(f"  {_cell(size)} {size / max(footprint.size, 1):>4.0%}  {title}")
        if kind == "gpu":
            targets = sorted(footprint.gpu_bytes.items(), key=lambda item: -item[1])
            for target, size in targets[:_MOST_TARGETS]:
                terminal.line(f"    {_cell(size)}     {target}")
            rest = targets[_MOST_TARGETS:]
            if rest:
                terminal.line(f"    {_cell(sum(size for _, size in rest))}     {len(rest)} more targets")


def _print_savings(footprint: Footprint, terminal: Terminal) -> None:
    terminal.line("\n`felloe slim` would save, with each flag added to those before it:")
    for gpu, savings in list(footprint.savings.items())[:_MOST_GPUS]:
        if gpu == next(iter(footprint.savings)):
            terminal.line("  ".join([" " * 10, *(f"{flag:>9}" for flag in savings), f"{'leaves':>9}"]))
        cells = [_cell(size).rjust(len(flag)) for flag, size in savings.items()]
        terminal.line("  ".join([f"  {gpu:<8}", *cells, _cell(footprint.size - sum(savings.values()))]))
    if len(footprint.savings) > _MOST_GPUS:
        terminal.line(f"  and for {len(footprint.savings) - _MOST_GPUS} more GPUs; name one with --gpu")
    terminal.line(
        "`--drop` saves a library's whole size, "
        "and `slim --find-unused` finds those that a workload never calls"
    )
