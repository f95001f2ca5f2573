"""Reading the flags of torch's `load` as its compiler would, which runs in the build folder."""

import os
import re
from collections.abc import Sequence

_FOLDER_OPTIONS = ("-I", "-L", "-B", "-isystem", "-iquote", "-idirafter", "-rpath-link", "--include-path")
_FILE_OPTIONS = ("-include", "-imacros", "-T", "@")
# The word after one of these is no input, even if a file has that name.
_OTHER_OPTIONS = ("-D", "-U", "-l", "-x", "-u", "-z", "-e", "-o", "-soname", "-h", "-rpath", "-MF", "-MT")
# Compiled only when a flag calls for it, since every hit comes this way.
_ORIGIN = r"\$(?:ORIGIN\b|\{ORIGIN\})"


def from_build_directory(flags: Sequence[str], folder: str) -> list[str]:
    """Return the flags with each relative path that exists in `folder`, and each $ORIGIN, spelled out.

    Any other relative path is left to mean what it does in the working folder.
    """
    result = []
    previous = ""
    for flag in flags:
        is_list = flag.startswith("-Wl,")
        words = flag.split(",")[1:] if is_list else [flag]
        placed = []
        for word in words:
            placed.append(_with_origin(_placed(word, previous, folder), folder))
            if word != "-Xlinker":
                previous = word
        if placed == words:
            result.append(flag)
        elif is_list:
            # The folder's name may hold a comma.
            for word in placed:
                result += ["-Xlinker", word]
        else:
            result += placed
    return result


def _placed(word: str, previous: str, folder: str) -> str:
    if previous in _OTHER_OPTIONS:
        return word
    option, path = _split(word)
    if not path or os.path.isabs(path):
        return word
    candidate = os.path.join(folder, path)
    takes_folder = (option or previous).rstrip("=") in (*_FOLDER_OPTIONS, "--library-path", "--sysroot")
    if os.path.isfile(candidate) or (takes_folder and os.path.isdir(candidate)):
        return option + candidate
    return word


def _split(word: str) -> tuple[str, str]:
    """Return the option that a word begins with, and the rest if that could be a path."""
    name, equals, value = word.partition("=")
    if equals and name.startswith("-") and "/" not in name:
        is_input = not name.startswith(("-D", "-rpath", "--rpath", "-soname"))
        return name + equals, value if is_input else ""
    for option in (*_FOLDER_OPTIONS, *_FILE_OPTIONS):
        if word.startswith(option):
            return option, word.removeprefix(option)
    if word.startswith("-"):
        return word, ""
    return "", word


def _with_origin(word: str, folder: str) -> str:
    """Put the build folder before $ORIGIN in a search path, since the library is loaded from the cache."""
    if "ORIGIN" not in word:
        return word
    option, search_path = _split_rpath(word)
    entries = []
    for entry in search_path.split(":"):
        if re.search(_ORIGIN, entry):
            entries.append(re.sub(_ORIGIN, lambda _: folder, entry))
        entries.append(entry)
    return option + ":".join(entries)


def _split_rpath(word: str) -> tuple[str, str]:
    option = re.match(r"--?rpath=|-R|", word)
    assert option is not None
    return option[0], word[option.end() :]
