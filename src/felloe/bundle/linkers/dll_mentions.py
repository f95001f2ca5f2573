"""Finding the DLLs that a file names outside its import tables, as it does for LoadLibrary or ctypes."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from felloe.binary.pe.symbols import read_imports
from felloe.blob import CHUNK, Blob
from felloe.bundle.graph import BundleGraph
from felloe.platforms import Node, opens_libraries

# Larger files are nearly all device code, and are left to their profile.
_LARGEST_SEARCHED = 128 << 20
# Enough for the longest file name in UTF-16, and the character before it.
_OVERLAP = 1024
_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyz0123456789_-+."
_OPENING_CALLS = ("LoadLibrary", "GetModuleHandle", "LoadPackagedLibrary")
_QUOTED_NAME = re.compile(r"""["'/\\]([\w.+-]+)(?=["'])""")


def mentioned_by_name(graph: BundleGraph, candidates: Collection[Node]) -> set[Node]:
    """Return those of `candidates` that the graph's binaries or the wheel's Python code may open by name."""
    if not candidates:
        return set()
    mentioned: set[Node] = set()
    for holder in graph.edges:
        others = [node for node in candidates if node is not holder and node not in mentioned]
        if others and holder.entry.blob.size <= _LARGEST_SEARCHED:
            mentioned.update(_in_binary(holder, others))
    for path, entry in graph.site.wheels[0].entries.items():
        if path.endswith(".py"):
            mentioned.update(_in_python(entry.read(), candidates))
    return mentioned


def _in_binary(holder: Node, candidates: list[Node]) -> Iterator[Node]:
    imports = read_imports(holder.entry.blob.reader())
    functions = [symbol for each in imports for symbol in each.symbols if isinstance(symbol, str)]
    if not any(name.startswith(_OPENING_CALLS) for name in functions):
        return
    # Each import table holds its DLL's name once.
    in_tables = Counter(each.dll.lower() for each in imports)
    by_spelling = {node.name.lower(): node for node in candidates}
    # LoadLibrary adds the suffix. But in a file that imports the DLL, the bare word is likelier a symbol.
    for name, node in list(by_spelling.items()):
        if name not in in_tables:
            by_spelling[name.removesuffix(".dll")] = node
    for text, count in _count_strings(holder.entry.blob, by_spelling).items():
        if count > in_tables[text]:
            yield by_spelling[text]


def _count_strings(blob: Blob, texts: Collection[str]) -> Counter[str]:
    """Count the C strings, narrow or wide and in any case, that are one of `texts` or a path to it."""
    counts: Counter[str] = Counter()
    reader, carried = blob.reader(), b""
    for offset in range(0, blob.size, CHUNK):
        data = carried + reader.read(offset, CHUNK).lower()
        for text in texts:
            for encoding, width in (("utf-8", 1), ("utf-16-le", 2)):
                needle = f"{text}\0".encode(encoding, "replace")
                # What ends within the carried bytes was counted in the last round.
                at = data.find(needle, max(0, len(carried) - len(needle) + 1))
                while at >= 0:
                    if at < width or data[at - width] not in _NAME_CHARACTERS:
                        counts[text] += 1
                    at = data.find(needle, at + 1)
        carried = data[-_OVERLAP:]
    return counts


def _in_python(source: bytes, candidates: Collection[Node]) -> Iterator[Node]:
    if not opens_libraries(source) and b"WinDLL" not in source:
        return
    words = set(_QUOTED_NAME.findall(source.decode("utf-8", "replace").lower()))
    for node in candidates:
        name = node.name.lower()
        if name in words or name.removesuffix(".dll") in words:
            yield node
