"""`felloe inspect`."""

from dataclasses import fields
from pathlib import Path

from felloe.atomic import Guard, replacing
from felloe.cli.invocation import Invocation, Operand, wheel_paths
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.inspect import (
    InspectedBinary,
    InspectedDependency,
    InspectedTorchAbi,
    Inspection,
    InspectOptions,
    inspect_path,
    is_page,
    render_page,
)
from felloe.sizes import format_size

OPTIONS = InspectOptions
OPERANDS = [Operand("WHEEL|BINARY", "*", "a wheel, a folder of wheels, or a single binary")]
EXAMPLE = """\
felloe inspect wheelhouse/hipdemo-1.0-cp311-cp311-manylinux_2_36_x86_64.whl --html hipdemo.html
felloe inspect libgemm.so --why libLLVM
felloe inspect --env /opt/venv --html sizes.html"""

_LARGEST_SHOWN, _REASONS_SHOWN = 10, 5


def run(invocation: Invocation[InspectOptions], terminal: Terminal) -> int:
    """Report on each input by itself. With several, --json lists the reports under `inspections`."""
    options = invocation.options
    if options.env is not None and ("env" in invocation.typed or not invocation.operands):
        from felloe.cli.footprint import run_on_environment

        return run_on_environment(invocation, terminal)
    if not invocation.operands:
        raise SettingsError(
            "there is nothing to inspect", "name a wheel or a binary, or an environment with --env"
        )
    invocation.refuse_typed(["gpu"], "without --env")
    paths = wheel_paths(invocation.operands)
    pages = _page_paths(Path(options.html), paths) if options.html else {}
    guard = Guard(is_page, inputs=paths, hint="give --html another name")
    for page in pages.values():
        guard.check(page)
    reports: list[dict[str, object]] = []
    for path in paths:
        if reports:
            terminal.line()
        with terminal.progress() as progress:
            inspection = inspect_path(
                path, sdk=options.sdk, for_torch=options.for_torch, jobs=options.jobs, progress=progress
            )
        for finding in inspection.findings:
            terminal.finding(finding)
        report = {field.name: getattr(inspection, field.name) for field in fields(inspection)}
        if options.why:
            report["why"] = _print_chains(inspection, options.why, terminal, titled=len(paths) > 1)
        else:
            _print(inspection, terminal)
        if path in pages:
            _write_page(inspection, pages[path], guard, terminal)
        reports.append(report)
    terminal.json(reports[0] if len(reports) == 1 else {"inspections": reports})
    return 0


def _page_paths(page: Path, inputs: list[Path]) -> dict[Path, Path]:
    """Return where each input's page goes: `page` itself for one, and `STEM-INPUT.html` for several."""
    pages = {}
    for path in inputs:
        if len(inputs) == 1:
            pages[path] = page
        else:
            pages[path] = page.parent / f"{page.stem}-{path.name.removesuffix('.whl')}{page.suffix}"
    destinations = {destination.resolve() for destination in pages.values()}
    if len(destinations) < len(inputs):
        raise SettingsError(
            "two inputs have one name, so --html cannot name their pages", "inspect one at a time"
        )
    return pages


def _write_page(inspection: Inspection, path: Path, guard: Guard, terminal: Terminal) -> None:
    with replacing(path, guard) as file:
        file.write(render_page(inspection).encode("utf-8", "backslashreplace"))
    terminal.status(f"wrote {path}")


def _print_chains(inspection: Inspection, library: str, terminal: Terminal, *, titled: bool) -> object:
    chains = inspection.why(library)
    if not chains:
        terminal.line(f"nothing in {inspection.name} needs {library}")
    elif titled:
        terminal.line(f"{inspection.name}:")
    for chain in chains:
        terminal.line(" -> ".join(chain))
    return chains


def _print(inspection: Inspection, terminal: Terminal) -> None:
    total = sum(file.size for file in inspection.files)
    terminal.line(f"{inspection.name}: {len(inspection.files)} files, {format_size(total)} unpacked")
    if inspection.tag_earned or inspection.held_back_by:
        terminal.line(f"\nTag earned: {inspection.tag_earned or 'none'}")
        for reason in inspection.held_back_by[:_REASONS_SHOWN]:
            terminal.line(f"  held back by {reason}")
        if len(inspection.held_back_by) > _REASONS_SHOWN:
            terminal.line(
                f"  and by {len(inspection.held_back_by) - _REASONS_SHOWN} more, which --json lists"
            )
    for sdk, version in inspection.oldest_driver.items():
        terminal.line(f"\nOldest {sdk} driver: {version}")
    if inspection.torch_abi:
        _print_torch_abi(inspection.torch_abi, terminal)

    graph, roots = inspection.graph(), inspection.roots()
    expanded: set[str] = set()
    if roots:
        terminal.line("\nDependencies:")
    for root in roots:
        terminal.line(f"  {root.path}")
        _print_tree(root, graph, expanded, terminal)
    _print_opened(inspection, terminal)
    _print_gpu_code(inspection, terminal)
    if inspection.kind == "wheel":
        terminal.line("\nLargest files (unpacked, packed):")
        for file in inspection.files[:_LARGEST_SHOWN]:
            terminal.line(f"  {format_size(file.size):>9}  {format_size(file.packed_size):>9}  {file.path}")


def _print_torch_abi(used: InspectedTorchAbi, terminal: Terminal) -> None:
    if used.abi == "stable":
        terminal.line(f"\nTorch ABI: stable, from torch {used.oldest_torch} on, by {used.dated_by}")
    else:
        terminal.line("\nTorch ABI: C++, which ties it to the release that it was built against")
    for symbol in sorted(used.symbols, key=len)[:_REASONS_SHOWN]:
        terminal.line(f"  needs {symbol}")
    if len(used.symbols) > _REASONS_SHOWN:
        terminal.line(f"  and {len(used.symbols) - _REASONS_SHOWN} more, which --json lists")
    if used.undated:
        terminal.line(f"  and a later torch for {', '.join(used.undated)}; give one with --for-torch")


def _print_opened(inspection: Inspection, terminal: Terminal) -> None:
    openers = [binary for binary in inspection.binaries if binary.may_open]
    if openers:
        terminal.line("\nMay open by name, from outside the wheel:")
    for binary in openers:
        terminal.line(f"  {binary.path}: {', '.join(binary.may_open)}")


def _print_gpu_code(inspection: Inspection, terminal: Terminal) -> None:
    with_packs = [binary for binary in inspection.binaries if binary.kernel_packs]
    if inspection.gpu_bytes or with_packs:
        terminal.line("\nGPU targets:")
    for target, size in inspection.gpu_bytes.items():
        holders = [binary.path for binary in inspection.binaries if target in binary.gpu_bytes]
        where = holders[0] if len(holders) == 1 else f"{len(holders)} files"
        terminal.line(f"  {target:26}{format_size(size):>9}  in {where}")
    relocatable = sum(binary.relocatable_gpu_bytes for binary in inspection.binaries)
    if relocatable:
        terminal.line(f"  of which {format_size(relocatable)} is relocatable code")
    for binary in with_packs:
        terminal.line(f"  {binary.path} reads its kernels from {', '.join(binary.kernel_packs)}")
    if inspection.savings:
        terminal.line("\n`felloe slim` for one GPU would save (download, installed):")
    for gpu, saving in inspection.savings.items():
        terminal.line(f"  {gpu:26}{format_size(saving.download):>9}  {format_size(saving.installed):>9}")


def _print_tree(
    root: InspectedBinary, graph: dict[str, InspectedBinary], expanded: set[str], terminal: Terminal
) -> None:
    """Print what `root` needs. Each library's own needs are shown once, and the system's share a line."""
    pending: list[tuple[int, InspectedDependency | None, InspectedBinary | None]] = [(1, None, root)]
    while pending:
        depth, dependency, binary = pending.pop()
        indent = "  " * min(depth, 40)
        is_repeat = binary is not None and binary.path in expanded
        if dependency:
            terminal.line(
                f"{indent}{dependency.name} => {_place(dependency)}{' (see above)' if is_repeat else ''}"
            )
        if binary is None or is_repeat:
            continue
        expanded.add(binary.path)
        system = [other.name for other in binary.dependencies if other.source == "system"]
        if system:
            terminal.line(f"{indent}  {', '.join(system)} => (system)")
        others = [other for other in binary.dependencies if other.source != "system"]
        pending += [(depth + 1, other, graph.get(other.supplier)) for other in reversed(others)]


def _place(dependency: InspectedDependency) -> str:
    if dependency.source in ("wheel", "host"):
        return dependency.supplier
    return f"{dependency.supplier} ({dependency.source})".strip()
