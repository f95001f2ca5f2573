"""Reading and adjusting a compiler's command line."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from felloe.errors import SettingsError

INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-directory=")
_TWO_WORDS = ("-D", "-U", "-I", "-isystem", "-include")
_PORTABLE = re.compile(r"-[DUI].+|-std=c\+\+\d+|-O[0-3]|-g")
# The next word is for another tool, as in `-Xptxas -O3`.
_PASSES_ON = re.compile(r"-X[a-z_]+|--[a-z]+-options|-mllvm")
# Each of these, or the word after it, is a macro or a file that is written.
_NOT_AN_INPUT = re.compile(r"(-D|-o$|--?Map|--dependency-file|--out-implib|-fopt-info[\w-]*)(.*)", re.DOTALL)
_DEEPEST_RESPONSE_FILE = 8


def from_variable(name: str) -> list[str]:
    """Return the words of an environment variable such as CXXFLAGS."""
    try:
        return shlex.split(os.environ.get(name, ""))
    except ValueError as error:
        raise SettingsError(f"{name} cannot be split into words: {error}", "correct its quotes") from error


def each(option: str, values: Iterable[str]) -> list[str]:
    """Return `option` and a value as two words, for each value."""
    words = []
    for value in values:
        words += [option, value]
    return words


def expanded(flags: Iterable[str], depth: int = 0) -> list[str]:
    """Return the words that the tools get: -Wl, -Wp and -Wa are unwrapped, and each `@file` is read."""
    words = []
    for flag in flags:
        if flag.startswith(("-Wl,", "-Wp,", "-Wa,")):
            words += expanded(flag.split(",")[1:], depth)
        elif flag not in ("-Xlinker", "-Xpreprocessor"):
            words.append(flag)
        if flag.startswith("@") and depth < _DEEPEST_RESPONSE_FILE:
            try:
                with open(flag[1:], encoding="utf-8", errors="surrogateescape") as file:
                    words += expanded(shlex.split(file.read()), depth + 1)
            except (OSError, ValueError):
                continue  # The compiler will say what is wrong with it.
    return words


def values_of(options: Sequence[str], flags: Sequence[str]) -> list[str]:
    """Return what follows each of `options`, joined to it or as the next word."""
    values = []
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        for option in options:
            if flag.startswith(option):
                values.append(flag.removeprefix(option).removeprefix("=") or following)
    return [value for value in values if value]


def forced_includes(flags: Sequence[str]) -> list[str]:
    """Return the headers that the flags put before the source."""
    others = [flag for flag in flags if not flag.startswith(("--include-", "-include-pch"))]
    return values_of(["-include", "--include", "-imacros", "--imacros"], others)


def files_named(flags: Iterable[str]) -> list[str]:
    """Return the files that any flag points at: response files, scripts, plug-ins, profiles and so on."""
    parts: list[str] = []
    skip_next = False
    for flag in flags:
        excluded = _NOT_AN_INPUT.fullmatch(flag)
        if not (skip_next or excluded):
            parts += (flag, *re.split(r"[,=]|^@|^-[TR]", flag))
        skip_next = excluded is not None and not excluded[2] and not flag.startswith("-f")
    return [part for part in dict.fromkeys(parts) if os.path.isfile(part)]


def for_language(flags: Iterable[str], language: str) -> list[str]:
    """Leave out the other language's -std, since one list serves C and C++ and Clang refuses it."""
    is_cxx = language != "c"
    return [flag for flag in flags if not flag.startswith("-std=") or ("++" in flag) == is_cxx]


def without_dependency_options(flags: Sequence[str]) -> list[str]:
    """Leave out the -M flags of a Makefile, which would redirect our list of headers or shorten it."""
    kept = []
    for previous, flag in zip(["", *flags], flags, strict=False):
        is_option = re.fullmatch(r"-M(?:M?D|P|[FTQ].*)|-Wp,-M.*|--write-(?:user-)?dependencies", flag)
        if not is_option and previous not in ("-MF", "-MT", "-MQ"):
            kept.append(flag)
    return kept


def for_device(flags: Sequence[str], host_flag: str) -> Iterator[str]:
    """Pass on what every compiler understands, and wrap the rest for the host compiler."""
    for previous, flag in zip(["", *flags], flags, strict=False):
        portable = flag in _TWO_WORDS or previous in _TWO_WORDS or _PORTABLE.fullmatch(flag)
        yield flag if portable else host_flag.replace("{flag}", flag)


def without_overridden(flags: Sequence[str]) -> list[str]:
    """Keep only the last -O and the last -std, since a device compiler may complain of two."""
    kinds = []
    for previous, flag in zip(["", *flags], flags, strict=False):
        match = re.match(r"-O(?=\d$)|-std=", flag)
        kinds.append(match[0] if match and not _PASSES_ON.fullmatch(previous) else None)
    return [flag for at, flag in enumerate(flags) if not kinds[at] or kinds[at] not in kinds[at + 1 :]]
