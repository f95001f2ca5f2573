"""Rendering a source that generates code with Mako. Its C++ goes round Mako, untouched."""

import os
import re
from typing import Any

from felloe.errors import Error
from felloe.includes import line_directive
from felloe.jit.scan import Piece, python_of

# Stands at the start of a line of C++, and holds that line's number in the source.
_MARK = re.compile("\0(\\d+)\0")


def render(pieces: list[Piece], source: str, scope: dict[str, Any]) -> str:
    """Return the C++ that the pieces generate, with `#line` directives that lead back to the source."""
    try:
        from mako.lookup import TemplateLookup
        from mako.template import Template
    except ImportError:
        raise Error(
            f"{source} is a Mako template, and Mako is not installed", "install felloe[jit]"
        ) from None

    parts: list[str] = []
    verbatim: list[str] = []
    at_line_start = True
    for piece in pieces:
        if piece.kind in ("code", "quoted", "percent"):
            verbatim.append(_marked(piece, at_line_start))
            parts.append(f"${{_verbatim({len(verbatim) - 1})}}")
        elif piece.kind == "control":
            parts.append(f"\\\n{piece.text}\n")
        elif piece.kind == "block":
            opening = "<%!" if piece.text.startswith("<%!") else "<%"
            parts.append(f"{opening}\n{python_of(piece.text)}\n%>")
        elif piece.kind != "remark":
            parts.append(piece.text)
        at_line_start = piece.text.endswith("\n")
    try:
        lookup = TemplateLookup(directories=[os.path.dirname(source)])
        template = Template(
            "".join(parts), lookup=lookup, uri=os.path.basename(source), strict_undefined=True
        )
        return _with_line_directives(template.render(**scope, _verbatim=verbatim.__getitem__), source)
    except Error:
        raise
    except (Exception, SystemExit) as error:
        problem = re.sub(r"( in file .*)? at line: \d+ char: \d+", "", str(error))
        raise Error(
            f"the template {source} failed: {type(error).__name__}: {problem}",
            "mend its Python or its Mako syntax",
        ) from error


def _marked(piece: Piece, at_line_start: bool) -> str:
    if piece.kind == "percent":
        return piece.text[:-1]
    if piece.kind == "quoted":
        return piece.text
    first, *rest = piece.text.split("\n")
    lines = [f"\0{piece.line}\0{first}" if at_line_start else first]
    lines += (f"\0{number}\0{line}" if line else "" for number, line in enumerate(rest, piece.line + 1))
    return "\n".join(lines)


def _with_line_directives(rendered: str, source: str) -> str:
    lines: list[str] = []
    counted = 1
    for line in rendered.split("\n"):
        mark = _MARK.match(line)
        continued = bool(lines) and lines[-1].endswith("\\\n")
        if mark and int(mark[1]) != counted and not continued:
            counted = int(mark[1])
            lines.append(line_directive(counted, source))
        lines.append(f"{_MARK.sub('', line)}\n")
        counted += 1
    return "".join(lines)
