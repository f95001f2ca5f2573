"""What `felloe bundle` leaves to each system, and the launchers of commands that have moved."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from msgspec import structs

from felloe.blob import BytesBlob
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.naming import Names, own_names
from felloe.bundle.options import BundleOptions
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.platforms import (
    Files,
    Installed,
    InWheel,
    Loaded,
    Loader,
    Node,
    OnDisk,
    Platform,
    Site,
    split_path_list,
)
from felloe.wheel import PROGRAM, Entry, Plan


class Linker(ABC):
    """Names, places and connects bundled libraries. The methods are in the order in which they are called.

    Those that take `options` expect them as `adapt_options` has returned them.
    """

    # The heading in --help of the flags that only this linker reads.
    flag_group = ""

    def __init__(self, platform: Platform) -> None:
        self.platform = platform

    def adapt_options(self, options: BundleOptions) -> BundleOptions:
        """Return the options as this system reads them. Raises an error for one that has no meaning here."""
        return structs.replace(
            options,
            include=self.split_values(options.include),
            exclude=self.split_values(options.exclude),
            mangle=self.split_values(options.mangle),
            no_mangle=self.split_values(options.no_mangle),
            namespace_pkg=self.split_values(options.namespace_pkg),
        )

    def split_values(self, values: Sequence[str]) -> tuple[str, ...]:
        """Return the items of a repeated flag. Some systems' tools join several in one value."""
        return tuple(filter(None, values))

    def added_paths(self, options: BundleOptions) -> Sequence[str]:
        """Return the folders and wheels of `--add-path`."""
        return options.add_path

    def host_loader(self, files: Files, options: BundleOptions) -> Loader:
        """Return the loader that searches this machine."""
        if options.ldpaths is None:
            return self.platform.host_loader(files)
        return self.platform.host_loader(files, split_path_list(options.ldpaths))

    def roots(self, site: Site, options: BundleOptions) -> list[Installed]:
        """Return the wheel's binaries whose needs are to be met."""
        return [node for node in site.binaries.values() if isinstance(node, InWheel)]

    def leaves_out(self, name: str, path: str, options: BundleOptions) -> bool:
        """Whether `name` stays out though `--exclude` spares it. `path` is the file found, or empty."""
        return False

    def choose_names(self, graph: BundleGraph, options: BundleOptions) -> Names:
        """Return the file name of each copy."""
        return Names(own_names(graph))

    def library_folder(self, plan: Plan, options: BundleOptions) -> str:
        """Return the folder that the copies go to."""
        suffix = options.lib_sdir
        folder = posixpath.normpath(plan.name.distribution + suffix)
        if folder.split("/")[0] == ".." or ":" in folder or "\\" in folder:
            raise Error(f"-L {suffix} does not give a folder inside the wheel", "write it like .libs or /lib")
        return folder

    def choose_path(self, graph: BundleGraph, node: InWheel) -> str:
        """Return where one of the wheel's own binaries goes."""
        return node.path

    def strip(self, plan: Plan, paths: Iterable[str]) -> Plan:
        """Remove the symbols of the binaries at `paths`."""
        return plan

    @abstractmethod
    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout, options: BundleOptions) -> Plan:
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

    def finish(self, plan: Plan, graph: BundleGraph, options: BundleOptions) -> Plan:
        """Return the tagged plan, after whatever last step or check the system has."""
        return plan


_LAUNCHER = """\
#!python
# Added by felloe. The program lies with the packages, from where it can find its libraries.
import os
import signal
import sys
from importlib.metadata import distribution

program = str(distribution({project!a}).locate_file({path!a}))
# Python ignores these two, which the program would inherit.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(program, [program, *sys.argv[1:]])
"""


class PureLinker(Linker):
    """Has nothing to connect, so that one command can be run on all of a project's wheels."""

    def adapt_options(self, options: BundleOptions) -> BundleOptions:
        options = super().adapt_options(options)
        if options.tree or options.include:
            raise Error(
                "the wheel does not say which system it is for", "tag it first with `felloe retag --plat`"
            )
        return options

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout, options: BundleOptions) -> Plan:
        return plan


def command_home(graph: BundleGraph, node: InWheel) -> str:
    """Return where one of the wheel's own binaries goes.

    A command that needs the wheel's libraries moves, since no fixed route leads from the scripts to those.
    """
    scripts = f"{node.plan.data_folder}/scripts/"
    if not node.path.startswith(scripts) or node.binary.role != "program":
        return node.path
    for edge in graph.edges[node]:
        library = edge.target
        if library and (isinstance(library, OnDisk) or graph.site.in_packages(library.location)):
            return f"{node.plan.name.distribution}.scripts/{node.path.removeprefix(scripts)}"
    return node.path


def launchers(plan: Plan, graph: BundleGraph, layout: Layout) -> dict[str, Entry]:
    """Return a script for the old place of each command that has moved."""
    launchers = {}
    for node in graph.own():
        home = layout.paths[node]
        if home != node.path:
            script = _LAUNCHER.format(project=plan.name.distribution, path=home)
            launchers[node.path] = Entry(BytesBlob(script.encode()), PROGRAM, reason=f"starts {home}")
    return launchers
