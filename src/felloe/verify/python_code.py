"""What a package's Python sources show about the libraries that it loads. None of them is run."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from felloe.errors import Error
from felloe.platforms import opens_libraries
from felloe.wheel import Plan

# Ways besides ctypes to hand a file to the loader by its path.
_BY_PATH_CALLS = (b"spec_from_file_location", b"ExtensionFileLoader", b"load_dynamic", b"EXTENSION_SUFFIXES")
_LARGEST_SOURCE = 4 << 20
# Past this many callers, a function counts as one that an import may run.
_MOST_CALLERS = 20


class PythonCode:
    """The `.py` and `.pth` files of one wheel. They are read at the first question, since few are asked."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @cached_property
    def loaders(self) -> list[bytes]:
        """The sources that load libraries themselves, as with ctypes."""
        return list(filter(opens_libraries, self._sources))

    @cached_property
    def loads_by_path(self) -> bool:
        """Whether some source loads a binary otherwise than by an import statement."""
        if self.loaders:
            return True
        return any(call in source for source in self._sources for call in _BY_PATH_CALLS)

    @cached_property
    def global_loaders(self) -> list[bytes]:
        """The sources that make a library's symbols visible to all that is loaded later."""
        return [source for source in self._sources if b"RTLD_GLOBAL" in source]

    def spells(self, stem: str) -> bool:
        """Return whether a string in some source is `stem`, or a file name or path made of it."""
        return self._search(stem, rb"""%b(?<=["'/\\}]%b)["'.{%%*]""")

    def completes(self, start: str) -> bool:
        """Return whether some source makes a name of `start` and a value that it learns at run time."""
        return self._search(start, rb"""%b(?<=["'/\\.]%b)[_-]?(?:[{%%*]|["'] *\+)""")

    def imports(self, package: str, module: str) -> bool:
        """Return whether an import statement names `module`, relatively or somewhere in `package`."""
        parent = rb"(?:\.[\w.]*|%b(?:\.[\w.]*)?)" % re.escape(encode(package)).replace(b"%", b"%%")
        by_path = rb"(?:from|import) +" + parent + rb"(?<=\.)%b\b"
        by_name = rb"from +" + parent + rb" +import [\w, ]*\b(?<!as )%b\b"
        statement = rb"(?m)^[ \t]*(?:" + by_path + b"|" + by_name + b")"
        return self._search(module, statement)

    def needs_at_import(self, stem: str, *, directly: bool = False) -> bool:
        """Return whether an import reaches a string that names `stem`, outside any `try` that forgives it.

        With `directly`, the string must stand in the very call that loads it.
        Functions are followed by their bare names, so the answer errs towards yes.
        """
        file_name = re.compile(rf"(?:.*[/\\])?{re.escape(stem)}(?:[.*%{{].*)?")

        def names_file(node: ast.AST) -> bool:
            if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
                return False
            return file_name.fullmatch(node.value) is not None

        def loads_file(node: ast.AST) -> bool:
            return re.search(r"(?i)dll|load|open", _called(node)) is not None and any(
                map(names_file, ast.walk(node))
            )

        pending = list(self._callers(stem, loads_file if directly else names_file))
        seen: set[str] = set()
        while pending:
            function = pending.pop()
            if not function or len(seen) > _MOST_CALLERS:
                return True
            if function not in seen:
                seen.add(function)
                pending += self._callers(function, partial(_calls, name=function))
        return False

    def _callers(self, word: str, is_wanted: Callable[[ast.AST], bool]) -> Iterator[str]:
        """Yield the function around each unguarded node that is wanted, or "" for a module's own code."""
        for source in self._sources:
            if encode(word) not in source:
                continue
            try:
                with warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(source)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                yield ""
                continue
            for node, function in _unguarded_nodes(tree):
                if is_wanted(node):
                    yield function

    def _search(self, word: str, template: bytes) -> bool:
        """Search for a pattern in which each %b is `word`. One that starts with it is much the fastest."""
        encoded = encode(word)
        pattern = re.compile(template % ((re.escape(encoded),) * template.count(b"%b")))
        return any(encoded in source and pattern.search(source) for source in self._sources)

    @cached_property
    def _sources(self) -> list[bytes]:
        sources = []
        for path, entry in self._plan.entries.items():
            if path.endswith((".py", ".pth")):
                try:
                    sources.append(entry.blob.reader().read(0, _LARGEST_SOURCE))
                except Error:
                    # A source that cannot be read is no evidence, and other checks report it.
                    continue
        return sources


def encode(text: str) -> bytes:
    """Return a file's or library's name as it would stand in a source."""
    return text.encode("utf-8", "surrogateescape")


def _unguarded_nodes(tree: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """Yield each node whose failure no handler swallows, with the name that runs it."""
    pending = [(tree, "", "")]
    while pending:
        node, function, owner = pending.pop()
        yield node, function
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.ClassDef):
            owner = node.name
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            function = owner if node.name in ("__init__", "__new__") else node.name
        elif isinstance(node, ast.Try) and _forgives(node):
            children = [child for child in children if child not in node.body]
        pending += [(child, function, owner) for child in children]


def _forgives(block: ast.Try) -> bool:
    raises = any(isinstance(node, ast.Raise) for handler in block.handlers for node in ast.walk(handler))
    return bool(block.handlers) and not raises


def _calls(node: ast.AST, name: str) -> bool:
    return _called(node) == name


def _called(node: ast.AST) -> str:
    """Return the bare name of the function that a node calls, or "" if it is no call."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id
    return ""
