"""Embedding an SDK's whole tree."""

import posixpath
from typing import NamedTuple

from felloe.bundle.finder import Finder
from felloe.bundle.options import BundleOptions
from felloe.bundle.sources import real_path
from felloe.bundle.start_up import importable_path, main_package
from felloe.errors import Error, SettingsError
from felloe.globs import Patterns
from felloe.platforms.site import relative_path
from felloe.rewrite.links import under_all_names
from felloe.sdk import Sdk, find_sdk
from felloe.wheel import Entry, Plan


class Trees(NamedTuple):
    plan: Plan
    sdks: list[Sdk]
    # From the path of each embedded file to the key that it came from.
    sources: dict[str, str]
    # The folders that hold the SDK's libraries, counted from the installed packages.
    library_folders: list[str]


def embed_trees(
    plan: Plan,
    finder: Finder,
    options: BundleOptions,
    included: Patterns,
    excluded: Patterns,
    namespaces: set[str],
) -> Trees:
    sdks = [sdk for profile in finder.given_profiles for sdk in finder.sdks(profile) or [find_sdk(profile)]]
    if not sdks:
        raise SettingsError("--tree does not know which SDK to embed", "pass --sdk PROFILE=PATH")
    trees = Trees(plan, sdks, {}, [])
    entries: dict[str, Entry] = {}
    for sdk in sdks:
        if sdk.shares_root:
            raise Error(
                f"{sdk.profile.label} lies in {sdk.root}, among the system's own files, so it has no tree",
                "leave out --tree to bundle just what the wheel needs",
            )
        folder = _destination(plan, sdk, options, namespaces)
        root, library_dirs = real_path(sdk.root), finder.library_dirs(sdk)
        groups = _select(sdk, finder, included, excluded)
        if not groups:
            raise Error(f"{sdk.root} holds nothing to embed", "check the path, and --exclude")
        for key, names in groups.items():
            entry = finder.sources.entry(key)._replace(reason=f"part of the {sdk.profile.label} tree")
            placed = under_all_names(entry, [f"{folder}/{name}" for name in names])
            entries |= placed
            trees.sources.update((path, key) for path, other in placed.items() if other.blob is entry.blob)
        inside = (
            posixpath.normpath(f"{folder}/{relative_path(path, root)}")
            for path in library_dirs
            if path != root
        )
        trees.library_folders.extend(importable_path(plan, path) for path in list(inside) or [folder])
    # An earlier run's files are replaced, so that running again changes nothing.
    return trees._replace(plan=plan.changing(entries))


def _destination(plan: Plan, sdk: Sdk, options: BundleOptions, namespaces: set[str]) -> str:
    if options.tree_dir is None:
        return f"{main_package(plan, namespaces)}/lib/{sdk.name}"
    folder = posixpath.normpath(options.tree_dir.replace("\\", "/"))
    if folder.split("/")[0] in ("", ".", "..") or ":" in folder:
        raise SettingsError(
            f"--tree-dir {options.tree_dir} is not a folder inside the wheel", "write it like pkg/sdk"
        )
    return folder


def _select(sdk: Sdk, finder: Finder, included: Patterns, excluded: Patterns) -> dict[str, list[str]]:
    """From each real file to the names that lead to it, its own first."""
    catalog, root = finder.catalog, real_path(sdk.root)
    left_out = sdk.profile.platform(catalog.system).tree_exclude + (
        ("*.dist-info/**",) if sdk.is_wheel else ()
    )
    groups: dict[str, list[str]] = {}
    for name, key in finder.sources.walk(root):
        real = key.removeprefix(f"{root}/")
        # A linked folder must not bring back what was left out under its real name.
        spellings = {name, real} if posixpath.basename(real) == posixpath.basename(name) else {name}
        unwanted = excluded.match(*spellings) or any(catalog.matches(path, left_out) for path in spellings)
        never = catalog.is_driver(name) or catalog.is_stub(name) or catalog.is_interpreter(name)
        if (included.match(name) or not unwanted) and not never:
            names = groups.setdefault(key, [])
            names.insert(0 if name == real else len(names), name)
    return groups
