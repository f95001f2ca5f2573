"""Compiling the sources of a plan to objects."""

import logging
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from felloe.jit.building import flags, precompiled
from felloe.jit.building.jobs import count_background_jobs
from felloe.jit.building.steps import StepResult, Steps
from felloe.jit.building.units import (
    Unit,
    ask_compiler,
    compile_inputs,
    plain_name,
    run_compiler,
    without_foreign_pch,
)
from felloe.jit.cache import Record
from felloe.jit.cache.workspace import publish
from felloe.jit.errors import CompileError, InputsChangedError
from felloe.jit.inputs import Inputs, digest_of, key_of, observe
from felloe.jit.sources import encode
from felloe.jit.torch.headers import UMBRELLA
from felloe.jobs import job_count

log = logging.getLogger("felloe.jit")

_REJECTED_PCH = re.compile(r"-Winvalid-pch|PCH file|precompiled header|AST file|\.gch\b")
_HEAVY_JOB_BYTES = 2 << 30
_LIGHT_JOB_BYTES = 512 << 20
# With this many sources a job, a precompiled header pays for itself within one build.
_SOURCES_WORTH_WAITING = 3


@contextmanager
def compiled_objects(units: Sequence[Unit], steps: Steps) -> Iterator[list[Record]]:
    """Yield the record of each unit's object, after compiling those that the cache lacks.

    A header that there was no job for is precompiled after the block, which may therefore link.
    """
    is_heavy = any(unit.is_heavy for unit in units)
    limit = job_count(_HEAVY_JOB_BYTES if is_heavy else _LIGHT_JOB_BYTES)
    jobs = max(1, limit - count_background_jobs(steps.store))
    stale = [unit for unit in units if not unit.precompiled or steps.find(_key(unit)) is None]
    later = _arrange_precompiling(stale, jobs, limit, steps)
    try:
        yield steps.runner.map(lambda unit: _object(unit, steps), units, jobs)
    except CompileError:
        # An edit is sure to follow.
        _start(later, limit, steps)
        raise
    _start(later, limit, steps)


def _arrange_precompiling(units: Sequence[Unit], jobs: int, limit: int, steps: Steps) -> list[Unit]:
    """See to the precompiled headers that `units` lack. Return those for which no job is free yet."""
    users: Counter[str] = Counter()
    first_user: dict[str, Unit] = {}
    for unit in units:
        names = precompiled.headers_for(unit, steps)
        if names:
            key = precompiled.key_for(names, unit, steps)
            users[key] += 1
            first_user.setdefault(key, unit)
    free_jobs = jobs - len(units)
    later = []
    for key, unit in first_user.items():
        if users[key] >= _SOURCES_WORTH_WAITING * jobs:
            precompiled.precompile(precompiled.headers_for(unit, steps), unit, steps)
        elif free_jobs > 0:
            free_jobs -= 1
            _start([unit], limit, steps)
        else:
            later.append(unit)
    return later


def _start(units: Sequence[Unit], limit: int, steps: Steps) -> None:
    for unit in units:
        # One job stays free for the next build, unless there is only one.
        if count_background_jobs(steps.store) >= max(1, limit - 1):
            return
        names = precompiled.headers_for(unit, steps)
        # A forced build would not use what it finds, so it need not leave anything.
        if not steps.request.force and steps.find(precompiled.key_for(names, unit, steps)) is None:
            precompiled.precompile_in_background(names, unit, steps)


def _key(unit: Unit) -> str:
    source = unit.source
    content = source.digest if source.stand_in is None else digest_of(source.stand_in)
    if unit.translations:
        content = key_of(unit.translations, unit.translated_dirs)
    # The precompiled header is not in the key: the headers inside it are among the object's inputs.
    return key_of(
        "object", source.path, content, unit.command, unit.own_flags, unit.identity, unit.data_files
    )


def _object(unit: Unit, steps: Steps) -> Record:
    def migrate(old: Record, work: str) -> Inputs:
        setup = ask_compiler(unit, [*unit.command, *unit.own_flags], steps, work)
        return compile_inputs(unit, list(old.inputs.files), setup, _stand_ins(unit), steps)

    return steps.result(_key(unit), unit.source.path, lambda work: _make(unit, steps, work), migrate)


def _make(unit: Unit, steps: Steps, work: str) -> StepResult:
    """Compile with the precompiled or trimmed headers, and without if those are what fails."""
    names = precompiled.headers_for(unit, steps)
    header = steps.find(precompiled.key_for(names, unit, steps)) if names else None
    is_trimmed = bool(names) and names != unit.precompiled
    if header is None and not is_trimmed:
        return _compile(unit, (), None, steps, work)
    try:
        return _compile(unit, names, header, steps, work)
    except CompileError as error:
        is_rejected = header is not None and _REJECTED_PCH.search(error.output) is not None
        if not (is_rejected or is_trimmed):
            raise
        if not is_rejected:
            log.info("%s did not compile with part of %s; trying all of it", unit.source.path, UMBRELLA)
        elif header is not None and steps.store.is_whole(header):
            _warn_of_rejection(unit, error.output)
    result = _compile(unit, (), None, steps, work)
    if not is_rejected:
        publish(steps.store, steps.folder(precompiled.untrimmed_key(unit)), Inputs(), None, {})
    return result


def _compile(
    unit: Unit, names: tuple[str, ...], header: Record | None, steps: Steps, work: str
) -> StepResult:
    source = unit.source
    log.info("compiling %s", source.path)
    output = f"{work}/{plain_name(source.path)}.o"
    compiled_path, first = _write_stand_ins(unit, work)
    if header is None:
        first += without_foreign_pch(unit, work)
    use = precompiled.flags_to_use(names, header, unit, steps, work) if names else []
    is_the_file_itself = compiled_path == source.path
    known = list(unit.data_files)
    if is_the_file_itself:
        known.append(source.path)
    compiled = run_compiler(
        f"compile {source.path}",
        unit,
        [*unit.command, *unit.own_flags],
        steps,
        work,
        first=first,
        last=[*use, "-c", compiled_path, "-o", output],
        known=known,
        stand_ins=_stand_ins(unit),
    )
    if header is not None:
        if not header.inputs.hold(steps.facts):
            raise InputsChangedError("a precompiled header changed")
        compiled.inputs.merge(header.inputs)
        if "-Winvalid-pch" in compiled.messages:
            _warn_of_rejection(unit, compiled.messages)
    if is_the_file_itself and observe(source.path)[1] != source.digest:
        raise InputsChangedError(f"{source.path} changed")
    steps.compiled.append(source.path)
    return StepResult(output, compiled.inputs, {"include_dirs": compiled.include_dirs})


def _stand_ins(unit: Unit) -> dict[str, bytes]:
    """Return the content that is compiled in the place of files, by those files' paths."""
    if unit.translations:
        return {path: encode(text) for path, text in unit.translations.items()}
    if unit.source.stand_in is not None:
        return {unit.source.path: unit.source.stand_in}
    return {}


def _write_stand_ins(unit: Unit, work: str) -> tuple[str, list[str]]:
    """Return the path to compile, and the flags that lead to any translated headers."""
    source = unit.source
    if unit.translations:
        from felloe.pytorch import mirrored, write_mirror

        mirror = Path(work, "hip")
        write_mirror(unit.translations, mirror)
        folders = [str(mirrored(folder, mirror)) for folder in unit.translated_dirs]
        return str(mirrored(source.path, mirror)), flags.each("-I", folders)
    if source.stand_in is None:
        return source.path, []
    # Alone in its folder, where #include "..." looks first.
    path = Path(work, "source", os.path.basename(source.path))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(source.stand_in)
    return str(path), []


def _warn_of_rejection(unit: Unit, messages: str) -> None:
    reason = next(line for line in messages.splitlines() if _REJECTED_PCH.search(line))
    warnings.warn(f"{unit.source.path} was compiled without its precompiled header: {reason}", stacklevel=1)
