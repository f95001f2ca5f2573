"""Asking a compiler how it takes a set of flags, and remembering the answer."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from felloe.jit import flags, reports
from felloe.jit.errors import CompileError, InputsChangedError
from felloe.jit.inputs import key_of
from felloe.jit.recorder import Recorder
from felloe.jit.steps import Steps
from felloe.jit.workspace import publish

# What GCC runs or reads from its own folders, and from one that -B names.
_TOOLS = (
    "specs",
    "cc1",
    "cc1plus",
    "as",
    "collect2",
    "real-ld",
    "ld",
    "ld.bfd",
    "ld.gold",
    "ld.lld",
    "ld.mold",
)
_LINKED = (".o", ".a", ".so")


def ask(
    command: Sequence[str],
    suffix: str,
    environment: Mapping[str, str],
    identity: object,
    steps: Steps,
    work: str,
) -> str:
    """Return the report that `command` writes to its standard error for an empty file with that suffix."""
    key = key_of("report", command, suffix, identity)
    record = steps.find(key)
    if record is not None:
        return str(record.notes["report"])
    empty = f"{work}/empty{suffix}"
    with open(empty, "wb"):
        pass
    given = flags.expanded(command[1:])
    named = [path for path in flags.files_named(given) if not path.endswith(_LINKED) and ".so." not in path]
    span = steps.watch.begin(named)
    try:
        environment = {**environment, "TMPDIR": work, "LC_ALL": "C"}
        _, report = steps.runner.run("ask the compiler", [*command, empty], environment)
    except CompileError as error:
        return error.output
    report = report.replace(empty, os.devnull)
    inputs = Recorder(steps.facts)
    # These are the files that could change the report.
    for path in [*reports.configuration_files(report), *named]:
        inputs.add_file(path)
    inputs.add_search(_program_dirs(report, given), _TOOLS)
    span.confirm(inputs)
    with suppress(OSError, InputsChangedError):
        publish(steps.store, steps.folder(key), inputs, None, {"report": report})
    return report


def add_tools(inputs: Recorder, report: str, given: Sequence[str], names: Sequence[str]) -> None:
    """Add those of the compiler's programs `names` that it takes from its own folders or those of -B."""
    for path in inputs.add_search(_program_dirs(report, given), [*names, "specs"]):
        if os.path.isfile(path):
            inputs.add_file(path)


def _program_dirs(report: str, given: Sequence[str]) -> set[str]:
    return {*reports.program_dirs(report), *flags.values_of(["-B"], given)}
