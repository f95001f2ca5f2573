"""Code that runs when a package is imported, before it loads a library. It imports nothing of felloe."""

import ast
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from felloe.bundle.start_up_call import parse_module, with_call
from felloe.errors import Error
from felloe.wheel import Plan

MODULE = "_felloe_init"
CALL = f"from . import {MODULE}  # noqa: F401  (added by felloe)"
_NEW_HOOK = f'''"""Added by felloe. Importing this module does the work."""

{CALL}


def initialize():
    pass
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
    inits = [path for path in plan.entries if path.endswith("/__init__.py")]
    packages = sorted(filter(None, {package_of(plan, path, namespaces) for path in inits}))
    if not packages:
        raise Error(
            f"{plan.name} has no package to hold start-up code or a tree", "give the package an __init__.py"
        )
    binaries = Counter(package_of(plan, path, namespaces) for path in plan.host_binaries())

    def rank(package: str) -> tuple[bool, int]:
        spelled = re.sub(r"[/.]", "_", importable_path(plan, package).lower())
        return spelled == _project_identifier(plan), binaries[package]

    return max(packages, key=rank)


def add_start_up(plan: Plan, package: str, start_up: StartUp, hooks: Sequence[str] = ()) -> Plan:
    """Make a package run start-up code first, adding to what an earlier run left.

    `hooks` are modules that the package may import for this purpose.
    """
    if not start_up:
        return plan
    plan = with_start_up_module(plan, f"{package}/{MODULE}.py", start_up)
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
    name = f"{MODULE}_{_project_identifier(plan)}"
    top = module.removesuffix(importable_path(plan, module))
    plan = with_start_up_module(plan, f"{top}{name}.py", start_up)
    call = f"import {name}  # noqa: F401  (added by felloe)"
    return plan.with_file(
        module, with_call(module, plan.entries[module].read(), call), "runs the start-up code"
    )


def _project_identifier(plan: Plan) -> str:
    return plan.name.project.replace("-", "_")


def with_start_up_module(plan: Plan, path: str, start_up: StartUp) -> Plan:
    """Write the start-up code to the module at `path`, keeping what an earlier run put there."""
    depth = importable_path(plan, path).count("/")
    earlier = _lists_in(path, plan.entries[path].read()) if path in plan.entries else {}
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
    statements = ast.walk(parse_module(init, plan.entries[init].read()))
    imported = {alias.name for node in statements if isinstance(node, ast.ImportFrom) for alias in node.names}
    for hook in filter(imported.__contains__, hooks):
        path = f"{package}/{hook}.py"
        # A compiled module or a package of that name cannot take the call.
        has_other_form = any(
            other.startswith((f"{package}/{hook}.", f"{package}/{hook}/")) for other in plan.entries
        )
        return path if path in plan.entries or not has_other_form else init
    return init


def _lists_in(path: str, source: bytes) -> dict[str, list[str]]:
    lists = {}
    for node in parse_module(path, source).body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.List(elts=items)):
                lists[name] = [str(item.value) for item in items if isinstance(item, ast.Constant)]
    return lists
