"""Editing Linux binaries so that each, loaded alone, finds its libraries in the wheel."""

import posixpath
from dataclasses import replace

from felloe.binary import Elf
from felloe.binary.elf.edit import ElfEdit
from felloe.blob import BytesBlob
from felloe.bundle.closure import Closure
from felloe.bundle.options import BundleOptions
from felloe.bundle.placement import Placement
from felloe.bundle.start_up import MODULE, StartUp, add_start_up, package_of
from felloe.platforms.linkage import opens_libraries
from felloe.platforms.linux.search import expand, is_portable
from felloe.platforms.site import Site, relative_path
from felloe.rewrite.editing import edited
from felloe.rewrite.links import alias_of
from felloe.wheel import Entry, Plan
from felloe.wheel.plan import PROGRAM

_LAUNCHER = """\
#!python
# Added by felloe. The program lies with the packages, from where it can find its libraries.
import os
import sys
from importlib.metadata import distribution

program = str(distribution({project!a}).locate_file({path!a}))
os.execv(program, [program, *sys.argv[1:]])
"""


def rewire(closure: Closure, placement: Placement, options: BundleOptions) -> Plan:
    paths = dict(placement.paths)
    plan = _move_scripts(placement.plan, closure, paths)
    plan = plan.adding(_aliases(plan, closure, paths))
    site = Site([plan, *closure.site.plans[1:]])
    locations = {key: site.locate(plan, paths[key]) if key in paths else key for key in closure.files}
    # A program that embeds Python does need libpython, and so do the libraries that it loads.
    embedded = set(
        closure.reachable(key for key, loaded in closure.files.items() if loaded.binary.role == "program")
    )
    included = [posixpath.dirname(locations[key]) for key in closure.included.values()]

    changed = {}
    for key, path in paths.items():
        entry, location = plan.entries[path], locations[key]
        binary = entry.binary
        assert isinstance(binary, Elf)
        needs = {
            name: other
            for name, other in closure.needs[key].items()
            if not _is_reached_by_path(site, location, name, binary)
        }
        targets = [*needs.values(), *closure.opens[key].values()]
        folders = [posixpath.dirname(locations[other]) for other in targets]
        renames = {
            name: new
            for name, other in needs.items()
            if (new := posixpath.basename(locations[other])) != name
        }
        interpreter = {
            name for name in binary.needed if closure.catalog.is_interpreter(name) and key not in embedded
        }
        name = posixpath.basename(path)
        edit = ElfEdit(
            # Once it is loaded, a library is found by its SONAME alone.
            soname=name
            if not closure.is_own(key) and (binary.soname or key in closure.included.values())
            else None,
            rename_needed=renames,
            remove_needed=frozenset(interpreter - binary.version_needs.keys()),
            clear_executable_stack=options.clear_execstack and binary.role == "library",
            runpath=options.runpath,
        )
        search_path, is_wanting = _search_path(
            site, location, entry, folders + (included if binary.opens_libraries else [])
        )
        # With RUNPATH, a copy of a bundled library on LD_LIBRARY_PATH would win.
        binds_new = any(other in paths and not plan.entries[paths[other]].origin for other in targets)
        is_exposed = binary.runpath is not None and not options.runpath and binds_new
        if is_wanting or is_exposed or edit.outcome(binary) != binary:
            changed[path] = edited(path, entry, replace(edit, search_path=search_path))
    return plan.changing(changed)


def preload_for_python(plan: Plan, closure: Closure, placement: Placement, namespaces: set[str]) -> Plan:
    """`ctypes.CDLL("libx.so.1")` knows no search path of the wheel's, and finds a library that is loaded."""
    included = {
        name: placement.paths[key] for name, key in closure.included.items() if key in placement.paths
    }
    if not included:
        return plan
    site, stems = Site([plan]), {}
    for name, path in included.items():
        location = site.locate(plan, posixpath.join(posixpath.dirname(path), name))
        stems[relative_path(location, site.packages)] = name.partition(".so")[0].encode(
            "utf-8", "surrogateescape"
        )
    for path, entry in plan.entries.items():
        if not path.endswith(".py") or path.endswith(f"/{MODULE}.py"):
            continue
        if (package := package_of(plan, path, namespaces)) and opens_libraries(source := entry.read()):
            named = [library for library, stem in stems.items() if stem in source]
            plan = add_start_up(plan, package, StartUp(preload=named))
    return plan


def _is_reached_by_path(site: Site, location: str, name: str, binary: Elf) -> bool:
    return "/" in name and any(map(site.lookup, expand(name, location, binary.architecture)))


def _search_path(site: Site, location: str, entry: Entry, folders: list[str]) -> tuple[tuple[str, ...], bool]:
    """The search path that leads to `folders`, and whether the present one is unfit."""
    binary = entry.binary
    assert isinstance(binary, Elf)
    leads_to = {
        item: [site.resolve(path) for path in expand(item, location, binary.architecture)]
        for item in binary.search_path
        if is_portable(item)
    }
    reached = {folder for resolved in leads_to.values() for folder in resolved}
    added = [
        item for folder in folders if folder not in reached for item in site.entries_to(folder, location)
    ]
    is_foreign = [item not in leads_to for item in binary.search_path]
    # An entry of the wheel's own file may lead into a sibling wheel; one from the SDK may lead nowhere now.
    kept = [
        item
        for item, resolved in leads_to.items()
        if entry.origin or any(folder in site.folders for folder in resolved)
    ]
    last_useful = max(
        (at for at, item in enumerate(binary.search_path) if set(leads_to.get(item, ())) & set(folders)),
        default=0,
    )
    is_shadowed = any(is_foreign[:last_useful] if entry.origin else is_foreign)
    return tuple(dict.fromkeys(kept + added)), bool(added) or is_shadowed


def _aliases(plan: Plan, closure: Closure, paths: dict[str, str]) -> dict[str, Entry]:
    aliases = {}
    for names in (closure.included, *closure.opens.values()):
        for name, key in names.items():
            if (
                key in paths
                and (path := posixpath.join(posixpath.dirname(paths[key]), name)) not in plan.entries
            ):
                aliases[path] = alias_of(plan.entries[paths[key]], paths[key], path)
    return aliases


def _move_scripts(plan: Plan, closure: Closure, paths: dict[str, str]) -> Plan:
    """No fixed route leads from the scripts folder to the packages, so a launcher takes a program's place."""
    site, scripts = closure.site, f"{plan.data_folder}/scripts/"
    for key, path in paths.items():
        if not path.startswith(scripts) or closure.files[key].binary.role != "program":
            continue
        targets = (*closure.needs[key].values(), *closure.opens[key].values())
        if any(other not in site.binaries or site.in_packages(other) for other in targets):
            home = paths[key] = f"{plan.name.distribution}.scripts/{path.removeprefix(scripts)}"
            launcher = BytesBlob(_LAUNCHER.format(project=plan.name.distribution, path=home).encode())
            plan = plan.adding({home: plan.entries[path]}).changing(
                {path: Entry(launcher, PROGRAM, reason=f"starts {home}")}
            )
    return plan
