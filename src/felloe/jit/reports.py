"""Reading what compilers and linkers say about the files that they used and looked for."""

import os
import re
import shlex
from collections.abc import Iterator

_ATTEMPT = "ttempt to open "  # ld writes "attempt" and gold "Attempt".
# What ld, gold, lld and mold put before a file's path, with -t and --verbose.
_BEFORE_PATH = (_ATTEMPT, "opened script file ", ": ")


def prerequisites(rules: str) -> list[str]:
    """Return the files on the right of make rules, as compilers write them."""
    files = []
    for rule in rules.replace("\\\n", " ").split("\n"):
        sides = re.split(r"(?<!\\):(?:[ \t]|$)", rule, maxsplit=1)
        if len(sides) == 2:
            for word in re.findall(r"(?:\\.|[^ \t\\])+", sides[1]):
                files.append(re.sub(r"\\([ \t#:])", r"\1", word).replace("$$", "$"))
    return list(dict.fromkeys(files))


def include_dirs(report: str) -> list[str]:
    """Return the folders that a compiler run with -v searches, or would if they existed."""
    folders = []
    for listed in re.findall(r"search starts here:\n(.*?)End of search list", report, re.DOTALL):
        folders += re.findall(r"^ (.+)", listed, re.MULTILINE)
    # A folder that is the same as another now may be a link, which can be pointed elsewhere.
    folders += re.findall(r'ignoring (?:nonexistent|duplicate) directory "(.+)"', report)
    return list(dict.fromkeys(folders))


def command_words(report: str) -> list[str]:
    """Return the words of the commands that a driver shows with -v or -###, and its own extra files."""
    words = configuration_files(report)
    without_lists = re.sub(r"search starts here:\n.*?End of search list", "", report, flags=re.DOTALL)
    for line in re.findall(r"^ (\S.*)", without_lists, re.MULTILINE):
        try:
            words += shlex.split(line)
        except ValueError:  # With -v, GCC does not quote.
            words += line.split()
    return words


def configuration_files(report: str) -> list[str]:
    """Return the files from which a driver says that it took more flags."""
    return re.findall(r"^(?:Reading specs from|Configuration file:) (.+)", report, re.MULTILINE)


def program_dirs(report: str) -> list[str]:
    """Return the folders where GCC looks for the assembler and the linker before it tries PATH."""
    lists = re.findall(r"^COMPILER_PATH=(.+)", report, re.MULTILINE)
    return [folder.rstrip("/") or "/" for folders in lists for folder in folders.split(":")]


def linked_files(trace: str) -> list[str]:
    """Return the files that a linker read, from its output with -t and --verbose."""
    files = []
    for line in dict.fromkeys(trace.split("\n")):
        # ld's own linker script, which it prints too, is indented.
        if not line.startswith((" ", "\t")) and not line.endswith(" failed"):
            path = next(filter(os.path.isfile, _possible_paths(line)), None)
            if path is not None:
                files.append(path)
    return list(dict.fromkeys(files))


def _possible_paths(line: str) -> Iterator[str]:
    yield line
    for words in _BEFORE_PATH:
        if words in line:
            line = line.partition(words)[2].removesuffix(" succeeded")
            yield line
            break
    # A member is "ARCHIVE(MEMBER)" or "(ARCHIVE)MEMBER", and a library may be "-lNAME (PATH)".
    if line.endswith(")"):
        yield line.rpartition("(")[0]
        yield line.partition(" (")[2].removesuffix(")")
    elif line.startswith("("):
        yield line[1:].rpartition(")")[0]


def failed_attempts(trace: str) -> list[str]:
    """Return the paths that ld or gold tried in vain, from its output with --verbose."""
    failures = [line for line in trace.split("\n") if line.endswith(" failed") and _ATTEMPT in line]
    return [line.partition(_ATTEMPT)[2].removesuffix(" failed") for line in failures]
