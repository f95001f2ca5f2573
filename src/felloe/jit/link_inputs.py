"""The inputs of a link: what the linker read, and where another library would have been found."""

import os
import re
from collections.abc import Sequence

from felloe.jit import flags, reports
from felloe.jit.compiler import Compiler
from felloe.jit.questions import add_tools, ask
from felloe.jit.recorder import Recorder
from felloe.jit.steps import Steps

_LINKERS = ("ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "real-ld", "collect2")
_FOLDER_OPTIONS = ("-L", "--library-path", "-library-path", "--library-directory")
# Hashing libtorch would take seconds wherever the cache cannot note that it has been done.
_LARGEST_HASHED_LIBRARY = 16 << 20
_LARGEST_SCRIPT = 1 << 20
_ARCHIVE_HEADER = 60


def link_inputs(
    linker: Compiler, given: Sequence[str], read: Sequence[str], tried: Sequence[str], steps: Steps, work: str
) -> tuple[Recorder, dict[str, str]]:
    """Return the inputs of a link with the flags `given`, and its shared libraries' paths by their names.

    `read` and `tried` are the paths that the linker reported.
    """
    report = ask([*linker.words, "-###", *given], ".o", {}, linker.identity, steps, work)
    words = flags.expanded([*given, *reports.command_words(report)])
    inputs = Recorder(steps.facts)
    _add_linker(inputs, words, report)

    folders = {*flags.values_of(_FOLDER_OPTIONS, words), *linker.library_dirs}
    folders |= {os.path.dirname(path) or "." for path in tried}
    names = {os.path.basename(path) for path in tried}
    shared = {}
    for path in dict.fromkeys([*read, *flags.files_named(words)]):
        # However a library was asked for, one of either kind and the same name could take its place.
        stem, suffix = os.path.splitext(os.path.basename(path))
        names |= {f"{stem}.so", f"{stem}.a"} if suffix in (".so", ".a") else {stem + suffix}
        if path.startswith(f"{work}/"):
            path = os.path.realpath(path)
        if steps.is_ours(path):
            continue
        head = _head(path)
        if head.startswith(b"\x7fELF") and head[16:18] in (b"\3\0", b"\0\3") and ".so" in path:
            real = _add_shared_library(inputs, path)
            shared[re.sub(r"(\.so\.\d+)\..*", r"\1", os.path.basename(real))] = real
            continue
        inputs.add_file(path)
        if head.startswith(b"!<thin>\n"):
            for member in _thin_members(path):
                inputs.add_file(member)
        elif not head.startswith((b"\x7fELF", b"!<arch>\n")):
            folders.update(map(os.fsdecode, re.findall(rb'SEARCH_DIR\s*\(\s*"?=?([^")]+)', head)))
    searched = [folder for folder in folders if not steps.is_ours(folder)]
    for path in inputs.add_search(searched, names):
        if not os.path.exists(path):
            # A link that leads nowhere may come to lead somewhere, with no change to its folder.
            inputs.add_fact("path", path)
    return inputs, shared


def _add_linker(inputs: Recorder, words: Sequence[str], report: str) -> None:
    for name in flags.values_of(["-fuse-ld="], words):
        program = inputs.add_fact("program", f"ld.{name}")
        if program is not None:
            inputs.add_file(program)
    add_tools(inputs, report, words, _LINKERS)


def _add_shared_library(inputs: Recorder, path: str) -> str:
    """Add a library, whose name and symbol versions are copied into the result, and return its real path."""
    real = os.path.realpath(path)
    if os.path.getsize(real) <= _LARGEST_HASHED_LIBRARY:
        inputs.add_file(path)
    else:
        inputs.add_fact("library", path)
    # Its content is the same through any link, but another copy may be the one that the result must load.
    if os.path.islink(path):
        inputs.add_fact("path", path)
    return real


def _thin_members(archive: str) -> list[str]:
    """Return the files that a thin archive refers to. gold and lld do not report them."""
    with open(archive, "rb") as file:
        file.seek(len(b"!<thin>\n"))
        # Only the index and the table of names have their data in the archive, and they come first.
        for _ in range(2):
            header = file.read(_ARCHIVE_HEADER)
            size = int(header[48:58] or 0)
            if header.startswith(b"// "):
                names = file.read(size).split(b"/\n")[:-1]
                paths = [os.path.join(os.path.dirname(archive), os.fsdecode(name)) for name in names]
                return [path for path in paths if os.path.exists(path)]
            file.seek(size + size % 2, os.SEEK_CUR)
    return []


def _head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_LARGEST_SCRIPT)
    except OSError:
        return b""
