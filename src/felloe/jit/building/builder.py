"""Building a request: plan, compile what has changed, link, and record the whole for the warm path."""

import logging
import os
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from felloe.errors import Error
from felloe.jit.build_environment import Facts
from felloe.jit.building.jobs import wait_for_a_job
from felloe.jit.building.linking import link_objects
from felloe.jit.building.objects import compiled_objects
from felloe.jit.building.plan import make_plan
from felloe.jit.building.project import pinned_folders, read_project
from felloe.jit.building.steps import Steps
from felloe.jit.cache import Record, Store
from felloe.jit.cache.recording import Recorder
from felloe.jit.cache.workspace import remove_abandoned_work
from felloe.jit.errors import InputsChangedError
from felloe.jit.inputs import key_of
from felloe.jobs import job_limit

log = logging.getLogger("felloe.jit")

_ATTEMPTS = 5
_MOST_REASONS = 5


class Outcome(NamedTuple):
    """The record of a whole call, and what had to be done for it."""

    record: Record
    compiled: list[str]
    linked: bool


def build(facts: Facts, store: Store, *, unloadable: str | None = None) -> Outcome:
    """Build what `facts.request` asks for. `unloadable` names a cached library that must not be offered."""
    request = facts.request
    if store.prebuilt:
        raise _not_prebuilt(facts, store)
    steps = Steps(facts, store)
    if unloadable is not None:
        steps.invalid_outputs.add(unloadable)
    with steps.lock(key_of(request.subject, request.key), request.source):
        # The builder that we waited for may have done it.
        record = None if request.force else store.find_load(facts)
        if record is not None and record.output != unloadable:
            return Outcome(record, [], False)
        remove_abandoned_work(store)
        why = ["the cached library could not be loaded"]
        if not unloadable:
            why = _reasons(facts, store)
        log.info("building %s: %s", request.source, "; ".join(why))
        for _ in range(_ATTEMPTS):
            wait_for_a_job(store, job_limit())
            try:
                record = _attempt(steps, why)
                return Outcome(record, sorted(set(steps.compiled)), steps.linked)
            except InputsChangedError as error:
                problem = f"{error} during the build"
                log.info("%s; starting again", problem)
                facts.forget()
    raise Error(
        f"{request.source} was built {_ATTEMPTS} times and never from steady inputs: {problem}",
        "stop whatever keeps writing to it, and try again",
    )


def _attempt(steps: Steps, why: list[str]) -> Record:
    """Build once, and return the record of the whole call. Raises InputsChangedError to start again."""
    request = steps.request
    inputs = Recorder(steps.facts)
    inputs.add_fact("felloe")
    project = read_project(inputs)
    # These are compared before and after each compile, which holds even where their server's clock is behind.
    steps.watch.suspects.update(project.needs.texts)
    plan = make_plan(project, steps, inputs)
    with compiled_objects(plan.units, steps) as objects:
        library = link_objects(plan.link, objects, why, steps)
    for step in (*objects, library):
        inputs.merge(step.inputs)
    change = next(inputs.changes(steps.facts), None)
    if change is not None:
        raise InputsChangedError(change)
    sdk_folders = []
    if project.sdk is not None:
        sdk_folders = [str(folder) for folder in project.sdk.found.run_time_dirs]
    notes = library.notes | {
        "source": request.source,
        "subject": request.subject,
        "settings": request.settings,
        "folders": request.movable_folders,
        "pinned": pinned_folders(project, objects, inputs),
        "compiler": plan.link.linker.version,
        "torch": project.torch is not None,
        "sdk_folders": sdk_folders,
        "warnings": project.warnings,
    }
    path = f"{steps.store.loads_of(request)}/{request.key}-{inputs.digest()}"
    record = Record(path, inputs, library.output, library.state, notes)
    # This record only saves time, and a read-only cache may have held every step.
    with suppress(OSError):
        record.save()
    return record


def _not_prebuilt(facts: Facts, store: Store) -> Error:
    if os.path.isdir(store.root) and not os.access(store.root, os.R_OK | os.X_OK):
        return Error(
            f"the cache {store.root} is private to its owner", "open it to others with chmod -R a+rX"
        )
    return Error(
        f"{store.root} has no build of {facts.request.source} to use: {'; '.join(_reasons(facts, store))}",
        "FELLOE_JIT_PREBUILT forbids compiling; run `felloe jit build` without it, on the same path "
        "and with the options of this call",
    )


def _reasons(facts: Facts, store: Store) -> list[str]:
    """Say how this call differs from the last with the same arguments, or else from the last of any."""
    request = facts.request
    if request.force:
        return ["a rebuild was asked for"]
    folder = store.loads_of(request)
    last = next(store.candidates(folder, request, request.key), None)
    last = last or next(store.candidates(folder, request), None)
    if last is None:
        return ["the cache has no earlier build of it"]
    record, inputs = last
    record.inputs.share_digests()
    reasons = []
    for key, now in request.settings.items():
        was = record.notes["settings"].get(key)
        if was != now:
            reasons.append(f"{key} changed from {was!r} to {now!r}")
    if not reasons:
        reasons = list(islice(inputs.changes(facts, allow_missing=store.prebuilt), _MOST_REASONS + 1))
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = ["and more"]
    return list(dict.fromkeys(reasons)) or ["its text changed, or the cached library was damaged or removed"]
