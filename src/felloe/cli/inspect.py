import argparse
from pathlib import Path

from felloe.atomic import replacing
from felloe.cli.flags import add_jobs, add_list
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.inspect.inspection import Dependency, InspectedBinary
from felloe.sizes import format_size
from felloe.verify import Inspection, inspect_path

EXAMPLE = """\
felloe inspect wheelhouse/hipdemo-1.0-cp311-cp311-manylinux_2_36_x86_64.whl --html hipdemo.html
felloe inspect libgemm.so --why libLLVM"""

_LARGEST_SHOWN, _REASONS_SHOWN = 10, 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="WHEEL|BINARY")
    parser.add_argument("--why", metavar="LIBRARY", help="print only the chains that pull in this library")
    parser.add_argument("--html", metavar="FILE", help="also write a self-contained page")
    add_list(parser, "--sdk", "PROFILE", "also apply this profile, a TOML file")
    add_jobs(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    if args.html and Path(args.html).resolve() == Path(args.path).resolve():
        raise SettingsError("--html names the file that is being inspected", "give it another name")
    with terminal.progress() as progress:
        inspection = inspect_path(args.path, sdk=tuple(args.sdk or ()), jobs=args.jobs, progress=progress)
    for finding in inspection.findings:
        terminal.finding(finding)
    if args.why:
        chains = inspection.why(args.why)
        for chain in chains:
            terminal.line(" -> ".join(chain))
        if not chains:
            terminal.line(f"nothing in {inspection.name} needs {args.why}")
        terminal.json(inspection, why=chains)
    else:
        _print(inspection, terminal)
        terminal.json(inspection)
    if args.html:
        from felloe.inspect.page import render_page

        with replacing(Path(args.html)) as file:
            file.write(render_page(inspection).encode("utf-8", "backslashreplace"))
        terminal.status(f"wrote {args.html}")
    return 0


def _print(inspection: Inspection, terminal: Terminal) -> None:
    total = sum(file.size for file in inspection.files)
    terminal.line(f"{inspection.name}: {len(inspection.files)} files, {format_size(total)} unpacked")
    if inspection.tag_earned or inspection.held_back_by:
        terminal.line(f"\nTag earned: {inspection.tag_earned or 'none'}")
        for reason in inspection.held_back_by[:_REASONS_SHOWN]:
            terminal.line(f"  held back by {reason}")
        if more := inspection.held_back_by[_REASONS_SHOWN:]:
            terminal.line(f"  and by {len(more)} more, which --json lists")
    for sdk, version in inspection.oldest_driver.items():
        terminal.line(f"\nOldest {sdk} driver: {version}")

    graph, expanded = inspection.graph(), set[str]()
    if roots := inspection.roots():
        terminal.line("\nDependencies:")
    for root in roots:
        terminal.line(f"  {root.path}")
        _print_tree(root, graph, expanded, terminal)

    if inspection.gpu_bytes:
        terminal.line("\nGPU targets:")
    for target, size in inspection.gpu_bytes.items():
        holders = [binary.path for binary in inspection.binaries if target in binary.gpu_bytes]
        where = holders[0] if len(holders) == 1 else f"{len(holders)} files"
        terminal.line(f"  {target:26}{format_size(size):>9}  in {where}")
    if inspection.kind == "wheel":
        terminal.line("\nLargest files (unpacked, packed):")
        for file in inspection.files[:_LARGEST_SHOWN]:
            terminal.line(f"  {format_size(file.size):>9}  {format_size(file.packed_size):>9}  {file.path}")


def _print_tree(
    root: InspectedBinary, graph: dict[str, InspectedBinary], expanded: set[str], terminal: Terminal
) -> None:
    """Each library's own needs are shown once. The system's libraries share a line."""
    pending: list[tuple[int, Dependency | None, InspectedBinary | None]] = [(1, None, root)]
    while pending:
        depth, dependency, binary = pending.pop()
        indent = "  " * min(depth, 40)
        is_repeat = binary is not None and binary.path in expanded
        if dependency:
            place = (
                dependency.supplier
                if dependency.source in ("wheel", "host")
                else f"{dependency.supplier} ({dependency.source})"
            )
            terminal.line(
                f"{indent}{dependency.name} => {place.strip()}{' (see above)' if is_repeat else ''}"
            )
        if binary and not is_repeat:
            expanded.add(binary.path)
            if system := [other.name for other in binary.dependencies if other.source == "system"]:
                terminal.line(f"{indent}  {', '.join(system)} => (system)")
            others = [other for other in binary.dependencies if other.source != "system"]
            pending += [(depth + 1, other, graph.get(other.supplier)) for other in reversed(others)]
