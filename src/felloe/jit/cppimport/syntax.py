"""Telling cppimport's blocks and Mako's syntax apart from C++ that only looks like them."""

import ast
import builtins
import keyword
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

GIVEN_NAMES = (
    *("cfg", "setup_pybind11", "fullname", "filepath", "filedirname", "filebasename"),
    *("ext_name", "ext_path"),
)

_CPP_TOKEN = re.compile(
    r"""(?P<comment>//|/\*)
      | (?P<raw>\b(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]{0,16})\()
      | \b\d[\w.']*
      | '(?:\\.[^'\n]{0,8}|[^'\\\n])'
      | (?P<string>")""",
    re.VERBOSE,
)
_CONTROL = (
    r"^[ \t]*%[ \t]*(?:(?:for|if|elif|else|while|try|except|finally|with)\b.*:"
    r"|end(?:for|if|while|try|with))[ \t]*(?:\#.*)?$"
)
_TAGS = "include|def|block|call|namespace|inherit|page"
_MAKO_START = re.compile(
    rf"""(?P<control>{_CONTROL})
      | (?P<remark>(?<!\\\n)^[ \t]*\#\#.*|<%doc>[\s\S]*?</%doc>)
      | (?P<percent>^[ \t]*%%)
      | (?P<tag><%text>[\s\S]*?</%text>|</?%(?:{_TAGS}|\w+:\w+)(?:\s+\w+\s*=\s*(?:"[^"]*"|'[^']*'))*\s*/?>)
      | (?P<block><%)
      | (?P<expression>\$\{{)""",
    re.VERBOSE | re.MULTILINE,
)
_ENDINGS = {"//": r"(?<!\\)\n", "/*": r"\*/", '"': r'\\[\s\S]|"|\n'}
_CONFIGURES = re.compile(r"\b(?:cfg|setup_pybind11)\b")
_MOST_CLOSINGS = 8

Kind = Literal["code", "quoted", "block", "expression", "control", "tag", "remark", "percent"]


class Piece(NamedTuple):
    """A stretch of a source. `code` is plain C++, and `quoted` is the inside of its comments and strings."""

    kind: Kind
    text: str
    line: int
    # The Mako construct lies in a C++ comment or string, where it could be mere text.
    enclosed: bool = False


def is_marked(text: str) -> bool:
    """Return whether the first line has cppimport's mark."""
    return "cppimport" in text.partition("\n")[0]


def split(text: str) -> list[Piece] | None:
    """Return the pieces of a file that uses blocks or Mako, or None for ordinary C++."""
    if not re.search(r"<%|\$\{|^[ \t]*%", text, re.MULTILINE):
        return None
    pieces = list(_pieces(text))
    marked = is_marked(text)
    if not any(_asks_for_rendering(piece, marked) for piece in pieces):
        return None
    defined = set(GIVEN_NAMES).union(*map(_names_defined, pieces))
    for at, piece in enumerate(pieces):
        if piece.kind == "expression" and piece.enclosed and not _uses_only(piece.text[2:-1], defined):
            pieces[at] = piece._replace(kind="quoted")
    return pieces


def python_of(block: str) -> str:
    """Return the code between `<%` and `%>`, without its margin and with its lines where they were."""
    lines = block[2:-2].removeprefix("!").split("\n")
    if len(lines) > 1 and all(line.lstrip().startswith("//") for line in lines[1:]):
        lines[1:] = [line.lstrip()[2:] for line in lines[1:]]
    margins = (line[: -len(line.lstrip())] for line in lines if line.strip()[:1] not in ("", "#"))
    margin = next(margins, "")
    return "\n".join(line.removeprefix(margin) for line in lines).rstrip()


def parse(code: str) -> ast.Module | None:
    """Return the syntax tree of Python code, or None if it is not valid."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _pieces(text: str) -> Iterator[Piece]:
    position, line = 0, 1
    # What ends the comment or string that we are in.
    ending: re.Pattern[str] | None = None
    construct = _next_construct(text, 0)
    while position < len(text):
        if construct[1] < position:
            construct = _next_construct(text, position)
        kind, start, end = construct
        enclosed = ending is not None
        if start == position:
            if ending and _is_mere_text(kind, text[start:end], in_string='"' in ending.pattern):
                construct = _next_construct(text, start + 1)
                continue
            piece = Piece(kind, text[start:end], line, enclosed)
        else:
            token = (ending or _CPP_TOKEN).search(text, position, start)
            stop = token.end() if token else start
            piece = Piece("quoted" if enclosed else "code", text[position:stop], line)
            if token and not enclosed:
                ending = _ending_of(token)
            elif token and not token[0].startswith("\\"):
                ending = None
        yield piece
        position += len(piece.text)
        line += piece.text.count("\n")


def _is_mere_text(kind: Kind, construct: str, *, in_string: bool) -> bool:
    """Return whether a construct inside a C++ comment or string is only part of that."""
    if kind == "block":
        return in_string and not re.search(r"\bcfg\[|\bsetup_pybind11\(", construct)
    return kind in ("remark", "percent") and not construct.startswith("<%doc")


def _ending_of(token: re.Match[str]) -> re.Pattern[str] | None:
    if token["raw"]:
        return re.compile(re.escape(f'){token["delimiter"]}"'))
    return re.compile(_ENDINGS[token[0]]) if token["comment"] or token["string"] else None


def _next_construct(text: str, position: int) -> tuple[Kind, int, int]:
    while match := _MAKO_START.search(text, position):
        kind: Kind = match.lastgroup  # type: ignore[assignment]
        end: int | None = match.end()
        if kind == "block":
            end = _block_end(text, match.start())
        elif kind == "expression":
            end = _expression_end(text, match.end())
        if end:
            return kind, match.start(), end
        position = match.end()
    return "code", len(text), len(text)


def _block_end(text: str, start: int) -> int | None:
    first_end = None
    # The first "%>" may be inside one of the block's own strings.
    for closing in islice(re.compile("%>").finditer(text, start + 2), _MOST_CLOSINGS):
        if parse(python_of(text[start : closing.end()])):
            return closing.end()
        first_end = first_end or closing.end()
    # A block with a mistake in it is to be reported, not passed to the compiler as a comment.
    broken = text[start + 2 : first_end or start + 200]
    configures = re.search(r"\bcfg\s*\[|\bsetup_pybind11\s*\(", broken)
    if configures and "<%" not in broken and broken[0] in " \t\n!cs":
        return first_end or len(text)
    return None


def _expression_end(text: str, start: int) -> int | None:
    for brace in re.finditer("}", text[start : start + 1000]):
        code = text[start : start + brace.start()]
        if code.strip() and parse(f"({code})"):
            return start + brace.end()
    return None


def _asks_for_rendering(piece: Piece, marked: bool) -> bool:
    if piece.kind == "block":
        return marked or _CONFIGURES.search(piece.text) is not None
    return piece.kind in ("expression", "control", "tag") and not piece.enclosed


def _names_defined(piece: Piece) -> set[str]:
    if piece.kind in ("control", "tag"):
        return {"loop", *(name for name in re.findall(r"\w+", piece.text) if not keyword.iskeyword(name))}
    tree = parse(python_of(piece.text)) if piece.kind == "block" else None
    return _names_bound(tree) if tree else set()


def _names_bound(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
    return names


def _uses_only(expression: str, defined: set[str]) -> bool:
    """Return whether `${expression}` is about the template's own names, unlike the shell's `${HOME}`."""
    tree = parse(f"({expression})")
    assert tree
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - _names_bound(tree)
    return bool(used & defined) and all(name in defined or hasattr(builtins, name) for name in used)
