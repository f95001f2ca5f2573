"""The names of files that a compile may have looked for.

A compiler lists the headers that it read, but not those that it tested for, passed over or left to the
assembler. Those names are taken from the text that it read.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from felloe.includes import without_comments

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
        tested = re.findall(call, text) if any(test in text for test in tests) else []
        for literal, macro in [*_INCLUDE.findall(text), *tested]:
            for name in [literal] if literal else macros.literals(macro):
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
            bodies = [body for text in self._texts if macro in text for body in definition.findall(text)]
            literals = [_LITERAL.fullmatch(body) for body in bodies]
            self._values[macro] = [literal[1] if literal else None for literal in literals]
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
        mentioning = [text for text in texts if any(test in text for test in newest)]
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
