"""The folder of a site that holds its files."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from felloe.atomic import is_partial, replacing
from felloe.blob import CHUNK, FileBlob
from felloe.errors import Error
from felloe.index.state import STORE, PublishedFile, name_of
from felloe.index.wheelhouse import sidecar_of
from felloe.text import write_if_changed


def holds(site: Path, entry: PublishedFile) -> bool:
    """Return whether the site has a file at its full size, with its sidecar."""
    path = f"{site}/{entry.path}"
    if entry.sidecar_sha256 and not os.path.isfile(f"{path}.metadata"):
        return False
    if entry.url:
        return True
    try:
        return os.stat(path).st_size == entry.size
    except OSError:
        return False


def put(site: Path, entry: PublishedFile, source: Path, advance: Callable[[int], None]) -> None:
    """Copy a file into the site, or only its metadata if it is kept elsewhere.

    A link would change if the wheel were rebuilt in place.
    """
    target, hasher = site / entry.path, hashlib.sha256()
    if entry.url:
        if entry.sidecar_sha256:
            write_if_changed(site / f"{entry.path}.metadata", sidecar_of(source, name_of(entry.name)))
        advance(entry.size)
        return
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
    """Delete pruned files, and whatever an interrupted run left. A file that felloe did not store stays."""
    wanted: dict[str, set[str]] = {}
    pruned = set()
    for entry in entries:
        if entry.stored:
            wanted.setdefault(entry.sha256[:16], set()).update((entry.name, f"{entry.name}.metadata"))
        else:
            pruned.add((entry.sha256[:16], entry.name))
    store = site / STORE
    if not store.is_dir():
        return
    for digest in os.listdir(store):
        if not re.fullmatch(r"[0-9a-f]{16}", digest) or not os.path.isdir(f"{store}/{digest}"):
            continue
        # A sidecar goes before its file, which is what shows that felloe stored both.
        for name in sorted(set(os.listdir(f"{store}/{digest}")) - wanted.get(digest, set()), reverse=True):
            file = name.removesuffix(".metadata")
            if is_partial(name) or (digest, file) in pruned or _is_stored(store / digest / file):
                (store / digest / name).unlink()
        if digest not in wanted:
            with suppress(OSError):
                (store / digest).rmdir()


def _is_stored(path: Path) -> bool:
    """Return whether a file lies in the folder that its content names."""
    return path.is_file() and FileBlob(path).sha256().hex()[:16] == path.parent.name


def remove_partial_files(folder: Path) -> None:
    """Delete the temporary files that an interrupted run left in a folder."""
    with suppress(FileNotFoundError):
        for name in os.listdir(folder):
            if is_partial(name):
                (folder / name).unlink()
