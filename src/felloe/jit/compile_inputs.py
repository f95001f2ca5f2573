"""The inputs of one compile: what the compiler read, and where another file would have been found."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from felloe.jit import flags, reports
from felloe.jit.header_names import HeaderNames, header_names
from felloe.jit.inputs import observe
from felloe.jit.questions import add_tools, ask
from felloe.jit.recorder import Recorder
from felloe.jit.steps import Steps
from felloe.jit.store import names_in
from felloe.jit.unit import Unit
from felloe.jit.watch import ancestors

_COMPILER_PROGRAMS = ("cc1", "cc1plus", "as")
_PROFILE_OPTIONS = ("-fprofile-use", "-fauto-profile", "-fprofile-instr-use")


class CompilerSetup(NamedTuple):
    """What a unit's flags come to, by the compiler's own account."""

    report: str
    include_dirs: list[str]
    # The flags, followed by the words of the commands that the driver makes of them.
    words: list[str]


def ask_compiler(unit: Unit, words: list[str], steps: Steps, work: str) -> CompilerSetup:
    """Learn how the compiler takes the command `words`."""
    suffix = os.path.splitext(unit.source.path)[1]
    report = ask([*words, *unit.search_flags], suffix, unit.environment, unit.identity, steps, work)
    given = flags.expanded(words[1:])
    include_dirs = reports.include_dirs(report)
    if not include_dirs:
        # A vendor's compiler may have no way to tell.
        include_dirs = [*flags.values_of(flags.INCLUDE_OPTIONS, given), *unit.host.include_dirs]
    return CompilerSetup(report, include_dirs, [*given, *reports.command_words(report)])


def compile_inputs(
    unit: Unit, read: Sequence[str], setup: CompilerSetup, stand_ins: Mapping[str, bytes], steps: Steps
) -> Recorder:
    """Return the inputs of a compile that read these files, and `stand_ins` in the place of some others."""
    inputs = Recorder(steps.facts)
    headers = [path for path in read if not steps.is_ours(path)]
    texts = dict(stand_ins)
    for path in headers:
        if inputs.add_file(path) is not None:
            texts[path] = _content(path)
    system = tuple(os.path.realpath(folder) + "/" for folder in unit.system_dirs)
    project = [path for path in texts if not os.path.abspath(path).startswith(system)]
    project = [path for path in project if not os.path.realpath(path).startswith(system)]
    spelled = header_names(texts, project, flags.values_of(["-D"], setup.words))

    _add_searches(inputs, headers, texts, project, spelled, setup)
    for path in flags.files_named(setup.words):
        if not steps.is_ours(path):
            inputs.add_file(path)
    add_tools(inputs, setup.report, setup.words, _COMPILER_PROGRAMS)

    _add_unknowns(inputs, unit, spelled, setup.words)
    return inputs


def _add_searches(
    inputs: Recorder,
    headers: list[str],
    texts: Iterable[str],
    project: list[str],
    spelled: HeaderNames,
    setup: CompilerSetup,
) -> None:
    """Note which parts of the headers' names each folder holds, wherever the compiler could look."""
    names = spelled.names
    # A macro may have given the name of a header, which then shows only in its path.
    roots = [os.path.join(folder, "") for folder in setup.include_dirs]
    for path in headers:
        for root in roots:
            if path.startswith(root):
                names.setdefault(path.removeprefix(root), set())
        if not os.path.isabs(path):
            names.setdefault(path, set())
    folders = {os.path.dirname(path) or "." for path in texts} | {root[:-1] or "/" for root in roots}
    # The preprocessor looks for a forced include in the working folder first, as the assembler does.
    for name in [*flags.forced_includes(setup.words), *spelled.embedded]:
        names[name].add(".")
        folders.add(".")
    folders |= _folders_outside(names, [*setup.include_dirs, *map(os.path.dirname, project)])
    folders |= _subfolders(folders, names)
    present = inputs.add_search(folders, {part for name in names for part in name.split("/")})
    _add_unlisted(inputs, present, {os.path.basename(name) for name in spelled.embedded})


def _add_unknowns(inputs: Recorder, unit: Unit, spelled: HeaderNames, words: list[str]) -> None:
    for path in sorted(spelled.computed_tests):
        inputs.add_unknown(f"{path} computes the name that it gives to __has_include")
    moves_assembler = any(re.match(r"-Wa,.*-I|-Xassembler", word) for word in unit.command)
    if not unit.data_files and (spelled.computed_embeds or (spelled.embedded and moves_assembler)):
        inputs.add_unknown(f"{unit.source.path} has the assembler read a file that is not in `dependencies`")
    for word in dict.fromkeys(words):
        option, _, value = word.partition("=")
        if word in ("-fmodules", "-fmodules-ts"):
            inputs.add_unknown("the compiler does not list the modules that it imports")
        elif option in _PROFILE_OPTIONS and not os.path.isfile(value):
            inputs.add_unknown(f"{word} names no file, and the compiler does not list the profiles it reads")


def _folders_outside(names: Mapping[str, set[str]], search_path: Iterable[str]) -> set[str]:
    """Return the folders that absolute names, and names with "..", lead to."""
    folders = set()
    bases = {folder or "." for folder in search_path}
    for name, includers in names.items():
        if os.path.isabs(name) or ".." in name.split("/"):
            folders |= {os.path.join(base, os.path.dirname(name)) for base in bases | includers}
    return folders


def _subfolders(folders: Iterable[str], names: Iterable[str]) -> set[str]:
    """Return those of the names' folders that exist. An absent one will show in its parent when it comes."""
    by_first_part: dict[str, list[str]] = {}
    for subfolder in ancestors(names):
        by_first_part.setdefault(subfolder.partition("/")[0], []).append(subfolder)
    found = set()
    for folder in folders:
        for first_part in by_first_part.keys() & names_in(folder):
            paths = (f"{folder}/{subfolder}" for subfolder in by_first_part[first_part])
            found |= {path for path in paths if os.path.isdir(path) or os.path.islink(path)}
    return found


def _add_unlisted(inputs: Recorder, present: Iterable[str], embedded: set[str]) -> None:
    """Add the files that count although the compiler does not list them.

    Under `#pragma once`, it passes over a file with the same content as one that it has read. GCC also
    lists a system header under another of its paths, if that is shorter.
    """
    digests = {digest for _, digest in inputs.files.values()}
    sizes = {_size(path) for path in inputs.files}
    for path in present:
        if path in inputs.files or os.path.isdir(path):
            continue
        if not os.path.exists(path):
            # A link that leads nowhere may come to lead somewhere, with no change to its folder.
            inputs.add_fact("path", path)
        elif os.path.basename(path) in embedded or (_size(path) in sizes and observe(path)[1] in digests):
            inputs.add_file(path)


def _content(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def _size(path: str) -> int | None:
    try:
        return os.path.getsize(path)
    except OSError:
        return None
