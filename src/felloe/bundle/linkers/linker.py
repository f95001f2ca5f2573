"""What `felloe bundle` leaves to each system."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.naming import Names, own_names
from felloe.bundle.options import BundleOptions
from felloe.bundle.settings import parse_settings
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.platforms import Files, Installed, InWheel, Loaded, Loader, Node, Platform, Site, split_path_list
from felloe.wheel import Plan


class Linker(ABC):
    """Names, places and connects bundled libraries. The methods are in the order in which they are called."""

    # The heading in --help of the flags that only this linker reads.
    flag_group = ""

    def __init__(self, platform: Platform, options: BundleOptions) -> None:
        self.options = options
        self.settings = parse_settings(options, platform, self.split_values)
        # An older tag promises fewer system libraries, so more must be bundled for it.
        self.platform = platform.for_tag(self.settings.plat.split(".")[0])
        if not options.peer_rules.checks_isa:
            self.platform = self.platform.without_isa_check()
        self.check_options()

    def split_values(self, values: Sequence[str]) -> tuple[str, ...]:
        """Return the items of a repeated flag. Some systems' tools join several in one value."""
        return tuple(filter(None, values))

    def check_options(self) -> None:  # noqa: B027
        """Raise SettingsError for an option that has no meaning on this system."""

    def added_paths(self) -> Sequence[str]:
        """Return the folders and wheels of `--add-path`."""
        return self.options.add_path

    def host_loader(self, files: Files) -> Loader:
        """Return the loader that searches this machine."""
        ldpaths = self.options.ldpaths
        return self.platform.host_loader(files, None if ldpaths is None else split_path_list(ldpaths))

    def roots(self, site: Site) -> list[Installed]:
        """Return the wheel's binaries whose needs are to be met."""
        return [node for node in site.binaries.values() if isinstance(node, InWheel)]

    def leaves_out(self, name: str, path: str) -> bool:
        """Whether `name` stays out though `--exclude` spares it. `path` is the file found, or empty."""
        return False

    def choose_names(self, graph: BundleGraph) -> Names:
        """Return the file name of each copy."""
        return Names(own_names(graph))

    def library_folder(self, plan: Plan) -> str:
        """Return the folder that the copies go to."""
        suffix = self.options.lib_sdir
        folder = posixpath.normpath(plan.name.distribution + suffix)
        if folder.split("/")[0] == ".." or ":" in folder or "\\" in folder:
            raise Error(f"-L {suffix} does not give a folder inside the wheel", "write it like .libs or /lib")
        return folder

    def choose_path(self, graph: BundleGraph, node: InWheel) -> str:
        """Return where one of the wheel's own binaries goes."""
        return node.path

    def strip(self, plan: Plan, paths: Iterable[str], spool: Path) -> Plan:
        """Remove the symbols of the binaries at `paths`. The results may lie in `spool`."""
        return plan

    @abstractmethod
    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
        """Return the plan in which every binary finds what the graph gives it."""

    def unreachable_in_providers(self, graph: BundleGraph, provided: Sequence[Node]) -> set[Node]:
        """Return the providers' libraries that their users do not find, and that must be loaded first."""
        loader = self.platform.site_loader(graph.site)
        unreachable: set[Node] = set()
        for node in provided:
            # Another package may be the first to load it, so no inherited search path counts.
            user = Loaded.as_root(node)
            for edge in graph.edges[node]:
                if edge.target and not loader.find(edge.name, user):
                    unreachable.add(edge.target)
        return unreachable

    def overridable_in_providers(self, graph: BundleGraph, provided: Sequence[Node]) -> set[Node]:
        """Return the providers' libraries in whose place their users would take one on LD_LIBRARY_PATH."""
        return set()

    def check_provided(self, graph: BundleGraph, provided: Sequence[Node]) -> Iterable[Finding]:
        """Report the providers' libraries that start-up code cannot lead to under another root."""
        return ()

    def check_loose_module(self, path: str) -> Iterable[Finding]:
        """Report that the binary at `path` uses a provider, and is in no package that runs code first."""
        message = (
            "it is in no package, so it finds the other wheel only when both are installed under one root"
        )
        return [codes.NO_PRELOADER.at(path, message, "put it in a package with an __init__.py")]

    def finish(self, plan: Plan, graph: BundleGraph) -> Plan:
        """Return the tagged plan, after whatever last step or check the system has."""
        return plan
