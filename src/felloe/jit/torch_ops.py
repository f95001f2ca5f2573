"""Refusing to load an op that torch already has. torch would abort the process, past any `except`."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from felloe.errors import Error
from felloe.jit.store import Record

# The static object that TORCH_LIBRARY and its relatives define, as a mangled name: a length, then the name.
_REGISTRATION = re.compile(rb"(\d{2,3})((?:STABLE_)?TORCH_LIBRARY_(FRAGMENT_)?static_init_)(\w+)")
_HINT = "torch cannot unload an op: start a new process, or give this build a namespace of its own"


def registrations_in(binaries: Iterable[str], extension_name: str) -> tuple[list[str], list[str]]:
    """The namespaces that the code defines, and those that it adds fragments to."""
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
            name = name.rpartition("_")[0] if is_fragment else name
            # The symbol is pasted together from the macro's name; torch registers its value.
            (fragments if is_fragment else namespaces).add(
                extension_name if name == "TORCH_EXTENSION_NAME" else name
            )
    return sorted(namespaces), sorted(fragments)


def refuse_second_registration(path: str, record: Record, loaded: Sequence[Record]) -> None:
    source = record.notes["source"]
    torch = sys.modules.get("torch")
    for namespace in record.notes["namespaces"]:
        owners = [other.notes["source"] for other in loaded if namespace in other.notes["namespaces"]]
        if owners or (torch and _is_defined(torch, namespace)):
            owner = "an earlier build of it" if source in owners else owners[0] if owners else "other code"
            raise Error(f"cannot load {source}: {owner} has defined the op namespace {namespace!r}", _HINT)
    for namespace in (*record.notes["namespaces"], *record.notes["fragments"]):
        if any(other.notes["source"] == source and namespace in other.notes["fragments"] for other in loaded):
            raise Error(f"cannot load {source}: an earlier build of it has added ops to {namespace!r}", _HINT)
        if torch and (op := _defined_again(torch, namespace, path)):
            raise Error(f"cannot load {source}: the op {op} is already defined", _HINT)


def _is_defined(torch: Any, namespace: str) -> bool:
    """Asked from Python, the question raises an exception in place of aborting."""
    try:
        torch._C._dispatch_library("DEF", namespace, "", __file__, 0).reset()
    except RuntimeError:
        return True
    return False


def _defined_again(torch: Any, namespace: str, path: str) -> str | None:
    """An op that torch has, and whose schema is spelled out in the library."""
    known = [op for op in torch._C._dispatch_get_all_op_names() if op.startswith(f"{namespace}::")]
    if not known:
        return None
    schemas = re.findall(rb"\0((?:\w+::)?[\w.]+)\([^\0]*\)\s*->", Path(path).read_bytes())
    names = {name.decode() if b"::" in name else f"{namespace}::{name.decode()}" for name in schemas}
    return next((op for op in known if op in names), None)
