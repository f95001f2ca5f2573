"""Embedding an SDK's whole tree."""

import posixpath

from felloe.binary import HostBinary
from felloe.bundle.graph import Trees
from felloe.bundle.options import BundleOptions, GlobFlags, parse_globs
from felloe.bundle.sdks import Sdks
from felloe.bundle.source_files import SourceFiles, real_path
from felloe.bundle.start_up import importable_path, main_package
from felloe.errors import Error, SettingsError
from felloe.findings import codes
from felloe.globs import Match, Patterns
from felloe.platforms import Platform, relative_path
from felloe.rewrite import under_all_names
from felloe.sdk import Catalog, Sdk, find_sdk
from felloe.wheel import Entry, Plan


def embed_trees(
    plan: Plan, platform: Platform, sdks: Sdks, files: SourceFiles, options: BundleOptions
) -> tuple[Plan, Trees]:
    """Copy the whole of each SDK that `--sdk` names into the plan, if `--tree` asks for that."""
    if not options.tree:
        return plan, Trees()
    embedded = []
    for profile in sdks.given_profiles:
        embedded += sdks.of(profile) or [find_sdk(profile)]
    if not embedded:
        raise SettingsError("--tree does not know which SDK to embed", "pass --sdk PROFILE=PATH")

    globs = parse_globs(options, platform)
    entries: dict[str, Entry] = {}
    library_folders = []
    system_libraries: set[str] = set()
    matched: set[Match] = set()
    for sdk in embedded:
        if sdk.shares_root:
            raise Error(
                f"{sdk.profile.label} lies in {sdk.root}, among the system's own files, so it has no tree",
                "leave out --tree to bundle just what the wheel needs",
            )
        folder = _destination(plan, sdk, options)
        for path in _library_folders(sdk, folder, sdks):
            library_folders.append(importable_path(plan, path))
        names_by_file, matched_here = _select(sdk, files, sdks.catalog, globs)
        if not names_by_file:
            raise Error(f"{sdk.root} holds nothing to embed", "check the path, and --exclude")
        matched |= matched_here
        for location, names in names_by_file.items():
            entry = files.entry(location)._replace(reason=f"part of the {sdk.profile.label} tree")
            system_name = _system_name(entry, names, platform, sdks.catalog, globs.included)
            if system_name:
                system_libraries.add(system_name)
            else:
                entries |= under_all_names(platform, entry, [f"{folder}/{name}" for name in names])

    # An earlier run's files are replaced, so that running again changes nothing.
    plan = plan.with_entries(entries)
    private = system_libraries.intersection(sdks.catalog.may_be_private)
    if system_libraries - private:
        listed = ", ".join(sorted(system_libraries - private))
        message = f"the tree's {listed} was left out, since the system's of that name may be loaded first"
        plan = plan.with_findings([codes.SYSTEM_LIBRARY_LEFT_OUT.at("", message, "--include keeps it")])
    return plan, Trees(tuple(embedded), tuple(library_folders), frozenset(matched), frozenset(private))


def _system_name(
    entry: Entry, names: list[str], platform: Platform, catalog: Catalog, included: Patterns
) -> str | None:
    """Return the name under which a tree's file would compete with a system library, if it would."""
    binary = entry.binary
    if not isinstance(binary, HostBinary) or not binary.target.overlaps(platform.target):
        return None
    # What lies in a sysroot is for a linker, and no search path leads there.
    if not platform.is_system_library(binary.soname) or "sysroot" in names[0].split("/"):
        return None
    if binary.soname not in catalog.may_be_private and included.match(*names):
        return None
    return binary.soname


def _destination(plan: Plan, sdk: Sdk, options: BundleOptions) -> str:
    tree_dir = options.tree_dir
    if tree_dir is None:
        return f"{main_package(plan, options.namespace_pkg)}/lib/{sdk.name}"
    folder = posixpath.normpath(tree_dir.replace("\\", "/"))
    if folder.split("/")[0] in ("", ".", "..") or ":" in folder:
        raise SettingsError(
            f"--tree-dir {tree_dir} is not a folder inside the wheel", "write it like pkg/sdk"
        )
    return folder


def _library_folders(sdk: Sdk, destination: str, sdks: Sdks) -> list[str]:
    """Return where an SDK's library folders lie once its root is at `destination`."""
    root = real_path(sdk.root)
    folders = []
    for folder in sdks.library_dirs(sdk):
        if folder != root:
            folders.append(posixpath.normpath(f"{destination}/{relative_path(folder, root)}"))
    return folders or [destination]


def _select(
    sdk: Sdk, files: SourceFiles, catalog: Catalog, globs: GlobFlags
) -> tuple[dict[str, list[str]], set[Match]]:
    """Return each real file with the names that lead to it, its own first, and the patterns that matched."""
    root = real_path(sdk.root)
    left_out = list(sdk.profile.platform(catalog.system).tree_exclude)
    if sdk.is_wheel:
        left_out.append("*.dist-info/**")
    names_by_file: dict[str, list[str]] = {}
    matched: set[Match] = set()
    for name, location in files.walk(root):
        real_name = location.removeprefix(f"{root}/")
        spellings = {name}
        # A linked folder must not bring back what was left out under its real name.
        if posixpath.basename(real_name) == posixpath.basename(name):
            spellings.add(real_name)
        included = globs.included.matching(name)
        excluded = globs.excluded.matching(*spellings)
        matched |= included | excluded
        is_unwanted = excluded or any(catalog.matches(path, left_out) for path in spellings)
        is_forbidden = catalog.is_driver(name) or catalog.is_stub(name) or catalog.is_interpreter(name)
        if (included or not is_unwanted) and not is_forbidden:
            # Hard links to a library are names of one file, as symbolic links are.
            library = files.lookup(location)
            home = library.location if library else location
            names = names_by_file.setdefault(home, [])
            if name == real_name and home == location:
                names.insert(0, name)
            else:
                names.append(name)
    return names_by_file, matched
