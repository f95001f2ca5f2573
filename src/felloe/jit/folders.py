"""Finding the sources that are marked for cppimport."""

import os

_SUFFIXES = (".c", ".cpp", ".cc", ".cxx", ".cu", ".hip")


def is_marked(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            # Without its zero bytes, UTF-16 reads the same.
            return b"cppimport" in file.readline(4096).replace(b"\0", b"")
    except OSError:
        return True  # Building it will say why it cannot be read.


def marked_sources(folder: str) -> list[str]:
    """In a fixed order, leaving out hidden files and folders."""
    found: list[str] = []
    for parent, folders, names in os.walk(os.path.abspath(folder)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (os.path.join(parent, name) for name in names if name.endswith(_SUFFIXES) and name[0] != ".")
        found += filter(is_marked, paths)
    if found:
        return sorted(found)
    from felloe.errors import Error
    from felloe.jit.errors import MissingFileError

    if not os.path.isdir(folder):
        raise MissingFileError(f"{folder} is not a folder", "check the path")
    raise Error(
        f"no source under {folder} is marked", "put `// cppimport` on the first line of each one to build"
    )
