"""A draft in the clean room: which of the first run's files it misses, and which variable would find them."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from felloe.bundle.draft import Draft
from felloe.bundle.layout import placed_files
from felloe.bundle.variables import names_in_python_code, path_in_wheel
from felloe.bundle.watching.usage import Use, variables_leading_to
from felloe.cleanroom import CodeToRun, Observation, Room
from felloe.platforms.built_in_paths import BuiltInPaths, likelihood, variable_names

# Each try is one run of the user's code.
MOST_TRIES = 24
_NAMES_AT_ONCE = 2000
_MARK = ".marker"


class Outcome(NamedTuple):
    """A run in the clean room, with the first run's files that it did not get."""

    observation: Observation
    unmet: list[Use]

    @property
    def is_whole(self) -> bool:
        """Whether the code passed, and got all that it had before."""
        return self.observation.has_passed and not self.unmet


class Trial:
    """Runs the code on one draft, which is installed in `room`."""

    def __init__(self, draft: Draft, room: Room, code: CodeToRun, uses: Sequence[Use]) -> None:
        self._draft = draft
        self._room = room
        self._code = code
        self._uses = uses
        self._placed = placed_files(draft.graph, draft.layout)
        self._tries = 0

    def run(self, variables: Mapping[str, str]) -> Outcome:
        """Run the code with more variables, each of which leads to the copy of a path of this machine."""
        observation = self._room.run_apart(self._code, self._in_room(variables))
        used = set()
        for access in observation.watched.accesses:
            if access.state == "shown" and access.path.startswith(str(self._room.folder)):
                used.add(os.path.realpath(access.path))
        # Without a watcher there is only the loader's log.
        used.update(os.path.realpath(request.path) for request in observation.requests if request.path)
        unmet = []
        for use in self._uses:
            copy = self._copy_of(use.path)
            is_empty = use.is_folder and copy is None
            if copy not in used and not is_empty and not self._is_provided(use, observation):
                unmet.append(use)
        return Outcome(observation, unmet)

    def find_variables(self, start: Outcome) -> dict[str, str]:
        """Return the variables that bring the run nearer to the first, each with a path of this machine."""
        found: dict[str, str] = {}
        hopeless: set[str] = set()
        best = start
        while True:
            use = next((each for each in best.unmet if posixpath.dirname(each.path) not in hopeless), None)
            if use is None:
                return found
            self._tries = 0
            for name, value in self._guesses(use, found, best):
                outcome = self.run({**found, name: value})
                if set(outcome.unmet) < set(best.unmet):
                    found[name], best = value, outcome
                    break
            else:
                if not found and not self._asked_for(use, best.observation) and hopeless:
                    # The run has ended before it got this far.
                    return found
                hopeless.add(posixpath.dirname(use.path))

    def _guesses(self, use: Use, found: Mapping[str, str], best: Outcome) -> Iterator[tuple[str, str]]:
        """Yield variables that may lead to a file, with a value for each, the likeliest first."""
        tried = set()
        for name, value in self._all_guesses(use, found, best):
            if (name, value) not in tried and self._copy_of(value) and self._has_try_left():
                tried.add((name, value))
                yield name, value

    def _all_guesses(self, use: Use, found: Mapping[str, str], best: Outcome) -> Iterator[tuple[str, str]]:
        groups = self._candidates(use, found)
        known = {name for group in groups for name in group}
        for name, value in variables_leading_to(use.path).items():
            if name in known:
                yield name, value
        while groups and self._has_try_left():
            names = groups.pop(0)
            markers = {name: f"{self._room.folder}/markers/{name}{_MARK}" for name in names}
            observation = self._room.run_apart(self._code, {**self._in_room(found), **markers})
            opened = _opened_markers(observation, f"{self._room.folder}/markers/")
            for name in filter(opened.__contains__, names):
                for value in _values_for(use, opened[name]):
                    yield name, value
            # A value that is no path may have ended the run early, or sent it another way.
            was_asked = self._asked_for(use, best.observation)
            if len(names) > 1 and was_asked and not self._asked_for(use, observation):
                groups[:0] = names[: len(names) // 2], names[len(names) // 2 :]

    def _candidates(self, use: Use, found: Mapping[str, str]) -> list[list[str]]:
        """Return the names to try, in groups: those that suggest a path, and then the holder's others."""
        graph = self._draft.graph
        nodes = [*graph.copies(), *graph.own()]
        holder = BuiltInPaths().holder_of(use.path, nodes)
        holders_names = variable_names(holder.entry.blob) if holder else []
        names = [*holders_names, *names_in_python_code(graph.plan)]
        for node in nodes:
            if node is not holder:
                names += variable_names(node.entry.blob)
        names = [name for name in dict.fromkeys(names) if name not in found]
        names.sort(key=lambda name: (name not in holders_names, -likelihood(name, use.path)))
        likely = [name for name in names if likelihood(name, use.path)]
        unlikely = [name for name in names if not likelihood(name, use.path)]
        groups = [[name for name in group if name in holders_names] for group in (likely, unlikely)]
        groups += [[name for name in group if name not in holders_names] for group in (likely, unlikely)]
        return [group[:_NAMES_AT_ONCE] for group in groups if group]

    def _has_try_left(self) -> bool:
        self._tries += 1
        return self._tries <= MOST_TRIES

    def _asked_for(self, use: Use, observation: Observation) -> bool:
        """Whether a run looked for a file, or for a folder above it, where this machine has it."""
        for access in observation.watched.accesses:
            if access.state == "host" and f"{use.path}/".startswith(f"{os.path.realpath(access.path)}/"):
                return True
        return False

    def _is_provided(self, use: Use, observation: Observation) -> bool:
        """Whether a library that was not copied came from another wheel."""
        if not use.opened_as or self._copy_of(use.path):
            return False
        name = posixpath.basename(use.opened_as)
        return any(
            request.path and posixpath.basename(request.name) == name for request in observation.requests
        )

    def _copy_of(self, path: str) -> str | None:
        location = self._draft.sources.files.location_of(path) or path
        member = path_in_wheel(path, self._placed) or path_in_wheel(location, self._placed)
        return member and self._room.environment.path_of(self._draft.plan, member)

    def _in_room(self, variables: Mapping[str, str]) -> dict[str, str]:
        values = {}
        for name, value in variables.items():
            values[name] = f"{self._copy_of(value.rstrip('/'))}{'/' * value.endswith('/')}"
        return values


def _opened_markers(observation: Observation, folder: str) -> dict[str, list[str]]:
    """Return the variables whose markers were read, each with what the run had put behind the marker."""
    opened: dict[str, list[str]] = {}
    written = set()
    for access in observation.watched.accesses:
        name, mark, rest = access.path.removeprefix(folder).partition(_MARK)
        if access.path.startswith(folder) and mark:
            opened.setdefault(name, []).append(rest)
            if access.action == "write":
                written.add(name)
    return {name: rests for name, rests in opened.items() if name not in written}


def _values_for(use: Use, rests: Sequence[str]) -> Iterator[str]:
    """Yield what a variable may have to be, if a library puts one of `rests` behind it to reach a file."""
    for rest in rests:
        route = posixpath.normpath(f"/{rest.lstrip('/')}").rstrip("/")
        end = f"{use.path}/".rfind(f"{route}/") if route else -1
        if end > 0:
            yield use.path[:end] if rest.startswith("/") else f"{use.path[:end]}/"
    if any(not rest.strip("/") for rest in rests):
        yield use.path
    folder = use.path if use.is_folder else posixpath.dirname(use.path)
    yield folder
    if any(not rest.strip("/") for rest in rests):
        yield posixpath.dirname(folder)
        yield posixpath.dirname(posixpath.dirname(folder))
