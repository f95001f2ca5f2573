"""Finding the line of a build's output that says what went wrong."""

import re
from collections.abc import Sequence

# What a compiler, a linker or CMake itself says. The tools above them only repeat that something failed.
_CAUSE = re.compile(
    r"""
    \S.*?[:)]\ (?:fatal\ |catastrophic\ )?error(?:\ \#\d+(?:-D)?)?\ *:
    | (?:nvcc|ptxas|nvlink|fatbinary)\b.*\b(?:fatal|error)\ *:
    | .*(?:undefined\ reference\ to|cannot\ find\ -l|No\ space\ left\ on\ device)
    | CMake\ Error
    | Killed$
    """,
    re.VERBOSE,
)
_ECHO = re.compile(r"ninja: |make(?:\[\d+\])?: |collect2: |setup\.py: error|error: command ")
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception|Exit|Exceeded)\b(?::|$)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_LONGEST = 400


def first_error(output: Sequence[str]) -> str:
    """Return the first real error in some lines: a compiler's, or the exception, or the last line."""
    lines = [_COLOUR.sub("", line).strip() for line in output]
    lines = [line for line in lines if line]
    # Before ninja says that a step failed, an error may be a test of the compiler that was meant to fail.
    start = next((place for place, line in enumerate(lines) if line.startswith("FAILED: ")), 0)
    for place, line in enumerate(lines[start:], start):
        if _CAUSE.match(line[: 4 * _LONGEST]) and not _ECHO.match(line):
            if line.startswith("CMake Error") and line.endswith(":"):
                line = " ".join(lines[place : place + 3]).partition(" Call Stack")[0]
            return line[:_LONGEST]
    for place, line in reversed(list(enumerate(lines))):
        if _EXCEPTION.match(line):
            if line.endswith(":"):
                line = " ".join(lines[place : place + 2])
            return line[:_LONGEST]
    errors = [line for line in lines if line.lower().startswith("error")]
    return (errors or lines or ["it printed nothing"])[-1][:_LONGEST]


def hint_for(error: str) -> str | None:
    """Return what to do about one of the errors that many projects have."""
    module = re.search(r"ModuleNotFoundError: No module named '(\w+)", error)
    if module is not None:
        return f"the project does not declare it: pass --requires with the package that has {module[1]}"
    if re.search(r"C\+\+\d\d or later compatible compiler", error):
        return "the project asks for an older C++ than this torch needs: build it for an older torch"
    if "Killed" in error:
        return "the machine ran out of memory: set MAX_JOBS lower, or ask for fewer GPUs with --gpu"
    if re.search(r"error: \.\./.*No such file", error):
        return "only the project's folder is copied, unless it is part of a git repository"
    if re.search(r"No such file or directory|cannot find -l", error) and re.search(r"\.h\w*: |-l\w", error):
        return (
            "the compiler for a manylinux tag sees none of this machine's libraries: "
            "pass --plat auto, or set CPATH and LIBRARY_PATH"
        )
    return None
