"""Adding to a graph what its binaries open by name, and reporting the names that nothing answers."""

import posixpath
import shlex
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from functools import cache, partial
from operator import attrgetter

from felloe.bundle.families import SMALLEST_LARGE_FAMILY, sample_of
from felloe.bundle.graph import differ, label_of, own_name
from felloe.bundle.graph_builder import GraphBuilder
from felloe.bundle.host_search import HostSearch
from felloe.bundle.name_resolver import Answer, NameResolver
from felloe.bundle.obstacles import (
    NOT_REDISTRIBUTABLE,
    Cause,
    Obstacle,
    ObstacleFinder,
    enter_plugin,
)
from felloe.bundle.present import FolderIndex, PresentLibraries
from felloe.bundle.shipped_files import Plugin, Scan, Scanner
from felloe.bundle.sources import LibrarySources
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.platforms import (
    InProvider,
    Loaded,
    NameIndex,
    Node,
    OnDisk,
    Reason,
    Source,
    Spelling,
    SymbolIndex,
)
from felloe.sdk import Catalog

# A note names this many plug-ins for one obstacle, and this many obstacles.
_MOST_LISTED = 3


class PluginCollector:
    """Scans each binary of a graph once. `is_for_other_gpus` tells the files that `--gpu` leaves out."""

    def __init__(
        self,
        builder: GraphBuilder,
        resolver: NameResolver,
        sources: LibrarySources,
        is_for_other_gpus: Callable[[str], bool],
    ) -> None:
        self._builder = builder
        self._resolver = resolver
        self._search = sources.search
        self._catalog = resolver.catalog
        self._fold = resolver.platform.fold_case
        self._is_for_other_gpus = is_for_other_gpus
        self._sources = sources
        self._obstacles = ObstacleFinder(builder, resolver, sources)
        self._scanner = Scanner(resolver.platform, sources, builder.loaded)
        self.scans: dict[Node, Scan] = {}
        # From each plug-in to its opener, and the route from that one's folder to its own.
        self.routes: dict[Node, tuple[Node | None, str]] = {}
        # The libraries that some binary names, whose names must therefore stay.
        self.named: set[Node] = set()
        self.unanswered: dict[Node, list[str]] = {}
        # How many of the builder's files have been scanned, and how many the scanner has been told of.
        self._visited = self._announced = 0
        self._known_suppliers: dict[Loaded, SymbolIndex] = {}
        self._on_disk = FolderIndex(builder, attrgetter("folder"))
        self._in_wheel = FolderIndex(builder, self._folder_of)
        # The names whose present libraries are all in `named`.
        self._spelled_names: set[str] = set()
        self._needed_names = cache(self._fold_needed)
        # The names that stand for large families, by the patterns and the place that their openers share.
        self._samples: dict[Hashable, list[str]] = {}
        self._left_out: dict[Node, dict[str, Obstacle]] = {}
        # The plug-ins that lack what another may yet bring, each with its opener.
        self._waiting: list[tuple[Loaded, Plugin]] = []

    def add_plugins(self) -> None:
        """Add the plug-ins of every binary that is new since the last call, and theirs in turn."""
        while self._visited < len(self._builder.added):
            pending = self._builder.added[self._visited :]
            self._visited += len(pending)
            for opener in filter(_is_scanned, pending):
                self._scan(opener)
            # One plug-in may need another, which is loaded first.
            waiting, self._waiting = self._waiting, []
            for opener, plugin in waiting:
                self.add_plugin(opener, plugin)

    def _scan(self, opener: Loaded) -> None:
        new = self._builder.added[self._announced :]
        self._announced += len(new)
        self._scanner.add_present(loaded.name for loaded in new if isinstance(loaded.node, OnDisk))
        scan = self._scanner.scan(opener)
        self.scans[opener.node] = scan
        left_out = self._left_out.setdefault(opener.node, {})
        for path, entry in list(scan.data.items()):
            if not self._obstacles.may_ship(entry.copied_from):
                del scan.data[path]
                left_out[posixpath.basename(path)] = NOT_REDISTRIBUTABLE
        for name, obstacle in scan.unusable.items():
            if self._resolver.left_out(name) is None:
                left_out[name] = obstacle
        for plugin in (*scan.plugins, *self._on_own_search_path(opener, scan)):
            self.add_plugin(opener, plugin)

    def connect_present(self) -> None:
        """Connect each binary to the libraries that it names and that are there for another reason."""
        present = PresentLibraries(self._builder.added, self._resolver.platform.name_key)
        for node, scan in self.scans.items():
            unanswered = [name for name in scan.doubtful if self._stem(name) not in present.by_stem]
            # It may find its plug-ins' folder by looking for its own name among the loaded files.
            if node.binary.locates_itself and scan.plugins and scan.evidence.has_start_of(node.name):
                self.named.add(node)
            if scan.evidence.spellings:
                opener = self._builder.loaded[node]
                connected = self._connect(opener, scan, present)
                unanswered += self._report_unanswered(opener, scan, connected)
            if unanswered:
                self.unanswered[node] = unanswered

    def _stem(self, name: str) -> str:
        return Spelling(self._resolver.platform.name_key(name)).stem

    def _report_unanswered(self, opener: Loaded, scan: Scan, connected: list[str]) -> list[str]:
        """Note what `opener` names and will lack. Returns those names, if they deserve an assumption."""
        answered = list(connected)
        answered += [edge.name for edge in self._builder.edges[opener.node]]
        answered += self._left_out.get(opener.node, {})
        optional = optional_patterns(opener, self._catalog)
        spellings = []
        for spelling in _unanswered(opener, scan, answered, self._resolver):
            if not self._catalog.matches(spelling.name, optional):
                spellings.append(spelling)
        advice = list(_advise(opener, spellings, self._resolver, self._sources))
        self._builder.findings += advice
        if advice or isinstance(opener.node, OnDisk):
            return [spelling.name for spelling in spellings]
        return []

    def findings(self) -> Iterator[Finding]:
        """Yield a note for each binary and each cause for which plug-ins of it were left out."""
        # Several libraries of a package may lead to one folder.
        noted = set()
        for node, obstacles in self._left_out.items():
            by_cause: dict[Cause, dict[str, list[str]]] = {}
            for name, (cause, text) in obstacles.items():
                if (name, text) not in noted:
                    noted.add((name, text))
                    by_cause.setdefault(cause, {}).setdefault(text, []).append(name)
            for cause, names_by_text in by_cause.items():
                clauses = [f"{_some_of(names)} ({text})" for text, names in names_by_text.items()]
                message = f"optional plug-ins were left out: {_some_of(clauses)}"
                yield codes.PLUGIN_LEFT_OUT.at(label_of(self._builder.loaded[node]), message, cause.value)

    def _connect(self, opener: Loaded, scan: Scan, present: PresentLibraries) -> list[str]:
        """Add an edge to each present library that `opener` names. Returns their names.

        Of a large family, a sample may stand for all.
        """
        evidence = scan.evidence
        candidates = {name for stem in evidence.stems for name in present.by_stem.get(stem, ())}
        families = {}
        for pattern in evidence.open_patterns:
            if pattern.ends_string and len(present.matching(pattern)) >= SMALLEST_LARGE_FAMILY:
                families[pattern.name] = present.matching(pattern)
            elif pattern.ends_string:
                candidates.update(present.matching(pattern))
        key = frozenset(families), opener.node.folder, opener.binary.search_path
        if key in self._samples:
            candidates.update(self._samples[key])
        else:
            candidates.update(*families.values())

        needs: dict[str, Node | None] = {}
        for edge in self._builder.edges[opener.node]:
            if edge.reason is Reason.NEEDED:
                needs.setdefault(self._fold(edge.name), edge.target)
        answers: dict[str, Loaded | None] = {}
        doubtful = set()
        for name in sorted(candidates):
            if any(each.ends_string for each in evidence.spellings_of(name)):
                namesakes, finding_count = present.by_name[name], len(self._builder.findings)
                answers[name] = self._connect_name(opener, name, present, needs.get(self._fold(name)))
                if len(namesakes) > 1 or len(self._builder.findings) > finding_count:
                    doubtful.add(name)

        own = [name for name in answers if present.is_only(name, opener.node)]
        if key not in self._samples and any(name in family for family in families.values() for name in own):
            self._samples[key] = [*own, *doubtful]
            for family in families.values():
                self._samples[key] += sample_of(family, lambda name: self._place_of(answers[name]))
        return list(answers)

    def _place_of(self, library: Loaded | None) -> tuple[str, str] | None:
        """Return a library's folder and its route in the wheel. Libraries that share both lie together."""
        return (library.node.folder, self._folder_of(library.node)) if library else None

    def _connect_name(
        self, opener: Loaded, name: str, present: PresentLibraries, needed: Node | None
    ) -> Loaded | None:
        """Add the edge for a name, and return its library. `needed` is what the opener needs by it."""
        if opener.node in present.by_name[name]:
            # Many libraries hold their own name, and only one that opens libraries can use it.
            if opener.binary.opens_libraries:
                self.named.add(opener.node)
            return None
        if name not in self._spelled_names:
            self._spelled_names.add(name)
            self.named.update(present.by_name[name])
        found = self._builder.loaded[needed] if needed else self._meant(name, opener, present)
        if found:
            self._builder.add_opened(opener, [name], Answer.of(found))
        return found

    def _meant(self, name: str, opener: Loaded, present: PresentLibraries) -> Loaded | None:
        """Return the library that `opener` gets for a name, or None if it needs no help to find one."""
        on_path = self._resolver.loader.find(name, opener)
        # A damaged file on this machine is no answer.
        with suppress(Error):
            on_path = (
                on_path
                or self._resolver.through_build_path(name, opener)
                or self._search.on_search_path(name, opener)
            )
        namesakes = present.by_name[name]
        first = next(iter(namesakes))
        others = [on_path.node] if on_path and on_path.node not in namesakes else []
        is_helped = present.any_on_disk(name) or any(
            isinstance(node, OnDisk) for node in (opener.node, *others)
        )
        if is_helped and (present.differ(name) or differ([first, *others])):
            count = len(namesakes) + len(others)
            message = f"it may open {name}, and which of {count} it gets depends on what is loaded"
            hint = "give the libraries different names, or check that either will do"
            self._builder.findings.append(
                codes.LIBRARY_AMBIGUOUS.at(label_of(opener), message, hint, severity="warning")
            )
        if on_path and on_path.node in self._builder.loaded:
            return on_path
        if is_helped:
            return self._builder.loaded[first]
        return None

    def _on_own_search_path(self, opener: Loaded, scan: Scan) -> Iterator[Plugin]:
        """Yield what one of the wheel's own binaries names, and finds through a folder of this machine."""
        if isinstance(opener.node, OnDisk):
            return
        for spelling in scan.evidence.spellings:
            if spelling.ends_string and not spelling.is_pattern and not spelling.folder:
                try:
                    found = self._search.on_search_path(spelling.name, opener)
                except Error:
                    self._left_out[opener.node][spelling.name] = Obstacle(Cause.DAMAGED, "is damaged")
                    continue
                if found and self._resolver.through_build_path(spelling.name, opener) is None:
                    yield Plugin(found, (spelling.name,))

    def add_plugin(self, opener: Loaded, plugin: Plugin) -> None:
        """Add a plug-in with its needs, or leave it out with a note if anything is wrong with either."""
        found, name = self._first_copy(plugin.found), plugin.names[0]
        # A name that the opener needs is loaded already, whatever else has that name.
        if self._fold(name) in self._needed_names(opener.node) and len(plugin.names) == 1:
            return
        if found.node not in self._builder.loaded:
            is_optional = self._catalog.matches(name, optional_patterns(opener, self._catalog))
            if is_optional or self._is_for_other_gpus(found.path):
                self._builder.add_opened(opener, plugin.names, Answer(Source.OFF_PATH))
                return
            # The system's library is no less so under its full file name.
            if self._resolver.left_out(own_name(found)) and not self._resolver.left_out(name):
                return
            try:
                answer = self._resolver.answer_with(name, found, opener)
            except Error:
                return
            if answer.source is not Source.HOST:
                self._builder.add_opened(opener, plugin.names, answer)
                return
            collides = partial(self._collides, opener, plugin)
            obstacle = self._obstacles.find(found, partial(self._suppliers, opener), collides)
            if obstacle:
                self._left_out.setdefault(opener.node, {})[name] = obstacle
                if obstacle.cause is Cause.NEEDS:
                    self._waiting.append((opener, plugin))
                return
            if isinstance(opener.node, OnDisk):
                self.routes[found.node] = (opener.node, plugin.route)
        elif plugin.is_listed and self._may_get_route(found.node, opener.node):
            self.routes[found.node] = (opener.node, plugin.route)
            # It moves, with the plug-ins that it places.
            self._in_wheel = FolderIndex(self._builder, self._folder_of)
        self._left_out.get(opener.node, {}).pop(name, None)
        self._builder.add_opened(opener, plugin.names, Answer.of(found))
        if plugin.is_listed:
            # Plug-ins in two folders may have one name, and only the first gets an edge.
            self.named.add(found.node)
            self._builder.reasons.setdefault(found.node, f"{Reason.OPENED} by {label_of(opener)}")
        enter_plugin(self._builder, found)

    def _fold_needed(self, node: Node) -> set[str]:
        return set(map(self._fold, node.binary.needed))

    def _first_copy(self, library: Loaded) -> Loaded:
        """Return the graph's copy of a library, if any. A wheel has copies where a folder has links."""
        node = library.node
        if node in self._builder.loaded or not node.binary.soname:
            return library
        for loaded in self._on_disk.namesakes_in(node.folder, library):
            if loaded.binary.soname == node.binary.soname and not differ([node, loaded.node]):
                return loaded
        return library

    def _may_get_route(self, plugin: Node, opener: Node) -> bool:
        """Whether a library has no place of its own yet, and is not one that places `opener`."""
        return plugin not in self.routes and plugin not in self._openers_above(opener)

    def _openers_above(self, node: Node) -> list[Node]:
        """Return a file, the one that it is placed by, and so on."""
        chain = [node]
        while chain[-1] in self.routes:
            opener, _ = self.routes[chain[-1]]
            if opener is None:
                break
            chain.append(opener)
        return chain

    def _folder_of(self, node: Node) -> str:
        """Return the route from the wheel's library folder to a copy's."""
        routes = [self.routes[each][1] for each in self._openers_above(node) if each in self.routes]
        return posixpath.normpath(posixpath.join(".", *reversed(routes)))

    def _collides(self, opener: Loaded, plugin: Plugin, file: Loaded) -> bool:
        """Whether a plug-in, or a `file` that it needs, would get the path of another library."""
        if not self._builder.known_as(own_name(file)):
            return False
        folder = "."
        if file.node is plugin.found.node and isinstance(opener.node, OnDisk):
            folder = posixpath.normpath(f"{self._folder_of(opener.node)}/{plugin.route}")
        for other in self._in_wheel.namesakes_in(folder, file):
            if isinstance(other.node, OnDisk) and differ([file.node, other.node]):
                return file.node is plugin.found.node or self._may_keep_name(file)
        return False

    def _may_keep_name(self, library: Loaded) -> bool:
        """Whether a library that is only needed may get no hash in its name."""
        name, catalog, options = own_name(library), self._catalog, self._sources.options
        if self._resolver.platform.target.system.ignores_case or options.no_mangle or options.no_mangle_all:
            return True
        is_shared = catalog.owner(name) or catalog.one_per_process(name) or catalog.framework(name)
        is_spelled = any(scan.evidence.spellings_of(name) for scan in self.scans.values())
        is_included = name in self._builder.included
        return bool(
            is_shared or is_spelled or is_included or self._sources.sdks.holding(library.node.location)
        )

    def _suppliers(self, opener: Loaded) -> SymbolIndex:
        """Return the libraries that an opener may load with RTLD_GLOBAL, before a plug-in that uses them."""
        scan = self.scans.get(opener.node)
        if scan is None:
            return self._obstacles.index_symbols([])
        if opener in self._known_suppliers:
            return self._known_suppliers[opener]
        suppliers = [plugin.found.node for plugin in scan.plugins]
        for spelling in scan.evidence.spellings:
            if spelling.is_plausible and not spelling.is_pattern:
                with suppress(Error):
                    found = self._search.find(spelling.name, opener, beside=True)
                    if found:
                        suppliers.append(found.node)
        self._known_suppliers[opener] = self._obstacles.index_symbols(suppliers)
        return self._known_suppliers[opener]


def _some_of(texts: list[str]) -> str:
    listed = ", ".join(texts[:_MOST_LISTED])
    if len(texts) > _MOST_LISTED:
        listed += f" and {len(texts) - _MOST_LISTED} more"
    return listed


def optional_patterns(opener: Loaded, catalog: Catalog) -> list[str]:
    """Return the globs of the libraries that a profile says `opener` may open, and can do without."""
    patterns: list[str] = []
    for companion in catalog.companions(opener.path, opener.binary.soname):
        patterns += companion.may_open
    return patterns


def _is_scanned(loaded: Loaded) -> bool:
    """Every copy is searched, since it may leave the opening to a helper library."""
    if loaded.binary.is_alias or isinstance(loaded.node, InProvider):
        return False
    return isinstance(loaded.node, OnDisk) or loaded.binary.opens_libraries


def _unanswered(
    opener: Loaded, scan: Scan, answered: Collection[str], resolver: NameResolver
) -> list[Spelling]:
    """Return the spelled names that none of `answered` fits, and that are not the user's machine's anyway."""
    settled = set()
    for name in (*answered, opener.name, opener.binary.soname):
        settled.add(Spelling(resolver.platform.name_key(name)).stem)
    spellings = []
    for spelling in scan.evidence.spellings:
        is_open = spelling.is_plausible and spelling.stem not in settled
        if is_open and not _is_fragment(spelling, answered, scan.evidence.hidden):
            spellings.append(spelling)
    for spelling in spellings:
        if _is_the_machines(spelling, resolver):
            settled.add(spelling.stem)
    by_stem: dict[str, Spelling] = {}
    answered_names = NameIndex(answered)
    releases = _releases_of(opener.binary.needed, resolver.catalog)

    def rank(spelling: Spelling) -> tuple[bool, ...]:
        """Put first the spelling that says most: one with a version, of the SDK release that is in use."""
        is_other_release = releases.isdisjoint(_releases_of([spelling.name], resolver.catalog))
        return spelling.name.endswith(".so"), spelling.is_pattern, is_other_release

    for spelling in sorted(spellings, key=rank):
        is_answered = spelling.stem in settled or answered_names.matching(spelling)
        if not is_answered and not spelling.folder.startswith("/"):
            by_stem.setdefault(spelling.stem, spelling)
    return sorted(by_stem.values())


def _releases_of(names: Collection[str], catalog: Catalog) -> set[str]:
    """Return the SDK releases that some libraries belong to, if their names tell."""
    releases = set()
    for name in names:
        rows = catalog.vendor_wheels(name)
        if len(rows) == 1:
            releases.add(rows[0].release)
    return releases


def _is_the_machines(spelling: Spelling, resolver: NameResolver) -> bool:
    """Whether a spelling, as it is or with a low version, names a library that is never bundled."""
    names = [spelling.name, spelling.name.replace("*", "0")]
    names += [f"{spelling.name}.{version}" for version in range(7)]
    return any(resolver.left_out(name) or resolver.catalog.comes_with_driver(name) for name in names)


def _advise(
    opener: Loaded, spellings: list[Spelling], resolver: NameResolver, sources: LibrarySources
) -> Iterator[Finding]:
    """Yield a note for each name of a library on this machine or of an SDK's, with the flags to add it."""
    catalog = resolver.catalog
    for spelling in spellings:
        if catalog.is_host_coupled(spelling.name) or catalog.framework(spelling.name):
            continue
        at_hand = None
        with suppress(Error):
            at_hand = _name_at_hand(spelling, opener, resolver, sources.search)
        if not at_hand and not catalog.owner(spelling.name):
            continue
        name = at_hand or spelling.name
        hint = f"if it does, pass --include {shlex.quote(name)}"
        if sources.providers.is_offered(name):
            hint += ", which requires the wheel that holds it"
        elif not at_hand:
            hint += ", and its folder or wheel as --add-path"
        message = f"it may open {name} at run time, which is another package's and was not bundled"
        yield codes.OPENS_UNBUNDLED.at(label_of(opener), message, hint)


def _is_fragment(spelling: Spelling, answered: Collection[str], hidden: Collection[str]) -> bool:
    """Whether a spelling is part of a longer name, such as a compiler leaves of one that it splits."""
    if spelling.name in hidden:
        return False
    is_headless = not spelling.name.startswith("lib")
    return spelling.is_piece_of(hidden) or (is_headless and spelling.is_piece_of(answered))


def _name_at_hand(
    spelling: Spelling, opener: Loaded, resolver: NameResolver, search: HostSearch
) -> str | None:
    """Return the name of a library on this machine that the spelling may mean."""
    if not spelling.is_pattern and resolver.answer(spelling.name, opener).source is Source.HOST:
        return spelling.name
    if spelling.is_pattern or spelling.name.endswith(".so"):
        for group in search.matching(f"{spelling.name}*", opener):
            for found in group:
                if spelling.matches(found.name):
                    return found.name
    return None
