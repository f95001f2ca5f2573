"""Making a Windows wheel find its DLLs, none of which is ever edited."""

import posixpath

from felloe.binary import Pe
from felloe.bundle.closure import Closure
from felloe.bundle.placement import Placement
from felloe.bundle.start_up import MODULE, StartUp, add_start_up, main_package, package_of
from felloe.errors import Error
from felloe.platforms.site import Site, relative_path
from felloe.platforms.windows.search import WindowsSearch
from felloe.wheel import Plan


def connect_dlls(
    closure: Closure, placement: Placement, tree_folders: list[str], namespaces: set[str], hooks: list[str]
) -> Plan:
    """`tree_folders` are the DLL folders of embedded trees, which are always searched."""
    plan, paths = placement.plan, placement.paths
    site = Site([plan])
    own = [key for key, path in paths.items() if plan.entries[path].origin]
    # A wheel with code of its own for a folder is trusted with the DLLs that it came with there.
    search = WindowsSearch(site, apart_from=f"{MODULE}.py")
    trusted = {key for key in own if search.is_added(posixpath.dirname(site.locate(plan, paths[key])))}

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
        is_program = closure.files[key].binary.role == "program"
        by_package.setdefault(None if is_program else package_of(plan, paths[key], namespaces), []).append(
            key
        )
    extra = list(closure.included.values())
    has_library = any(closure.files[key].binary.role == "library" for key in own)
    if tree_folders or (extra and not has_library):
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
        elif preloaded and any(closure.files[root].binary.role == "library" for root in roots):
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
    """No code runs before a program, or a module outside any package, so only its own folder is searched."""
    paths, copies, moved = placement.paths, {}, set()
    for root in roots:
        for key in closure.reachable([root]):
            beside = posixpath.join(posixpath.dirname(paths[root]), posixpath.basename(paths.get(key, "")))
            if key not in paths or beside == paths[key]:
                continue
            entry = plan.entries[paths[key]]
            if not entry.origin:
                copies[beside] = entry
                # A tree's file stays in the tree.
                if paths[key] in placement.sources:
                    placement.sources[beside] = key
                    moved.add(paths[key])
            elif paths[root].endswith(".pyd"):
                copies[beside] = entry._replace(
                    origin="", reason=f"a copy of {paths[key]}, for {paths[root]}"
                )
    return plan.adding(copies).changing({}, removed=moved if alone else ())
