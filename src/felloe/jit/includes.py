"""A first look at what sources include, to choose flags. What they really read, the compiler reports."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from felloe.errors import Error
from felloe.includes import INCLUDE, find_header, scan_includes, without_comments
from felloe.jit.sources import read_source

_OPENING = re.compile(r"\s*#\s*(?:pragma\s+once|ifndef\s+(\w+)\s+#\s*define\s+\1)[ \t]*\n")
_PYTHON = re.compile(r"Python\.h|(?:pybind11|nanobind|torch)/.*")
_MODULE = re.compile(r"\b(?:PYBIND11_MODULE|PyInit_\w+)\s*\(")
_TORCH = ("torch/", "ATen/", "c10/")
_TORCH_GPU = ("ATen/cuda/", "c10/cuda/", "ATen/hip/", "c10/hip/")
_STANDARD = re.compile(r"[a-z_]+|(?:std[a-z]+|math|string|assert|limits|float|Python)\.h")
_UMBRELLAS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/script.h")
MOST_HEADERS = 300
_DEEPEST_LEADING_HEADER = 4


class Needs(NamedTuple):
    """Whose headers a project includes."""

    python: bool
    pybind11: bool
    torch: bool
    # Those of torch's headers that include the SDK's.
    torch_gpu: bool
    # The sources and the project's headers without their comments, by their paths.
    texts: dict[str, str]


def needs_of(texts: dict[str, str], include_dirs: Sequence[str]) -> Needs:
    """Return what the sources, and the project's headers that they lead to, include from elsewhere."""
    scan = scan_includes(texts, include_dirs, _read, MOST_HEADERS)
    defines_module = any(map(_MODULE.search, scan.texts.values()))
    return Needs(
        python=defines_module or any(map(_PYTHON.fullmatch, scan.outside)),
        pybind11=any(name.startswith("pybind11/") for name in scan.outside),
        torch=any(name.startswith(_TORCH) for name in scan.outside),
        torch_gpu=any(name.startswith(_TORCH_GPU) for name in scan.outside),
        texts=scan.texts,
    )


def worth_precompiling(path: str, text: str) -> list[str]:
    """Return the torch headers that a source begins with.

    Only standard headers may come before them: anything else could define a macro that they test.
    """
    leading = _leading_torch_headers(path, text, depth=0)
    for umbrella in _UMBRELLAS:
        if umbrella in leading:
            return [umbrella]
    return list(dict.fromkeys(leading))


def _leading_torch_headers(path: str, text: str, depth: int) -> list[str]:
    text = re.sub(r"^#line .*", "", without_comments(text), flags=re.MULTILINE)
    guard = _OPENING.match(text)
    if depth and guard:
        text = text[guard.end() :]
    headers: list[str] = []
    for line in filter(str.strip, text.split("\n")):
        include = INCLUDE.match(line)
        if include is None:
            break
        mark, name = include.groups()
        local = find_header(name, [os.path.dirname(path)], set()) if mark == '"' else None
        if local is not None:
            if depth < _DEEPEST_LEADING_HEADER:
                headers += _leading_torch_headers(local, _read(local), depth + 1)
            break
        if name.startswith(_TORCH):
            headers.append(name)
        elif not _STANDARD.fullmatch(name):
            break
    return headers


def _read(path: str) -> str:
    try:
        return read_source(path).text
    except Error:
        return ""
