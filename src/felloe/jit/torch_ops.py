"""Refusing to load an op that torch already has. torch would abort the process, past any `except`."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from felloe.jit.errors import SecondRegistrationError
from felloe.jit.store import Record

# The static object that TORCH_LIBRARY and its relatives define, as a mangled name: a length, then the name.
_REGISTRATION = re.compile(rb"(\d{2,3})((?:STABLE_)?TORCH_LIBRARY_(FRAGMENT_)?static_init_)(\w+)")
_HINT = "torch cannot unload an op: start a new process, or give this build a namespace of its own"


def registrations_in(binaries: Iterable[str], extension_name: str) -> tuple[list[str], list[str]]:
    """Return the namespaces that the code defines, and those that it adds fragments to."""
    namespaces: set[str] = set()
    fragments: set[str] = set()
    for path in binaries:
        data = Path(path).read_bytes()
        if b"TORCH_LIBRARY_" not in data:
            continue
        for digits, prefix, is_fragment, rest in _REGISTRATION.findall(data):
            # The name of an enclosing namespace may end in a digit.
            length = int(digits) if int(digits) <= len(prefix + rest) else int(digits[-2:])
            name = rest[: length - len(prefix)].decode()
            if is_fragment:
                name = name.rpartition("_")[0]
            # The symbol is pasted together from the macro's name; torch registers its value.
            if name == "TORCH_EXTENSION_NAME":
                name = extension_name
            found = fragments if is_fragment else namespaces
            found.add(name)
    return sorted(namespaces), sorted(fragments)


def refuse_second_registration(path: str, record: Record, loaded: Sequence[Record]) -> None:
    """Raise an error if the library at `path` would define a namespace or an op for the second time."""
    for namespace in (*record.notes["namespaces"], *record.notes["fragments"]):
        problem = _conflict(namespace, path, record, loaded)
        if problem is not None:
            error = SecondRegistrationError(f"cannot load {record.notes['source']}: {problem}", _HINT)
            error.follows_name = namespace == record.notes.get("named_namespace")
            raise error


def _conflict(namespace: str, path: str, record: Record, loaded: Sequence[Record]) -> str | None:
    torch = sys.modules.get("torch")
    earlier = [other for other in loaded if _subject(other) == _subject(record)]
    if namespace in record.notes["namespaces"]:
        for other in loaded:
            if namespace in other.notes["namespaces"]:
                owner = "an earlier build of it" if other in earlier else other.notes["source"]
                return f"{owner} has defined the op namespace {namespace!r}"
        if torch and _is_defined(torch, namespace):
            return f"other code has defined the op namespace {namespace!r}"
    if any(namespace in other.notes["fragments"] for other in earlier):
        return f"an earlier build of it has added ops to {namespace!r}"
    op = _defined_again(torch, namespace, path) if torch else None
    return None if op is None else f"the op {op} is already defined"


def _subject(record: Record) -> str:
    subject: str = record.notes.get("subject", record.notes["source"])
    return subject


def _is_defined(torch: Any, namespace: str) -> bool:
    """Try to define the namespace from Python, where a clash is an exception and does not abort."""
    try:
        torch._C._dispatch_library("DEF", namespace, "", __file__, 0).reset()
    except RuntimeError:
        return True
    return False


def _defined_again(torch: Any, namespace: str, path: str) -> str | None:
    """Return an op that torch has, and whose schema is spelled out in the library."""
    known = [op for op in torch._C._dispatch_get_all_op_names() if op.startswith(f"{namespace}::")]
    if not known:
        return None
    schemas = re.findall(rb"\0((?:\w+::)?[\w.]+)\([^\0]*\)\s*->", Path(path).read_bytes())
    names = {name.decode() if b"::" in name else f"{namespace}::{name.decode()}" for name in schemas}
    return next((op for op in known if op in names), None)
