"""What only Linux's loaders and policies find wrong with a wheel."""

import posixpath
from collections.abc import Iterator

from felloe.binary import Elf
from felloe.binary.jumps import Jump
from felloe.binary.symbol_names import demangle
from felloe.findings import Finding, Severity, codes
from felloe.platforms import Edge, Installed, InstalledGraph, Node, Source
from felloe.platforms.linux import (
    Libc,
    Linux,
    Policy,
    elf_files,
    is_portable,
    most_compatible_policy,
    policy_for,
    violations,
)
from felloe.verify.systems.checks import SystemChecks
from felloe.wheel import Plan

_LARGE_PAGE_MACHINES = ("aarch64", "ppc64le", "ppc64")
_LOADER_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")


class LinuxChecks(SystemChecks):
    """The checks of ELF files, for glibc and musl."""

    platform: Linux

    def check_tags(self, plan: Plan) -> Iterator[Finding]:
        """Report the binaries that need more than the wheel's manylinux or musllinux tags promise."""
        for policy in _promised_policies(plan):
            found = violations(plan, policy)
            earned = most_compatible_policy(plan, [codes.ISA_LEVEL])[0] if found else None
            for code, path, message in found:
                severity: Severity = "error"
                hint = "build on an older system"
                if earned:
                    hint += f", or retag it {earned.tag}"
                if code == codes.ISA_LEVEL:
                    hint = "build for the x86-64 baseline, and choose faster code at run time"
                    # The distributions that manylinux_2_34 stands for are themselves built for x86-64-v2.
                    if policy.version >= (2, 34) and elf_files(plan)[path].isa_level == 2:
                        severity = "warning"
                yield code.at(
                    path, f"{message}, which {policy.tag} does not promise", hint, severity=severity
                )

    def check_headers(self, graph: InstalledGraph, node: Installed) -> Iterator[Finding]:
        """Report what in an ELF file's headers some loader refuses, or what leads outside the wheel."""
        binary, path = node.binary, graph.place(node)
        assert isinstance(binary, Elf)
        leaked = [entry or '""' for entry in binary.search_path if not is_portable(entry)]
        if leaked:
            message = "its search path leads outside the wheel, to:"
            hint = "whatever a user has there is loaded; set the path with `felloe relocate --set-rpath`"
            yield codes.SEARCH_PATH_LEAK.at(path, message, hint, details=leaked)
        is_usual_loader = posixpath.dirname(binary.interpreter) in _LOADER_FOLDERS
        if binary.role == "program" and binary.interpreter and not is_usual_loader:
            message = f"it starts through the loader {binary.interpreter}, which other machines lack"
            yield codes.SEARCH_PATH_LEAK.at(
                path, message, "link it with the system's toolchain", severity="error"
            )
        for fault in binary.layout_faults:
            hint = "an editor such as patchelf before 0.19 leaves this; start from the original file"
            yield codes.SEGMENT_LAYOUT.at(path, fault, hint)
        if binary.executable_stack and binary.role == "library":
            message = "it asks for an executable stack, which dlopen refuses from glibc 2.41"
            hint = "link with -z noexecstack, or pass --clear-execstack to `felloe bundle`"
            yield codes.EXECUTABLE_STACK.at(path, message, hint)
        if binary.architecture in _LARGE_PAGE_MACHINES and binary.page_size < 1 << 16:
            aligned = f"its segments are aligned to {binary.page_size:#x}"
            message = f"{aligned}, so a kernel with 64 KiB pages cannot load it"
            yield codes.PAGE_SIZE.at(path, message, "link with -z max-page-size=65536")

    def check_edges(self, graph: InstalledGraph, node: Installed) -> Iterator[Finding]:
        """Report symbol versions that the libraries of an ELF file lack, and a need for libpython."""
        binary = node.binary
        assert isinstance(binary, Elf)
        for edge in graph.edges[node]:
            if edge.target and edge.source is not Source.OFF_PATH and self.platform.libc is Libc.GLIBC:
                yield from _check_versions(graph, edge, binary)
            elif edge.source is Source.INTERPRETER:
                message = f"it needs {edge.name}, which a statically linked Python lacks"
                hint = (
                    "an extension must not link to it, and `felloe bundle` removes the entry; "
                    "a program may need it"
                )
                yield codes.NEEDS_LIBPYTHON.at(graph.place(node), message, hint)
        yield from _check_orphaned_versions(graph, node, binary)

    def load_refusals(self, node: Node, *, is_opened: bool) -> Iterator[str]:
        """Yield each reason in an ELF library's headers for which the loader refuses it."""
        from felloe.binary.elf.reader import glibc_refusals, musl_refusals

        reader = node.entry.blob.reader()
        if self.platform.libc is Libc.MUSL:
            return musl_refusals(reader, is_opened=is_opened)
        # The tags of older ARM processors do not say how floats are passed.
        is_hard_float = self.platform.target.architecture in ("armv7l", "armv8l")
        return glibc_refusals(reader, is_opened=is_opened, is_hard_float=is_hard_float)

    def stray_jumps(self, node: Installed) -> Iterator[Jump]:
        from felloe.binary.elf.jumps import stray_jumps

        return stray_jumps(node.entry.blob.reader(), is_program=node.binary.role == "program")


def _promised_policies(plan: Plan) -> list[Policy]:
    """Return the most compatible policy of each C library among the tags, which implies the others."""
    widest: dict[Libc, Policy] = {}
    for tag in plan.name.platforms:
        policy = policy_for(tag, plan.target.architecture)
        if policy and policy.version <= widest.get(policy.libc, policy).version:
            widest[policy.libc] = policy
    return list(widest.values())


def _check_versions(graph: InstalledGraph, edge: Edge, needer: Elf) -> Iterator[Finding]:
    assert edge.target is not None and isinstance(edge.target.binary, Elf)
    defined = edge.target.binary.version_definitions
    absent = [version for version in needer.version_needs.get(edge.name, ()) if version not in defined]
    if absent:
        # glibc only complains about a library that has no versions at all.
        severity: Severity = "error" if defined else "warning"
        message = f"it needs {', '.join(absent)} from {edge.name}, and {graph.label(edge.target)} lacks that"
        symbol = next((name for name, version in needer.imports.items() if version in absent), None)
        if symbol:
            message += f"; one such symbol is {demangle(symbol)}"
        hint = "bundle the release of that library that it was linked against"
        if not isinstance(edge.target, Installed):
            project = graph.installed(edge.needer).plan.name.project
            hint = f"install a newer {edge.name}, or rebuild {project} on this machine"
        yield codes.SYMBOL_VERSION_MISSING.at(graph.place(edge.needer), message, hint, severity=severity)


def _check_orphaned_versions(graph: InstalledGraph, node: Installed, binary: Elf) -> Iterator[Finding]:
    loaded = {library.binary.soname for library in graph.needs(node).values()}
    for file in binary.version_needs:
        if file in binary.needed or file in loaded or graph.platform.is_system_library(file):
            continue
        message = f"it needs symbol versions from {file}, which it does not load, so the loader aborts"
        hint = "a tool changed its libraries but not its version needs; start from the original file"
        yield codes.VERSION_NEED_ORPHANED.at(graph.place(node), message, hint)
