"""Finding the files that open a renamed library by its SONAME, which works only once it is loaded."""

import posixpath
from collections.abc import Mapping

from felloe.binary.strings import strings_containing
from felloe.findings import Finding, codes
from felloe.platforms import Platform
from felloe.wheel import Entry, Plan

# A larger file is searched for names only while some renamed library has nothing else to load it.
_ALWAYS_SEARCHED = 32 << 20


def find_preloads(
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
            loaded = _loaded_with(path, needs)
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


def _loaded_with(path: str, needs: Mapping[str, set[str]]) -> set[str]:
    loaded: set[str] = set()
    pending = [path]
    while pending:
        current = pending.pop()
        loaded.add(current)
        pending += needs[current] - loaded
    return loaded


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
