"""What keeps a plug-in from being bundled. A file that is only guessed to be used must never stop a run."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache, cached_property
from itertools import chain, islice
from typing import NamedTuple

from felloe.binary import Elf
from felloe.binary.gpu import read_pack_reference
from felloe.bundle.graph import own_name
from felloe.bundle.graph_builder import GraphBuilder
from felloe.bundle.name_resolver import Answer, NameResolver
from felloe.bundle.options import parse_globs
from felloe.bundle.source_files import real_path
from felloe.bundle.sources import LibrarySources
from felloe.errors import Error
from felloe.findings import codes
from felloe.platforms import (
    Edge,
    Exports,
    Import,
    LinkEdit,
    Loaded,
    Node,
    OnDisk,
    Reason,
    Source,
    SymbolIndex,
    breadth_first,
    is_python_api,
)
from felloe.rewrite import AUTO, parse_tags
from felloe.sdk import unhashed
from felloe.settings import IgnoreList
from felloe.verify.systems import checks_for
from felloe.wheel import Plan

# A plug-in for threads is often left to use whichever OpenMP runtime the process has.
_OPENMP_SYMBOLS = ("omp_", "ompc_", "kmp_", "__kmpc_", "GOMP_")


class Cause(Enum):
    """A kind of obstacle. The value is the hint that goes with it."""

    NEEDS = "to bundle one, pass its name to --include, and what it needs to --add-path or --exclude"
    CLASH = "to bundle one, choose a single copy of that library with --sdk or --add-path"
    DAMAGED = "to bundle one, install or build it again for this platform"
    DATA = "to bundle one, install the SDK's data package, or pass --ignore data-missing"
    TAG = "to bundle one, ask for a newer platform tag"
    STACK = "to bundle one, pass --clear-execstack"
    LICENCE = "to bundle one, read the SDK's licence, and pass --ignore not-redistributable"
    SYMBOLS = "to bundle one, pass its name to --include, with the library that defines the symbol"


class Obstacle(NamedTuple):
    """Why a plug-in is left out."""

    cause: Cause
    # A clause whose subject is the plug-in, such as "needs libmpi.so.40".
    text: str


NOT_REDISTRIBUTABLE = Obstacle(Cause.LICENCE, "may not be redistributed")


class _Order:
    """The files in which a plug-in's symbols are looked for: a `LoadOrder` for the platform's binder."""

    def __init__(
        self,
        file: Node,
        edges: Mapping[Node, list[Edge]],
        others: Callable[[], Iterable[Node]],
        exports: Callable[[Node], Exports],
    ) -> None:
        """`others` gives the files that come after those which `file` needs."""
        self._file = file
        self._edges = edges
        self._others = others
        self._exports = exports
        self._by_name: dict[str, Node | None] = {}
        self._unseen_needs = self._needs()

    def __iter__(self) -> Iterator[Exports]:
        files = chain(islice(self._below(), 1, None), self._others())
        return (self._exports(node) for node in files if node.entry.blob.size)

    def named(self, library: str) -> Exports | None:
        key = library.lower()
        while key not in self._by_name:
            edge = next(self._unseen_needs, None)
            if edge is None:
                return None
            if _was_read(edge) or edge.source is Source.SYSTEM:
                self._by_name.setdefault(edge.name.lower(), edge.target)
        node = self._by_name[key]
        return self._exports(node) if node else None

    @cached_property
    def has_unread(self) -> bool:
        """Whether the file loads a library that is not the system's, and of which nothing is known."""
        return any(not _was_read(edge) and edge.source is not Source.SYSTEM for edge in self._needs())

    def _below(self) -> Iterator[Node]:
        return breadth_first([self._file], lambda node: _libraries_of(self._edges[node]))

    def _needs(self) -> Iterator[Edge]:
        for node in self._below():
            yield from (edge for edge in self._edges[node] if edge.reason is Reason.NEEDED)


class Trial(NamedTuple):
    """A graph as it would be with one more plug-in."""

    builder: GraphBuilder
    plugin: Loaded
    # The files that would be copied for it, and itself.
    new: list[Loaded]


class ObstacleFinder:
    """Adds a plug-in to the graph on trial, and asks of its files all that the later steps will."""

    def __init__(self, builder: GraphBuilder, resolver: NameResolver, sources: LibrarySources) -> None:
        self._builder = builder
        self._resolver = resolver
        self._platform = resolver.platform
        self._catalog = resolver.catalog
        self._sources = sources
        self._options = sources.options
        self._ignored = IgnoreList(self._options.ignore)
        self._exports = cache(self._read_exports)
        self._present_files: list[Node] = []
        self._present = SymbolIndex(self._present_files, self._exports)

    def find(
        self, plugin: Loaded, suppliers: Callable[[], SymbolIndex], collides: Callable[[Loaded], bool]
    ) -> Obstacle | None:
        """Return the first obstacle to bundling a plug-in with all that it needs, if there is one.

        `suppliers` gives the libraries that its opener may load first, for the symbols that they define.
        `collides` tells a file that would get the path of another.
        """
        self._present_files += [file.node for file in self._builder.added[len(self._present_files) :]]
        try:
            trial = self._try(plugin)
            obstacle = self._unmet_need(trial)
            for file in trial.new:
                if obstacle is None and collides(file):
                    obstacle = Obstacle(Cause.CLASH, f"would bring a second, different {own_name(file)}")
                obstacle = obstacle or self._fault_of(file, trial)
            for file in trial.new:
                obstacle = obstacle or self._unbound(file, trial, suppliers)
        except Error:
            return Obstacle(Cause.DAMAGED, "is damaged, or needs a library that is")
        return obstacle

    def index_symbols(self, files: Sequence[Node]) -> SymbolIndex:
        """Return some libraries in the form that `find` takes its suppliers in."""
        return SymbolIndex(files, self._exports)

    def _try(self, plugin: Loaded) -> Trial:
        builder = self._builder.on_trial()
        new = enter_plugin(builder, plugin)
        return Trial(builder, plugin, [file for file in new if isinstance(file.node, OnDisk)])

    def _unmet_need(self, trial: Trial) -> Obstacle | None:
        for file in trial.new:
            for edge in trial.builder.edges[file.node]:
                if self._is_unmet(edge, trial):
                    return Obstacle(Cause.NEEDS, f"needs {edge.name}")
        for finding in trial.builder.findings:
            if finding.severity == "error" and not self._ignored.covers(finding.code, finding.path):
                return Obstacle(Cause.CLASH, "needs a library of which the wheel has several")
        return None

    def _is_unmet(self, edge: Edge, trial: Trial) -> bool:
        if edge.source is Source.MISSING:
            is_optional = self._platform.is_optional_need(edge.needer.binary, edge.name)
            is_offered = self._sources.providers.is_offered(edge.name)
            return not (is_optional or is_offered or trial.builder.has_answered(edge.name))
        if edge.source is Source.REQUIREMENT:
            return not self._sources.providers.can_take(edge.name, trial.builder.loaded[edge.needer])
        is_coupled = self._catalog.is_host_coupled(edge.name) or self._catalog.comes_with_driver(edge.name)
        return is_coupled and edge.source is Source.HOST and edge.target not in self._builder.loaded

    def _fault_of(self, file: Loaded, trial: Trial) -> Obstacle | None:
        """Return what is wrong with one of the files, as it concerns the plug-in."""
        for code, cause, text in self._faults(file, trial):
            is_ignored = any(
                self._ignored.covers(code, path) for path in (file.name, self._likely_path(file))
            )
            if is_ignored:
                continue
            if file.node is not trial.plugin.node:
                text = f"needs {file.name}, which {text}"
            return Obstacle(cause, text)
        return None

    def _likely_path(self, file: Loaded) -> str:
        return f"{self._resolver.site.wheels[0].name.distribution}.libs/{file.name}"

    def _faults(self, file: Loaded, trial: Trial) -> Iterator[tuple[str, Cause, str]]:
        """Yield each fault of a file, with the code under which a later step would report it."""
        node = file.node
        if node.binary.role == "library":
            for reason in checks_for(self._platform).load_refusals(node, is_opened=True):
                yield codes.LOAD_REFUSED, Cause.DAMAGED, f"cannot be loaded: {reason}"
        if self._catalog.is_driver(node.binary.soname):
            yield codes.BUNDLED_DRIVER, Cause.NEEDS, "is part of a driver"
        if isinstance(node.binary, Elf):
            yield from self._elf_faults(file, node.binary, trial.builder.edges[node])
        for other in self._second_runtimes(file, trial):
            yield codes.DUPLICATE_RUNTIME, Cause.CLASH, f"cannot share a process with {other.name}"
        for pattern in self._absent_data(file):
            yield codes.DATA_MISSING, Cause.DATA, f"reads {pattern}"
        if self._is_not_redistributable(node.location):
            yield codes.NOT_REDISTRIBUTABLE, *NOT_REDISTRIBUTABLE
        yield from self._tag_faults(file)

    def _elf_faults(self, file: Loaded, binary: Elf, edges: list[Edge]) -> Iterator[tuple[str, Cause, str]]:
        if binary.layout_faults:
            yield codes.SEGMENT_LAYOUT, Cause.DAMAGED, "is damaged"
        if binary.executable_stack and binary.role == "library" and not self._options.clear_execstack:
            yield codes.EXECUTABLE_STACK, Cause.STACK, "asks for an executable stack"
        if binary.role == "program" and not binary.interpreter.startswith(("/lib", "/usr/lib")):
            yield codes.SEARCH_PATH_LEAK, Cause.DAMAGED, "starts through a loader that other machines lack"
        needed = set(binary.needed)
        for edge in edges:
            if edge.target and isinstance(edge.target.binary, Elf):
                needed.add(edge.target.binary.soname)
                defined = edge.target.binary.version_definitions
                for version in binary.version_needs.get(edge.name, ()):
                    if defined and version not in defined:
                        yield codes.SYMBOL_VERSION_MISSING, Cause.SYMBOLS, f"needs {version} from {edge.name}"
        for name in binary.version_needs:
            if name not in needed and not self._platform.is_system_library(name):
                yield codes.VERSION_NEED_ORPHANED, Cause.DAMAGED, "is damaged"
        # Raises an error for a file that the editor cannot take.
        self._platform.edit(file.name, file.node.entry, LinkEdit(search_path=("$ORIGIN", "$ORIGIN/..")))

    def _second_runtimes(self, file: Loaded, trial: Trial) -> Iterator[Node]:
        """Yield the other copies of a library of which a process may hold only one."""
        runtime = self._catalog.one_per_process(own_name(file))
        if runtime is None:
            return
        for other in trial.builder.loaded.values():
            is_rival = self._catalog.one_per_process(unhashed(own_name(other))) == runtime
            if is_rival and own_name(other) != own_name(file) and not other.binary.is_alias:
                yield other.node

    def _absent_data(self, file: Loaded) -> Iterator[str]:
        """Yield the patterns of absent data that a profile, or the library itself, requires."""
        required = []
        for companion in self._catalog.companions(file.path, file.binary.soname):
            required += [[pattern] for pattern in companion.data]
        reference = read_pack_reference(file.node.entry.blob.reader())
        if reference:
            required.append([path for path in reference.paths_for("*") if not path.startswith("/")])
        excluded = parse_globs(self._options, self._platform).excluded
        folders = {file.node.folder, posixpath.dirname(file.path)}
        for patterns in required:
            if not patterns or excluded.match(*patterns):
                continue
            files = self._sources.files
            if not any(files.files_matching(folder, pattern) for folder in folders for pattern in patterns):
                yield patterns[0]

    def may_ship(self, location: str) -> bool:
        """Whether a file's licence is no obstacle, as far as the profiles say."""
        is_waived = self._ignored.covers(codes.NOT_REDISTRIBUTABLE, posixpath.basename(location))
        return is_waived or not self._is_not_redistributable(location)

    def _is_not_redistributable(self, location: str) -> bool:
        sdk = self._sources.sdks.holding(location)
        profile = sdk.profile if sdk else self._catalog.owner(location)
        in_sdk = location
        if sdk:
            in_sdk = in_sdk.removeprefix(f"{real_path(sdk.root)}/")
        return profile is not None and self._catalog.matches(in_sdk, profile.not_redistributable)

    def _tag_faults(self, file: Loaded) -> Iterator[tuple[str, Cause, str]]:
        """Yield what a file needs beyond the tags that the wheel must earn."""
        options, wheel = self._options, self._resolver.site.wheels[0]
        tags = []
        if options.plat and options.plat != AUTO:
            tags += parse_tags(options.plat)
        if options.no_update_tags:
            tags += wheel.name.platforms
        if not tags or options.force:
            return
        alone = self._without_binaries.with_entries({file.name: file.node.entry})
        for tag in tags:
            for violation in self._platform.violations(alone, tag):
                if violation.path == file.name and not self._is_private_need(violation.message):
                    yield violation.code, Cause.TAG, f"needs more than {tag} promises"

    @cached_property
    def _without_binaries(self) -> Plan:
        wheel = self._resolver.site.wheels[0]
        return wheel.with_entries({}, removed=wheel.host_binaries())

    def _is_private_need(self, message: str) -> bool:
        """Whether a violation concerns only system libraries of which the wheel gets its own copy."""
        names = [problem.partition(" from ")[2] for problem in message.split(", ")]
        return all(map(self._resolver.is_private, names))

    def _unbound(self, file: Loaded, trial: Trial, suppliers: Callable[[], SymbolIndex]) -> Obstacle | None:
        """Return an obstacle if a file uses a symbol that surely nothing in the process will define."""
        binder = self._platform.binder()
        if binder is None or self._ignored.covers(codes.SYMBOL_MISSING, self._likely_path(file)):
            return None

        blob, system = file.node.entry.blob, trial.builder.system_libraries

        def others() -> Iterator[Node]:
            yield from self._present.candidates(names())
            yield from (added.node for added in trial.builder.added)
            yield from suppliers().candidates(names())

        @cache
        def names() -> list[str]:
            return [symbol.name for symbol in binder.read_imports(blob, file.binary)]

        order = _Order(file.node, trial.builder.edges, others, self._exports)

        def is_ambient(symbol: Import) -> bool:
            if symbol.library:
                return False
            return _is_the_processes(symbol) or binder.system_may_define(symbol.name, system)

        missing = []
        for symbol in binder.unbound(blob, file.binary, order, is_ambient):
            if not symbol.is_delayed and not is_ambient(symbol) and (symbol.library or not order.has_unread):
                missing.append(symbol)
        if missing:
            missing = binder.in_use(blob, missing)
        if not missing:
            return None
        return Obstacle(Cause.SYMBOLS, f"needs the symbol {min(missing).name}")

    def _read_exports(self, node: Node) -> Exports:
        binder = self._platform.binder()
        assert binder is not None
        return binder.read_exports(node.entry.blob, node.binary)


def enter_plugin(builder: GraphBuilder, plugin: Loaded) -> list[Loaded]:
    """Add a plug-in with its needs, and return the files that are new.

    A need that no search finds gets the library of that name which is there already, as in the process.
    """
    new = builder.enter(plugin)
    new_nodes = {loaded.node for loaded in new}
    for loaded in new:
        edges = builder.edges[loaded.node]
        for index, edge in enumerate(edges):
            if edge.source is not Source.MISSING:
                continue
            namesakes = builder.known_as(posixpath.basename(edge.name))
            present = [library for library in namesakes if library.node not in new_nodes]
            if present:
                edges[index] = edge._replace(source=Answer.of(present[-1]).source, target=present[-1].node)
    return new


def _was_read(edge: Edge) -> bool:
    """Whether a real file answers. One that stands for a row of a vendor's table has no content."""
    return edge.target is not None and edge.target.entry.blob.size > 0


def _libraries_of(edges: list[Edge]) -> list[Node]:
    return [edge.target for edge in edges if edge.target and _was_read(edge) and edge.reason is Reason.NEEDED]


def _is_the_processes(symbol: Import) -> bool:
    return is_python_api(symbol.name) or symbol.name.startswith(_OPENMP_SYMBOLS)
