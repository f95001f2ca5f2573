"""One Python source in outline: its imports, calls and strings, and under what guard each is run."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from felloe.binary import System

# ModuleNotFoundError is not among them: a module that is there and does not load raises its parent.
_FORGIVING = frozenset({"ImportError", "OSError", "EnvironmentError", "Exception", "BaseException"})
_IMPORTING_CALLS = ("import_module", "__import__")
_LOADING_CALL = re.compile(r"(?i)dll|load|open")
_ASKS_FOR_SYSTEM = re.compile(r"\b_?(?:sys\.platform|os\.name|platform\.system\(\))")
_SYSTEM_NAMES = {
    System.LINUX: ("linux", "posix"),
    System.MACOS: ("darwin", "posix"),
    System.WINDOWS: ("win32", "win", "windows", "nt"),
}


class Guard(IntEnum):
    """What stands between a statement and the code around it. The lower, the less its failure matters."""

    # A `try` swallows the failure.
    FORGIVEN = 0
    # It runs only in some cases.
    CONDITIONAL = 1
    NONE = 2


class Spot(NamedTuple):
    """Where something stands in a source."""

    # The function that runs it, or "" for the module's own code. A constructor goes by its class's name.
    function: str = ""
    guard: Guard = Guard.NONE


# Where an import stands that is for another system, or for type checkers.
NEVER_RUN = Spot("<never>", Guard.FORGIVEN)


class Call(NamedTuple):
    """A call of `name`, or of `owner.name`. An owner that is no plain name is "?"."""

    name: str
    owner: str
    spot: Spot


class Text(NamedTuple):
    """A string. In a format string, `{}` stands for each value."""

    value: str
    spot: Spot
    # The name of the innermost call whose argument it is, directly or as one value of a loop's variable.
    passed_to: str
    # It stands somewhere in a call that seems to load a library.
    is_loaded: bool


class Choice(NamedTuple):
    """An `if` or `try` in which every branch imports something or fails."""

    # The modules that each branch imports. Those that fail outright are left out.
    branches: tuple[frozenset[str], ...]
    spot: Spot


class Outline:
    """What one module's source does. `package` is the one that its relative imports start from."""

    def __init__(self, source: bytes, package: str, system: System) -> None:
        """Raises SyntaxError for a source that this Python cannot parse."""
        self._package = package
        self._system = system
        # Each import, by the whole name of all that it may import.
        self.imports: list[tuple[str, Spot]] = []
        # What `from ... import` brought, by the name that it has here.
        self.imported_as: dict[str, str] = {}
        self.calls: list[Call] = []
        self.texts: list[Text] = []
        self.choices: list[Choice] = []
        # The functions that may raise an error of their own, with "" for the module.
        self.raising: set[str] = set()
        self._loop_values: dict[str, list[str]] = {}
        # The variables that were assigned a string, a tuple or a list, each with the strings in it.
        self._sequences: dict[str, list[str]] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                self._read_block(ast.parse(source).body, Spot(), "")
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error)) from error

    def forgives_loading(self, function: str) -> bool:
        """Return whether a function seems to load libraries only where a failure is swallowed."""
        guards = set()
        for call in self.calls:
            if call.spot.function == function and _LOADING_CALL.search(call.name):
                guards.add(call.spot.guard)
        return guards == {Guard.FORGIVEN}

    def _read_block(
        self, block: Sequence[ast.stmt], spot: Spot, owner: str, *, fails_after: bool = False
    ) -> None:
        """`owner` is the class that holds the block. With `fails_after`, running past its end raises."""
        for position, statement in enumerate(block):
            rest = block[position + 1 :] if isinstance(statement, ast.Try | ast.For | ast.If) else ()
            will_fail = fails_after or any(isinstance(later, ast.Raise) for later in rest)
            if isinstance(statement, ast.Try) and _saved_errors(statement) & _raised_names(rest):
                # The failure is only put off.
                self._read_block(statement.body, spot, owner)
            else:
                self._read_statement(statement, spot, owner, fails_after=will_fail)

    def _read_statement(self, statement: ast.stmt, spot: Spot, owner: str, *, fails_after: bool) -> None:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self.imports += [(name, spot) for name in self._modules_of(statement)]
            if isinstance(statement, ast.ImportFrom):
                self.imported_as |= {alias.asname or alias.name: alias.name for alias in statement.names}
        elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            for decorator in statement.decorator_list:
                self._read_expression(decorator, spot)
            is_constructor = owner and statement.name in ("__init__", "__new__")
            self._read_block(statement.body, Spot(owner if is_constructor else statement.name), "")
        elif isinstance(statement, ast.ClassDef):
            self._read_block(statement.body, spot, statement.name)
        elif isinstance(statement, ast.If):
            self._read_if(statement, spot, owner, fails_after=fails_after)
        elif isinstance(statement, ast.Try):
            self._read_try(statement, spot, owner, fails_after=fails_after)
        elif isinstance(statement, ast.For):
            self._read_loop(statement, spot, owner, fails_after=fails_after)
        elif isinstance(statement, ast.With):
            for item in statement.items:
                self._read_expression(item.context_expr, spot)
            is_forgiven = any(_suppresses(item.context_expr) for item in statement.items)
            self._read_block(statement.body, _under(spot, Guard.FORGIVEN) if is_forgiven else spot, owner)
        elif not _is_docstring(statement):
            if isinstance(statement, ast.Raise) and spot.guard is not Guard.FORGIVEN:
                self.raising.add(spot.function)
            if isinstance(statement, ast.Assign) and isinstance(
                statement.value, ast.Tuple | ast.List | ast.Constant
            ):
                self._sequences[_last_name(statement.targets[0])] = self._strings_in(statement.value)
            self._read_parts(statement, spot, owner)

    def _read_parts(self, node: ast.AST, spot: Spot, owner: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self._read_statement(child, spot, owner, fails_after=False)
            elif isinstance(child, ast.expr):
                self._read_expression(child, spot)
            else:
                self._read_parts(child, _under(spot, Guard.CONDITIONAL), owner)

    def _read_if(self, statement: ast.If, spot: Spot, owner: str, *, fails_after: bool) -> None:
        self._read_expression(statement.test, spot)
        holds = self._holds(statement.test)
        if holds is not None:
            for skipped in statement.orelse if holds else statement.body:
                if isinstance(skipped, ast.Import | ast.ImportFrom):
                    self.imports += [(name, NEVER_RUN) for name in self._modules_of(skipped)]
            self._read_block(
                statement.body if holds else statement.orelse, spot, owner, fails_after=fails_after
            )
            return
        self._add_choice([statement.body, statement.orelse], spot)
        maybe = _under(spot, Guard.CONDITIONAL)
        # A branch is as good as certain if the other one fails, or if it does what has not been done yet.
        is_certain = self._fails(statement.orelse) or (
            _asks_if_unset(statement.test) and not statement.orelse
        )
        self._read_block(statement.body, spot if is_certain else maybe, owner, fails_after=fails_after)
        is_only_way = self._fails(statement.body)
        self._read_block(statement.orelse, spot if is_only_way else maybe, owner, fails_after=fails_after)

    def _read_try(self, statement: ast.Try, spot: Spot, owner: str, *, fails_after: bool) -> None:
        handlers = [handler for handler in statement.handlers if _catches_failure(handler.type)]
        # An attempt that leaves the function or the loop on success is not forgiven if only that saves it.
        leaves = any(
            isinstance(each, ast.Return | ast.Break) for each in (*statement.body, *statement.orelse)
        )
        is_forgiven = bool(handlers) and not self._may_fail(handlers[0].body) and not (leaves and fails_after)
        if is_forgiven:
            self._add_choice([statement.body, handlers[0].body], spot)
        self._read_block(statement.body, _under(spot, Guard.FORGIVEN) if is_forgiven else spot, owner)
        for handler in statement.handlers:
            self._read_block(handler.body, _under(spot, Guard.CONDITIONAL), owner)
        self._read_block(statement.orelse, _under(spot, Guard.CONDITIONAL) if is_forgiven else spot, owner)
        self._read_block(statement.finalbody, spot, owner)

    def _read_loop(self, loop: ast.For, spot: Spot, owner: str, *, fails_after: bool) -> None:
        self._read_expression(loop.iter, spot)
        if isinstance(loop.target, ast.Name):
            self._loop_values[loop.target.id] = self._strings_in(loop.iter)
        self._read_block(loop.body, spot, owner, fails_after=fails_after or self._fails(loop.orelse))
        self._read_block(loop.orelse, _under(spot, Guard.CONDITIONAL), owner)
        if isinstance(loop.target, ast.Name):
            self._loop_values.pop(loop.target.id, None)

    def _strings_in(self, sequence: ast.expr) -> list[str]:
        if isinstance(sequence, ast.Tuple | ast.List):
            return list(filter(None, map(_text_of, sequence.elts)))
        if isinstance(sequence, ast.Constant):
            return [_text_of(sequence)]
        if isinstance(sequence, ast.Call) and isinstance(sequence.func, ast.Attribute):
            is_split = sequence.func.attr == "split" and not sequence.args
            return " ".join(self._strings_in(sequence.func.value)).split() if is_split else []
        return self._sequences.get(sequence.id, []) if isinstance(sequence, ast.Name) else []

    def _read_expression(
        self, node: ast.AST, spot: Spot, passed_to: str = "", is_loaded: bool = False
    ) -> None:
        if isinstance(node, ast.Lambda):
            spot = Spot("<lambda>")
        elif isinstance(node, ast.Name):
            values = self._loop_values.get(node.id, ()) if passed_to else ()
            self.texts += [Text(value, spot, passed_to, is_loaded) for value in values]
            return
        elif isinstance(node, ast.Constant | ast.JoinedStr):
            text = _text_of(node)
            if text and len(text) < 300:
                self.texts.append(Text(text, spot, passed_to, is_loaded))
        elif isinstance(node, ast.Call):
            self._read_call(node, spot, is_loaded)
            return
        for child in ast.iter_child_nodes(node):
            if not isinstance(node, ast.JoinedStr) or not isinstance(child, ast.Constant):
                self._read_expression(child, spot, "", is_loaded)

    def _read_call(self, call: ast.Call, spot: Spot, is_loaded: bool) -> None:
        name = _last_name(call.func)
        owner = (_last_name(call.func.value) or "?") if isinstance(call.func, ast.Attribute) else ""
        self.calls.append(Call(name, owner, spot))
        if name in _IMPORTING_CALLS and call.args:
            for target in self._loop_values.get(_last_name(call.args[0])) or [_text_of(call.args[0])]:
                relative = target.lstrip(".")
                if relative and "{" not in target:
                    self.imports.append((self._absolute(relative, len(target) - len(relative)), spot))
        self._read_expression(call.func, spot, "", is_loaded)
        is_loaded = is_loaded or _LOADING_CALL.search(name) is not None
        for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
            self._read_expression(argument, spot, name, is_loaded)

    def _modules_of(self, statement: ast.Import | ast.ImportFrom) -> list[str]:
        if isinstance(statement, ast.Import):
            return [alias.name for alias in statement.names]
        base = self._absolute(statement.module or "", statement.level)
        return [f"{base}.{alias.name}".lstrip(".") for alias in statement.names]

    def _absolute(self, name: str, level: int) -> str:
        if not level:
            return name
        parts = self._package.split(".")
        return ".".join(filter(None, [*parts[: len(parts) - level + 1], name]))

    def _add_choice(self, blocks: Sequence[Sequence[ast.stmt]], spot: Spot) -> None:
        branches = []
        for block in self._branches(blocks):
            imported: set[str] = set()
            for statement in block:
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    imported.update(self._modules_of(statement))
            if self._fails(block):
                continue
            if not imported:
                return
            branches.append(frozenset(imported))
        if branches:
            self.choices.append(Choice(tuple(branches), spot))

    def _branches(self, blocks: Sequence[Sequence[ast.stmt]]) -> Iterator[Sequence[ast.stmt]]:
        """Yield the blocks, with an `elif` or a further `try` in the place of the one that holds it."""
        for block in blocks:
            only = block[0] if len(block) == 1 else None
            if isinstance(only, ast.If):
                yield from self._branches([only.body, only.orelse])
            elif isinstance(only, ast.Try) and only.handlers:
                yield from self._branches([only.body, only.handlers[0].body])
            else:
                yield block

    def _fails(self, block: Sequence[ast.stmt]) -> bool:
        return any(map(_is_failure, block))

    def _may_fail(self, block: Sequence[ast.stmt]) -> bool:
        """Return whether a handler may fail in its turn, here and with no variable set to make it."""
        for statement in block:
            if isinstance(statement, ast.If):
                holds = self._holds(statement.test)
                if holds is None and re.search(r"environ|getenv", ast.unparse(statement.test)):
                    continue
                if holds is not False and self._may_fail(statement.body):
                    return True
                if holds is not True and self._may_fail(statement.orelse):
                    return True
            elif isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Try):
                continue
            elif any(map(_is_failure, ast.walk(statement))):
                return True
        return False

    def _holds(self, test: ast.expr) -> bool | None:
        """Return whether a condition holds at an import on this system, or None if it depends on more."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            holds = self._holds(test.operand)
            return None if holds is None else not holds
        if isinstance(test, ast.BoolOp):
            parts = [self._holds(value) for value in test.values]
            deciding = isinstance(test.op, ast.Or)
            if deciding in parts:
                return deciding
            return None if None in parts else not deciding
        if isinstance(test, ast.Name | ast.Attribute):
            return {"TYPE_CHECKING": False, "__package__": True}.get(_last_name(test))
        if not isinstance(test, ast.Compare | ast.Call):
            return None
        texts = list(filter(None, map(_text_of, ast.walk(test))))
        if texts == ["__main__"]:
            is_named = False
        elif texts and self._system in _SYSTEM_NAMES and _ASKS_FOR_SYSTEM.search(ast.unparse(test)):
            is_named = any(text.lower() in _SYSTEM_NAMES[self._system] for text in texts)
        else:
            return None
        is_negated = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotEq | ast.NotIn)
        return is_named != is_negated


def _under(spot: Spot, guard: Guard) -> Spot:
    return Spot(spot.function, min(spot.guard, guard))


def _last_name(node: ast.AST) -> str:
    """Return the last name of `a` or `a.b`, or "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _text_of(node: ast.AST) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(_text_of(part) if isinstance(part, ast.Constant) else "{}" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_failure(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return _last_name(node.value.func) == "exit"
    return isinstance(node, ast.Raise)


def _catches_failure(caught: ast.expr | None) -> bool:
    if isinstance(caught, ast.Tuple):
        return any(map(_catches_failure, caught.elts))
    return caught is None or _last_name(caught) in _FORGIVING


def _saved_errors(statement: ast.Try) -> set[str]:
    """Return the variables to which a handler assigns the exception that it caught."""
    names: set[str] = set()
    for handler in statement.handlers:
        for step in handler.body:
            if isinstance(step, ast.Assign) and _last_name(step.value) == handler.name:
                names.update(map(_last_name, step.targets))
    return names


def _raised_names(block: Sequence[ast.stmt]) -> set[str]:
    """Return the variables that a block raises, itself or in an `if`."""
    names: set[str] = set()
    for statement in block:
        if isinstance(statement, ast.If):
            names |= _raised_names(statement.body)
        elif isinstance(statement, ast.Raise):
            names.update(_last_name(part) for part in (statement.exc, statement.cause) if part)
    return names - {""}


def _suppresses(manager: ast.expr) -> bool:
    if not isinstance(manager, ast.Call) or _last_name(manager.func) != "suppress":
        return False
    return any(map(_catches_failure, manager.args))


def _asks_if_unset(test: ast.expr) -> bool:
    """Return whether a condition is `not x` or `x is None`, as guards what is done only once."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return isinstance(test.operand, ast.Name | ast.Attribute)
    return isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is)
