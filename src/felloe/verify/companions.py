"""Is everything there that a profile says a library opens or reads at run time?"""

import posixpath
import re
from collections.abc import Iterator

from felloe.binary import Pe
from felloe.findings import Finding, Severity
from felloe.globs import matches
from felloe.platforms.linkage import Linkage
from felloe.platforms.site import Site
from felloe.sdk.libraries import unhashed


def check_companions(linkage: Linkage) -> Iterator[Finding]:
    for location, (installed, binary) in linkage.site.binaries.items():
        companions = [] if binary.is_alias else linkage.catalog.companions(location, binary.soname)
        patterns = [pattern for companion in companions for pattern in companion.opens]
        for pattern, spelled in linkage.catalog.opened_names(installed.entry.blob, patterns).items():
            yield from _check_opened(linkage, location, pattern, spelled)
        for pattern in (pattern for companion in companions for pattern in companion.data):
            if not data_beside(linkage.site, location, pattern) and not linkage.excluded.match(pattern):
                message = f"it reads {pattern} from beside itself at run time, and no such file is there"
                hint = "run `felloe bundle` on a machine that has the SDK's data"
                yield Finding("data-missing", "error", linkage.label(location), message, hint)


def opened_in_set(linkage: Linkage, location: str) -> Iterator[tuple[str, str]]:
    """The name and location of each library in the set that a profile says this one may open."""
    for companion in linkage.catalog.companions(location, linkage.site.binaries[location][1].soname):
        found = {
            locations[0]: name
            for name, locations in linkage.by_name.items()
            if linkage.catalog.matches(name, (*companion.opens, *companion.may_open))
        }
        yield from ((name, opened) for opened, name in found.items())


def data_beside(site: Site, location: str, pattern: str) -> list[str]:
    folder, rest = split_pattern(pattern)
    folder = posixpath.normpath(posixpath.join(posixpath.dirname(location), folder)) + "/"
    return [
        file
        for file in site.files
        if file.startswith(folder) and matches(f"x/{file[len(folder) :]}", f"x/{rest}")
    ]


def split_pattern(pattern: str) -> tuple[str, str]:
    """The folders that a glob names literally, and the rest of it."""
    literal = re.split(r"[*?\[]", pattern, maxsplit=1)[0]
    folder = literal.rpartition("/")[0]
    return folder, pattern[len(folder) :].lstrip("/")


def is_exact(name: str) -> bool:
    """A name that ends in `.so` may be only the start of one that the program completes."""
    return not name.endswith(".so")


def _check_opened(linkage: Linkage, location: str, pattern: str, spelled: list[str]) -> Iterator[Finding]:
    catalog, path = linkage.catalog, linkage.label(location)
    similar = [name for name in linkage.by_name if catalog.matches(unhashed(name), [pattern])]
    exact = [name for name in spelled if is_exact(name)]
    acceptable = spelled if exact else [name for name in similar if name == unhashed(name)]
    if any(_can_open(linkage, location, name) for name in acceptable):
        return
    wanted = " or ".join(exact) or pattern
    if linkage.excluded.match(*spelled, pattern.rstrip("*")):
        return
    opens = f"it opens {wanted} at run time"
    present = [name for name in acceptable if name in linkage.by_name]
    if present:
        place = linkage.label(linkage.by_name[present[0]][0])
        message = f"{opens}, which is at {place} but cannot be found by that name"
        # In a wheel of libraries, whoever loads this one may well pass down a search path that leads there.
        is_loaded_here = any(link.supplier == location for links in linkage.links.values() for link in links)
        severity: Severity = "error" if is_loaded_here else "warning"
        hint = "load that library first, or give the caller an RPATH to it; `felloe bundle` does so"
        yield Finding("companion-missing", severity, path, message, hint)
    elif similar:
        message = f"{opens}, and the wheel has it only as {linkage.label(linkage.by_name[similar[0]][0])}"
        yield Finding(
            "companion-renamed",
            "error",
            path,
            message,
            "bundle the original wheel with felloe, which keeps the name",
        )
    elif supplier := linkage.declared_supplier(location, (exact or [pattern.rstrip("*")])[0]):
        hint = f"verify {supplier}'s wheel together with this one to be sure"
        yield Finding("library-from-requirement", "note", path, f"{opens}, expected from {supplier}", hint)
    else:
        message = f"{opens}, and the wheel does not hold it"
        yield Finding(
            "companion-missing",
            "error",
            path,
            message,
            "bundle the original wheel with felloe, which adds it",
        )


def _can_open(linkage: Linkage, location: str, name: str) -> bool:
    if isinstance(linkage.site.binaries[location][1], Pe):
        return bool(linkage.windows.copies(name))
    if name not in linkage.by_name:
        return False
    if linkage.loader.find(name, linkage.alone(location)):
        return True
    processes = [process.files for process in linkage.processes if location in process.files]
    if all(
        linkage.loader.find(name, process[location])
        or any(loaded.binary.soname == name for loaded in process.values())
        for process in processes
    ):
        return True
    return any(name.encode() in source for source in linkage.loading_code)
