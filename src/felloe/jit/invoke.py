"""Running a compiler once, and collecting the inputs of what it made."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from felloe.jit import flags, reports
from felloe.jit.compile_inputs import ask_compiler, compile_inputs
from felloe.jit.errors import CompileError
from felloe.jit.recorder import Recorder
from felloe.jit.steps import Steps
from felloe.jit.unit import Unit

log = logging.getLogger("felloe.jit")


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
    read = reports.prerequisites(os.fsdecode(rules.read_bytes()) if rules.exists() else output)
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
