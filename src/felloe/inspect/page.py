"""An inspection as one HTML page. It has no script and loads nothing, and every name is escaped."""

import posixpath
from collections.abc import Iterator
from html import escape
from pathlib import Path

from felloe.inspect.inspection import Inspection
from felloe.inspect.page_figures import dependency_graph, size_treemap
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
