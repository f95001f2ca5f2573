"""Refusing to load an op that torch already has. torch would abort the process, past any `except`."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from felloe.jit.cache import LoadedBuild, Record
from felloe.jit.errors import OldCodeError, SecondRegistrationError

# The static object that TORCH_LIBRARY and its relatives define, as a mangled name: a length, then the name.
_REGISTRATION = re.compile(rb"(\d{2,3})((?:STABLE_)?TORCH_LIBRARY_(FRAGMENT_)?static_init_)(\w+)")
# What TORCH_LIBRARY_IMPL defines: the namespace and the dispatch key, then a number.
_KERNELS = re.compile(rb"TORCH_LIBRARY_IMPL_static_init_(\w+?)_\d+(?![a-z\d_])")
# torch's functions that register a kernel. A stripped library still shows that it calls them.
_REGISTERS_KERNELS = re.compile(
    r"_ZNR?5torch7Library5_impl|(aoti_)?torch_library_impl$|_ZN3c1017RegisterOperators"
)
_HINT = "torch cannot unload an op: start a new process, or give this build a namespace of its own"
# Stands for kernels that cannot be listed.
_UNKNOWN = b"?"
# The ops that `point_name_at` has set, by namespace.
_redirected: dict[str, set[str]] = {}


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


def refuse_old_kernels(path: str, record: Record, others: Sequence[LoadedBuild], *, is_loaded: bool) -> None:
    """Raise an error if torch would go on calling a kernel of one of `others`, the source's other builds.

    A library that only has kernels, for ops that are defined elsewhere, can be loaded after an edit, and
    torch then calls the kernel that was registered last. `is_loaded` says that this one's turn is past.
    """
    for other in others:
        theirs = other.record.notes
        is_other_name = theirs["settings"]["name"] != record.notes["settings"]["name"]
        if is_other_name or theirs["namespaces"] or theirs["fragments"]:
            continue
        if other.kernels is None:
            other.kernels = _kernels_of(other)
        if other.kernels and (is_loaded or not other.kernels <= _kernels_in(path) - {_UNKNOWN}):
            raise OldCodeError(
                f"cannot load {record.notes['source']}: torch would go on calling kernels that another "
                "build of it has registered",
                "torch cannot unload a kernel: start a new process",
            )


def registers_kernels(binary: bytes) -> bool:
    """Return whether a library calls one of torch's functions that register a kernel."""
    if not binary.startswith(b"\x7fELF") or b"torch" not in binary:
        return False
    from felloe.binary.elf.symbols import relocated_names
    from felloe.blob import BytesBlob

    return any(map(_REGISTERS_KERNELS.match, relocated_names(BytesBlob(binary).reader())))


def _kernels_of(build: LoadedBuild) -> set[bytes]:
    if not build.record.notes.get("registers_kernels", True):
        return set()
    try:
        return _kernels_in(build.path)
    except FileNotFoundError:  # It was pruned, and only the loader still knows it.
        return {_UNKNOWN}


def _kernels_in(path: str) -> set[bytes]:
    """Return the namespaces and dispatch keys of a library's kernels, and the ops of these that it names."""
    data = Path(path).read_bytes()
    if not registers_kernels(data):
        return set()
    blocks = set(_KERNELS.findall(data))
    if not blocks:
        return {_UNKNOWN}
    ops = set()
    for op in sys.modules["torch"]._C._dispatch_get_all_op_names():
        namespace, _, name = op.encode().partition(b"::")
        if any(block.startswith(namespace + b"_") for block in blocks) and name + b"\0" in data:
            ops.add(op.encode())
    return blocks | ops


def point_name_at(name: str, versioned: str) -> None:
    """Make each op of `torch.ops.<versioned>` the one that `torch.ops.<name>` gives."""
    torch = sys.modules["torch"]
    namespace = getattr(torch.ops, name)
    for op in _redirected.pop(name, ()):
        delattr(namespace, op)
    if versioned == name:
        return
    ops = set()
    for qualified in torch._C._dispatch_get_all_op_names():
        if qualified.startswith(f"{versioned}::"):
            ops.add(qualified.partition("::")[2].partition(".")[0])
    for op in ops:
        setattr(namespace, op, getattr(getattr(torch.ops, versioned), op))
    _redirected[name] = ops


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
    names = set()
    for name in map(bytes.decode, schemas):
        names.add(name if "::" in name else f"{namespace}::{name}")
    return next((op for op in known if op in names), None)
