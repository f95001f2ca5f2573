"""Inserting one import at the top of a user's module, and leaving every other byte as it is."""

import ast
import codecs
import re
import warnings

from felloe.errors import Error


def with_call(path: str, source: bytes, call: str) -> bytes:
    """Insert the statement `call` after the docstring and future imports, unless it is there."""
    tree = parse_module(path, source)
    statement = ast.dump(ast.parse(call).body[0])
    statements = list(map(ast.dump, tree.body))
    if statement in statements:
        return source
    count = _count_preamble(tree)
    mark = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    lines = source.removeprefix(mark).splitlines(keepends=True)
    first_newline = re.search(rb"\r\n|\r|\n", source)
    newline = first_newline[0] if first_newline else b"\n"
    at = (tree.body[count - 1].end_lineno or 0) if count else _count_comments(lines)
    before = b"".join(lines[:at])
    if before and not before.endswith((b"\n", b"\r")):
        before += newline
    result = mark + before + call.encode() + newline + b"".join(lines[at:])
    if _statements(result) != [*statements[:count], statement, *statements[count:]]:
        raise Error(
            f"{path} has no safe place for the start-up call, after line {at}",
            "put its docstring and future imports on lines of their own",
        )
    return result


def parse_module(path: str, source: bytes) -> ast.Module:
    """Parse a module that needs a start-up call."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise Error(
            f"{path} needs a start-up call, and this Python cannot parse it: {error}",
            "mend the file, or run felloe on a Python as new as the wheel's",
        ) from error


def _count_preamble(tree: ast.Module) -> int:
    count = 0 if ast.get_docstring(tree) is None else 1
    while count < len(tree.body) and getattr(tree.body[count], "module", None) == "__future__":
        count += 1
    return count


def _count_comments(lines: list[bytes]) -> int:
    """A shebang, a coding line and a licence header stay on top."""
    for number, line in enumerate(lines):
        if not line.lstrip(b" \t\f").startswith(b"#"):
            return number
    return len(lines)


def _statements(source: bytes) -> list[str]:
    try:
        return list(map(ast.dump, parse_module("", source).body))
    except Error:
        return []
