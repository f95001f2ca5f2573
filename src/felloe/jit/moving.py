"""Telling whether a build can serve a copy of its project in other folders.

It can if the project's folders entered it only as the places of the sources and as include folders.
"""

import os
import re
from collections.abc import Sequence

from felloe.jit import flags
from felloe.jit.includes import MOST_HEADERS
from felloe.jit.inputs import Inputs
from felloe.jit.project import Project
from felloe.jit.store import Record

_USES_OWN_PATH = re.compile(r"__FILE__|__BASE_FILE__|__builtin_FILE|source_location")
_COMPUTED_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)


def folders_to_hide(project: Project) -> list[str]:
    """Return the folders to leave out of `__FILE__`, where torch's macros would embed them in the code."""
    if _may_use_own_path(project):
        return []
    # The flag cannot carry "=".
    return [folder for folder in project.request.movable_folders if "=" not in folder]


def _may_use_own_path(project: Project) -> bool:
    """Return whether the project's own code could ask for a path, and so must get the true one.

    A macro in one folder gives the path of a file in another, so all of the project counts.
    """
    given = flags.expanded([*project.lists["extra_compile_args"], *project.lists["extra_device_args"]])
    texts = project.needs.texts
    if any(map(_USES_OWN_PATH.search, [*given, *texts.values()])):
        return True
    # These bring in headers that have not been looked at.
    if len(texts) >= MOST_HEADERS or flags.forced_includes(given):
        return True
    return any(map(_COMPUTED_INCLUDE.search, texts.values()))


def pinned_folders(project: Project, objects: Sequence[Record], inputs: Inputs) -> list[str]:
    """Return the folders for which another with the same files would not give the same library."""
    movable = project.request.movable_folders
    if not movable:
        return []
    for path in project.translated_files:
        # These paths were resolved by us, so a ".." in them no longer shows.
        if not any(_is_within(path, folder) for folder in movable):
            return movable
    given = [word for key, words in project.lists.items() if key.endswith("_args") for word in words]
    fact_words = [f"{subject} {value}" for (_, subject), value in inputs.facts.items()]
    mentions = "\n".join([*flags.expanded(given), *fact_words, *project.needs.texts.values()])
    searched = {
        os.path.abspath(folder) for record in objects for folder in record.notes.get("include_dirs", ())
    }
    own = {*project.lists["include_dirs"], *(os.path.dirname(source.path) for source in project.sources)}
    others = searched - {os.path.abspath(folder) for folder in own}
    hidden = folders_to_hide(project)
    pinned = []
    for folder in movable:
        is_reached_otherwise = any(_is_within(folder, other) or _is_within(other, folder) for other in others)
        if folder not in hidden or folder in mentions or is_reached_otherwise:
            pinned.append(folder)
    return pinned


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(os.path.join(folder, ""))
