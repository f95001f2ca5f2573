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

    @property
    def distance(self) -> tuple[int, bool]:
        """How far the run is from being whole. A library may open a file and still misread it."""
        return len(self.unmet), not self.observation.has_passed

    def has_asked_for(self, use: Use) -> bool:
        """Whether the run looked for a file, or for a folder above it, where this machine has it."""
        for access in self.observation.watched.accesses:
            if access.state == "host" and f"{use.path}/".startswith(f"{os.path.realpath(access.path)}/"):
                return True
        return False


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
        looked_at, opened = set(), set()
        for access in observation.watched.accesses:
            if access.state == "shown" and access.path.startswith(str(self._room.folder)):
                looked_at.add(os.path.realpath(access.path))
                if access.action != "look":
                    opened.add(os.path.realpath(access.path))
        loaded = set()
        for request in observation.requests:
            if request.has_opened or (request.path and not request.by_dlopen):
                loaded.add(os.path.realpath(request.path))
        tried = {os.path.realpath(request.path) for request in observation.requests if request.path}
        listed = {use.path for use in self._uses if use.is_folder and self._copy_of(use.path) in opened}

        def is_met(use: Use) -> bool:
            copy = self._copy_of(use.path)
            if copy is None:
                return use.is_folder or self._is_provided(use, observation)
            # How far a library gets in a folder that it lists depends on the order of the entries.
            if observation.has_passed and posixpath.dirname(use.path) in listed and copy not in tried:
                return True
            if use.opened_as:
                return copy in loaded
            return copy in (looked_at if use.action == "look" else opened)

        return Outcome(observation, [use for use in self._uses if not is_met(use)])

    def depends_on(self, paths: Sequence[str], without: Outcome) -> bool:
        """Whether the code prints something else with some files, which the room shows from then on."""
        if not paths or not self.is_steady(without):
            return False
        self._room.show(paths)
        return self.run({}).observation.watched.output != without.observation.watched.output

    def is_steady(self, outcome: Outcome) -> bool:
        """Whether another run prints the same. Output that varies, as a time does, proves nothing."""
        return self.run({}).observation.watched.output == outcome.observation.watched.output

    def find_variables(self, start: Outcome) -> dict[str, str]:
        """Return the variables that bring the run nearer to the first, each with a path of this machine."""
        found: dict[str, str] = {}
        hopeless: set[str] = set()
        best = start
        while True:
            use = next((each for each in best.unmet if posixpath.dirname(each.path) not in hopeless), None)
            # After a run has failed, what it never asked for may lie beyond the failure.
            if use is None or (hopeless and not best.observation.has_passed and not best.has_asked_for(use)):
                return found
            self._tries = 0
            winner = self._best_guess(use, found, best)
            if winner:
                name, value, best = winner
                found[name] = value
            else:
                hopeless.add(posixpath.dirname(use.path))

    def _best_guess(
        self, use: Use, found: Mapping[str, str], start: Outcome
    ) -> tuple[str, str, Outcome] | None:
        """Try each batch of guesses, and return the one of the first useful batch that leaves least unmet."""
        tried = set()
        for batch in self._guesses(use, found, start):
            winner, best = None, start
            for name, value in batch:
                if (name, value) in tried or not self._copy_of(value.rstrip("/")) or not self._has_try_left():
                    continue
                tried.add((name, value))
                outcome = self.run({**found, name: value})
                # Another library's variable can make that one list the folder, to no effect.
                gained = set(start.unmet) - set(outcome.unmet)
                is_idle = all(each.is_folder for each in gained) and outcome.has_asked_for(use)
                if use in gained and not is_idle and outcome.distance < best.distance:
                    winner, best = (name, value, outcome), outcome
                if best.is_whole:
                    break
            if winner:
                return winner
        return None

    def _guesses(self, use: Use, found: Mapping[str, str], start: Outcome) -> Iterator[list[tuple[str, str]]]:
        """Yield batches of variables that may lead to a file, with a value for each, the likeliest first.

        Each variable of a group is set to a path of its own, and one run shows which of those are read.
        """
        groups = self._candidates(use, found)
        known = {name for group in groups for name in group}
        yield [(name, value) for name, value in variables_leading_to(use.path).items() if name in known]
        folder = f"{self._room.folder}/markers/"
        while groups and self._has_try_left():
            names = groups.pop(0)
            markers = {name: f"{folder}{name}{_MARK}" for name in names}
            marked = Outcome(self._room.run_apart(self._code, {**self._in_room(found), **markers}), [])
            opened = _opened_markers(marked.observation, folder)
            batch = []
            for name in filter(opened.__contains__, names):
                batch += [(name, value) for value in _values_for(use, opened[name])]
            yield batch
            # A value that is no path may have ended the run early, or sent it another way.
            if len(names) > 1 and start.has_asked_for(use) and not marked.has_asked_for(use):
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

    def _is_provided(self, use: Use, observation: Observation) -> bool:
        """Whether a library that was not copied came from another wheel."""
        if not use.opened_as:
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
    folder = use.path if use.is_folder else posixpath.dirname(use.path)
    yield folder
    # With nothing behind it, the marker stood for the file, or for a folder that was found to be absent.
    if any(not rest.strip("/") for rest in rests):
        parent = posixpath.dirname(folder)
        yield from (use.path, parent, posixpath.dirname(parent))
