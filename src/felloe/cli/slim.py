"""`felloe slim`."""

from collections.abc import Sequence

from felloe.cli.invocation import Invocation, Operand, wheel_paths
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.sizes import format_size
from felloe.slim import LEFT_ALONE_CODES, UNTRIED, LeftAlone, Sizes, SlimOptions, SlimResult, slim_wheels

OPTIONS = SlimOptions
OPERANDS = [Operand("WHEEL", "*", "a wheel, or a folder of wheels that are installed together")]
EXAMPLE = """\
felloe slim dist/*.whl --gpu sm_90
felloe slim dist/*.whl --gpu gfx942 --gpu gfx1100 --dry-run
felloe slim --env /opt/venv --gpu h100 --strip --drop 'libcufft.so*'
felloe slim --env /opt/venv --find-unused serve_once.py"""

# Of each list, the largest are shown and the rest are summed. --json and --dry-run give them all.
_MOST_LISTED = 12


def run(invocation: Invocation[SlimOptions], terminal: Terminal) -> int:
    """Slim the wheels, and report each one's sizes by file."""
    if invocation.options.env is not None and not invocation.operands:
        from felloe.cli.slim_environment import run_on_environment

        return run_on_environment(invocation, terminal)
    if not invocation.operands:
        raise SettingsError("there is nothing to slim", "name wheels, or an environment with --env")
    invocation.refuse_typed(["env", "find_unused"], "with wheels")
    with terminal.progress() as progress:
        results = slim_wheels(wheel_paths(invocation.operands), invocation.options, progress=progress)
    for result in results:
        print_findings([result], terminal)
        most = None if result.is_estimate else _MOST_LISTED
        _print_files(result, most, terminal)
        print_left_alone(result.left_alone, most, terminal)
        print_wheel(result, terminal)
    if len(results) > 1:
        download = _total([result.download for result in results])
        installed = _total([result.installed for result in results])
        terminal.line(
            f"all {len(results)} wheels: download {_change(download)}, installed {_change(installed)}"
        )
    finish(results, terminal)
    return 0


def print_findings(results: Sequence[SlimResult], terminal: Terminal) -> None:
    """Print the findings that the list of what was left alone does not repeat, each once."""
    listed = {code for kind, code in LEFT_ALONE_CODES.items() if kind != "unreadable"}
    findings = [finding for result in results for finding in result.findings if finding.code not in listed]
    terminal.findings(dict.fromkeys(findings))


def print_left_alone(left_alone: Sequence[LeftAlone], most: int | None, terminal: Terminal) -> None:
    """Print what stays although it is of no use, under the flags that would drop it."""
    groups: dict[tuple[str, tuple[str, ...]], list[LeftAlone]] = {}
    for left in sorted(left_alone, key=lambda left: -left.size):
        if left.flags:
            groups.setdefault((left.reason, left.flags), []).append(left)
    for (reason, flags), group in groups.items():
        terminal.line(f"left alone: {reason} (to drop: {' '.join(flags)})")
        shown = group[:most]
        for left in shown:
            terminal.line(f"  {format_size(left.size):>9}  {left.path}")
        rest = group[len(shown) :]
        if rest:
            terminal.line(f"  {format_size(sum(left.size for left in rest)):>9}  {len(rest)} more files")


def print_wheel(result: SlimResult, terminal: Terminal) -> None:
    """Print one line for a wheel that was written."""
    verb = "would write" if result.is_estimate else "wrote"
    if not result.files:
        terminal.line(f"{verb} {result.path} ({format_size(result.download.after)}; nothing dropped)")
        return
    download = "download about" if result.is_estimate else "download"
    sizes = f"{download} {_change(result.download)}, installed {_change(result.installed)}"
    gpus = f" for {', '.join(result.targets)}" if result.targets else ""
    terminal.line(f"{verb} {result.path}{gpus} ({sizes})")


def finish(results: Sequence[SlimResult], terminal: Terminal) -> None:
    """End the report with what was checked, and what was not."""
    actions = {file.action for result in results for file in result.files}
    if actions - {"stripped", "stubbed"}:
        terminal.line("checked: only containers and headers changed, and each GPU is offered the same images")
        terminal.line(f"not checked: {UNTRIED}")
    terminal.json({"wheels": results, "not_checked": UNTRIED})


def _print_files(result: SlimResult, most: int | None, terminal: Terminal) -> None:
    if not result.files:
        return
    shown = result.files[:most]
    rows = [("download", "installed", "how", "file")]
    for file in shown:
        rows.append((_change(file.download), _change(file.installed), file.action, file.path))
    rest = result.files[len(shown) :]
    if rest:
        download = _total([file.download for file in rest])
        installed = _total([file.installed for file in rest])
        rows.append((_change(download), _change(installed), "", f"{len(rest)} more files"))
    for row in rows:
        terminal.line("{:>20}  {:>20}  {:9}  {}".format(*row))


def _total(sizes: Sequence[Sizes]) -> Sizes:
    return Sizes(sum(each.before for each in sizes), sum(each.after for each in sizes))


def _change(sizes: Sizes) -> str:
    return f"{format_size(sizes.before)} -> {format_size(sizes.after)}"
