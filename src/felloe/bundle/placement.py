"""Copying a closure's libraries, and the data that must lie beside them, into a plan."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from felloe.bundle.closure import Closure
from felloe.errors import Error
from felloe.globs import Patterns, matches
from felloe.platforms.linux.search import Loaded
from felloe.sdk.libraries import unhashed
from felloe.verify.companions import data_beside, split_pattern
from felloe.wheel import Entry, Plan


class DataFile(NamedTuple):
    # The key of the library that reads it, and its path from that library's folder.
    reader: str
    path: str
    key: str


@dataclass(slots=True)
class Placement:
    plan: Plan
    # From the key of each file of the closure that is in the wheel to its path there.
    paths: dict[str, str] = field(default_factory=dict)
    # From the path of each file that was copied in to the key that it came from.
    sources: dict[str, str] = field(default_factory=dict)
    # From the key of each data file to that of the library that reads it.
    readers: dict[str, str] = field(default_factory=dict)


def library_folder(plan: Plan, suffix: str) -> str:
    folder = posixpath.normpath(plan.name.distribution + suffix)
    if folder.startswith("../") or folder == ".." or ":" in folder or "\\" in folder:
        raise Error(f"-L {suffix} does not give a folder inside the wheel", "write it like .libs or /lib")
    return folder


def place(
    plan: Plan, closure: Closure, names: dict[str, str], folder: str, excluded: Patterns, *, need_data: bool
) -> Placement:
    data = list(_data_files(closure, excluded, need_data))
    # Data that lies above a library's folder must still land inside this wheel's own.
    climb = max((file.path.split("/").count("..") for file in data if file.reader in names), default=0)
    folder += "/lib" * climb
    placement = Placement(plan, {key: closure.label(key) for key in closure.files if closure.is_own(key)})
    added: dict[str, Entry] = {}
    for key, name in names.items():
        path = placement.paths[key] = f"{folder}/{name}"
        placement.sources[path] = key
        added[path] = closure.finder.sources.entry(key)._replace(reason=closure.reasons[key])
    for file in data:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(placement.paths[file.reader]), file.path))
        if path.startswith("../"):
            raise Error(
                f"{closure.label(file.reader)} reads {file.path}, which is outside the wheel",
                "move the library deeper",
            )
        placement.sources[path] = file.key
        if file.reader in names:
            placement.readers[file.key] = file.reader
        added[path] = closure.finder.sources.entry(file.key)._replace(
            reason=f"data for {closure.label(file.reader)}"
        )
    placement.plan = plan.adding(added)
    return placement


def _data_files(closure: Closure, excluded: Patterns, need_data: bool) -> Iterator[DataFile]:
    for key, loaded in closure.files.items():
        if closure.is_provided(key) or loaded.binary.is_alias:
            continue
        for companion in closure.catalog.companions(loaded.path, loaded.binary.soname):
            # A library that came with the wheel gets only required data, from the SDK's copy of it.
            is_own = closure.is_own(key)
            for pattern in companion.data + (() if is_own else companion.optional_data):
                if (is_own and data_beside(closure.site, key, pattern)) or excluded.match(pattern):
                    continue
                original = _sdk_copy(closure, loaded, companion.library) if is_own else loaded
                folders = (
                    dict.fromkeys(map(posixpath.dirname, (original.key, original.path))) if original else ()
                )
                found = next(filter(None, (_matching(closure, folder, pattern) for folder in folders)), [])
                if not found and pattern in companion.data and need_data and not is_own:
                    raise Error(
                        f"{closure.label(key)} reads {pattern} at run time, and none is beside {key}",
                        "install the SDK's data package, or pass --ignore data-missing",
                    )
                yield from (DataFile(key, path, source) for path, source in found if not excluded.match(path))


def _sdk_copy(closure: Closure, loaded: Loaded, pattern: str) -> Loaded | None:
    """The wheel's copy may carry a hash, and the full version of the file that it was made from."""
    name = unhashed(loaded.binary.soname or loaded.path)
    same_major = (
        found
        for group in closure.finder.matching(pattern, loaded)
        for found in group
        if f"{name}.".startswith(f"{found.binary.soname}.")
    )
    return closure.finder.find(name, loaded) or next(same_major, None)


def _matching(closure: Closure, folder: str, pattern: str) -> list[tuple[str, str]]:
    literal, rest = split_pattern(pattern)
    sources = closure.finder.sources
    start = posixpath.join(folder, literal)
    # Without a wildcard folder there is no need to go down, which in a system folder would be far.
    files = (
        sources.walk(start)
        if "/" in rest or "**" in rest
        else (
            (n, sources.identity(f"{start}/{n}"))
            for n in sources.names_in(posixpath.normpath(start))
            if matches(n, rest)
        )
    )
    return [
        (posixpath.join(literal, path), key)
        for path, key in files
        if key and matches(f"x/{path}", f"x/{rest}")
    ]
