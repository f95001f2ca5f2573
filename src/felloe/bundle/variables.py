"""Pointing a library's environment variable at the files that were bundled for it.

The bundled copy gets a name of its own for the variable, so that no other copy of the library is misled.
"""

import ast
import base64
import hashlib
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from felloe.bundle.driver_loaders import machine_folder_for
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.layout import placed_files
from felloe.bundle.locating import Locator
from felloe.bundle.options import BundleOptions
from felloe.bundle.source_files import real_path
from felloe.bundle.sources import LibrarySources
from felloe.bundle.start_up import importable_path, parse_module, run_first
from felloe.bundle.string_edits import may_edit_strings, places_in_scripts, places_of, with_strings
from felloe.errors import Error
from felloe.findings import codes
from felloe.platforms import Node, encode
from felloe.platforms.built_in_paths import may_be_moved
from felloe.wheel import Plan

_MODULE = "_felloe_variables"
# Only the start of a name is replaced, since a linker may have merged a shorter string with its end.
_OWN_LETTERS = 5


class Variable(NamedTuple):
    """A variable that start-up code sets."""

    name: str
    # The file or folder that it leads to: on this machine, unless the wheel came with it, and in the wheel.
    source: str
    path: str


def wanted_variables(graph: BundleGraph, options: BundleOptions) -> dict[str, str]:
    """Return the path that the flags, or else the profiles, give each variable."""
    wanted = {}
    for node in graph.copies():
        for companion in graph.catalog.companions(graph.loaded[node].path, node.binary.soname):
            for name, path in companion.set_env.items():
                wanted[name] = posixpath.join(node.folder, path)
    return wanted | options.variables()


def choose_variables(
    graph: BundleGraph, layout: Layout, sources: LibrarySources, options: BundleOptions
) -> list[Variable]:
    """Return each variable with its path in the wheel. Raises an error for one that leads nowhere."""
    wanted = wanted_variables(graph, options)
    if not wanted:
        return []
    placed = placed_files(graph, layout)
    locator = Locator(graph.loaded, graph.routes, sources, options.add_path)
    variables = []
    for name, given in wanted.items():
        member = posixpath.normpath(given)
        # Some libraries put a file's name right behind the value.
        slash = "/" if given.endswith("/") else ""
        if any(f"{path}/".startswith(f"{member}/") for path in graph.plan.entries):
            variables.append(Variable(name, "", member + slash))
            continue
        for source in locator.paths_of(given):
            path = path_in_wheel(source, placed)
            if path:
                variables.append(Variable(name, source, path + slash))
                break
        else:
            if not _is_set_already(graph.plan, name):
                raise Error(
                    f"{name} is to lead to {given}, and nothing of that is in the wheel or on this machine",
                    "give a path in the wheel, an absolute one, or one from a bundled library's folder",
                )
    return variables


def path_in_wheel(source: str, placed: Mapping[str, str]) -> str | None:
    """Return where a file or folder of this machine is in the wheel, going by the files that were copied."""
    if source in placed:
        return placed[source]
    folder = real_path(source)
    fallback = None
    for location, path in placed.items():
        if location.startswith(f"{folder}/"):
            route = posixpath.dirname(location).removeprefix(folder)
            if posixpath.dirname(path).endswith(route):
                top = posixpath.dirname(path).removesuffix(route)
                # A linked library may have moved to the top, where a file with a route has kept its place.
                if route:
                    return top
                fallback = fallback or top
    return fallback


def set_variables(
    plan: Plan,
    variables: list[Variable],
    graph: BundleGraph,
    layout: Layout,
    options: BundleOptions,
) -> Plan:
    """Give each variable a name of the wheel's own where that can be done, and add the code that sets it."""
    rows = []
    for variable in variables:
        holders = _holders(plan, layout, variable.name)
        obstacle = _obstacle(variable.name, holders, graph)
        if variable.name in options.share_env:
            obstacle = "--share-env keeps its name"
        own_name = variable.name
        if obstacle:
            message = f"{variable.name} is set for the whole process and its children, since {obstacle}"
            hint = "test the wheel beside any other copy of the library"
            plan = plan.with_findings([codes.VARIABLE_SHARED.at("", message, hint)])
        else:
            own_name = own_name_for(variable.name, plan.name.project)
            for node, offsets in holders.items():
                overwrites = dict.fromkeys(offsets, encode(own_name))
                plan = with_strings(
                    plan, layout.paths[node], overwrites, f"reads {variable.name} as {own_name}"
                )
        machines = machine_folder_for(variable.source, holders, graph)
        rows.append((own_name, variable.name, importable_path(plan, variable.path), machines))
    if not rows:
        return plan

    def module_text(plan: Plan, path: str) -> bytes:
        by_name = {row[1]: row for row in (*_rows_in(plan, path), *rows)}
        lines = "".join(f"    {row!a},\n" for row in by_name.values())
        text = Path(__file__).with_name("variables.py.in").read_text()
        text = text.replace("DEPTH = 1", f"DEPTH = {importable_path(plan, path).count('/')}")
        return text.replace("VARIABLES = []", f"VARIABLES = [\n{lines}]").encode()

    users = [layout.paths[node] for node in graph.own() if not node.entry.is_new]
    # A command that has moved is started by a script in its old place.
    users += [
        node.path for node in graph.own() if layout.paths[node] != node.path and node.path in plan.entries
    ]
    reason = f"sets {', '.join(variable.name for variable in variables)}"
    return run_first(
        plan,
        graph.platform,
        _MODULE,
        module_text,
        reason,
        [*users, *graph.python.loading],
        options.namespace_pkg,
    )


def names_in_python_code(plan: Plan) -> list[str]:
    """Return the quoted words in a wheel's modules that have the form of a variable's name."""
    names: list[bytes] = []
    for path, entry in plan.entries.items():
        if path.endswith(".py") and not posixpath.basename(path).startswith(_MODULE):
            source = entry.read()
            if b"environ" in source or b"getenv" in source or b"putenv" in source:
                names += re.findall(rb"""["']([A-Z][A-Z0-9_]{3,63})["']""", source)
    return list(filter(may_be_moved, map(bytes.decode, dict.fromkeys(names))))


def own_name_for(name: str, project: str) -> str:
    """Return a name of the same length, which only this project's copy of the library reads."""
    digest = base64.b32encode(hashlib.sha256(f"{project} {name}".encode()).digest()).decode()
    start = f"F{digest}"[: min(_OWN_LETTERS, len(name))]
    return start + name[len(start) :]


def _holders(plan: Plan, layout: Layout, name: str) -> dict[Node, list[int]]:
    """Return the binaries that hold a variable's name, with its places in each."""
    holders = {}
    for node, path in layout.paths.items():
        blob = plan.entries[path].blob
        offsets = [*places_of(blob, name), *places_in_scripts(blob, name)]
        if offsets:
            holders[node] = offsets
    return holders


def _obstacle(name: str, holders: Collection[Node], graph: BundleGraph) -> str | None:
    """Say what keeps a variable from getting a name of the wheel's own, if anything does."""
    if name in names_in_python_code(graph.plan):
        return "the wheel's Python code uses that name"
    if not holders:
        return "no binary of the wheel holds that name as a string"
    for node in holders:
        if not may_edit_strings(node, graph):
            return f"{graph.label(node)} must keep its bytes"
    return None


def _is_set_already(plan: Plan, name: str) -> bool:
    paths = [path for path in plan.entries if posixpath.basename(path).startswith(_MODULE)]
    return any(row[1] == name for path in paths for row in _rows_in(plan, path))


def _rows_in(plan: Plan, path: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield the variables that an earlier run has put in the module at `path`."""
    if path in plan.entries:
        for statement in parse_module(path, plan.entries[path].read()).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="VARIABLES")], value=value):
                    yield from ast.literal_eval(value)
