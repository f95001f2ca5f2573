"""The pictures of the HTML pages, as SVG: a treemap of sizes, and a graph of what loads what."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from felloe.inspect.inspection import Inspection
from felloe.sizes import format_size

_LETTER = 7.3
_LINE = 15
_HEADING = 17
_USUAL_PARTS = re.compile(
    r"^(?:lib|nvidia-|small files in )|(?:-[0-9a-f]{8}|\.cpython-[\w-]+|\.abi3)?\.so[.\d]*$"
)
_SOURCES = {"in the wheel": "#dcebfa", "from elsewhere": "#e4f2dc", "not found": "#f8d0cc"}
_GRAPH_WIDTH, _WIDEST_GUTTER, _NODE_HEIGHT, _ROW = 1080, 520, 18, 22
_LANE_COLOURS = ("#3b6fb6", "#c2571a", "#2f8a57", "#8a4fb0", "#a8326b", "#6b7280")


class Box(NamedTuple):
    """A place in a picture."""

    x: float
    y: float
    width: float
    height: float


class Tile(NamedTuple):
    """A file, or several small ones. Its area is its size."""

    name: str
    # Its bytes, by the colour of their kind.
    parts: Mapping[str, int]

    @property
    def size(self) -> int:
        """All its bytes."""
        return sum(self.parts.values())


def treemap(groups: Mapping[str, Sequence[Tile]], width: int, height: int) -> str:
    """Return an SVG of tiles, each filled by the shares of its parts. A group with a name is framed."""
    sizes = {name: sum(tile.size for tile in tiles) for name, tiles in groups.items()}
    names = sorted(filter(sizes.get, groups), key=lambda name: -sizes[name])
    shapes: list[str] = []
    for name, frame in zip(
        names, _squarify([sizes[name] for name in names], Box(0, 0, width, height)), strict=True
    ):
        tiles = sorted((tile for tile in groups[name] if tile.size), key=lambda tile: -tile.size)
        has_heading = bool(name) and frame.height > 2.5 * _HEADING and frame.width > 70
        for tile, box in zip(tiles, _squarify([tile.size for tile in tiles], frame), strict=True):
            covered = max(0, frame.y + _HEADING - box.y) if has_heading else 0
            shapes += _tile(tile, box, covered)
        if has_heading:
            shapes.append(_area(frame._replace(height=_HEADING), 'class="heading"'))
            label = _shortened(name, frame.width - 8)
            with_size = f"{label} {format_size(sizes[name])}"
            if len(with_size) * _LETTER <= frame.width - 8:
                label = with_size
            shapes.append(_text(frame.x + 4, frame.y + 13, label, 'class="heading"'))
        if name:
            shapes.append(_area(frame, 'class="frame"'))
    return f'<svg id="treemap" viewBox="0 0 {width} {height}" role="img">\n{"".join(shapes)}</svg>'


def _tile(tile: Tile, box: Box, covered: float) -> Iterator[str]:
    """Yield the shapes of a tile, whose top is `covered` by a heading."""
    left = box.x
    for colour, size in tile.parts.items():
        part = box._replace(x=left, width=box.width * size / tile.size)
        yield _area(part, f'fill="{colour}"')
        left += part.width
    yield _rectangle(box, "transparent", f"{tile.name}: {format_size(tile.size)}")
    lines = [tile.name if tile.name.endswith("/") else posixpath.basename(tile.name), format_size(tile.size)]
    lines_that_fit = max(0, int((box.height - covered - 2) // _LINE)) if box.width > 60 else 0
    for number, line in enumerate(lines[:lines_that_fit]):
        yield _text(box.x + 4, box.y + covered + 13 + _LINE * number, _shortened(line, box.width - 8))


def _squarify(sizes: Sequence[int], space: Box) -> Iterator[Box]:
    """Lay out rows along the shorter side, closing each when one more tile would make it less square."""
    total = sum(sizes)
    x, y, width, height = space
    areas = deque(max(size * width * height / total, 1e-9) for size in sizes)
    while areas:
        side = max(min(width, height), 1e-9)
        row = [areas.popleft()]
        while areas and _worst_ratio([*row, areas[0]], side) <= _worst_ratio(row, side):
            row.append(areas.popleft())
        depth, along = sum(row) / side, 0.0
        for area in row:
            length = area / depth
            yield Box(x, y + along, depth, length) if width >= height else Box(x + along, y, length, depth)
            along += length
        if width >= height:
            x, width = x + depth, width - depth
        else:
            y, height = y + depth, height - depth


def _worst_ratio(row: list[float], side: float) -> float:
    square = (sum(row) / side) ** 2
    return max(row[0] / square, square / row[-1])


def dependency_graph(inspection: Inspection) -> str:
    """Return an SVG of what loads what, with a row for each binary and all the lines in a gutter beside them.

    Each library that is needed has one line, which its users join. So the picture grows only in height.
    """
    users, colours = _walk(inspection)
    if not users:
        return "<p>Nothing needs more than the system's libraries.</p>"
    rows = {node: number for number, node in enumerate(_users_first(users, list(colours)))}
    spans = {node: [rows[each] for each in (node, *its_users)] for node, its_users in users.items()}
    lanes: list[set[int]] = []
    lane_of = {}
    for node in sorted(spans, key=lambda node: max(spans[node]) - min(spans[node])):
        crossed = set(range(min(spans[node]), max(spans[node]) + 1))
        lane_of[node] = next(
            (number for number, taken in enumerate(lanes) if taken.isdisjoint(crossed)), len(lanes)
        )
        if lane_of[node] == len(lanes):
            lanes.append(set())
        lanes[lane_of[node]] |= crossed
    step = min(12, _WIDEST_GUTTER / len(lanes))
    left = round(step * len(lanes)) + 20

    shapes = []
    for node, row in rows.items():
        top = 6 + row * _ROW
        lines = ""
        if node in users:
            x, arrival = left - 12 - lane_of[node] * step, top + 5
            heights = {user: 6 + rows[user] * _ROW + 13 for user in users[node]}
            reach = [arrival, *heights.values()]
            lines = f'<path d="M{x:.0f} {min(reach)}V{max(reach)}M{x:.0f} {arrival}H{left}m-5 -3l5 3l-5 3"/>'
            for user, y in heights.items():
                lines += f'<path class="use {escape(users[node][user])}" d="M{x:.0f} {y}H{left}"/>'
                lines += f'<circle cx="{x:.0f}" cy="{y}" r="2.5"/>'
        box = Box(left, top, _GRAPH_WIDTH - left - 6, _NODE_HEIGHT)
        label = _rectangle(box, colours[node], node) + _text(
            left + 5, top + 13, _shortened(node, box.width - 10)
        )
        shapes.append(
            f'<g color="{_LANE_COLOURS[lane_of.get(node, 0) % len(_LANE_COLOURS)]}">{lines}{label}</g>\n'
        )
    note = (
        "A dot joins a binary to the line of a library that it needs, or with dashes, "
        "opens. Point at a library to see its users. The system's are left out."
    )
    height = len(rows) * _ROW + 10
    figure = f'<svg id="graph" viewBox="0 0 {_GRAPH_WIDTH} {height}" role="img">\n{"".join(shapes)}</svg>'
    return key(_SOURCES, note) + figure


def _walk(inspection: Inspection) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """Return the users of each library, with where it comes from for each; and each node's colour."""
    graph = inspection.graph()
    inside, elsewhere, missing = _SOURCES.values()
    colours = {root.path: inside for root in inspection.roots()}
    users: dict[str, dict[str, str]] = {}
    queue = deque(colours)
    while queue:
        path = queue.popleft()
        for dependency in graph[path].dependencies:
            if dependency.source == "system":
                continue
            node = dependency.supplier if dependency.supplier in graph else dependency.name
            users.setdefault(node, {})[path] = dependency.source
            if node in colours:
                continue
            if node in graph:
                colours[node] = inside
                queue.append(node)
            else:
                colours[node] = missing if dependency.source == "missing" else elsewhere
    return users, colours


def _users_first(users: dict[str, dict[str, str]], nodes: list[str]) -> list[str]:
    """Return the nodes that have an edge, each soon after the last of its users, which keeps lines short."""
    needs: dict[str, list[str]] = {node: [] for node in nodes}
    for node, its_users in users.items():
        for user in its_users:
            needs[user].append(node)
    waiting = {node: set(users.get(node, ())) - {node} for node in nodes if needs[node] or node in users}
    ordered = []
    while waiting:
        # In a cycle, every node waits for another.
        ready = [min(waiting, key=lambda node: len(waiting[node]))]
        while ready:
            node = ready.pop()
            if waiting.pop(node, None) is not None:
                ordered.append(node)
                for needed in reversed(needs[node]):
                    waiting.get(needed, set()).discard(node)
                    if waiting.get(needed) == set():
                        ready.append(needed)
    return ordered


def key(colours: Mapping[str, str], note: str = "") -> str:
    """Return the legend of a picture."""
    swatches = "".join(
        f'<span style="background:{colour}">{escape(label)}</span> ' for label, colour in colours.items()
    )
    return f'<p class="key">{swatches}{note}</p>'


def _rectangle(box: Box, colour: str, title: str) -> str:
    place = 'x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"'.format(*(max(0, value) for value in box))
    return f'<rect {place} fill="{colour}"><title>{escape(title)}</title></rect>\n'


def _area(box: Box, attributes: str) -> str:
    outline = f"M{box.x:.1f} {box.y:.1f}h{box.width:.1f}v{box.height:.1f}h{-box.width:.1f}z"
    return f'<path d="{outline}" {attributes}/>'


def _shortened(text: str, room: float) -> str:
    """Fit a name, without its usual parts and then without its middle. Variants differ at the end."""
    letters = int(room / _LETTER)
    if len(text) <= letters:
        return text
    text = _USUAL_PARTS.sub("", text)
    if len(text) <= letters:
        return text
    if letters < 4:
        return ""
    start = (letters - 1) // 3
    return f"{text[:start]}…{text[start + 1 - letters :]}"


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>\n'
