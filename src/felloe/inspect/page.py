"""An inspection as one HTML page. It has no script and loads nothing, and every name is escaped."""

import posixpath
from collections import Counter, deque
from collections.abc import Iterator
from html import escape
from pathlib import Path

from felloe.inspect.inspection import Inspection
from felloe.sizes import format_size

_STYLE = """
:root { color-scheme: light; }
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; margin: 2rem auto;
  max-width: 1100px; padding: 0 1rem; }
h1 { font-size: 1.3rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem; }
dt { color: #5a6475; } dd { margin: 0; overflow-wrap: anywhere; }
.scroll { overflow: auto; max-height: 80vh; border: 1px solid #dde1e8; border-radius: 4px; }
svg text { font: 12px ui-monospace, monospace; fill: #1c2330; pointer-events: none; }
#treemap rect { stroke: #fff; } #treemap rect:hover, #graph rect:hover { stroke: #1c2330; }
#graph path { fill: none; stroke: #9aa3b2; } #graph path.opened { stroke-dasharray: 4 3; }
#graph rect { stroke: #9aa3b2; fill-opacity: .7; }
.key span { padding: .1rem .5rem; margin-right: .3rem; border-radius: 3px; white-space: nowrap; }
table { border-collapse: collapse; font-size: 13px; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #dde1e8; text-align: right; white-space: nowrap; }
th:first-child { text-align: left; position: sticky; left: 0; background: #fff; }
td.none { color: #9aa3b2; }
"""

Box = tuple[float, float, float, float]
_WIDTH, _HEIGHT = 1100, 420
_LETTER = 7.3
_DEEPEST = 12
_KINDS = {"library or program": "#9cc3ec", "with GPU code": "#f3c178", "other files": "#d5dae3"}
_SOURCES = {"in the wheel": "#dcebfa", "from elsewhere": "#e4f2dc", "not found": "#f8d0cc"}
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN, _ROW = 230, 22, 280, 30


def render_page(inspection: Inspection) -> str:
    """Return the page's HTML."""
    name = escape(inspection.name)
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{name}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{name}</h1>\n<dl>",
            *(f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in _facts(inspection)),
            "</dl>\n<h2>Size</h2>",
            size_treemap(inspection),
            "<h2>Dependencies</h2>",
            dependency_graph(inspection),
            "<h2>GPU code</h2>",
            _target_table(inspection),
            "</body>\n</html>\n",
        ]
    )


def is_page(path: Path) -> bool:
    """Return whether a file is a page that `render_page` made, of any release."""
    with path.open("rb") as file:
        head = file.read(8192)
    return head.startswith(b"<!DOCTYPE html>") and b"#treemap rect:hover, #graph rect:hover" in head


def _facts(inspection: Inspection) -> Iterator[tuple[str, str]]:
    unpacked = sum(file.size for file in inspection.files)
    packed = sum(file.packed_size for file in inspection.files)
    yield (
        "Contents",
        f"{len(inspection.files)} files, {format_size(unpacked)} unpacked, {format_size(packed)} packed",
    )
    if inspection.tag_earned:
        yield "Tag earned", inspection.tag_earned
    for index, reason in enumerate(inspection.held_back_by[:5]):
        yield "" if index else "Held back by", reason
    for sdk, version in inspection.oldest_driver.items():
        yield f"Oldest {sdk} driver", version
    for binary in inspection.binaries:
        if binary.may_open:
            yield "May open by name", f"{binary.path}: {', '.join(binary.may_open)}"
        if binary.kernel_packs:
            yield "Kernel packs", f"{binary.path}: {', '.join(binary.kernel_packs)}"
    for gpu, saving in inspection.savings.items():
        yield f"Slimming for {gpu}", f"saves {format_size(saving.download)} of the download"
    for finding in inspection.findings:
        yield "Not read", f"{finding.path}: {finding.message}"


def _target_table(inspection: Inspection) -> str:
    if not inspection.gpu_bytes:
        return "<p>No GPU code was found.</p>"
    rows: dict[str, dict[str, int]] = {}
    for binary in inspection.binaries:
        if not binary.gpu_bytes:
            continue
        # Loose code objects come by the thousand, so a folder of them is one row.
        is_loose = binary.role == "gpu" and inspection.kind == "wheel"
        row = rows.setdefault(f"{posixpath.dirname(binary.path)}/" if is_loose else binary.path, {})
        for target, size in binary.gpu_bytes.items():
            row[target] = row.get(target, 0) + size
    headings = "".join(f"<th>{escape(target)}</th>" for target in inspection.gpu_bytes)
    lines = [f"<tr><th>Library</th>{headings}</tr>"]
    for label, sizes in [*rows.items(), ("Total", inspection.gpu_bytes)]:
        cells = "".join(_size_cell(sizes.get(target)) for target in inspection.gpu_bytes)
        lines.append(f"<tr><th>{escape(label)}</th>{cells}</tr>")
    return '<div class="scroll"><table id="targets">\n' + "\n".join(lines) + "\n</table></div>"


def _size_cell(size: int | None) -> str:
    return '<td class="none">-</td>' if size is None else f"<td>{format_size(size)}</td>"


def size_treemap(inspection: Inspection) -> str:
    """Return an SVG in which each file's area is its size. Small files share a tile for their folder."""
    total = sum(file.size for file in inspection.files)
    library, gpu, other = _KINDS.values()
    colours = {}
    for binary in inspection.binaries:
        colours[binary.path] = gpu if binary.gpu_bytes else library
    tiles: list[tuple[int, str, str]] = []
    small: Counter[str] = Counter()
    for file in inspection.files:
        if file.size * 500 > total:
            tiles.append((file.size, file.path, colours.get(file.path, other)))
        else:
            small["/".join(file.path.split("/")[:-1][:2])] += file.size
    tiles += [(size, f"small files in {folder}/", other) for folder, size in small.items() if size]
    tiles.sort(reverse=True)
    shapes = []
    boxes = _squarify([size for size, _, _ in tiles])
    for (size, path, colour), (x, y, width, height) in zip(tiles, boxes, strict=True):
        shapes.append(_rectangle((x, y, width, height), colour, f"{path}: {format_size(size)}"))
        lines = [path if path.endswith("/") else posixpath.basename(path), format_size(size)]
        lines_that_fit = int(height // 17) if width > 50 else 0
        for number, line in enumerate(lines[:lines_that_fit]):
            shapes.append(_text(x + 4, y + 14 + 15 * number, line, width - 8))
    figure = f'<svg id="treemap" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">\n{"".join(shapes)}</svg>'
    return figure + _key(_KINDS)


def _squarify(sizes: list[int]) -> Iterator[Box]:
    """Lay out rows along the shorter side, closing each when one more tile would make it less square."""
    total = sum(sizes)
    areas = deque(size * _WIDTH * _HEIGHT / total for size in sizes)
    x, y, width, height = 0.0, 0.0, float(_WIDTH), float(_HEIGHT)
    while areas:
        side = max(min(width, height), 1e-9)
        row = [areas.popleft()]
        while areas and _worst_ratio([*row, areas[0]], side) <= _worst_ratio(row, side):
            row.append(areas.popleft())
        depth, along = sum(row) / side, 0.0
        for area in row:
            length = area / depth
            yield (x, y + along, depth, length) if width >= height else (x + along, y, length, depth)
            along += length
        if width >= height:
            x, width = x + depth, width - depth
        else:
            y, height = y + depth, height - depth


def _worst_ratio(row: list[float], side: float) -> float:
    square = (sum(row) / side) ** 2
    return max(row[0] / square, square / row[-1])


def dependency_graph(inspection: Inspection) -> str:
    """Return an SVG of what loads what, from left to right."""
    edges, depths, colours = _walk(inspection)
    if not edges:
        return "<p>Nothing needs more than the system's libraries.</p>"
    # Push each library right of all that need it. The rounds are capped, since there may be cycles.
    for _ in range(_DEEPEST):
        for start, end, _ in edges:
            if depths[end]:
                depths[end] = max(depths[end], min(depths[start] + 1, _DEEPEST))
    linked: set[str] = set()
    for start, end, _ in edges:
        linked.update((start, end))
    used_depths = sorted({depths[node] for node in linked})
    columns = {depth: column for column, depth in enumerate(used_depths)}
    filled: Counter[int] = Counter()
    places = {}
    for node in filter(linked.__contains__, depths):
        column = columns[depths[node]]
        places[node] = (10 + column * _COLUMN, 10 + filled[column] * _ROW + column % 2 * _ROW // 2)
        filled[column] += 1
    shapes = []
    for start, end, source in edges:
        (x1, y1), (x2, y2) = places[start], places[end]
        x1, y1, y2 = x1 + _NODE_WIDTH, y1 + _NODE_HEIGHT // 2, y2 + _NODE_HEIGHT // 2
        shapes.append(
            f'<path class="{escape(source)}" d="M{x1} {y1}C{x1 + 30} {y1} {x2 - 30} {y2} {x2} {y2}"/>\n'
        )
    for node, (x, y) in places.items():
        shapes.append(_rectangle((x, y, _NODE_WIDTH, _NODE_HEIGHT), colours[node], node))
        shapes.append(_text(x + 5, y + 15, posixpath.basename(node), _NODE_WIDTH - 10))
    size = f'width="{len(columns) * _COLUMN - 30}" height="{max(filled.values()) * _ROW + 30}"'
    note = "A dashed line is a library opened at run time. The system's libraries are left out."
    figure = f'<div class="scroll"><svg id="graph" {size} role="img">\n{"".join(shapes)}</svg></div>'
    return figure + _key(_SOURCES, note)


def _walk(inspection: Inspection) -> tuple[list[tuple[str, str, str]], dict[str, int], dict[str, str]]:
    """Return the edges with their sources, and each node's distance from a root and its colour."""
    graph = inspection.graph()
    inside, elsewhere, missing = _SOURCES.values()
    colours = {root.path: inside for root in inspection.roots()}
    depths = dict.fromkeys(colours, 0)
    edges = []
    queue = deque(depths)
    while queue:
        path = queue.popleft()
        for dependency in graph[path].dependencies:
            if dependency.source == "system":
                continue
            node = dependency.supplier if dependency.supplier in graph else dependency.name
            edges.append((path, node, dependency.source))
            if node in depths:
                continue
            depths[node] = depths[path] + 1
            if node in graph:
                colours[node] = inside
                queue.append(node)
            else:
                colours[node] = missing if dependency.source == "missing" else elsewhere
    return edges, depths, colours


def _rectangle(box: Box, colour: str, title: str) -> str:
    place = 'x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"'.format(*(max(0, value) for value in box))
    return f'<rect {place} fill="{colour}"><title>{escape(title)}</title></rect>\n'


def _text(x: float, y: float, text: str, room: float) -> str:
    letters = int(room / _LETTER)
    shown = text if len(text) <= letters else text[: letters - 1] + "…"
    return f'<text x="{x:.1f}" y="{y:.1f}">{escape(shown)}</text>\n'


def _key(colours: dict[str, str], note: str = "") -> str:
    swatches = ""
    for label, colour in colours.items():
        swatches += f'<span style="background:{colour}">{label}</span>'
    return f'<p class="key">{swatches} {note}</p>'
