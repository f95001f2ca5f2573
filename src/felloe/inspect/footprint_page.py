"""The page of an environment or a set of wheels: where the bytes are, and the command that takes some off."""

import shlex
from collections import Counter
from html import escape

from felloe.gpu_code.savings import STRIP
from felloe.inspect.figures import Tile, key, treemap
from felloe.inspect.footprint import ANY_GPU, KINDS, Footprint, PackageFootprint
from felloe.inspect.page import COLOURS, document, size_table
from felloe.sizes import format_size

_WIDTH, _HEIGHT = 880, 540
# A package with less than this share of the whole has no frame of its own.
_FRAMED_SHARE = 0.004


def render_footprint(footprint: Footprint) -> str:
    """Return the page's HTML."""
    groups: dict[str, list[Tile]] = {}
    for package in footprint.packages:
        if package.size > footprint.size * _FRAMED_SHARE:
            groups[package.project] = _tiles(package)
        else:
            groups.setdefault("small packages", []).append(Tile(package.project, _coloured(package.kinds)))
    legend = {
        f"{KINDS[kind]} {format_size(size)}": COLOURS[kind] for kind, size in footprint.kinds.items() if size
    }
    picture = treemap(groups, _WIDTH, _HEIGHT) + key(legend)
    parts = [f'<div class="first"><div>{picture}</div><aside>{_advice(footprint)}</aside></div>']

    flags = next(iter(footprint.savings.values()))
    savings = [
        (gpu, (*saved.values(), footprint.size - sum(saved.values())))
        for gpu, saved in footprint.savings.items()
    ]
    parts += [
        "<h2>What each flag saves, added to those before it</h2>",
        size_table("savings", ["GPU", *flags, "Leaves"], savings),
    ]
    packages = [
        (f"{each.project} {each.version}", (each.size, *each.kinds.values())) for each in footprint.packages
    ]
    parts += ["<h2>Packages</h2>", size_table("packages", ["Package", "All", *KINDS.values()], packages)]
    if footprint.gpu_bytes:
        holders = [(each.project, each.gpu_bytes) for each in footprint.packages if each.gpu_bytes]
        rows = [
            (name, map(sizes.get, footprint.gpu_bytes))
            for name, sizes in [*holders, ("Total", footprint.gpu_bytes)]
        ]
        parts += ["<h2>GPU code</h2>", size_table("targets", ["Package", *footprint.gpu_bytes], rows)]
    count = sum(bool(package.version) for package in footprint.packages)
    return document(footprint.name, f"{format_size(footprint.size)} installed, in {count} packages", parts)


def _coloured(kinds: dict[str, int]) -> dict[str, int]:
    return {COLOURS[kind]: size for kind, size in kinds.items() if size > 0}


def _tiles(package: PackageFootprint) -> list[Tile]:
    """Return a tile for each large file, and one for the small files of each kind."""
    rest = Counter(package.kinds)
    for file in package.files:
        rest.subtract(file.kinds)
    tiles = [Tile(file.path, _coloured(file.kinds)) for file in package.files]
    return tiles + [Tile(KINDS[kind], _coloured({kind: size})) for kind, size in rest.items()]


def _advice(footprint: Footprint) -> str:
    """Return the size after each flag in turn, for the best served GPU, and the command to start with."""
    gpu, savings = next(iter(footprint.savings.items()))
    steps = [("as it is", footprint.size)]
    for flag, size in savings.items():
        if size:
            steps.append((f"{flag} {gpu}" if flag == "--gpu" else flag, steps[-1][1] - size))
    lines = ["<h2>What <code>felloe slim</code> would leave</h2>"]
    for label, size in steps:
        bar = f'<div class="bar" style="width:{size / max(footprint.size, 1):.1%}"></div>'
        lines.append(f"<p><b>{size / 1e6:,.0f} MB</b> <code>{escape(label)}</code></p>{bar}")
    words = ["felloe", "slim", *(["--env", footprint.name] if footprint.is_installed else ["WHEELS"])]
    words += [STRIP] if gpu == ANY_GPU else ["--gpu", gpu, STRIP]
    lines.append(
        f"<p>Each flag adds to those above it. Start with:<br><code>{escape(shlex.join(words))}</code></p>"
    )
    if gpu != ANY_GPU:
        lines.append(
            "<p>The later flags change a vendor's files or take more "
            "risk. The table below has the other GPUs.</p>"
        )
    lines.append(
        "<p><code>--drop</code> takes a whole library, "
        "and <code>--find-unused</code> finds those that your workload never calls.</p>"
    )
    return "\n".join(lines)
