"""The absolute paths that a binary has built in, and the variables that may move them."""

import posixpath
import re
from collections.abc import Iterable
from functools import cache

from felloe.binary.strings import string_ranges, strings_containing
from felloe.blob import CHUNK, Blob
from felloe.platforms.graph import Node
from felloe.platforms.spelling import with_wildcards

# Every package has files in these, so that a path to one says nothing about a file below it.
_SHARED_FOLDER = re.compile(
    r"(?:/usr(?:/local)?)?(?:/(?:s?bin|lib\w*(?:/\w+-linux-\w+)?|share|include|etc))?|/(?:opt|tmp|var|home|root)"
)
_STANDARD_PLACES = ("/etc/", "/usr/", "/lib", "/bin/", "/sbin/", "/var/", "/run/", "/proc/", "/sys/", "/dev/")
_VARIABLE = re.compile(rb"(?<![\w$%.-])[A-Z][A-Z0-9_]{3,63}(?=\0)")
_LONGEST_VARIABLE = 66
# What the loader, the C library or Python reads, and what names a place to write to.
_NEVER_MOVED = re.compile(
    r"(?:LD|DYLD|GLIBC|MALLOC|LC|PYTHON)_?[A-Z0-9_]*|PATH|HOME|LANG|LANGUAGE|TMPDIR|TEMP|USER|SHELL|TERM"
    r"|PWD|XDG_\w+_HOME|\w*(?:^|_)(?:DUMP|LOG|OUTPUT|TEMP|TMP)(?:_\w*)?|\w*(?:CACHE|LOGFILE|TMPDIR|WRITABLE)\w*"
)
# The words that end the name of a variable that holds a path.
_FOLDER_WORDS = (
    "DATA",
    "PATH",
    "DIR",
    "DIRS",
    "MODULES",
    "ENGINES",
    "VENDORS",
    "PLUGINS",
    "HOME",
    "ROOT",
    "PREFIX",
    "_LIB",
    "LIBRARY",
)
_FILE_WORDS = ("CONF", "CONFIG", "FILE", "FILES", "INI", "BUNDLE", "DB")
# From this likelihood on, a name shares a word with the path.
SUITS_THE_PATH = 4
_SHORTEST_START = 3
_SAYS_NOTHING = ("usr", "lib", "bin", "opt", "local", "linux", "gnu")
_USUAL_FOLDERS = {"share": "DATA", "etc": "CONF"}


def is_shared_folder(path: str) -> bool:
    """Whether a folder is one of the system's that all packages share, such as /usr/share."""
    return _SHARED_FOLDER.fullmatch(path.rstrip("/")) is not None


def is_system_command(path: str) -> bool:
    """Whether a file lies in one of the system's folders of commands."""
    return posixpath.dirname(path) in ("/bin", "/sbin", "/usr/bin", "/usr/sbin")


def is_in_standard_place(path: str) -> bool:
    """Whether a path lies where the system and its packages keep their files."""
    return path.startswith(_STANDARD_PLACES)


class BuiltInPaths:
    """Tells which binary leads to a path. Each is searched once for each top folder."""

    def __init__(self) -> None:
        self._starting_with = cache(_paths_starting_with)

    def holder_of(self, path: str, nodes: Iterable[Node]) -> Node | None:
        """Return the binary that has the longest part of `path` built in, if any has one."""
        lengths = {node: self.length_in(node.entry.blob, path) for node in nodes}
        return max(lengths, key=lengths.__getitem__) if any(lengths.values()) else None

    def length_in(self, blob: Blob, path: str) -> int:
        """Return the length of the longest path in a file that is `path` or leads to it, or 0."""
        start = "/".join(path.split("/")[:2]) + "/"
        above = [each for each in self._starting_with(blob, start) if f"{path}/".startswith(f"{each}/")]
        return max(map(len, above), default=0)


def _paths_starting_with(blob: Blob, start: str) -> list[str]:
    paths: set[str] = set()
    for text in strings_containing(blob, [start]):
        # A path may stand in a list, or after an option such as -I.
        for found in re.findall(rf"{re.escape(start)}[^:;,'\"]*", with_wildcards(text)):
            literal = found.partition("*")[0].rpartition("/")[0] if "*" in found else found
            paths.update(map(posixpath.normpath, (literal, literal.split(" ")[0])))
    return [path for path in paths if not is_shared_folder(path)]


def variable_names(blob: Blob) -> list[str]:
    """Return the strings of a binary that have the form of an environment variable's name."""
    reader = blob.reader()
    names: dict[bytes, None] = {}
    for part in string_ranges(reader):
        for offset in range(part.start, part.stop, CHUNK):
            start = max(part.start, offset - _LONGEST_VARIABLE)
            data = reader.read(start, min(offset + CHUNK, part.stop) - start)
            names |= dict.fromkeys(_VARIABLE.findall(data, int(start > part.start)))
    return [name for name in map(bytes.decode, names) if may_be_moved(name)]


def may_be_moved(name: str) -> bool:
    """Whether a variable is a library's own, and not one that every program reads."""
    return _NEVER_MOVED.fullmatch(name) is None


def names_a_file(name: str) -> bool:
    """Whether a variable's name says that it is for one file, and not for a folder."""
    return name.endswith(_FILE_WORDS)


def likelihood(name: str, path: str) -> int:
    """Return how well a variable's name suits a path. It is 0 if the name does not suggest any path."""
    words = name.split("_")
    ending = next((word for word in (*_FOLDER_WORDS, *_FILE_WORDS) if name.endswith(word)), None)
    # ENFILE and the like are names of errors.
    if ending is None or len(name) < len(ending) + _SHORTEST_START:
        return 0
    is_file = "." in posixpath.basename(path).rstrip("0123456789.")
    # An additive variable leaves the library's other places in use.
    score = 1 + ((ending in _FILE_WORDS) == is_file) + ("ADD" in words)
    if ending == "DATA" and not re.search(r"/share/|data", path):
        return 1
    parts = re.findall(r"[a-z]{3,}", "/".join(path.lower().split("/")[-3:]))
    for nearness, part in enumerate(parts, SUITS_THE_PATH):
        if part not in _SAYS_NOTHING and _USUAL_FOLDERS.get(part, part.upper().removesuffix("S")) in name:
            score += nearness
    return score
