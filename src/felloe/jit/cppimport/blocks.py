"""Reading the main source: running its cppimport blocks, and rendering it if it is a Mako template."""

import ast
import os
import re
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any, NamedTuple

from felloe.errors import Error, SettingsError
from felloe.includes import line_directive
from felloe.jit.cppimport import syntax
from felloe.jit.cppimport.syntax import Piece, python_of
from felloe.jit.inputs import key_of
from felloe.jit.request import PATH_LISTS
from felloe.jit.sources import SourceFile, read_source, with_line_directive

_LISTS = (*PATH_LISTS, "libraries", "extra_compile_args", "extra_link_args")
_ALIASES = {"compiler_args": "extra_compile_args", "linker_args": "extra_link_args"}
_CONSTANT_NODES = (
    *(ast.Module, ast.Expr, ast.Assign, ast.AugAssign, ast.Subscript, ast.Constant, ast.List, ast.Tuple),
    *(ast.BinOp, ast.Add, ast.Call, ast.keyword, ast.Dict, ast.Load, ast.Store, ast.Pass),
)

# Stands at the start of a line of C++, and holds that line's number in the source.
_MARK = re.compile("\0(\\d+)\0")


class MainFile(NamedTuple):
    """The source that a call names, and what its blocks ask for."""

    source: SourceFile
    lists: dict[str, list[str]]
    is_cppimport: bool
    wants_pybind11: bool
    # The blocks could give another result for the same file, so each load must run them.
    varies: bool
    warnings: list[str]

    @property
    def digest(self) -> str:
        """A name for all that the blocks gave."""
        return key_of(self.source.stand_in, self.lists, self.wants_pybind11)


class _Cfg(dict[str, Any]):
    wants_pybind11 = False

    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(_ALIASES.get(key, key))

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(_ALIASES.get(key, key), value)

    def __missing__(self, key: str) -> Any:
        return self.setdefault(key, [])


def read_main_file(source: str, name: str) -> MainFile:
    """Read the source, run its blocks and render it if it is a template."""
    file = read_source(source)
    text = file.text
    cfg = _Cfg({key: [] for key in _LISTS}, parallel=False)
    pieces = syntax.split(text) or []
    marked = syntax.is_marked(text)
    blocks = [piece for piece in pieces if piece.kind == "block"]
    trees = [_parse(block, source) for block in blocks]
    is_template = any(piece.kind in ("expression", "control", "tag") for piece in pieces)
    scope = _scope(cfg, source, name)
    if is_template:
        text = _render(pieces, source, scope)
    elif pieces:
        for tree in trees:
            _run(tree, source, scope)
        text = "".join(map(_without_mako, pieces))
    lists, warnings = _checked(cfg, source)
    if pieces:
        file = file._replace(text=text, stand_in=with_line_directive(source, text))
    return MainFile(
        source=file,
        lists=lists,
        is_cppimport=marked or bool(pieces),
        wants_pybind11=cfg.wants_pybind11,
        varies=is_template or not all(map(_is_constant, trees)),
        warnings=warnings,
    )


def _scope(cfg: _Cfg, source: str, name: str) -> dict[str, Any]:
    folder, base = os.path.split(source)
    ext_name = name.rpartition(".")[2] + EXTENSION_SUFFIXES[0]
    values = cfg, _setup_pybind11, name, source, folder, base, ext_name, os.path.join(folder, ext_name)
    return dict(zip(syntax.GIVEN_NAMES, values, strict=True))


def _setup_pybind11(cfg: _Cfg) -> None:
    cfg.wants_pybind11 = True
    cfg["extra_compile_args"] = ["-std=c++11", "-fvisibility=hidden", *cfg["extra_compile_args"]]


def _parse(block: syntax.Piece, source: str) -> ast.Module:
    if not block.text.endswith("%>"):
        raise SettingsError(f"{source}, line {block.line}: this block is never closed", "end it with %>")
    try:
        return ast.parse("\n" * (block.line - 1) + syntax.python_of(block.text))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, problem = getattr(error, "lineno", None) or block.line, getattr(error, "msg", error)
        raise SettingsError(
            f"{source}, line {line}: the block is not valid Python: {problem}",
            "mend the code between <% and %>; quotes must be straight",
        ) from error


def _run(tree: ast.Module, source: str, scope: dict[str, Any]) -> None:
    try:
        exec(compile(tree, source, "exec"), scope)
    except (Exception, SystemExit) as error:
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == source]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise SettingsError(
            f"{source}, line {line}: the block raised {type(error).__name__}: {error}",
            "mend the code between <% and %>",
        ) from error


def _without_mako(piece: syntax.Piece) -> str:
    if piece.kind in ("block", "remark"):
        return "\n" * piece.text.count("\n")
    return piece.text[:-1] if piece.kind == "percent" else piece.text


def _is_constant(tree: ast.Module) -> bool:
    """Return whether the block only puts literals into `cfg`."""

    def allowed(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in syntax.GIVEN_NAMES or isinstance(node.ctx, ast.Store)
        if isinstance(node, ast.Attribute):
            return node.attr in ("append", "extend", "insert", "update")
        return isinstance(node, _CONSTANT_NODES)

    return all(map(allowed, ast.walk(tree)))


def _checked(cfg: _Cfg, source: str) -> tuple[dict[str, list[str]], list[str]]:
    lists: dict[str, list[str]] = {key: [] for key in _LISTS}
    warnings = []
    for typed, value in cfg.items():
        key = _ALIASES.get(typed, typed)
        if key in lists:
            is_list = isinstance(value, list | tuple)
            if not is_list or not all(isinstance(item, str | os.PathLike) for item in value):
                raise SettingsError(f"{source}: cfg[{typed!r}] is {value!r}", "give a list of strings")
            lists[key] += (word for word in map(os.fspath, value) if word)
            if "\0" in "".join(lists[key]):
                raise SettingsError(f"{source}: cfg[{typed!r}] holds a NUL character", "remove it")
        elif key != "parallel":
            from felloe.spelling import did_you_mean

            hint = did_you_mean(str(key), [*_LISTS, *_ALIASES, "parallel"])
            warnings.append(f"{source}: cfg[{key!r}] is unknown and has no effect; {hint}")
    for key in PATH_LISTS:
        lists[key] = [os.path.join(os.path.dirname(source), path) for path in lists[key]]
    return lists, warnings


def _render(pieces: list[Piece], source: str, scope: dict[str, Any]) -> str:
    """Return the C++ that the pieces generate, with `#line` directives that lead back to the source.

    The C++ itself goes round Mako, untouched.
    """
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
    """Return a piece of C++ with a `_MARK` at the start of each of its lines."""
    if piece.kind == "percent":
        return piece.text[:-1]
    if piece.kind == "quoted":
        return piece.text
    first, *rest = piece.text.split("\n")
    lines = [f"\0{piece.line}\0{first}" if at_line_start else first]
    for number, line in enumerate(rest, piece.line + 1):
        lines.append(f"\0{number}\0{line}" if line else "")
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
