"""Code that runs when a package is imported, before it loads a library. It imports nothing of felloe."""

import ast
import posixpath
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from felloe.errors import Error
from felloe.wheel import Plan

MODULE = "_felloe_init"
_CALL = f"from . import {MODULE}  # noqa: F401  (added by felloe)"
_NEW_HOOK = f'''"""Added by felloe. Importing this module does the work."""

{_CALL}


def initialize():
    pass
'''


@dataclass(frozen=True, slots=True, kw_only=True)
class StartUp:
    """Paths count from the folder that holds the installed packages."""

    folders: Sequence[str] = ()
    preload: Sequence[str] = ()
    provided: Sequence[str] = ()


def package_of(plan: Plan, path: str, namespaces: Collection[str]) -> str | None:
    """The outermost regular package around a member. A namespace's `__init__.py` is shared with others."""
    parts = path.split("/")[:-1]
    for folder in ("/".join(parts[:end]) for end in range(1, len(parts) + 1)):
        dotted = importable_path(plan, folder).replace("/", ".")
        is_namespace = any(f"{namespace}.".startswith(f"{dotted}.") for namespace in namespaces)
        if f"{folder}/__init__.py" in plan.entries and not is_namespace:
            return folder
    return None


def importable_path(plan: Plan, path: str) -> str:
    return re.sub(rf"^{re.escape(plan.data_folder)}/(?:plat|pure)lib/", "", path)


def main_package(plan: Plan, namespaces: Collection[str]) -> str:
    packages = {package_of(plan, path, namespaces) for path in plan.entries if path.endswith("/__init__.py")}
    native = Counter(package_of(plan, path, namespaces) for path in plan.host_binaries())
    if not (found := sorted(filter(None, packages))):
        raise Error(
            f"{plan.name} has no package to hold start-up code or a tree", "give the package an __init__.py"
        )
    project = plan.name.project.replace("-", "_")
    return max(
        found,
        key=lambda package: (
            re.sub(r"[/.]", "_", importable_path(plan, package).lower()) == project,
            native[package],
        ),
    )


def add_start_up(plan: Plan, package: str, start_up: StartUp, hooks: Sequence[str] = ()) -> Plan:
    """Adds to what an earlier run left. `hooks` are modules that the package may import for this purpose."""
    if not (start_up.folders or start_up.preload or start_up.provided):
        return plan
    path, init = f"{package}/{MODULE}.py", f"{package}/__init__.py"
    plan = with_start_up_module(plan, path, start_up)

    imported = {
        alias.name
        for node in ast.walk(_parse(init, plan.entries[init].read()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    caller = next((f"{package}/{hook}.py" for hook in hooks if hook in imported), init)
    if caller not in plan.entries:
        if any(
            other.startswith((caller.removesuffix("py"), caller.replace(".py", "/")))
            for other in plan.entries
        ):
            caller = init
        else:
            return plan.with_file(
                caller, _NEW_HOOK.encode(), f"the hook that {posixpath.basename(package)} calls"
            )
    return plan.with_file(caller, with_call(caller, plan.entries[caller].read()), "runs the start-up code")


def with_start_up_module(plan: Plan, path: str, start_up: StartUp) -> Plan:
    """Write the start-up code to the module at `path`, keeping what an earlier run put there."""
    earlier = _constants(path, plan.entries[path].read()) if path in plan.entries else {}
    text = Path(__file__).with_name("start_up.py.in").read_text()
    text = text.replace("DEPTH = 1", f"DEPTH = {importable_path(plan, path).count('/')}")
    lists = {"FOLDERS": start_up.folders, "PRELOAD": start_up.preload, "PROVIDED": start_up.provided}

    def filled(match: re.Match[str]) -> str:
        items = "".join(
            f"    {item!a},\n" for item in dict.fromkeys([*earlier.get(match[1], []), *lists[match[1]]])
        )
        return f"{match[1]} = [\n{items}]" if items else match[0]

    text = re.sub(rf"^({'|'.join(lists)}) = \[\]", filled, text, flags=re.MULTILINE)
    return plan.with_file(path, text.encode(), "start-up code")


def with_call(path: str, source: bytes) -> bytes:
    """Insert the call after the docstring and future imports, keeping the encoding and the line ends."""
    tree = _parse(path, source)
    if any(isinstance(node, ast.ImportFrom) and node.names[0].name == MODULE for node in tree.body):
        return source
    count = 0 if ast.get_docstring(tree) is None else 1
    while count < len(tree.body) and getattr(tree.body[count], "module", None) == "__future__":
        count += 1
    mark = b"\xef\xbb\xbf" if source.startswith(b"\xef\xbb\xbf") else b""
    lines = source.removeprefix(mark).splitlines(keepends=True)
    newline = match[0] if (match := re.search(rb"\r\n|\r|\n", source)) else b"\n"
    if count:
        at = tree.body[count - 1].end_lineno or 0
    else:
        # A shebang, a coding line and a licence header stay on top.
        at = next(
            (number for number, line in enumerate(lines) if not line.lstrip(b" \t\f").startswith(b"#")),
            len(lines),
        )
    before = b"".join(lines[:at])
    before += newline if before and not before.endswith((b"\n", b"\r")) else b""
    result = mark + before + _CALL.encode() + newline + b"".join(lines[at:])
    try:
        body = ast.parse(result).body
    except (SyntaxError, ValueError):
        body = []
    if list(map(ast.dump, body)) != list(
        map(ast.dump, [*tree.body[:count], *ast.parse(_CALL).body, *tree.body[count:]])
    ):
        raise Error(
            f"{path} has no safe place for the start-up call, after line {at}",
            "put its docstring and future imports on lines of their own",
        )
    return result


def _parse(path: str, source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise Error(
            f"{path} needs a start-up call, and this Python cannot parse it: {error}",
            "mend the file, or run felloe on a Python as new as the wheel's",
        ) from error


def _constants(path: str, source: bytes) -> dict[str, list[str]]:
    return {
        node.targets[0].id: [
            item.value
            for item in node.value.elts
            if isinstance(item, ast.Constant) and isinstance(item.value, str)
        ]
        for node in _parse(path, source).body
        if isinstance(node, ast.Assign)
        and isinstance(node.targets[0], ast.Name)
        and isinstance(node.value, ast.List)
    }
