"""Will every binary's libraries be found, with the symbol versions that it needs?"""

import posixpath
from collections.abc import Iterator

from felloe.binary import Elf, Pe
from felloe.findings import Finding, Severity
from felloe.platforms.linkage import Link, Linkage, Source
from felloe.platforms.site import origin_entry, relative_path


def check_loading(linkage: Linkage) -> Iterator[Finding]:
    links = [link for links in linkage.links.values() for link in links]
    reached = {link.supplier for link in links if link.source in (Source.WHEEL, Source.INHERITED)}
    supplied: dict[tuple[Source, str], list[Link]] = {}
    for link in links:
        if link.source in (Source.WHEEL, Source.INHERITED):
            yield from _check_versions(linkage, link)
        elif link.source is Source.MISSING:
            yield _missing(linkage, link)
        elif link.source is Source.OFF_PATH:
            yield _off_path(
                linkage, link, loaded_by_others=link.supplier in reached and _may_come_first(linkage, link)
            )
        elif link.source is Source.INTERPRETER:
            yield from _needs_interpreter(linkage, link)
        elif link.source is not Source.SYSTEM:
            supplied.setdefault((link.source, link.supplier), []).append(link)
    for (source, project), group in supplied.items():
        yield _supplied(linkage, source, project, group)
    for location, (_, binary) in linkage.site.binaries.items():
        if isinstance(binary, Elf):
            yield from _orphaned_versions(linkage, location, binary)


def _missing(linkage: Linkage, link: Link) -> Finding:
    binary = linkage.site.binaries[link.needer][1]
    delayed = isinstance(binary, Pe) and link.name in binary.delayed
    owner = linkage.catalog.owner(link.name)
    return Finding(
        "library-missing",
        "warning" if delayed else "error",
        linkage.label(link.needer),
        f"it needs {link.name}{' at its first use' * delayed}, which neither the wheel nor the platform has",
        (f"it belongs to {owner.label}; " if owner else "")
        + "run `felloe bundle`, or declare it the host's with --exclude",
    )


def _off_path(linkage: Linkage, link: Link, *, loaded_by_others: bool) -> Finding:
    installed, binary = linkage.site.binaries[link.needer]
    message = f"it needs {link.name}, which is at {linkage.label(link.supplier)} but off its search path"
    if isinstance(binary, Elf):
        message += f" ({':'.join(binary.search_path) or 'empty'})"
        folder = relative_path(posixpath.dirname(link.supplier), posixpath.dirname(link.needer))
        hint = f"run `felloe bundle`, or add {origin_entry(folder)} to its search path"
    else:
        hint = (
            "put the DLL beside it"
            if binary.role == "program"
            else "run `felloe bundle`, which adds that folder when the package is imported"
        )
    # It works if something loads the library first, which only running the code can show.
    may_work = loaded_by_others or _is_preloaded(linkage, link.name) or _extends_holder(linkage, link)
    may_work = may_work or (isinstance(binary, Pe) and bool(linkage.windows.adding_code))
    if may_work:
        is_library = binary.role == "library"
        message += (
            ", so it loads only after that library" if is_library else ", so it does not start by itself"
        )
    severity: Severity = (
        "warning" if may_work and (binary.role == "library" or not _is_command(installed.path)) else "error"
    )
    return Finding("library-off-path", severity, linkage.label(link.needer), message, hint)


def _may_come_first(linkage: Linkage, link: Link) -> bool:
    """A process that holds the needer fails before it gets to the library, so that one is no help."""
    return isinstance(linkage.site.binaries[link.needer][1], Pe) or any(
        link.supplier in process.files and link.supplier != process.root and link.needer not in process.files
        for process in linkage.processes
    )


def _is_command(path: str) -> bool:
    return ".data/scripts/" in path


def _extends_holder(linkage: Linkage, link: Link) -> bool:
    holder = linkage.site.binaries[link.supplier][0].plan.name.project
    return any(linkage.catalog.framework(other.name) == holder for other in linkage.links[link.needer])


def _is_preloaded(linkage: Linkage, name: str) -> bool:
    stem = name.partition(".so")[0].encode("utf-8", "surrogateescape")
    return any(stem in source for source in linkage.loading_code)


def _needs_interpreter(linkage: Linkage, link: Link) -> Iterator[Finding]:
    binary = linkage.site.binaries[link.needer][1]
    if isinstance(binary, Elf):
        yield Finding(
            "needs-libpython",
            "warning",
            linkage.label(link.needer),
            f"it needs {link.name}, which a statically linked Python lacks",
            "an extension must not link to it, and `felloe bundle` removes the entry; a program may need it",
        )


def _supplied(linkage: Linkage, source: Source, project: str, links: list[Link]) -> Finding:
    """One finding for all the libraries that come from one place."""
    names = ", ".join(sorted({link.name for link in links}))
    needers = list(dict.fromkeys(link.needer for link in links))
    path = linkage.label(needers[0])
    needs = f"it and {len(needers) - 1} more need {names}" if len(needers) > 1 else f"it needs {names}"
    if source is Source.UNDECLARED:
        message = f"{needs} from {project}, and METADATA does not require {project}"
        return Finding(
            "requirement-missing", "error", path, message, f"depend on the {project} it was built against"
        )
    if source is Source.COMPILER_RUNTIME:
        hint = "users may have to install the Visual C++ runtime; `felloe bundle --add-path` can bundle it"
        return Finding(
            "msvc-runtime-missing", "warning", path, f"{needs}, which Python does not supply", hint
        )
    if source is Source.REQUIREMENT:
        hint = f"verify {project}'s wheel together with this one to be sure"
        if not linkage.requirements(linkage.site.binaries[needers[0]][0].plan)[project]:
            message = f"{needs}, expected from {project}, which only an extra installs"
            return Finding("library-from-requirement", "warning", path, message, hint)
        return Finding("library-from-requirement", "note", path, f"{needs}, expected from {project}", hint)
    if source is Source.DRIVER:
        return Finding(
            "library-from-driver", "note", path, f"{needs} from the driver", "users need the driver installed"
        )
    return Finding(
        "library-excluded", "note", path, f"{needs}, declared to be the host's", "users must install that"
    )


def _check_versions(linkage: Linkage, link: Link) -> Iterator[Finding]:
    needer, library = (linkage.site.binaries[location][1] for location in (link.needer, link.supplier))
    if not isinstance(needer, Elf) or not isinstance(library, Elf):
        return
    absent = [v for v in needer.version_needs.get(link.name, ()) if v not in library.version_definitions]
    if absent and linkage.policy.family == "manylinux":
        yield Finding(
            "symbol-version-missing",
            # glibc only complains about a library that has no versions at all.
            "error" if library.version_definitions else "warning",
            linkage.label(link.needer),
            f"it needs {', '.join(absent)} from {link.name}, and {linkage.label(link.supplier)} lacks that",
            "bundle the release of that library that it was linked against",
        )


def _orphaned_versions(linkage: Linkage, location: str, binary: Elf) -> Iterator[Finding]:
    loaded = {
        linkage.site.binaries[link.supplier][1].soname
        for link in linkage.links[location]
        if link.source is Source.WHEEL
    }
    for file in binary.version_needs:
        if file not in binary.needed and file not in loaded and not linkage.policy.provides(file):
            yield Finding(
                "version-need-orphaned",
                "error",
                linkage.label(location),
                f"it needs symbol versions from {file}, which it does not load, so the loader aborts",
                "a tool changed its libraries but not its version needs; start from the original file",
            )
