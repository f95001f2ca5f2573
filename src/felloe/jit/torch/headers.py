"""Choosing which of torch's headers to precompile for a source.

GCC instantiates a header's templates in every compile, precompiled or not, and most of that time goes
to the module library and the Python bindings. So the parts of torch/extension.h that a project does not
use are left out. A source that does need one fails to compile, and is then compiled with the whole header.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from felloe.includes import INCLUDE, find_header, without_comments
from felloe.jit.cache.recording import Recorder
from felloe.jit.sources import TORCH_HEADER_FOLDERS, text_or_nothing

_OPENING = re.compile(r"\s*#\s*(?:pragma\s+once|ifndef\s+(\w+)\s+#\s*define\s+\1)[ \t]*\n")
_STANDARD = re.compile(r"[a-z_]+|(?:std[a-z]+|math|string|assert|limits|float|Python)\.h")
_UMBRELLAS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/script.h")
_DEEPEST_LEADING_HEADER = 4

UMBRELLA = "torch/extension.h"

_FRONT_END = ("torch/data.h", "torch/jit.h", "torch/nn.h", "torch/optim.h", "torch/serialize.h")
_USES_FRONT_END = re.compile(
    r"\b(?:nn|optim|jit|serialize|OrderedDict|TORCH_MODULE)\b|torch::(?:data|save|load|python)\b"
)
_USES_BINDINGS = re.compile(r"\b(?:py\s*::|pybind11|PYBIND11_|THP)")
_MODULE_LIBRARY = "torch/nn/module.h"
_ANGLE_INCLUDE = re.compile(r"^#include <(.+)>", re.MULTILINE)
# These come with the parts left out. Python.h brings math.h, whose overloads decide what abs(x) means.
_STANDARD_PARTS = ("Python.h", "fstream", "iostream", "random", "thread")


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
                headers += _leading_torch_headers(local, text_or_nothing(local), depth + 1)
            break
        if name.startswith(TORCH_HEADER_FOLDERS):
            headers.append(name)
        elif not _STANDARD.fullmatch(name):
            break
    return headers


def parts_needed(texts: Iterable[str], include_dirs: list[Path], inputs: Recorder) -> list[str]:
    """Return the headers that can stand for the umbrella in these sources, or none if all of it is needed."""
    text = "\n".join(texts)
    if _USES_FRONT_END.search(text):
        return []
    # A torch that is laid out otherwise is taken whole.
    if _included_by(UMBRELLA, include_dirs, inputs) != ["torch/all.h", "torch/python.h"]:
        return []
    kept = [name for name in _included_by("torch/all.h", include_dirs, inputs) if name not in _FRONT_END]
    if not kept:
        return []
    if _USES_BINDINGS.search(text):
        kept += _bindings(include_dirs, inputs)
    return [*kept, *_STANDARD_PARTS]


def _bindings(include_dirs: list[Path], inputs: Recorder) -> list[str]:
    """Return the headers behind torch/python.h, whose own code only binds the module library."""
    names = _ANGLE_INCLUDE.findall(_text("torch/python.h", include_dirs, inputs))
    if _MODULE_LIBRARY not in names:
        return ["torch/python.h"]
    return [name for name in names if name != _MODULE_LIBRARY]


def _included_by(name: str, include_dirs: list[Path], inputs: Recorder) -> list[str]:
    """Return what a header includes, if it does nothing else."""
    text = _text(name, include_dirs, inputs)
    if re.search(r"^\s*#\s*define|;\s*$", text, re.MULTILINE):
        return []
    return _ANGLE_INCLUDE.findall(text)


def _text(name: str, include_dirs: list[Path], inputs: Recorder) -> str:
    for folder in include_dirs:
        if inputs.add_file(str(folder / name)):
            return (folder / name).read_text(errors="replace")
    return ""
