"""Reading a source as its editor saved it, and a first look at whose headers it includes.

That look only chooses flags. What a source really reads, the compiler reports.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from felloe.errors import Error
from felloe.includes import line_directive, scan_includes
from felloe.jit.inputs import digest_of
from felloe.text import decode_text

_PYTHON = re.compile(r"Python\.h|(?:pybind11|nanobind|torch)/.*")
_MODULE = re.compile(r"\b(?:PYBIND11_MODULE|PyInit_\w+)\s*\(")
TORCH_HEADER_FOLDERS = ("torch/", "ATen/", "c10/")
_TORCH_GPU = ("ATen/cuda/", "c10/cuda/", "ATen/hip/", "c10/hip/")
_TORCH_SHIM = ("torch/csrc/stable/", "torch/csrc/inductor/aoti_torch/")
_SDK_RUNTIME = re.compile(r"(?:cuda|hip/hip)(?:_runtime(?:_api)?)?\.h")
MOST_HEADERS = 300


class SourceFile(NamedTuple):
    """One file to compile."""

    path: str
    # Of the file as it was read. None for a source that was given as text.
    digest: str | None
    text: str
    # What is compiled in the file's place, if the file itself will not do.
    stand_in: bytes | None


def read_source(path: str) -> SourceFile:
    """Read a source. Bytes that are not UTF-8 survive in its text as they are."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}", "check its permissions") from error
    try:
        text = decode_text(data, "surrogateescape")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not valid {error.encoding}", "save it as UTF-8") from error
    # Compilers take the bytes for UTF-8, and cannot read a file that is in UTF-16.
    is_readable = data.endswith(encode(text))
    text = text.replace("\r\n", "\n")
    stand_in = None if is_readable else with_line_directive(path, text)
    return SourceFile(path, digest_of(data), text, stand_in)


def with_line_directive(path: str, text: str) -> bytes:
    """Return the bytes to compile in the place of a file, so that messages name the file."""
    return encode(line_directive(1, path) + text)


def encode(text: str) -> bytes:
    """Return a source's text as the bytes that a compiler is given."""
    return text.encode("utf-8", "surrogateescape")


class Needs(NamedTuple):
    """Whose headers a project includes."""

    python: bool
    pybind11: bool
    torch: bool
    # Those of torch's headers that include the SDK's.
    torch_gpu: bool
    # Those of torch's stable ABI.
    torch_shim: bool
    # The sources and the project's headers without their comments, by their paths.
    texts: dict[str, str]


def needs_of(texts: dict[str, str], include_dirs: Sequence[str]) -> Needs:
    """Return what the sources, and the project's headers that they lead to, include from elsewhere."""
    scan = scan_includes(texts, include_dirs, text_or_nothing, MOST_HEADERS)
    defines_module = any(map(_MODULE.search, scan.texts.values()))
    torch_shim = any(name.startswith(_TORCH_SHIM) for name in scan.outside)
    uses_stable_gpu = torch_shim and any(_SDK_RUNTIME.fullmatch(name) for name in scan.outside)
    return Needs(
        python=defines_module or any(map(_PYTHON.fullmatch, scan.outside)),
        pybind11=any(name.startswith("pybind11/") for name in scan.outside),
        torch=any(name.startswith(TORCH_HEADER_FOLDERS) for name in scan.outside),
        torch_gpu=uses_stable_gpu or any(name.startswith(_TORCH_GPU) for name in scan.outside),
        torch_shim=torch_shim,
        texts=scan.texts,
    )


def text_or_nothing(path: str) -> str:
    """Return a header's text, or none if it cannot be read. The compiler will say why."""
    try:
        return read_source(path).text
    except Error:
        return ""
