"""Where a compile may have looked for files, so that a new file in one of those places is noticed.

A compiler lists the headers that it read, but not those that it tested for, passed over or left to the
assembler. Those names are taken from the text that it read.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from felloe.includes import without_comments
from felloe.jit.building import flags
from felloe.jit.cache import names_in
from felloe.jit.cache.recording import Recorder, ancestors
from felloe.jit.inputs import observe

# A name in quotes or angle brackets, or else a macro.
_OPERAND = rb'(?:[<"]([^>"\n]+)|(\w+))'
_INCLUDE = re.compile(rb"#[ \t]*(?:include(?:_next)?|import|embed)[ \t]*" + _OPERAND)
_DEFINE = re.compile(rb"#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?((?:.*\\\r?\n)*.*)")
_LITERAL = re.compile(rb'\s*[<"]([^>"\n]+)[>"]\s*(?:/[/*].*)?')
_TESTS = (b"__has_include", b"__has_include_next", b"__has_embed")
_EMBEDS = re.compile(rb'\.incbin\b(?:\s*\\"([^"\\]+)\\")?|"[^"\n]*\.include\s+\\"')


class HeaderNames(NamedTuple):
    """What the texts of one compile spell."""

    # Each name, and the folders of the files that spell it.
    names: dict[str, set[str]]
    # The names after `.incbin`.
    embedded: set[str]
    # The project's files in which the name after `__has_include`, or one for the assembler, is computed.
    computed_tests: set[str]
    computed_embeds: set[str]


def header_names(texts: Mapping[str, bytes], project: Iterable[str], defines: Iterable[str]) -> HeaderNames:
    """Collect the names in `texts`, which maps paths to content.

    `project` holds those paths that are not the system's, and `defines` holds the values of -D.
    """
    found = HeaderNames(defaultdict(set), set(), set(), set())
    texts = dict(texts)
    own = set(project)
    for path in own:
        if re.search(rb"__has_|\.inc", texts[path]):
            texts[path] = os.fsencode(without_comments(os.fsdecode(texts[path])))
        for name in _EMBEDS.findall(texts[path]):
            if name:
                found.embedded.add(os.fsdecode(name))
            else:
                found.computed_embeds.add(path)
    command_line = os.fsencode("".join(f"#define {define.replace('=', ' ', 1)}\n" for define in defines))
    macros = _Macros([*texts.values(), command_line])
    tests, parameters = _test_macros(texts.values())
    call = rb"\b(?:" + b"|".join(tests) + rb")[\s\\]*\([\s\\]*" + _OPERAND
    for path, text in texts.items():
        tested = []
        if _mentions(text, tests):
            tested = re.findall(call, text)
        for literal, macro in [*_INCLUDE.findall(text), *tested]:
            spelled = [literal] if literal else macros.literals(macro)
            for name in spelled:
                found.names[os.fsdecode(name)].add(os.path.dirname(path) or ".")
        arguments = {macro for _, macro in tested if macro} - parameters
        if path in own and any(map(macros.is_computed, arguments)):
            found.computed_tests.add(path)
    return found


class _Macros:
    """Every definition of a macro in some texts, whether or not it took effect."""

    def __init__(self, texts: list[bytes]) -> None:
        self._texts = texts
        self._values: dict[bytes, list[bytes | None]] = {}

    def literals(self, macro: bytes) -> list[bytes]:
        return [value for value in self._look_up(macro) if value is not None]

    def is_computed(self, macro: bytes) -> bool:
        return None in self._look_up(macro)

    def _look_up(self, macro: bytes) -> list[bytes | None]:
        """Return the file name that each definition gives, or None for one that is anything else."""
        if macro not in self._values:
            definition = re.compile(rb"define[ \t]+" + macro + rb"\b(.*)")
            bodies = []
            for text in self._texts:
                if macro in text:
                    bodies += definition.findall(text)
            self._values[macro] = []
            for body in bodies:
                literal = _LITERAL.fullmatch(body)
                self._values[macro].append(literal[1] if literal else None)
        return self._values[macro]


def _test_macros(texts: Iterable[bytes]) -> tuple[set[bytes], set[bytes]]:
    """Return `__has_include` with its wrappers, such as `FMT_HAS_INCLUDE(x)`, and their parameters."""
    texts = list(texts)
    tests: set[bytes] = set()
    parameters: set[bytes] = set()
    newest = set(_TESTS)
    while newest:
        tests |= newest
        passes_on = rb"\b(?:" + b"|".join(newest) + rb")\s*(?:\(\s*(\w+)|$)"
        mentioning = [text for text in texts if _mentions(text, newest)]
        newest = set()
        for text in mentioning:
            for name, listed, body in _DEFINE.findall(text):
                call = re.search(passes_on, body)
                own_parameters = re.findall(rb"\w+", listed)
                if call and (call[1] is None or call[1] in own_parameters) and name not in tests:
                    newest.add(name)
                if name in newest or name in tests:
                    parameters.update(own_parameters)
    return tests, parameters


def _mentions(text: bytes, names: Iterable[bytes]) -> bool:
    return any(name in text for name in names)


def add_header_searches(
    inputs: Recorder,
    headers: list[str],
    texts: Iterable[str],
    project: list[str],
    spelled: HeaderNames,
    include_dirs: list[str],
    words: list[str],
) -> None:
    """Note which parts of the headers' names each folder holds, wherever the compiler could look.

    `headers` are the files that it listed, `texts` the paths of all that it read, and `project` those of
    them that are not the system's. `include_dirs` and `words` are its search path and its full command.
    """
    names = spelled.names
    # A macro may have given the name of a header, which then shows only in its path.
    roots = [os.path.join(folder, "") for folder in include_dirs]
    for path in headers:
        for root in roots:
            if path.startswith(root):
                names.setdefault(path.removeprefix(root), set())
        if not os.path.isabs(path):
            names.setdefault(path, set())
    folders = {os.path.dirname(path) or "." for path in texts}
    folders |= {root[:-1] or "/" for root in roots}
    # The preprocessor looks for a forced include in the working folder first, as the assembler does.
    for name in [*flags.forced_includes(words), *spelled.embedded]:
        names[name].add(".")
        folders.add(".")
    folders |= _folders_outside(names, [*include_dirs, *map(os.path.dirname, project)])
    folders |= _subfolders(folders, names)
    parts: set[str] = set()
    for name in names:
        parts.update(name.split("/"))
    present = inputs.add_search(folders, parts)
    _add_unlisted(inputs, present, {os.path.basename(name) for name in spelled.embedded})


def _folders_outside(names: Mapping[str, set[str]], search_path: Iterable[str]) -> set[str]:
    """Return the folders that absolute names, and names with "..", lead to."""
    folders = set()
    bases = {folder or "." for folder in search_path}
    for name, includers in names.items():
        if os.path.isabs(name) or ".." in name.split("/"):
            folders |= {os.path.join(base, os.path.dirname(name)) for base in bases | includers}
    return folders


def _subfolders(folders: Iterable[str], names: Iterable[str]) -> set[str]:
    """Return those of the names' folders that exist. An absent one will show in its parent when it comes."""
    by_first_part: dict[str, list[str]] = {}
    for subfolder in ancestors(names):
        by_first_part.setdefault(subfolder.partition("/")[0], []).append(subfolder)
    found = set()
    for folder in folders:
        for first_part in by_first_part.keys() & names_in(folder):
            paths = (f"{folder}/{subfolder}" for subfolder in by_first_part[first_part])
            found |= {path for path in paths if os.path.isdir(path) or os.path.islink(path)}
    return found


def _add_unlisted(inputs: Recorder, present: Iterable[str], embedded: set[str]) -> None:
    """Add the files that count although the compiler does not list them.

    Under `#pragma once`, it passes over a file with the same content as one that it has read. GCC also
    lists a system header under another of its paths, if that is shorter.
    """
    digests = {digest for _, digest in inputs.files.values()}
    sizes = {_size(path) for path in inputs.files}
    for path in present:
        if path in inputs.files or os.path.isdir(path):
            continue
        if not os.path.exists(path):
            # A link that leads nowhere may come to lead somewhere, with no change to its folder.
            inputs.add_fact("path", path)
        elif os.path.basename(path) in embedded or (_size(path) in sizes and observe(path)[1] in digests):
            inputs.add_file(path)


def _size(path: str) -> int | None:
    try:
        return os.path.getsize(path)
    except OSError:
        return None
