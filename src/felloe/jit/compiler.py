"""Finding a host compiler, and learning what it is."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from felloe.errors import Error
from felloe.jit import facts, flags, reports
from felloe.jit.errors import CompileError
from felloe.jit.inputs import key_of
from felloe.jit.recorder import Recorder
from felloe.jit.steps import StepResult, Steps

# What GCC, Clang and their linkers take from the environment.
VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH", "COMPILER_PATH"),
    *("GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS", "SOURCE_DATE_EPOCH"),
)
# How a shell, Python or Perl script reads a variable.
_SCRIPT_VARIABLE = re.compile(
    rb"""(?:\$ENV\{["']?|\$\{?|(?:environ\[|environ\.get\(|getenv\()["'])([A-Za-z]\w*)"""
)
# These differ from one shell to the next, and wrappers use them only to find things.
_SAYS_WHERE_AND_WHO = re.compile(r"(OLD)?PWD|PATH|HOME|USER|LOGNAME|HOSTNAME|SHLVL|TMPDIR|TERM|LANG|LC_\w+")
_CHOICES = {"c": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}


class Compiler(NamedTuple):
    """A GCC or Clang. `words` is the command that runs it, with any wrapper."""

    words: list[str]
    is_clang: bool
    version: str
    # Changes with the content of the compiler's programs and with the variables that steer it.
    identity: str
    include_dirs: list[str]
    library_dirs: list[str]
    # A wrapper script passes -march=native or the like.
    is_native: bool


def find_compiler(language: str, steps: Steps, inputs: Recorder) -> Compiler:
    """Return the compiler for "c" or "c++". What decided the choice is added to `inputs`."""
    words = _choose(language, inputs)
    values = [inputs.add_fact("variable", name) for name in VARIABLES]
    key = key_of("compiler", words, language, values)
    # Release 0.1 recorded all that matters of a compiler.
    record = steps.result(
        key, steps.request.source, lambda work: _examine(words, language, steps), lambda old, work: old.inputs
    )
    record.inputs.share_digests()
    inputs.merge(record.inputs)
    identity = key_of(key, record.inputs.digest())
    consulted = _variables_of_wrappers(record.inputs.files, inputs)
    if consulted:
        identity = key_of(identity, consulted)
    return Compiler(words=words, identity=identity, **record.notes)


def _variables_of_wrappers(programs: Iterable[str], inputs: Recorder) -> dict[str, str]:
    """Return a digest of each environment variable that is set and that a wrapper script names."""
    digests = {}
    for script in _scripts(programs):
        for name in sorted({*map(bytes.decode, _SCRIPT_VARIABLE.findall(script))}):
            if not _SAYS_WHERE_AND_WHO.fullmatch(name):
                digest = inputs.add_fact("variable", f"${name}")
                if digest is not None:
                    digests[name] = digest
    return digests


def _choose(language: str, inputs: Recorder) -> list[str]:
    variable, *usual = _CHOICES[language]
    chosen = inputs.add_fact("variable", variable)
    # A path with a space in it is one word.
    words = [chosen] if chosen and os.path.isfile(chosen) else flags.from_variable(variable)
    for name in words[:1] or usual:
        program = inputs.add_fact("program", name)
        if program is not None:
            return [program, *words[1:]]
    problem = f"no {language.upper()} compiler was found: none of {', '.join(usual)} is on PATH"
    if words:
        problem = f"{variable} is {chosen!r}, which is not a program"
    raise Error(
        problem,
        f"install GCC or Clang, or name one in {variable}; "
        "to load only what `felloe jit build` has built, set FELLOE_JIT_PREBUILT=1",
    )


def _examine(words: list[str], language: str, steps: Steps) -> StepResult:
    def ask(*question: str) -> tuple[str, str]:
        return steps.runner.run(f"use {words[0]} as a compiler", [*words, *question], {"LC_ALL": "C"})

    span = steps.watch.begin([words[0]])
    try:
        macros, report = ask("-E", "-dM", "-v", "-x", language, os.devnull)
    except CompileError as error:
        error.hint = "felloe.jit needs a working GCC or Clang; name one in CXX, or in CC for C"
        raise
    if "#define __GNUC__" not in macros and "#define __clang__" not in macros:
        raise Error(f"{words[0]} is neither GCC nor Clang", "name one of those in CXX, or in CC for C")
    # The word that was typed may be a wrapper, or a driver that leaves the work to other programs.
    programs = [*words, *re.findall(r"^COLLECT_GCC=(.+)", report, re.MULTILINE)]
    for quoted, bare in re.findall(r'^ (?:"([^"]+)"|(/.+?)) -(?:E|cc1) ', report, re.MULTILINE):
        programs.append(quoted or bare)
    programs += (ask(f"-print-prog-name={tool}")[0].strip() for tool in ("as", "ld"))
    inputs = Recorder(steps.facts)
    for name in programs:
        path = facts.which(name)
        if path is not None:
            inputs.add_fact("program", name)
            inputs.add_file(path)
    # Clang takes its C++ library from the newest GCC that it finds.
    selected = re.search(r"^Selected GCC installation: (.+)", report, re.MULTILINE)
    if selected:
        inputs.add_search([os.path.dirname(selected[1])], None)
    span.confirm(inputs)
    version = re.search(r"^.*(?:gcc|clang) version \S+", report, re.MULTILINE)
    libraries = re.search(r"^libraries: =?(.*)", ask("-print-search-dirs")[0], re.MULTILINE)
    notes = {
        "is_clang": "#define __clang__" in macros,
        "version": f"{words[0]} ({version[0]})" if version else words[0],
        "include_dirs": reports.include_dirs(report),
        "library_dirs": sorted({*map(os.path.realpath, libraries[1].split(":"))}) if libraries else [],
        "is_native": any(b"=native" in script for script in _scripts(inputs.files)),
    }
    return StepResult(None, inputs, notes)


def _scripts(programs: Iterable[str]) -> Iterator[bytes]:
    """Yield the text of those programs that are scripts."""
    for program in programs:
        with open(program, "rb") as file:
            if file.read(2) == b"#!":
                yield file.read()
