"""Code that runs when a package is imported, before it loads a library. It imports nothing of felloe."""

import ast
import codecs
import posixpath
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from felloe.binary import HostBinary
from felloe.errors import Error
from felloe.platforms import START_UP_MODULE, Platform, init_functions, parse_extension_name
from felloe.wheel import Entry, Plan

CALL = f"from . import {START_UP_MODULE}  # noqa: F401  (added by felloe)"
_NEW_HOOK = f'''"""Added by felloe. Importing this module does the work."""

{CALL}


def initialize():
    pass
'''
# Python prefers a package to a module of the same name, so this runs before the module, and then gives way.
_FRONT = '''"""Added by felloe: runs the start-up code, and then gives its place to the module beside it."""

import importlib.machinery
import importlib.util
import os
import sys

{call}

del sys.modules[{module}.__name__], sys.modules[__name__]
_paths = [os.path.dirname(__file__) + suffix for suffix in importlib.machinery.EXTENSION_SUFFIXES]
_paths = list(filter(os.path.isfile, _paths))
if not _paths:
    raise ModuleNotFoundError(f"{{__name__}} was not built for this Python", name=__name__)
_spec = importlib.util.spec_from_file_location(__name__, _paths[0])
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
'''


@dataclass(frozen=True, slots=True, kw_only=True)
class StartUp:
    """What start-up code does. Paths count from the folder that holds the installed packages."""

    folders: Sequence[str] = ()
    preload: Sequence[str] = ()
    provided: Sequence[str] = ()
    beside: Sequence[str] = ()
    shielded: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.folders or self.preload or self.provided)


def package_of(plan: Plan, path: str, namespaces: Collection[str]) -> str | None:
    """Return the outermost regular package around a member. A namespace's `__init__.py` is shared."""
    parts = path.split("/")[:-1]
    for end in range(1, len(parts) + 1):
        folder = "/".join(parts[:end])
        dotted = importable_path(plan, folder).replace("/", ".")
        is_namespace = any(f"{namespace}.".startswith(f"{dotted}.") for namespace in namespaces)
        if f"{folder}/__init__.py" in plan.entries and not is_namespace:
            return folder
    return None


def importable_path(plan: Plan, path: str) -> str:
    """Return a member's path from the folder that holds the installed packages."""
    return re.sub(rf"^{re.escape(plan.data_folder)}/(?:plat|pure)lib/", "", path)


def main_package(plan: Plan, namespaces: Collection[str]) -> str:
    """Return the package that is named after the project, or else the one with the most binaries."""
    packages = set()
    for path in plan.entries:
        if path.endswith("/__init__.py"):
            package = package_of(plan, path, namespaces)
            if package:
                packages.add(package)
    if not packages:
        raise Error(
            f"{plan.name} has no package to hold start-up code or a tree", "give the package an __init__.py"
        )
    binaries = Counter(package_of(plan, path, namespaces) for path in plan.host_binaries())

    def rank(package: str) -> tuple[bool, int]:
        spelled = re.sub(r"[/.]", "_", importable_path(plan, package).lower())
        return spelled == _project_identifier(plan), binaries[package]

    return max(sorted(packages), key=rank)


def add_start_up(plan: Plan, package: str, start_up: StartUp, hooks: Sequence[str] = ()) -> Plan:
    """Make a package run start-up code first, adding to what an earlier run left.

    `hooks` are modules that the package may import for this purpose.
    """
    if not start_up:
        return plan
    plan = with_start_up_module(plan, f"{package}/{START_UP_MODULE}.py", start_up)
    caller = _caller(plan, package, hooks)
    if caller not in plan.entries:
        return plan.with_file(
            caller, _NEW_HOOK.encode(), f"the hook that {posixpath.basename(package)} calls"
        )
    return plan.with_file(
        caller, with_call(caller, plan.entries[caller].read(), CALL), "runs the start-up code"
    )


def add_module_start_up(plan: Plan, module: str, start_up: StartUp) -> Plan:
    """Make a module that is in no regular package run start-up code first."""
    # At the top level every project's module meets the others, so each has a name of its own.
    name = f"{START_UP_MODULE}_{_project_identifier(plan)}"
    top = module.removesuffix(importable_path(plan, module))
    plan = with_start_up_module(plan, f"{top}{name}.py", start_up)
    call = f"import {name}  # noqa: F401  (added by felloe)"
    return plan.with_file(
        module, with_call(module, plan.entries[module].read(), call), "runs the start-up code"
    )


def run_first(
    plan: Plan,
    platform: Platform,
    module: str,
    text_for: Callable[[Plan, str], bytes],
    reason: str,
    users: Sequence[str],
    namespaces: Collection[str],
) -> Plan:
    """Make a module run before any of the members `users` is imported or loaded.

    `text_for` gives its source for a path, since each package gets a copy.
    """
    relative_call = f"from . import {module}  # noqa: F401  (added by felloe)"
    top_module = f"{module}_{_project_identifier(plan)}"
    top_call = f"import {top_module}  # noqa: F401  (added by felloe)"
    # From each source that gets a call to the module that it calls.
    callers: dict[str, str] = {}
    for path in users:
        package = package_of(plan, path, namespaces)
        folder, _, name = path.rpartition("/")
        is_importable = not importable_path(plan, path).startswith(f"{plan.data_folder}/")
        if package:
            callers[f"{package}/__init__.py"] = f"{package}/{module}.py"
        elif is_importable and name.endswith(".py"):
            callers[path] = f"{path.removesuffix(importable_path(plan, path))}{top_module}.py"
        elif path.startswith(f"{plan.data_folder}/scripts/") and plan.entries[path].binary is None:
            callers[path] = f"{top_module}.py"
        elif is_importable and _is_extension_module(plan.entries[path], name, platform):
            front = posixpath.join(folder, name.partition(".")[0])
            source = _FRONT.format(call=relative_call, module=module).encode()
            plan = plan.with_file(f"{front}/__init__.py", source, f"runs the start-up code before {name}")
            if f"{front}.pyi" in plan.entries:
                plan = plan.with_file(
                    f"{front}/__init__.pyi", plan.entries[f"{front}.pyi"].read(), "its types"
                )
            callers[f"{front}/__init__.py"] = f"{front}/{module}.py"
    if not callers:
        package = main_package(plan, namespaces)
        callers[f"{package}/__init__.py"] = f"{package}/{module}.py"
    for caller, path in callers.items():
        call = top_call if path.endswith(f"{top_module}.py") else relative_call
        plan = plan.with_file(path, text_for(plan, path), reason)
        source = with_call(caller, plan.entries[caller].read(), call)
        plan = plan.with_file(caller, source, "runs the start-up code")
    return plan


def _is_extension_module(entry: Entry, file_name: str, platform: Platform) -> bool:
    name = parse_extension_name(file_name, platform.target)
    binder = platform.binder()
    if name is None or binder is None or not isinstance(entry.binary, HostBinary):
        return False
    exports = binder.read_exports(entry.blob, entry.binary)
    return any(function in exports for function in init_functions(name.module))


def _project_identifier(plan: Plan) -> str:
    return plan.name.project.replace("-", "_")


def with_start_up_module(plan: Plan, path: str, start_up: StartUp) -> Plan:
    """Write the start-up code to the module at `path`, keeping what an earlier run put there."""
    depth = importable_path(plan, path).count("/")
    earlier = {}
    if path in plan.entries:
        earlier = _lists_in(path, plan.entries[path].read())
    text = Path(__file__).with_name("start_up.py.in").read_text().replace("DEPTH = 1", f"DEPTH = {depth}")
    lists = {
        "FOLDERS": start_up.folders,
        "PRELOAD": start_up.preload,
        "PROVIDED": start_up.provided,
        "BESIDE": start_up.beside,
        "SHIELDED": start_up.shielded,
    }

    def filled(match: re.Match[str]) -> str:
        items = dict.fromkeys([*earlier.get(match[1], []), *lists[match[1]]])
        lines = "".join(f"    {item!a},\n" for item in items)
        return f"{match[1]} = [\n{lines}]" if items else match[0]

    text = re.sub(rf"^({'|'.join(lists)}) = \[\]", filled, text, flags=re.MULTILINE)
    return plan.with_file(path, text.encode(), "start-up code")


def _caller(plan: Plan, package: str, hooks: Sequence[str]) -> str:
    """Return the module that is to import the start-up code: a hook that the package calls, or its own."""
    init = f"{package}/__init__.py"
    imported: set[str] = set()
    for node in ast.walk(parse_module(init, plan.entries[init].read())):
        if isinstance(node, ast.ImportFrom):
            imported.update(alias.name for alias in node.names)
    for hook in hooks:
        if hook not in imported:
            continue
        path = f"{package}/{hook}.py"
        other_forms = (f"{package}/{hook}.", f"{package}/{hook}/")
        # A compiled module or a package of that name cannot take the call.
        if path not in plan.entries and any(other.startswith(other_forms) for other in plan.entries):
            return init
        return path
    return init


def _lists_in(path: str, source: bytes) -> dict[str, list[str]]:
    lists = {}
    for node in parse_module(path, source).body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.List(elts=items)):
                lists[name] = [str(item.value) for item in items if isinstance(item, ast.Constant)]
    return lists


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
    at = _count_comments(lines)
    if count:
        at = tree.body[count - 1].end_lineno or 0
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
