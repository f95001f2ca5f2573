"""Making a Windows wheel find its DLLs, none of which is ever edited."""

import posixpath

from felloe.binary import Pe
from felloe.bundle.closure import Closure
from felloe.bundle.placement import Placement
from felloe.bundle.start_up import MODULE, StartUp, add_start_up, main_package, package_of
from felloe.errors import Error
from felloe.loader.site import Site, relative_path
from felloe.loader.windows import adds_dll_folders
from felloe.wheel import Plan


def connect_dlls(
    closure: Closure, placement: Placement, tree_folders: list[str], namespaces: set[str], hooks: list[str]
) -> Plan:
    """`tree_folders` are the DLL folders of embedded trees, which are always searched."""
    plan, paths = placement.plan, placement.paths
    site = Site([plan])
    own = [key for key, path in paths.items() if plan.entries[path].origin]
    # A wheel with code of its own for this is trusted with the DLLs that it came with.
    trusted = set(own) if own and adds_dll_folders(plan, apart_from=f"{MODULE}.py") else set()

    def in_packages(key: str) -> str:
        return relative_path(site.locate(plan, paths[key]), site.packages)

    def needs_of(roots: list[str], extra: list[str]) -> tuple[list[str], list[str]]:
        """The DLLs that must be searchable, and those that must be loaded by full path."""
        keys = closure.reachable([*roots, *extra])
        searched, preloaded = [], set(extra)
        for key in (key for key in keys if key in paths):
            binary = closure.files[key].binary
            assert isinstance(binary, Pe)
            preloaded.update(closure.opens[key].values())
            for name, other in closure.needs[key].items():
                if name in binary.delayed or binary.load_flags:
                    preloaded.add(other)
                if other in paths and (
                    key not in roots or posixpath.dirname(paths[other]) != posixpath.dirname(paths[key])
                ):
                    searched.append(other)
        loaded = [key for key in keys if key in preloaded and key in paths and key not in trusted]
        return [key for key in searched if key not in trusted] + loaded, loaded

    by_package: dict[str | None, list[str]] = {}
    for key in own:
        by_package.setdefault(package_of(plan, paths[key], namespaces), []).append(key)
    extra = list(closure.included.values())
    if tree_folders or (extra and not by_package):
        by_package.setdefault(main_package(plan, namespaces), [])
    # Anything in a tree may be loaded, so whatever it opens by name has to be there first.
    extra += [
        other
        for key, path in paths.items()
        if not plan.entries[path].origin and tree_folders
        for other in closure.opens[key].values()
    ]

    for package, roots in by_package.items():
        searched, preloaded = needs_of(roots, extra if package or len(by_package) == 1 else [])
        if package is not None:
            folders = [*tree_folders, *(posixpath.dirname(in_packages(key)) for key in searched)]
            start_up = StartUp(folders=folders, preload=list(map(in_packages, preloaded)))
            plan = add_start_up(plan, package, start_up, hooks)
        elif preloaded:
            raise Error(
                f"{paths[preloaded[0]]} must be loaded at start-up, and no package is there to do so",
                "put the module in a package with an __init__.py",
            )
    return _copy_beside_loose_modules(
        plan, closure, placement, by_package.get(None, []), alone=len(by_package) == 1
    )


def _copy_beside_loose_modules(
    plan: Plan, closure: Closure, placement: Placement, roots: list[str], *, alone: bool
) -> Plan:
    """Outside any package no code runs first, and only a file's own folder is searched."""
    paths, copies, moved = placement.paths, {}, set()
    for root in roots:
        for key in closure.reachable([root]):
            beside = posixpath.join(posixpath.dirname(paths[root]), posixpath.basename(paths.get(key, "")))
            if key in paths and beside != paths[key] and not plan.entries[paths[key]].origin:
                copies[beside] = plan.entries[paths[key]]
                placement.sources[beside] = key
                moved.add(paths[key])
    return plan.adding(copies).changing({}, removed=moved if alone else ())
