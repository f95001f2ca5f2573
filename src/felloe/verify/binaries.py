"""Faults in single binaries, and libraries that a wheel should not hold."""

import posixpath
import re
import stat
from collections.abc import Iterator

from felloe.binary import Elf, HostBinary, Pe
from felloe.findings import Finding
from felloe.platforms.linkage import Linkage, Source
from felloe.platforms.linux.search import is_portable
from felloe.sdk.libraries import unhashed

_LARGE_PAGE_MACHINES = ("aarch64", "ppc64le", "ppc64")
_LOADER_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")
_EXTENSION = re.compile(r"\.(?:abi3|cpython-[\w-]+)\.so$|\.pyd$")
_SEARCH_USER_FOLDERS = 0x400 | 0x1000


def check_binaries(linkage: Linkage) -> Iterator[Finding]:
    used = {link.supplier for links in linkage.links.values() for link in links}
    for location, (_, binary) in linkage.site.binaries.items():
        path = linkage.label(location)
        yield from (
            _check_elf(path, binary) if isinstance(binary, Elf) else _check_pe(linkage, location, binary)
        )
        yield from _check_belongs(linkage, location, binary, used=location in used)
    yield from _check_runtimes(linkage)
    yield from _check_impostors(linkage)


def _check_elf(path: str, binary: Elf) -> Iterator[Finding]:
    if leaked := [entry or '""' for entry in binary.search_path if not is_portable(entry)]:
        message = f"its search path holds {', '.join(leaked)}, which is outside the wheel"
        hint = "whatever a user has there is loaded; set the path with `felloe relocate --set-rpath`"
        yield Finding("search-path-leak", "warning", path, message, hint)
    if (
        binary.role == "program"
        and binary.interpreter
        and posixpath.dirname(binary.interpreter) not in _LOADER_FOLDERS
    ):
        message = f"it starts through the loader {binary.interpreter}, which other machines lack"
        yield Finding("search-path-leak", "error", path, message, "link it with the system's toolchain")
    for fault in binary.layout_faults:
        hint = "an editor such as patchelf before 0.19 leaves this; start from the original file"
        yield Finding("segment-layout", "error", path, fault, hint)
    if binary.executable_stack and binary.role == "library":
        message = "it asks for an executable stack, which dlopen refuses from glibc 2.41"
        hint = "link with -z noexecstack, or pass --clear-execstack to `felloe bundle`"
        yield Finding("executable-stack", "warning", path, message, hint)
    if binary.architecture in _LARGE_PAGE_MACHINES and binary.page_size < 1 << 16:
        message = (
            f"its segments are aligned to {binary.page_size:#x}, so a kernel with 64 KiB pages cannot load it"
        )
        yield Finding("page-size", "warning", path, message, "link with -z max-page-size=65536")


def _check_pe(linkage: Linkage, location: str, binary: Pe) -> Iterator[Finding]:
    inside = [link for link in linkage.links[location] if link.source is Source.WHEEL]
    if binary.load_flags and not binary.load_flags & _SEARCH_USER_FOLDERS and inside:
        message = f"its DependentLoadFlags, {binary.load_flags:#x}, may hide the wheel's {inside[0].name}"
        hint = "load that DLL first, which `felloe bundle` arranges, or link without /DEPENDENTLOADFLAG"
        yield Finding("load-flags", "warning", linkage.label(location), message, hint)
    for link in inside:
        runtime = linkage.site.binaries[link.supplier][1]
        assert isinstance(runtime, Pe)
        # Only Microsoft's linker numbers itself from 14; the runtime must be as new as the toolset.
        if (
            linkage.catalog.is_compiler_runtime(unhashed(link.name))
            and (14, 0) <= runtime.linker_version < binary.linker_version
        ):
            built, bundled = ("{}.{}".format(*pe.linker_version) for pe in (binary, runtime))
            message = f"it was built with toolset {built}, and the bundled {link.name} is from {bundled}"
            hint = "bundle the runtime of the newest toolset in use"
            yield Finding("msvc-runtime-old", "warning", linkage.label(location), message, hint)


def _check_belongs(linkage: Linkage, location: str, binary: HostBinary, *, used: bool) -> Iterator[Finding]:
    catalog, path, name = linkage.catalog, linkage.label(location), posixpath.basename(location)
    framework = catalog.framework(binary.soname or name)
    if catalog.is_stub(linkage.site.binaries[location][0].path):
        message = "it is a link stub, whose functions do nothing"
        yield Finding(
            "bundled-stub", "error" if used else "warning", path, message, "leave the stubs folder out"
        )
    elif catalog.is_driver(name) or catalog.is_driver(binary.soname):
        message = (
            f"it is a copy of {unhashed(binary.soname or name)}, which must come from the user's own driver"
        )
        yield Finding("bundled-driver", "error", path, message, "leave it out of the wheel")
    elif (
        framework
        and linkage.site.binaries[location][0].plan.name.project != framework
        and name != unhashed(name)
    ):
        message = f"it is a second copy of {framework}'s {unhashed(name)}, which aborts beside the first"
        yield Finding(
            "duplicate-runtime",
            "error",
            path,
            message,
            "bundle the original wheel with felloe, which leaves it out",
        )


def _check_impostors(linkage: Linkage) -> Iterator[Finding]:
    """Files that will be loaded and are no binaries, such as links that were saved as text."""
    site = linkage.site
    impostors = {
        site.locate(plan, path): linkage.label_in(plan, path)
        for plan in site.plans
        if plan.name.system in ("linux", "windows")
        for path, entry in plan.entries.items()
        if (".so" in path or ".pyd" in path)
        and entry.binary is None
        and not stat.S_ISLNK(entry.mode)
        and not any(finding.path == path for finding in plan.findings)
    }
    for location, path in impostors.items():
        if _EXTENSION.search(location):
            yield Finding(
                "binary-malformed",
                "error",
                path,
                "it is named as an extension, and is no binary",
                "build it again",
            )
    names = {posixpath.basename(location) for location in impostors}
    for link in (link for links in linkage.links.values() for link in links if link.name in names):
        tried = (
            site.resolve(path) for path in linkage.loader.candidates(link.name, linkage.alone(link.needer))
        )
        first = next((path for path in tried if path in impostors or path in site.binaries), None)
        if first in impostors:
            needer = linkage.label(link.needer)
            message = f"it is no library, and the loader stops at it when {needer} needs that name"
            yield Finding("binary-malformed", "error", impostors[first], message, "remove it from the wheel")


def _check_runtimes(linkage: Linkage) -> Iterator[Finding]:
    copies: dict[str, dict[str, str]] = {}
    for location, (_, binary) in linkage.site.binaries.items():
        name = binary.soname or posixpath.basename(location)
        if not binary.is_alias and (runtime := linkage.catalog.one_per_process(name)):
            copies.setdefault(runtime, {})[location] = name
    for names in copies.values():
        first, *others = names
        requested = {
            link.name for links in linkage.links.values() for link in links if link.supplier in names
        }
        if others:
            # The loader shares one copy only if everybody asks for it by the same name.
            both_load = len({*names.values(), *requested}) > 1
            listed = ", ".join(map(linkage.label, others))
            outcome = "both will load" if both_load else "whichever loads first serves both"
            message = (
                f"a process may hold only one {unhashed(names[first])}, and {listed} is another: {outcome}"
            )
            hint = "let one wheel hold it, and give that wheel to `felloe bundle --provided-by` for the rest"
            yield Finding(
                "duplicate-runtime", "error" if both_load else "warning", linkage.label(first), message, hint
            )
        elif names[first] != unhashed(names[first]):
            message = f"under this name it loads beside any other {unhashed(names[first])} in the process"
            yield Finding(
                "runtime-renamed", "note", linkage.label(first), message, "bundle it under its own name"
            )
