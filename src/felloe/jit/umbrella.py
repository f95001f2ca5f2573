"""Leaving out the parts of torch/extension.h that a project does not use.

GCC instantiates a header's templates in every compile, precompiled or not, and most of that time goes
to the module library and the Python bindings. A source that does need a part that was left out fails to
compile, and is then compiled with the whole header.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from felloe.jit.recorder import Recorder

UMBRELLA = "torch/extension.h"

_FRONT_END = ("torch/data.h", "torch/jit.h", "torch/nn.h", "torch/optim.h", "torch/serialize.h")
_USES_FRONT_END = re.compile(
    r"\b(?:nn|optim|jit|serialize|OrderedDict|TORCH_MODULE)\b|torch::(?:data|save|load|python)\b"
)
_USES_BINDINGS = re.compile(r"\b(?:py\s*::|pybind11|PYBIND11_|THP)")
_MODULE_LIBRARY = "torch/nn/module.h"
_INCLUDE = re.compile(r"^#include <(.+)>", re.MULTILINE)
# These come with the parts left out. Python.h brings math.h, whose overloads decide what abs(x) means.
_STANDARD = ("Python.h", "fstream", "iostream", "random", "thread")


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
    return [*kept, *_STANDARD]


def _bindings(include_dirs: list[Path], inputs: Recorder) -> list[str]:
    """Return the headers behind torch/python.h, whose own code only binds the module library."""
    names = _INCLUDE.findall(_text("torch/python.h", include_dirs, inputs))
    if _MODULE_LIBRARY not in names:
        return ["torch/python.h"]
    return [name for name in names if name != _MODULE_LIBRARY]


def _included_by(name: str, include_dirs: list[Path], inputs: Recorder) -> list[str]:
    """Return what a header includes, if it does nothing else."""
    text = _text(name, include_dirs, inputs)
    if re.search(r"^\s*#\s*define|;\s*$", text, re.MULTILINE):
        return []
    return _INCLUDE.findall(text)


def _text(name: str, include_dirs: list[Path], inputs: Recorder) -> str:
    for folder in include_dirs:
        if inputs.add_file(str(folder / name)):
            return (folder / name).read_text(errors="replace")
    return ""
