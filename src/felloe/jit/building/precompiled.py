"""Precompiled headers: when they are built, and how a compile takes one.

Precompiling torch's headers takes about twice as long as compiling a source that includes them. So a build
that finds none does without, and leaves it to a process in the background, for the builds that follow.
"""

import logging
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from felloe.errors import Error
from felloe.jit.build_environment import Facts
from felloe.jit.building.jobs import background_lock_file
from felloe.jit.building.steps import StepResult, Steps
from felloe.jit.building.units import Unit, run_compiler, without_foreign_pch
from felloe.jit.cache import Record, Store
from felloe.jit.cache.workspace import lock_for_child
from felloe.jit.errors import CompileError, InputsChangedError
from felloe.jit.inputs import key_of
from felloe.jit.torch.headers import UMBRELLA
from felloe.text import write_if_changed

log = logging.getLogger("felloe.jit")

# It forks at once, so that the builder has no child to wait for.
_IN_BACKGROUND = """
import os, sys
job = sys.stdin.buffer.read()
if os.fork() == 0:
    sys.path[:0] = sys.argv[1:]
    from felloe.jit.building.precompiled import run_job
    run_job(job)
"""


def headers_for(unit: Unit, steps: Steps) -> tuple[str, ...]:
    """Return the headers to precompile for a unit: the trimmed ones, unless it has proved to need more."""
    if not steps.request.pch:
        return ()
    if unit.trimmed and steps.store.find(steps.folder(untrimmed_key(unit)), steps.facts) is None:
        return unit.trimmed
    return unit.precompiled


def untrimmed_key(unit: Unit) -> str:
    """Return the key of the record which says that a source needs all of the umbrella header."""
    return key_of("untrimmed", unit.source.path)


def key_for(names: tuple[str, ...], unit: Unit, steps: Steps) -> str:
    """Return the key of the precompiled header that this unit would use."""
    # Clang keeps the header's path in the result, so it cannot follow a cache that has moved.
    return key_of("precompiled", names, unit.command, unit.identity, unit.host.is_clang and steps.store.root)


def precompile(names: tuple[str, ...], unit: Unit, steps: Steps) -> Record:
    """Return the record of a precompiled header, and build it first if there is none."""
    subject = f"a precompiled {unit.precompiled[0]}"

    def make(work: str) -> StepResult:
        log.info("precompiling %s, which later builds will share", ", ".join(unit.precompiled))
        output = f"{work}/precompiled.gch"
        header = _header_file(names, steps)
        last = ["-x", "c++-header", header, "-o", output]
        if unit.host.is_clang:
            # It would otherwise refuse the result once a header had been touched.
            last += ["-Xclang", "-fno-pch-timestamp"]
        first = without_foreign_pch(unit, work)
        try:
            compiled = run_compiler(
                f"build {subject}", unit, unit.command, steps, work, first=first, last=last
            )
        except CompileError:
            if not os.path.exists(header):
                raise InputsChangedError(f"{header} was pruned") from None
            raise
        return StepResult(output, compiled.inputs, {"headers": names})

    return steps.result(key_for(names, unit, steps), subject, make)


def precompile_in_background(names: tuple[str, ...], unit: Unit, steps: Steps) -> None:
    """Start a process that precompiles the header and outlives this one, unless some builder is at it."""
    # In a frozen application, sys.executable is not Python.
    key = key_for(names, unit, steps)
    if getattr(sys, "frozen", False) or steps.is_being_made(key):
        return
    job = pickle.dumps((names, unit._replace(translations={}), steps.request))
    # This process may have added folders to its path, felloe's own among them.
    folders = [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path)]
    # Taken here, so that the process counts as a job from before it starts.
    lock = lock_for_child(background_lock_file(steps.store, key))
    if lock is None:
        return
    log.info("precompiling %s in the background, for later builds", ", ".join(unit.precompiled))
    with suppress(OSError):
        subprocess.run(
            [sys.executable, "-I", "-c", _IN_BACKGROUND, *folders],
            input=job,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=[lock],
        )
    os.close(lock)


def run_job(job: bytes) -> None:
    """Precompile a header in the background process. If that fails, later builds do without it."""
    names, unit, request = pickle.loads(job)
    request.timeout = 0
    with suppress(Error, InputsChangedError):
        precompile(names, unit, Steps(Facts(request), Store()))


def flags_to_use(
    names: tuple[str, ...], header: Record | None, unit: Unit, steps: Steps, work: str
) -> list[str]:
    """Return the flags that put `names` before the source: from `header`, or else from their files."""
    words = []
    if names != unit.precompiled:
        # The source's own #include of the umbrella must add nothing to the parts chosen.
        empty = Path(work, "trimmed", UMBRELLA)
        empty.parent.mkdir(parents=True)
        empty.touch()
        words = [f"-I{work}/trimmed"]
    if header is None:
        Path(work, "parts.h").write_bytes(_header_text(names))
        return [*words, "-include", f"{work}/parts.h"]
    precompiled = steps.store.file(header.output)
    if unit.host.is_clang:
        # Clang checks that the header which it was made from is still there.
        _header_file(names, steps)
        return [*words, "-include-pch", precompiled]
    # GCC takes the one that lies beside the header, and reads the header itself if that will not do.
    Path(work, "precompiled.h").write_bytes(_header_text(names))
    os.symlink(precompiled, f"{work}/precompiled.h.gch")
    return [*words, "-Winvalid-pch", "-include", f"{work}/precompiled.h"]


def _header_text(names: tuple[str, ...]) -> bytes:
    return "".join(f"#include <{name}>\n" for name in names).encode()


def _header_file(names: tuple[str, ...], steps: Steps) -> str:
    text = _header_text(names)
    path = Path(steps.store.file(f"precompiled-{key_of(text)}.h"))
    write_if_changed(path, text)
    # No record names this file, so its own date tells `prune` when it was used.
    with suppress(OSError):
        os.utime(path)
    return str(path)
