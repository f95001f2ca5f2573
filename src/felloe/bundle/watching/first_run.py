"""Running the wheel as it was built, with this machine's files in sight."""

import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from felloe.bundle.draft import Draft
from felloe.bundle.watching.company import Company
from felloe.bundle.watching.reporting import describe_failure
from felloe.bundle.watching.usage import Ownership, Usage
from felloe.cleanroom import CodeToRun, HostView, Observation, Room, open_room
from felloe.environment import Interpreter
from felloe.errors import Error
from felloe.platforms import OnDisk, Reason
from felloe.wheel import Plan


class FirstRun(NamedTuple):
    """What the wheel did before bundling, and whose the files were that it used."""

    observation: Observation
    ownership: Ownership
    usage: Usage


def run_as_built(
    plan: Plan,
    draft: Draft,
    code: CodeToRun,
    interpreter: Interpreter,
    view: HostView,
    company: Company,
    read_wheel: Callable[[Path], Plan],
) -> FirstRun:
    """Run the code on `plan`, with the libraries that `draft` took. Raises Error if it fails."""
    # The loader cannot read a wheel, so an SDK that is given as wheels is installed too.
    sdk_wheels = {}
    for path in (*map(Path, draft.options.add_path), *(sdk.root for sdk in draft.sources.sdks.flagged)):
        if path.is_file():
            sdk_wheels[os.path.realpath(path)] = read_wheel(path)
    plans = [*sdk_wheels.values(), *company.plans, plan]
    # Only the run can show that a library from the interpreter's prefix reads the data there.
    narrow_view = replace(
        view, shown=tuple(path for path in view.shown if path not in view.interpreters_data)
    )
    with open_room(interpreter, narrow_view, plans, company.borrowed) as room:
        in_sdk_wheels = _sources_by_installed_path(sdk_wheels, room)
        installed_at = {source: installed for installed, source in in_sdk_wheels.items()}
        libraries = [installed_at.get(path, path) for path in _found_through_flags(draft)]
        libraries += _provided_libraries(draft, room)
        observation = room.run_as_user(code, list(dict.fromkeys(map(posixpath.dirname, libraries))))
        if not observation.has_passed:
            message = describe_failure("the code fails on the wheel as it was built", observation, code)
            raise Error(message, "make it pass here first; --python and --with give it packages to import")
        ownership = Ownership(draft, code.statements, in_sdk_wheels)
        usage = ownership.sort(observation, str(room.folder))
        full_view = room.view.with_paths(view.interpreters_data)
        usage.machines = [path for path in dict.fromkeys(usage.machines) if not full_view.shows(path)]
    return FirstRun(observation, ownership, usage)


def _sources_by_installed_path(wheels: dict[str, Plan], room: Room) -> dict[str, str]:
    sources = {}
    for root, wheel in wheels.items():
        for member in wheel.entries:
            installed, source = room.environment.path_of(wheel, member), f"{root}/{member}"
            sources[installed] = source
            sources.setdefault(posixpath.dirname(installed), posixpath.dirname(source))
    sources.pop(str(room.environment.packages), None)
    return sources


def _found_through_flags(draft: Draft) -> Iterator[str]:
    """Yield the paths of the libraries that felloe found, and that the loader would not find."""
    graph, search = draft.graph, draft.sources.search
    for edge in graph.all_edges():
        if not isinstance(edge.target, OnDisk) or (
            edge.reason is Reason.OPENED and edge.target in graph.routes
        ):
            continue
        path = graph.loaded[edge.target].path
        is_in_a_wheel = not os.path.exists(path)
        is_on_own_path = search.on_search_path(edge.name, graph.loaded[edge.needer]) is not None
        if is_in_a_wheel or not (is_on_own_path or search.is_system_folder(path)):
            yield path
    for node in graph.included.values():
        if isinstance(node, OnDisk) and not search.is_system_folder(graph.loaded[node].path):
            yield graph.loaded[node].path


def _provided_libraries(draft: Draft, room: Room) -> Iterator[str]:
    """Yield the installed paths of the providers' libraries, to which no search path leads yet."""
    for node in draft.graph.provided():
        path = room.environment.path_of(node.plan, node.path)
        if os.path.exists(path):
            yield path
