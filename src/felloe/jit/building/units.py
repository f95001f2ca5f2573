"""One source with its command, and one run of a compiler on it."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from felloe.jit.building import flags
from felloe.jit.building.compiler import (
    Compiler,
    add_tools,
    ask_driver,
    command_words,
    searched_include_dirs,
)
from felloe.jit.building.header_search import HeaderNames, add_header_searches, header_names
from felloe.jit.building.steps import Steps
from felloe.jit.cache.recording import Recorder
from felloe.jit.errors import CompileError
from felloe.jit.sources import SourceFile

log = logging.getLogger("felloe.jit")

_COMPILER_PROGRAMS = ("cc1", "cc1plus", "as")
_PROFILE_OPTIONS = ("-fprofile-use", "-fauto-profile", "-fprofile-instr-use")


class Unit(NamedTuple):
    """One source, and how to compile it."""

    source: SourceFile
    host: Compiler
    # The program and the flags that a precompiled header shares, and then the flags for this source alone.
    command: list[str]
    own_flags: list[str]
    # What shapes the result without showing in the command.
    identity: list[object]
    # The folders of the compiler's, Python's, torch's and the SDK's headers.
    system_dirs: list[str]
    # Files that any source could embed.
    data_files: list[str]
    on_device: bool = False
    is_heavy: bool = False
    environment: Mapping[str, str] = {}
    dependency_flags: tuple[str, ...] = ("-MD", "-MF", "{file}")
    search_flags: tuple[str, ...] = ("-M", "-v")
    # The torch headers that the source begins with, and fewer that will probably do in their place.
    precompiled: tuple[str, ...] = ()
    trimmed: tuple[str, ...] = ()
    # The source and its headers in HIP, by their paths, and the folders that those headers are in.
    translations: Mapping[str, str] = {}
    translated_dirs: tuple[str, ...] = ()


class Compiled(NamedTuple):
    """What one run of a compiler used, and the warnings that it printed."""

    inputs: Recorder
    include_dirs: list[str]
    messages: str


def run_compiler(
    action: str,
    unit: Unit,
    words: list[str],
    steps: Steps,
    work: str,
    *,
    first: Sequence[str],
    last: Sequence[str],
    known: Sequence[str] = (),
    stand_ins: Mapping[str, bytes] | None = None,
) -> Compiled:
    """Run the command `words`, with the words for this one run, `first` and `last`, around its flags.

    `known` are files that it is known to read, and `stand_ins` is what it is given in the place of files.
    """
    flags_start = 1 if unit.on_device else len(unit.host.words)
    rules = Path(work, "headers.d")
    listing = [flag.replace("{file}", str(rules)) for flag in unit.dependency_flags]
    named = [path for path in flags.files_named(flags.expanded(words[1:])) if not steps.is_ours(path)]
    span = steps.watch.begin([*known, *named])
    environment = {**unit.environment, "TMPDIR": work}
    command = [*words[:flags_start], *first, *words[flags_start:], *listing, *last]
    if unit.on_device and os.path.basename(words[0]) == "nvcc":
        _refuse_shell_characters(action, command, work)
    output, messages = steps.runner.run(action, command, environment)
    if messages.strip():
        log.info("%s", messages.rstrip())
    read = prerequisites(os.fsdecode(rules.read_bytes()) if rules.exists() else output)
    if not read:
        raise CompileError(
            f"cannot {action}: {words[0]} did not list the headers it read",
            "remove -M options from the flags, and check that a wrapper passes all its arguments on",
        )
    setup = ask_compiler(unit, words, steps, work)
    inputs = compile_inputs(unit, read, setup, stand_ins or {}, steps)
    for path in known:
        inputs.add_file(path)
    span.confirm(inputs)
    return Compiled(inputs, setup.include_dirs, messages)


def _refuse_shell_characters(action: str, command: Sequence[str], work: str) -> None:
    """Raise an error for a path that nvcc would let a shell turn into another path, or into a command."""
    for word in (work, *command[1:]):
        path = word.removeprefix("-I")
        character = re.search(r'[$`"]', path)
        if character and os.path.exists(path):
            raise CompileError(
                f"cannot {action}: nvcc hands paths to a shell, "
                f"which would misread the {character[0]} in {path}",
                "rename that file or folder, or reach it through a link with a plain name",
            )


def without_foreign_pch(unit: Unit, work: str) -> list[str]:
    """Return the flags that keep GCC from a `.gch` beside the first header, which it would take unchecked."""
    if unit.host.is_clang or unit.on_device:
        return []
    Path(work, "first.h").touch()
    return ["-include", f"{work}/first.h"]


def plain_name(source: str) -> str:
    """Return a name for a cached file, by which a backtrace tells where it came from."""
    return re.sub(r"[^A-Za-z0-9_]", "_", os.path.splitext(os.path.basename(source))[0])[:40]


def prerequisites(rules: str) -> list[str]:
    """Return the files on the right of make rules, as compilers write them."""
    files = []
    for rule in rules.replace("\\\n", " ").split("\n"):
        sides = re.split(r"(?<!\\):(?:[ \t]|$)", rule, maxsplit=1)
        if len(sides) == 2:
            for word in re.findall(r"(?:\\.|[^ \t\\])+", sides[1]):
                files.append(re.sub(r"\\([ \t#:])", r"\1", word).replace("$$", "$"))
    return list(dict.fromkeys(files))


class CompilerSetup(NamedTuple):
    """What a unit's flags come to, by the compiler's own account."""

    report: str
    include_dirs: list[str]
    # The flags, followed by the words of the commands that the driver makes of them.
    words: list[str]


def ask_compiler(unit: Unit, words: list[str], steps: Steps, work: str) -> CompilerSetup:
    """Learn how the compiler takes the command `words`."""
    suffix = os.path.splitext(unit.source.path)[1]
    report = ask_driver([*words, *unit.search_flags], suffix, unit.environment, unit.identity, steps, work)
    given = flags.expanded(words[1:])
    include_dirs = searched_include_dirs(report)
    if not include_dirs:
        # A vendor's compiler may have no way to tell.
        include_dirs = [*flags.values_of(flags.INCLUDE_OPTIONS, given), *unit.host.include_dirs]
    return CompilerSetup(report, include_dirs, [*given, *command_words(report)])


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

    add_header_searches(inputs, headers, texts, project, spelled, setup.include_dirs, setup.words)
    for path in flags.files_named(setup.words):
        if not steps.is_ours(path):
            inputs.add_file(path)
    add_tools(inputs, setup.report, setup.words, _COMPILER_PROGRAMS)

    _add_unknowns(inputs, unit, spelled, setup.words)
    return inputs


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


def _content(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""
