"""Finding a host compiler, learning what it is, and asking it how it takes a set of flags."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from felloe.errors import Error
from felloe.jit.build_environment import which
from felloe.jit.building import flags
from felloe.jit.building.steps import StepResult, Steps
from felloe.jit.cache.recording import Recorder
from felloe.jit.cache.workspace import publish
from felloe.jit.errors import CompileError, InputsChangedError
from felloe.jit.inputs import key_of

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

# What GCC runs or reads from its own folders, and from one that -B names.
_TOOLS = (
    "specs",
    "cc1",
    "cc1plus",
    "as",
    "collect2",
    "real-ld",
    "ld",
    "ld.bfd",
    "ld.gold",
    "ld.lld",
    "ld.mold",
)
_LINKED = (".o", ".a", ".so")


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
    """Ask a compiler what it is. The result's notes are fields of `Compiler`, and its inputs the programs."""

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
        path = which(name)
        if path is not None:
            inputs.add_fact("program", name)
            inputs.add_file(path)
    # Clang takes its C++ library from the newest GCC that it finds.
    selected = re.search(r"^Selected GCC installation: (.+)", report, re.MULTILINE)
    if selected:
        inputs.add_search([os.path.dirname(selected[1])], None)
    span.confirm(inputs)
    description = words[0]
    version = re.search(r"^.*(?:gcc|clang) version \S+", report, re.MULTILINE)
    if version:
        description += f" ({version[0]})"
    library_dirs: set[str] = set()
    libraries = re.search(r"^libraries: =?(.*)", ask("-print-search-dirs")[0], re.MULTILINE)
    if libraries:
        library_dirs.update(map(os.path.realpath, libraries[1].split(":")))
    notes = {
        "is_clang": "#define __clang__" in macros,
        "version": description,
        "include_dirs": searched_include_dirs(report),
        "library_dirs": sorted(library_dirs),
        "is_native": any(b"=native" in script for script in _scripts(inputs.files)),
    }
    return StepResult(None, inputs, notes)


def _scripts(programs: Iterable[str]) -> Iterator[bytes]:
    """Yield the text of those programs that are scripts."""
    for program in programs:
        with open(program, "rb") as file:
            if file.read(2) == b"#!":
                yield file.read()


def ask_driver(
    command: Sequence[str],
    suffix: str,
    environment: Mapping[str, str],
    identity: object,
    steps: Steps,
    work: str,
) -> str:
    """Return the report that `command` writes to its standard error for an empty file with that suffix."""
    key = key_of("report", command, suffix, identity)
    record = steps.find(key)
    if record is not None:
        return str(record.notes["report"])
    empty = f"{work}/empty{suffix}"
    with open(empty, "wb"):
        pass
    given = flags.expanded(command[1:])
    named = [path for path in flags.files_named(given) if not path.endswith(_LINKED) and ".so." not in path]
    span = steps.watch.begin(named)
    try:
        environment = {**environment, "TMPDIR": work, "LC_ALL": "C"}
        _, report = steps.runner.run("ask the compiler", [*command, empty], environment)
    except CompileError as error:
        return error.output
    report = report.replace(empty, os.devnull)
    inputs = Recorder(steps.facts)
    # These are the files that could change the report.
    for path in [*_configuration_files(report), *named]:
        inputs.add_file(path)
    inputs.add_search(_program_dirs(report, given), _TOOLS)
    span.confirm(inputs)
    with suppress(OSError, InputsChangedError):
        publish(steps.store, steps.folder(key), inputs, None, {"report": report})
    return report


def add_tools(inputs: Recorder, report: str, given: Sequence[str], names: Sequence[str]) -> None:
    """Add those of the compiler's programs `names` that it takes from its own folders or those of -B."""
    for path in inputs.add_search(_program_dirs(report, given), [*names, "specs"]):
        if os.path.isfile(path):
            inputs.add_file(path)


def _program_dirs(report: str, given: Sequence[str]) -> set[str]:
    """Return the folders where GCC looks for the assembler and the linker before it tries PATH."""
    folders = set(flags.values_of(["-B"], given))
    for search_path in re.findall(r"^COMPILER_PATH=(.+)", report, re.MULTILINE):
        folders.update(folder.rstrip("/") or "/" for folder in search_path.split(":"))
    return folders


def searched_include_dirs(report: str) -> list[str]:
    """Return the folders that a compiler run with -v searches, or would if they existed."""
    folders = []
    for listed in re.findall(r"search starts here:\n(.*?)End of search list", report, re.DOTALL):
        folders += re.findall(r"^ (.+)", listed, re.MULTILINE)
    # A folder that is the same as another now may be a link, which can be pointed elsewhere.
    folders += re.findall(r'ignoring (?:nonexistent|duplicate) directory "(.+)"', report)
    return list(dict.fromkeys(folders))


def command_words(report: str) -> list[str]:
    """Return the words of the commands that a driver shows with -v or -###, and its own extra files."""
    words = _configuration_files(report)
    without_lists = re.sub(r"search starts here:\n.*?End of search list", "", report, flags=re.DOTALL)
    for line in re.findall(r"^ (\S.*)", without_lists, re.MULTILINE):
        try:
            words += shlex.split(line)
        except ValueError:  # With -v, GCC does not quote.
            words += line.split()
    return words


def _configuration_files(report: str) -> list[str]:
    """Return the files from which a driver says that it took more flags."""
    return re.findall(r"^(?:Reading specs from|Configuration file:) (.+)", report, re.MULTILINE)
