"""The folder of a site that holds its files."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from felloe.atomic import replacing
from felloe.blob import CHUNK
from felloe.errors import Error
from felloe.index.state import STORE, PublishedFile, name_of
from felloe.index.wheelhouse import sidecar_of
from felloe.text import write_if_changed


def holds(site: Path, entry: PublishedFile) -> bool:
    """Return whether the site has a file at its full size, with its sidecar."""
    path = f"{site}/{entry.path}"
    if entry.sidecar_sha256 and not os.path.isfile(f"{path}.metadata"):
        return False
    try:
        return os.stat(path).st_size == entry.size
    except OSError:
        return False


def put(site: Path, entry: PublishedFile, source: Path, advance: Callable[[int], None]) -> None:
    """Copy a file into the site. A link would change if the wheel were rebuilt in place."""
    target, hasher = site / entry.path, hashlib.sha256()
    with source.open("rb") as original, replacing(target) as copy:
        for chunk in iter(lambda: original.read(CHUNK), b""):
            hasher.update(chunk)
            copy.write(chunk)
            advance(len(chunk))
        if hasher.hexdigest() != entry.sha256:
            raise Error(f"{source} changed while it was being published", "run again once it is complete")
    if entry.sidecar_sha256:
        write_if_changed(site / f"{entry.path}.metadata", sidecar_of(target, name_of(entry.name)))


def sweep(site: Path, entries: Iterable[PublishedFile]) -> None:
    """Delete pruned files, and whatever an interrupted run left."""
    wanted: dict[str, set[str]] = {}
    for entry in entries:
        wanted.setdefault(entry.sha256[:16], set()).update((entry.name, f"{entry.name}.metadata"))
    store = f"{site}/{STORE}"
    if not os.path.isdir(store):
        return
    for folder in os.listdir(store):
        if not re.fullmatch(r"[0-9a-f]{16}", folder):
            continue
        for name in os.listdir(f"{store}/{folder}"):
            if name not in wanted.get(folder, ()):
                os.unlink(f"{store}/{folder}/{name}")
        if folder not in wanted:
            os.rmdir(f"{store}/{folder}")


def remove_partial_files(folder: Path) -> None:
    """Delete the temporary files that an interrupted run left in a folder."""
    with suppress(FileNotFoundError):
        for name in os.listdir(folder):
            if name.startswith(".") and name.endswith(".partial"):
                (folder / name).unlink()
