"""An inspection as one HTML page. It has no script and loads nothing, and every name is escaped."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from felloe.gpu_code import target_order
from felloe.inspect.figures import Tile, dependency_graph, key, treemap
from felloe.inspect.inspection import Inspection
from felloe.sizes import format_size

_STYLE = """
:root { color-scheme: light; }
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; margin: 1rem auto;
  max-width: 1200px; padding: 0 1rem; }
h1 { font-size: 1.3rem; overflow-wrap: anywhere; margin: 0; } h1 + p { margin: .2rem 0 .6rem; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem; }
dt { color: #5a6475; } dd { margin: 0; overflow-wrap: anywhere; }
.scroll { overflow: auto; max-height: 80vh; border: 1px solid #dde1e8; border-radius: 4px; }
svg { display: block; }
svg text { font: 12px ui-monospace, monospace; fill: #1c2330; pointer-events: none; }
#treemap rect { stroke: #fff; } #treemap rect:hover, #graph rect:hover { stroke: #1c2330; }
#treemap path { pointer-events: none; } #treemap .frame { fill: none; stroke: #1c2330; stroke-width: 1.5; }
#treemap path.heading { fill: #1c2330; fill-opacity: .8; } #treemap text.heading { fill: #fff; }
#graph path { fill: none; stroke: currentColor; } #graph circle { fill: currentColor; }
#graph .use { stroke: #c3c9d4; } #graph .opened { stroke-dasharray: 4 3; }
#graph g:hover path { stroke: currentColor; stroke-width: 3; } #graph rect { stroke: #9aa3b2; }
.key { font-size: 13px; margin: .5rem 0; line-height: 1.8; }
.key span { padding: .1rem .5rem; border-radius: 3px; white-space: nowrap; }
.first { display: flex; flex-wrap: wrap; gap: 1rem; } .first > div { flex: 3 1 600px; }
.first > aside { flex: 1 1 280px; font-size: 13px; } aside h2 { margin: 0 0 .3rem; }
aside p { margin: .5rem 0 0; } code { font-size: 12px; overflow-wrap: anywhere; }
.bar { height: 7px; background: #3b6fb6; border-radius: 2px; }
table { border-collapse: collapse; font-size: 13px; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #dde1e8; text-align: right; white-space: nowrap; }
th:first-child { text-align: left; position: sticky; left: 0; background: #fff; }
td.none { color: #9aa3b2; }
"""

COLOURS = {
    "gpu": "#f3c178",
    "host": "#9cc3ec",
    "debug": "#e9a3a0",
    "development": "#c9b5e6",
    "python": "#a9d8b0",
    "data": "#d5dae3",
}
_WIDTH, _HEIGHT = 1200, 470
_MOST_SYMBOLS = 5


def render_page(inspection: Inspection) -> str:
    """Return the page's HTML."""
    unpacked = sum(file.size for file in inspection.files)
    packed = sum(file.packed_size for file in inspection.files)
    summary = f"{len(inspection.files)} files, {format_size(unpacked)} unpacked, {format_size(packed)} packed"
    if inspection.savings:
        downloads = [saving.download for saving in inspection.savings.values()]
        least, most = format_size(min(downloads)), format_size(max(downloads))
        summary += f". Slimming for one GPU saves {least} to {most} of the download."
    kinds = {"GPU code": COLOURS["gpu"], "host code": COLOURS["host"], "other files": COLOURS["data"]}
    facts = [f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in _facts(inspection)]
    parts = [treemap({"": _tiles(inspection)}, _WIDTH, _HEIGHT), key(kinds), "<dl>", *facts, "</dl>"]
    parts += [
        "<h2>Dependencies</h2>",
        dependency_graph(inspection),
        "<h2>GPU code</h2>",
        _target_table(inspection),
    ]
    if inspection.savings:
        rows = [(gpu, (saving.download, saving.installed)) for gpu, saving in inspection.savings.items()]
        parts += [
            "<h2>What slimming saves</h2>",
            size_table("savings", ["GPU", "Download", "Installed"], rows),
        ]
    return document(inspection.name, summary, parts)


def document(title: str, summary: str, parts: Iterable[str]) -> str:
    """Return a whole page. The title and the summary are text, and the parts are HTML."""
    head = '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    head += '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    head += f"<style>{_STYLE}</style>\n<title>{escape(title)}</title>\n</head>"
    return "\n".join(
        [head, f"<body>\n<h1>{escape(title)}</h1><p>{escape(summary)}</p>", *parts, "</body>\n</html>\n"]
    )


def is_page(path: Path) -> bool:
    """Return whether a file is a page that `document` made, of any release."""
    with path.open("rb") as file:
        head = file.read(8192)
    return head.startswith(b"<!DOCTYPE html>") and b"#treemap rect:hover, #graph rect:hover" in head


def size_table(name: str, headings: Sequence[str], rows: Iterable[tuple[str, Iterable[int | None]]]) -> str:
    """Return a table with the id `name`, in which each row is a label and some sizes."""
    lines = ["".join(f"<th>{escape(heading)}</th>" for heading in headings)]
    for label, sizes in rows:
        cells = (f"<td>{format_size(size)}</td>" if size else '<td class="none">-</td>' for size in sizes)
        lines.append(f"<th>{escape(label)}</th>{''.join(cells)}")
    return (
        f'<div class="scroll"><table id="{name}">\n'
        + "".join(f"<tr>{line}</tr>\n" for line in lines)
        + "</table></div>"
    )


def _facts(inspection: Inspection) -> Iterator[tuple[str, str]]:
    # The demangler is slow to import, and most runs write no page.
    from felloe.binary.symbol_names import demangle

    if inspection.tag_earned:
        yield "Tag earned", inspection.tag_earned
    for index, reason in enumerate(inspection.held_back_by[:_MOST_SYMBOLS]):
        yield "" if index else "Held back by", re.sub(r"\b_Z\w+", lambda symbol: demangle(symbol[0]), reason)
    for sdk, version in inspection.oldest_driver.items():
        yield f"Oldest {sdk} driver", version
    abi = inspection.torch_abi
    if abi is not None:
        reach = f"stable, from torch {abi.oldest_torch} on" if abi.abi == "stable" else "C++, for one release"
        yield "Torch ABI", f"{reach}; it needs {', '.join(sorted(abi.symbols, key=len)[:_MOST_SYMBOLS])}"
    for binary in inspection.binaries:
        if binary.may_open:
            yield "May open by name", f"{binary.path}: {', '.join(binary.may_open)}"
        if binary.kernel_packs:
            yield "Kernel packs", f"{binary.path}: {', '.join(binary.kernel_packs)}"
    for finding in inspection.findings:
        yield "Not read", f"{finding.path}: {finding.message}"


def _target_table(inspection: Inspection) -> str:
    if not inspection.gpu_bytes:
        return "<p>No GPU code was found.</p>"
    by_holder: dict[str, Counter[str]] = {}
    for binary in inspection.binaries:
        if binary.gpu_bytes:
            # Loose code objects come by the thousand, so a folder of them is one row.
            is_loose = binary.role == "gpu" and inspection.kind == "wheel"
            holder = f"{posixpath.dirname(binary.path)}/" if is_loose else binary.path
            by_holder.setdefault(holder, Counter()).update(binary.gpu_bytes)
    targets = sorted(inspection.gpu_bytes, key=target_order)
    rows = [
        (label, map(sizes.get, targets))
        for label, sizes in [*by_holder.items(), ("Total", inspection.gpu_bytes)]
    ]
    return size_table("targets", ["Library", *targets], rows)


def _tiles(inspection: Inspection) -> list[Tile]:
    """Return a tile for each large file, and one for the small files of each folder."""
    total = sum(file.size for file in inspection.files)
    binaries = {binary.path: binary for binary in inspection.binaries}
    tiles: dict[str, Counter[str]] = {}
    for file in inspection.files:
        name = file.path
        if file.size * 500 <= total:
            name = f"small files in {'/'.join(file.path.split('/')[:-1][:2])}/"
        parts = tiles.setdefault(name, Counter())
        binary = binaries.get(file.path)
        if binary is None:
            parts[COLOURS["data"]] += file.size
        else:
            gpu = file.size if binary.role == "gpu" else min(file.size, sum(binary.gpu_bytes.values()))
            parts.update({COLOURS["gpu"]: gpu, COLOURS["host"]: file.size - gpu})
    return [Tile(name, +parts) for name, parts in tiles.items()]
