"""A first look at what sources include, without a compiler. Only a compiler can tell for certain."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n]+)[>"][ \t]*$', re.MULTILINE)
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)


class IncludeScan(NamedTuple):
    """What the `#include` lines of some sources lead to."""

    # The sources and the headers that were found, without comments.
    texts: dict[str, str]
    # The names that were found neither beside their includer nor in the given folders.
    outside: set[str]
    # The paths that were tried in vain.
    absent: set[str]


def scan_includes(
    sources: Mapping[str, str],
    include_dirs: Sequence[str],
    read: Callable[[str], str],
    most_headers: int | None = None,
) -> IncludeScan:
    """Follow every `#include` of `sources`, which maps paths to text. Conditions are not evaluated."""
    scan = IncludeScan({}, set(), set())
    queue = list(sources)
    queued = set(queue)
    for path in queue:
        text = without_comments(sources[path] if path in sources else read(path))
        scan.texts[path] = text
        for _, name in INCLUDE.findall(text):
            header = find_header(name, [os.path.dirname(path), *include_dirs], scan.absent)
            is_full = most_headers is not None and len(queue) >= len(sources) + most_headers
            if header is None:
                scan.outside.add(name)
            elif header not in queued and not is_full:
                queue.append(header)
                queued.add(header)
    return scan


def without_comments(text: str) -> str:
    """Return C or C++ text with a space in the place of each comment."""
    return _COMMENT_OR_STRING.sub(lambda match: match[1] or " ", text)


def find_header(name: str, folders: Iterable[str], absent: set[str]) -> str | None:
    """Return the path of `name` in the first folder that has it, and add the others tried to `absent`."""
    for folder in folders:
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            return os.path.normpath(path)
        absent.add(path)
    return None


def line_directive(line: int, source: str) -> str:
    """Return the `#line` that makes a compiler report the next line as `line` of `source`."""
    escaped = source.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'#line {line} "{escaped}"\n'
