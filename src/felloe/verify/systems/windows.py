"""What only Windows's loader finds wrong with a wheel."""

from collections.abc import Iterator

from felloe.binary import Pe
from felloe.binary.jumps import Jump
from felloe.findings import Finding, codes
from felloe.platforms import Edge, Installed, InstalledGraph, InWheel, Node, Platform, PythonCode, Source
from felloe.platforms.windows import SiteDllLoader
from felloe.sdk import unhashed
from felloe.verify.systems.checks import OffPath, SystemChecks

_SEARCH_USER_FOLDERS = 0x400 | 0x1000


class WindowsChecks(SystemChecks):
    """The checks of PE files."""

    def __init__(self, platform: Platform) -> None:
        super().__init__(platform)
        self._reaches_python: dict[Installed, bool] = {}

    def check_headers(self, graph: InstalledGraph, node: Installed) -> Iterator[Finding]:
        """Report load flags that hide the wheel's DLLs, and a C++ runtime that is older than its user."""
        binary, path = node.binary, graph.place(node)
        assert isinstance(binary, Pe)
        inside = [edge for edge in graph.edges[node] if edge.source is Source.WHEEL]
        if inside and binary.load_flags and not binary.load_flags & _SEARCH_USER_FOLDERS:
            message = f"its DependentLoadFlags, {binary.load_flags:#x}, may hide the wheel's {inside[0].name}"
            hint = "load that DLL first, which `felloe bundle` arranges, or link without /DEPENDENTLOADFLAG"
            yield codes.LOAD_FLAGS.at(path, message, hint)
        for edge in inside:
            assert edge.target is not None and isinstance(edge.target.binary, Pe)
            runtime = edge.target.binary
            if _is_too_old(runtime, binary) and graph.catalog.is_compiler_runtime(unhashed(edge.name)):
                built, bundled = _toolset(binary), _toolset(runtime)
                message = f"it was built with toolset {built}, and the bundled {edge.name} is from {bundled}"
                hint = "bundle the runtime of the newest toolset in use"
                yield codes.MSVC_RUNTIME_OLD.at(path, message, hint)

    def check_edges(self, graph: InstalledGraph, node: Installed) -> Iterator[Finding]:
        """Report an old C++ runtime that a library gets in place of its own, if that is loaded first.

        Windows answers a name with the DLL that the process already has under it, from whatever folder.
        """
        assert isinstance(node.binary, Pe)
        for edge in graph.edges[node]:
            if not graph.catalog.is_compiler_runtime(edge.name):
                continue
            for copy in graph.named(edge.name):
                assert isinstance(copy.binary, Pe)
                is_its_own = copy is edge.target and edge.source is Source.WHEEL
                if is_its_own or not _is_too_old(copy.binary, node.binary):
                    continue
                if not _is_imported(graph, node) or not self._is_loaded_by_python(graph, copy):
                    continue
                message = (
                    f"it was built with toolset {_toolset(node.binary)}, and gets {graph.label(copy)}, "
                    f"which is from {_toolset(copy.binary)}, if that is loaded first"
                )
                holder = copy.plan.name.project
                hint = f"take a {holder} with a newer {copy.name}, or import this before what loads that copy"
                yield codes.MSVC_RUNTIME_OLD.at(graph.place(node), message, hint)

    def _is_loaded_by_python(self, graph: InstalledGraph, runtime: Installed) -> bool:
        """Return whether a copy of the runtime may get into Python's process, and is not only a program's."""
        # The users in a wheel that is only context have not been read.
        if not isinstance(runtime, InWheel):
            return True
        if runtime not in self._reaches_python:
            users = []
            for node in graph.nodes:
                needed = map(self.platform.name_key, node.binary.needed)
                if node.plan is runtime.plan and self.platform.name_key(runtime.name) in needed:
                    users.append(node)
            is_for_programs = bool(users) and not any(_is_imported(graph, user) for user in users)
            code = PythonCode(runtime.plan, self.platform)
            self._reaches_python[runtime] = not is_for_programs or code.loader_holds(runtime.name)
        return self._reaches_python[runtime]

    def load_refusals(self, node: Node, *, is_opened: bool) -> Iterator[str]:
        """Yield each reason in a DLL's headers for which Windows refuses it."""
        from felloe.binary.pe.reader import header_refusals

        return header_refusals(node.entry.blob.reader())

    def stray_jumps(self, node: Installed) -> Iterator[Jump]:
        from felloe.binary.pe.jumps import stray_jumps

        return stray_jumps(node.entry.blob.reader())

    def explain_off_path(self, graph: InstalledGraph, edge: Edge) -> OffPath:
        assert isinstance(graph.loader, SiteDllLoader)
        hint = "run `felloe bundle`, which adds that folder when the package is imported"
        if edge.needer.binary.role == "program":
            hint = "put the DLL beside it"
        # A DLL that is loaded answers to its name, wherever it came from.
        assert edge.target is not None
        is_loaded_by_others = any(other.source is Source.WHEEL for other in graph.edges_to(edge.target))
        return OffPath("", hint, is_loaded_by_others or bool(graph.loader.added_folders.adding_code))


def _is_imported(graph: InstalledGraph, node: Installed) -> bool:
    """Return whether a file is loaded by anything but a program, which has a process of its own."""
    return any(process.root.binary.role == "library" for process in graph.processes_with(node))


def _is_too_old(runtime: Pe, user: Pe) -> bool:
    # Only Microsoft's linker numbers itself from 14; the runtime must be as new as the toolset.
    return (14, 0) <= runtime.linker_version < user.linker_version


def _toolset(binary: Pe) -> str:
    return "{}.{}".format(*binary.linker_version)
