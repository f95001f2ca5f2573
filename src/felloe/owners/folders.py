"""A folder as the package of files that no package manager knows."""

import os
import posixpath
from collections import deque

from felloe.owners.package import Kind, Package, is_licence

# An SDK's files lie around a folder of one of these names, and not only in it.
_LIBRARY_FOLDERS = ("lib", "lib64", "bin")
_SHARED_PREFIXES = ("/", "/usr", "/usr/local", "/opt")
_NOT_AT_RUN_TIME = {"include", "doc", "docs", "man", "cmake", "pkgconfig", "site-packages", "__pycache__"}
DEEPEST_FOLDER = 4
MOST_FILES = 20_000


def folder_package(folder: str, sdk_root: str | None = None) -> Package:
    """Return the files in and around a folder of libraries, nearest first, up to MOST_FILES."""
    parent = posixpath.dirname(folder)
    root = folder
    if sdk_root:
        root = sdk_root
    elif posixpath.basename(folder) in _LIBRARY_FOLDERS and parent not in _SHARED_PREFIXES:
        root = parent
    files = _files_below(list(dict.fromkeys([folder, root])))
    beside = [path for path in files if posixpath.dirname(path) in (root, folder)]
    return Package(
        kind=Kind.FOLDER,
        name=posixpath.basename(root) or "root",
        root=root,
        files=tuple(files),
        licences={posixpath.basename(path): path for path in beside if is_licence(path)},
    )


def _files_below(tops: list[str]) -> list[str]:
    files: list[str] = []
    seen = set(tops)
    pending = deque((top, 0) for top in tops)
    while pending and len(files) < MOST_FILES:
        folder, depth = pending.popleft()
        try:
            items = sorted(os.scandir(folder), key=lambda item: item.name)
        except OSError:
            continue
        for item in items:
            path = f"{folder}/{item.name}"
            if not os.path.isdir(path):
                files.append(path)
            elif depth < DEEPEST_FOLDER and not (
                item.is_symlink() or path in seen or item.name in _NOT_AT_RUN_TIME
            ):
                pending.append((path, depth + 1))
    return files[:MOST_FILES]
