"""A first look at what sources include, to choose flags. What they really read, the compiler reports."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from felloe.errors import Error
from felloe.jit.block import read_source

_COMMENT = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n]+)[>"][ \t]*$', re.MULTILINE)
_OPENING = re.compile(r"\s*#\s*(?:pragma\s+once|ifndef\s+(\w+)\s+#\s*define\s+\1)[ \t]*\n")
_PYTHON = re.compile(r"Python\.h|(?:pybind11|nanobind|torch)/.*")
_MODULE = re.compile(r"\b(?:PYBIND11_MODULE|PyInit_\w+)\s*\(")
_TORCH = ("torch/", "ATen/", "c10/")
_STANDARD = re.compile(r"[a-z_]+|(?:std[a-z]+|math|string|assert|limits|float|Python)\.h")
_UMBRELLAS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/script.h")
_MOST_HEADERS = 300


class Needs(NamedTuple):
    python: bool
    pybind11: bool
    torch: bool
    # Of the sources and the project's headers, without comments.
    texts: list[str]


def needs_of(texts: dict[str, str], include_dirs: Sequence[str]) -> Needs:
    """What the sources, and the project's headers that they lead to, include from elsewhere."""
    queue = list(texts)
    outside: set[str] = set()
    seen: list[str] = []
    for path in queue:
        text = _without_comments(texts[path] if path in texts else _read(path))
        seen.append(text)
        for _, name in _INCLUDE.findall(text):
            found = _find(name, [os.path.dirname(path), *include_dirs])
            if found is None:
                outside.add(name)
            elif found not in queue and len(queue) < len(texts) + _MOST_HEADERS:
                queue.append(found)
    return Needs(
        python=any(map(_MODULE.search, seen)) or any(map(_PYTHON.fullmatch, outside)),
        texts=seen,
        pybind11=any(name.startswith("pybind11/") for name in outside),
        torch=any(name.startswith(_TORCH) for name in outside),
    )


def worth_precompiling(path: str, text: str) -> list[str]:
    """The torch headers that a source begins with.

    Only standard headers may come before them: anything else could define a macro that they test.
    """
    leading = _leading_torch_headers(path, text, depth=0)
    return [name for name in _UMBRELLAS if name in leading][:1] or list(dict.fromkeys(leading))


def _leading_torch_headers(path: str, text: str, depth: int) -> list[str]:
    text = _without_comments(text)
    if depth and (opening := _OPENING.match(text)):
        text = text[opening.end() :]
    headers: list[str] = []
    for line in filter(str.strip, text.split("\n")):
        if not (include := _INCLUDE.match(line)):
            break
        mark, name = include.groups()
        if local := mark == '"' and _find(name, [os.path.dirname(path)]):
            return headers + (_leading_torch_headers(local, _read(local), depth + 1) if depth < 4 else [])
        if name.startswith(_TORCH):
            headers.append(name)
        elif not _STANDARD.fullmatch(name):
            break
    return headers


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or " ", text)


def _find(name: str, folders: Iterable[str]) -> str | None:
    paths = (os.path.join(folder, name) for folder in folders)
    return next((os.path.normpath(path) for path in paths if os.path.isfile(path)), None)


def _read(path: str) -> str:
    try:
        return read_source(path)[1]
    except Error:
        return ""
