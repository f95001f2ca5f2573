"""Reading a compiler's command line and its lists of inputs."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from felloe.errors import SettingsError

INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-directory=")
_TWO_WORDS = ("-D", "-U", "-I", "-isystem", "-include")
_PORTABLE = re.compile(r"-[DUI].+|-std=c\+\+\d+|-O[0-3]|-g")


def from_variable(name: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(name, ""))
    except ValueError as error:
        raise SettingsError(f"{name} cannot be split into words: {error}", "correct its quotes") from error


def expanded(flags: Iterable[str], depth: int = 0) -> list[str]:
    """The flags, with the words of each response file after the `@file` that names it."""
    words = []
    for flag in flags:
        words.append(flag)
        if flag.startswith("@") and depth < 8:
            try:
                with open(flag[1:], encoding="utf-8", errors="surrogateescape") as file:
                    words += expanded(shlex.split(file.read()), depth + 1)
            except (OSError, ValueError):
                continue  # The compiler will say what is wrong with it.
    return words


def values_of(options: Sequence[str], flags: Sequence[str]) -> list[str]:
    """What follows each of `options`, joined to it or as the next word."""
    values: list[str] = []
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        values += (flag[len(option) :] or following for option in options if flag.startswith(option))
    return [value for value in values if value]


def files_named(flags: Iterable[str]) -> list[str]:
    """Files that flags point at and no list of inputs shows: response files, scripts, plug-ins, profiles."""
    parts = (
        part
        for flag in flags
        if not flag.startswith(("-D", "-Wl,-Map"))
        for part in (flag, *re.split(r"[,=]|^@|^-T", flag))
    )
    return [part for part in dict.fromkeys(parts) if os.path.isfile(part) and not is_shared_library(part)]


def is_shared_library(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            header = file.read(18)
    except OSError:
        return False
    return header.startswith(b"\x7fELF") and header[16:] in (b"\3\0", b"\0\3")


def for_language(flags: Iterable[str], language: str) -> list[str]:
    """One list of flags serves C and C++ sources alike, and Clang refuses the other's -std."""
    return [flag for flag in flags if not flag.startswith("-std=") or ("++" in flag) == (language != "c")]


def without_dependency_options(flags: Sequence[str]) -> list[str]:
    """Flags copied from a Makefile would redirect our list of headers, or drop the system's from it."""
    valued = ("-MF", "-MT", "-MQ")
    return [
        flag
        for previous, flag in zip(["", *flags], flags, strict=False)
        if previous not in valued and not re.fullmatch(r"-M(?:M?D|P|[FTQ].*)|-Wp,-M.*", flag)
    ]


def for_device(flags: Sequence[str], host_flag: str) -> Iterator[str]:
    """Pass on what every compiler understands, and wrap the rest for the host compiler."""
    for previous, flag in zip(["", *flags], flags, strict=False):
        portable = flag in _TWO_WORDS or previous in _TWO_WORDS or _PORTABLE.fullmatch(flag)
        yield flag if portable else host_flag.replace("{flag}", flag)


def without_overridden(flags: Sequence[str]) -> list[str]:
    """Only the last -O and the last -std, since a device compiler may complain of two."""
    kinds = [match[0] if (match := re.match(r"-O(?=\d$)|-std=", flag)) else None for flag in flags]
    return [flag for at, flag in enumerate(flags) if not kinds[at] or kinds[at] not in kinds[at + 1 :]]


def prerequisites(rules: str) -> list[str]:
    """The files on the right of make rules, as compilers write them."""
    files = []
    for rule in rules.replace("\\\n", " ").split("\n"):
        right = re.split(r"(?<!\\):(?:[ \t]|$)", rule, maxsplit=1)[1:]
        for word in re.findall(r"(?:\\.|[^ \t\\])+", right[0] if right else ""):
            files.append(re.sub(r"\\([ \t#:])", r"\1", word).replace("$$", "$"))
    return list(dict.fromkeys(files))


def linked_files(trace: str) -> list[str]:
    """The files in the output of the linker's -t, in the forms that ld, gold, lld and mold print."""
    files = []
    for line in trace.split("\n"):
        line = line.removeprefix("trace: ")
        forms = (
            re.fullmatch(form, line) for form in (r"(.+)", r"(.+)\(.+\)", r"\((.+)\).+", r"-l\S+ \((.+)\)")
        )
        files += [match[1] for match in forms if match and os.path.isfile(match[1])][:1]
    return list(dict.fromkeys(files))
