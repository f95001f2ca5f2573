"""The cold path: plan, compile what has changed, link, and record the whole for the warm path."""

import logging
import os
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from felloe.errors import Error
from felloe.jit import compiling, workspace
from felloe.jit.errors import UnsettledError
from felloe.jit.inputs import Inputs, key_of
from felloe.jit.plan import Plan
from felloe.jit.processes import job_count
from felloe.jit.request import Request
from felloe.jit.steps import Steps
from felloe.jit.store import Record, Store

log = logging.getLogger("felloe.jit")

_ATTEMPTS = 5
_MOST_REASONS = 5
_HEAVY_JOB_BYTES = 2 << 30
_LIGHT_JOB_BYTES = 512 << 20


class Outcome(NamedTuple):
    record: Record
    compiled: list[str]
    linked: bool


def build(request: Request, store: Store, *, unloadable: str | None = None) -> Outcome:
    """`unloadable` names a cached library that must not be offered again."""
    if store.prebuilt and os.path.isdir(store.root) and not os.access(store.root, os.R_OK | os.X_OK):
        raise Error(f"the cache {store.root} is private to its owner", "open it to others with chmod -R a+rX")
    if store.prebuilt:
        raise Error(
            f"{store.root} has no build of {request.source} to use: {'; '.join(_reasons(request, store))}",
            "FELLOE_JIT_PREBUILT forbids compiling; run `felloe jit build` without it, on the same path "
            "and with the options of this call",
        )
    steps = Steps(request, store)
    steps.spoiled.add(unloadable)
    with steps.lock(key_of(request.source, request.settings), request.source):
        # The builder we waited for may have done it.
        if not request.force and (record := store.find_load(request)) and record.output != unloadable:
            return Outcome(record, [], False)
        workspace.remove_abandoned_work(store)
        why = ["the cached library could not be loaded"] if unloadable else _reasons(request, store)
        log.info("building %s: %s", request.source, "; ".join(why))
        for _ in range(_ATTEMPTS):
            try:
                record = _attempt(steps, why)
                return Outcome(record, sorted(set(steps.compiled)), steps.linked)
            except UnsettledError as error:
                problem = f"{error} during the build"
                log.info("%s; starting again", problem)
                request.answers.clear()
    raise Error(
        f"{request.source} was built {_ATTEMPTS} times and never from steady inputs: {problem}",
        "stop whatever keeps writing to it, and try again",
    )


def _attempt(steps: Steps, why: list[str]) -> Record:
    request, store = steps.request, steps.store
    inputs = Inputs()
    inputs.add_fact("felloe", "", request)
    plan = Plan(steps, inputs)
    jobs = job_count(_HEAVY_JOB_BYTES if any(unit.is_heavy for unit in plan.units) else _LIGHT_JOB_BYTES)
    objects = steps.runner.map(
        lambda unit: compiling.compile_unit(unit, plan.data_files, steps), plan.units, jobs
    )
    library = compiling.link(plan, objects, why, steps)
    for step in (*objects, library):
        inputs.merge(step.inputs)
    if change := next(inputs.changes(request), None):
        raise UnsettledError(change)
    notes = library.notes | {
        "source": request.source,
        "settings": request.settings,
        "compiler": plan.linker.version,
        "torch": plan.torch is not None,
        "warnings": plan.main.warnings,
    }
    name = f"{key_of(request.settings)}-{inputs.digest()}"
    record = Record(f"{store.loads_of(request)}/{name}", inputs, library.output, library.state, notes)
    # This record only saves time, and a read-only cache may have held every step.
    with suppress(OSError):
        record.save()
    return record


def _reasons(request: Request, store: Store) -> list[str]:
    """How this call differs from the last with the same arguments, or else from the last of any."""
    if request.force:
        return ["a rebuild was asked for"]
    folder = store.loads_of(request)
    last = next(store.records(folder, key_of(request.settings)), None) or next(store.records(folder), None)
    if last is None:
        return ["the cache has no earlier build of it"]
    was = last.notes["settings"]
    reasons = [
        f"{key} changed from {was.get(key)!r} to {now!r}"
        for key, now in request.settings.items()
        if was.get(key) != now
    ]
    reasons = reasons or list(
        islice(last.inputs.changes(request, forgiving=store.prebuilt), _MOST_REASONS + 1)
    )
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = ["and more"]
    return list(dict.fromkeys(reasons)) or ["the cached library was damaged or removed"]
