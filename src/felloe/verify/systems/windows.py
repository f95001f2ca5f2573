"""What only Windows's loader finds wrong with a wheel."""

from collections.abc import Iterator

from felloe.binary import Pe
from felloe.binary.jumps import Jump
from felloe.findings import Finding, codes
from felloe.platforms import Edge, Installed, InstalledGraph, Node, Source
from felloe.platforms.windows import SiteDllLoader
from felloe.sdk import unhashed
from felloe.verify.systems.checks import OffPath, SystemChecks

_SEARCH_USER_FOLDERS = 0x400 | 0x1000


class WindowsChecks(SystemChecks):
    """The checks of PE files."""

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
            # Only Microsoft's linker numbers itself from 14; the runtime must be as new as the toolset.
            is_older = (14, 0) <= runtime.linker_version < binary.linker_version
            if is_older and graph.catalog.is_compiler_runtime(unhashed(edge.name)):
                built = "{}.{}".format(*binary.linker_version)
                bundled = "{}.{}".format(*runtime.linker_version)
                message = f"it was built with toolset {built}, and the bundled {edge.name} is from {bundled}"
                hint = "bundle the runtime of the newest toolset in use"
                yield codes.MSVC_RUNTIME_OLD.at(path, message, hint)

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
