"""Reading what compilers and linkers say about the files that they used and looked for."""

import os
import re
import shlex

_ATTEMPT = re.compile(r"(?:^|: )[Aa]ttempt to open (.+) (failed|succeeded)$")
# How ld, gold, lld and mold name a file, an archive's member and a library, with -t and --verbose.
_LINKED_FILE = (
    r"(.+)",
    r"(.+)\(.+\)",
    r"\((.+)\).+",
    r"-l\S+ \((.+)\)",
    r"opened script file (.+)",
    r"\S*lld\S*: (.+)",
)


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
    for line in trace.split("\n"):
        line = line.removeprefix("trace: ")
        matches = [_ATTEMPT.search(line), *(re.fullmatch(form, line) for form in _LINKED_FILE)]
        for match in matches:
            if match and os.path.isfile(match[1]):
                files.append(match[1])
                break
    return list(dict.fromkeys(files))


def failed_attempts(trace: str) -> list[str]:
    """Return the paths that ld or gold tried in vain, from its output with --verbose."""
    attempts = (_ATTEMPT.search(line) for line in trace.split("\n"))
    return [attempt[1] for attempt in attempts if attempt and attempt[2] == "failed"]
