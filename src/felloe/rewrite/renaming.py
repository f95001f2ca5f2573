"""Taking the version suffix off libraries' file names, and moving them up into one folder.

SONAMEs stay, so that a `dlopen` of the versioned name finds the copy that is loaded. A file that opens
a renamed library by its SONAME is made to load it first.
"""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

from felloe.binary.strings import strings_containing
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.globs import Match, Patterns
from felloe.platforms import Loaded, Loader, Platform, Site, breadth_first
from felloe.wheel import Entry, Plan

# A larger file is searched for names only while some renamed library has nothing else to load it.
_ALWAYS_SEARCHED = 32 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Renaming:
    """A plan whose libraries have moved, and what the files that load them must be told."""

    plan: Plan
    # For a file that opens a renamed library by its SONAME, the libraries that it must load first.
    preloads: Mapping[str, list[str]]
    matched: frozenset[Match]
    # From each name that a renamed library was known by to its new file name.
    _new_names: Mapping[str, str]
    # The same by each needer's old path, on a system whose needed names are paths.
    _new_paths: Mapping[str, Mapping[str, str]] | None
    _old_paths: frozenset[str]
    _old_site: Site
    _old_loader: Loader
    _platform: Platform

    def names_for(self, path: str, *, is_redirected: bool) -> dict[str, str]:
        """Return the new names for one file, less those that meant another library to it.

        A file that `is_redirected` by a new search path is meant to use the wheel's copy of a system library.
        """
        if self._new_paths is not None:
            return dict(self._new_paths.get(self.plan.entries[path].origin or path, {}))
        site, names = self._old_site, dict(self._new_names)
        needer = site.binaries.get(site.locate(site.plans[0], self.plan.entries[path].origin or path))
        if needer is None:
            return names
        for name in names.keys() & needer.binary.needed:
            found = self._old_loader.find(name, Loaded.as_root(needer))
            if found:
                means_another = site.binaries[found.node.location].path not in self._old_paths
            else:
                means_another = not is_redirected and self._platform.is_system_library(name)
            if means_another:
                del names[name]
        return names


def rename_libraries(
    plan: Plan, platform: Platform, unversion: Patterns, flatten: Mapping[str, Patterns]
) -> Renaming:
    """Move the libraries that `--unversion` and `--flatten` name.

    `flatten` leads from each folder to flatten to the glob of what lies below it.
    """
    binaries = plan.host_binaries()
    moves = {}
    libraries = []
    for path, binary in binaries.items():
        if platform.can_edit(binary) and platform.is_library_name(posixpath.basename(path)):
            libraries.append(path)
            destination = _destination(path, platform, unversion, flatten)
            if destination:
                moves[path] = destination
    new_names: dict[str, str] = {}
    # From each SONAME that is no longer a file's name to that library's path.
    by_soname: dict[str, str] = {}
    # From each new path to the old path of the file that lies there, and that file.
    placed = {path: (path, entry) for path, entry in plan.entries.items() if path not in moves}
    # An alias that stood for a link gives way to the library itself.
    for path in sorted(moves, key=lambda path: binaries[path].is_alias):
        destination, entry, binary = moves[path], plan.entries[path], binaries[path]
        other_path, other = placed.setdefault(destination, (path, entry))
        if other is not entry and not binary.is_alias and other.blob.sha256() != entry.blob.sha256():
            raise Error(
                f"{other_path} and {path} differ, and both would become {destination}",
                "remove one of them from the wheel",
            )
        new_name = posixpath.basename(destination)
        for old_name in {posixpath.basename(path), binary.soname} - {"", new_name}:
            new_names[old_name] = new_name
        if binary.soname in new_names and "/" not in binary.soname:
            by_soname[binary.soname] = destination
    moved = plan.with_entries({path: entry for path, (_, entry) in placed.items()}, removed=moves)
    preloads, findings = _find_preloads(moved, platform, new_names, by_soname)
    site = Site([plan])
    matched: set[Match] = set()
    for flag in (unversion, *flatten.values()):
        matched.update(flag.matching(*libraries))
    return Renaming(
        plan=moved.with_findings(findings),
        preloads=preloads,
        matched=frozenset(matched),
        _new_names=new_names,
        _new_paths=platform.names_after_moves(plan, moves),
        _old_paths=frozenset(moves),
        _old_site=site,
        _old_loader=platform.site_loader(site),
        _platform=platform,
    )


def _destination(
    path: str, platform: Platform, unversion: Patterns, flatten: Mapping[str, Patterns]
) -> str | None:
    """Return where a library goes, or None if no rule names it."""
    folder, _, name = path.rpartition("/")
    flattened = [top for top, inside in flatten.items() if inside.match(path)]
    is_unversioned = unversion.match(path)
    if not flattened and not is_unversioned:
        return None
    if flattened:
        depth = flattened[0].count("/") + 1
        folder = "/".join(path.split("/")[:depth])
    if is_unversioned:
        name = platform.unversioned(name)
    return posixpath.join(folder, name)


def _find_preloads(
    plan: Plan, platform: Platform, new_names: Mapping[str, str], by_soname: Mapping[str, str]
) -> tuple[dict[str, list[str]], list[Finding]]:
    """Return the libraries that each file must load first, and a warning for each that nothing loads.

    `by_soname` leads from each SONAME that is no longer a file's name to that library's path.
    """
    if not by_soname:
        return {}, []
    needs = _needs(plan, new_names)
    unloaded = set(by_soname.values()).difference(*needs.values())
    moved = {path for path in by_soname.values() if plan.entries[path].origin != path}
    openers = [path for path, binary in plan.host_binaries().items() if binary.opens_libraries]
    preloads = {}
    for path in sorted(openers, key=lambda path: plan.entries[path].blob.size):
        entry = plan.entries[path]
        must_scan = not unloaded.isdisjoint(moved)
        if must_scan or entry.blob.size <= _ALWAYS_SEARCHED:
            loaded = set(breadth_first([path], needs.__getitem__))
            candidates = {soname: other for soname, other in by_soname.items() if other not in loaded}
            preloads[path] = [candidates[soname] for soname in _spelled(entry, platform, list(candidates))]
            unloaded.difference_update(preloads[path])
    findings = []
    for soname, path in by_soname.items():
        if path in unloaded and path in moved:
            message = f"nothing in the wheel loads it, so code that opens {soname} will no longer find it"
            hint = "open it by its path, or narrow --unversion"
            findings.append(codes.COMPANION_RENAMED.at(path, message, hint, severity="warning"))
    return preloads, findings


def _needs(plan: Plan, new_names: Mapping[str, str]) -> dict[str, set[str]]:
    """Return the paths of the wheel's libraries that each binary will need once it is edited."""
    by_name = {posixpath.basename(path): path for path in plan.host_binaries()}
    needs = {}
    for path, binary in plan.host_binaries().items():
        names = (new_names.get(name, name) for name in binary.needed)
        needs[path] = {by_name[name] for name in names if name in by_name}
    return needs


def _spelled(entry: Entry, platform: Platform, sonames: list[str]) -> list[str]:
    """Return those of `sonames` that a binary spells out, whole or up to the version."""
    if not sonames:
        return []
    names = {posixpath.basename(text) for text in strings_containing(entry.blob, (".so.",))}
    found = []
    for soname in sonames:
        start = f"{platform.unversioned(soname)}."
        if soname in names or any(name == start or name.startswith(f"{start}%") for name in names):
            found.append(soname)
    return found
