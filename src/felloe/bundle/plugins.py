"""Adding to a graph what its binaries open by name, and reporting the names that nothing answers."""

import shlex
from collections.abc import Callable, Collection, Iterator

from felloe.bundle.graph import differ, label_of
from felloe.bundle.graph_builder import GraphBuilder
from felloe.bundle.host_search import HostSearch
from felloe.bundle.name_resolver import Answer, NameResolver
from felloe.bundle.shipped_files import Plugin, Scan, Scanner
from felloe.bundle.sources import LibrarySources
from felloe.findings import Finding, codes
from felloe.platforms import InProvider, Loaded, Node, OnDisk, Reason, Source, Spelling, breadth_first
from felloe.sdk import Catalog

# The libraries of a builder, by stem and then by name.
_Present = dict[str, dict[str, list[Node]]]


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
        self._is_for_other_gpus = is_for_other_gpus
        self._scanner = Scanner(resolver.platform, sources)
        self.scans: dict[Node, Scan] = {}
        # From each plug-in to its opener, and the route from that one's folder to its own.
        self.routes: dict[Node, tuple[Node | None, str]] = {}
        # The libraries that some binary names, whose names must therefore stay.
        self.named: set[Node] = set()
        self.unanswered: dict[Node, list[str]] = {}
        self._visited = 0
        self._left_out: dict[Node, dict[str, str]] = {}

    def add_plugins(self) -> None:
        """Add the plug-ins of every binary that is new since the last call, and theirs in turn."""
        while self._visited < len(self._builder.loaded):
            pending = list(self._builder.loaded.values())[self._visited :]
            self._visited += len(pending)
            for opener in filter(_is_scanned, pending):
                scan = self._scanner.scan(opener)
                self.scans[opener.node] = scan
                for plugin in (*scan.plugins, *self._on_own_search_path(opener, scan)):
                    self.add_plugin(opener, plugin)

    def connect_present(self) -> None:
        """Connect each binary to the libraries that it names and that are there for another reason."""
        present: _Present = {}
        for node, loaded in self._builder.loaded.items():
            if node.binary.role == "library" and not node.binary.is_alias:
                for name in {loaded.name, node.binary.soname.rpartition("/")[2]} - {""}:
                    by_name = present.setdefault(self._stem(name), {})
                    by_name.setdefault(name, []).append(node)
        for node, scan in self.scans.items():
            unanswered = [name for name in scan.doubtful if self._stem(name) not in present]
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
        advice = list(_advise(opener, spellings, self._resolver, self._search))
        self._builder.findings += advice
        if advice or isinstance(opener.node, OnDisk):
            return [spelling.name for spelling in spellings]
        return []

    def findings(self) -> Iterator[Finding]:
        """Yield a note for each binary's plug-ins that were left out."""
        for node, reasons in self._left_out.items():
            listed = ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
            message = f"these plug-ins of it are optional, and were left out: {listed}"
            hint = "to bundle one, pass its name to --include, and what it needs to --add-path or --exclude"
            yield codes.PLUGIN_LEFT_OUT.at(label_of(self._builder.loaded[node]), message, hint)

    def _connect(self, opener: Loaded, scan: Scan, present: _Present) -> list[str]:
        """Add an edge to each present library that `opener` names. Returns their names."""
        names = []
        for name, namesakes in sorted(scan.evidence.candidates(present).items()):
            if not any(each.ends_string for each in scan.evidence.spellings_of(name)):
                continue
            names.append(name)
            if opener.node in namesakes:
                # Many libraries hold their own name, and only one that opens libraries can use it.
                if opener.binary.opens_libraries:
                    self.named.add(opener.node)
                continue
            self.named.update(namesakes)
            found = self._meant(name, opener, namesakes)
            if found:
                self._builder.add_opened(opener, [name], Answer.of(found))
        return names

    def _meant(self, name: str, opener: Loaded, namesakes: list[Node]) -> Loaded | None:
        """Return the library that `opener` gets for a name, or None if it needs no help to find one."""
        for edge in self._builder.edges[opener.node]:
            if edge.name == name and edge.reason is Reason.NEEDED:
                if edge.target:
                    return self._builder.loaded[edge.target]
                break
        on_path = (
            self._resolver.loader.find(name, opener)
            or self._resolver.through_build_path(name, opener)
            or self._search.on_search_path(name, opener)
        )
        rivals = set(namesakes)
        if on_path:
            rivals.add(on_path.node)
        is_helped = any(isinstance(node, OnDisk) for node in (opener.node, *rivals))
        if is_helped and differ(rivals):
            message = f"it may open {name}, and which of {len(rivals)} it gets depends on what is loaded"
            hint = "give the libraries different names, or check that either will do"
            self._builder.findings.append(
                codes.LIBRARY_AMBIGUOUS.at(label_of(opener), message, hint, severity="warning")
            )
        if on_path and on_path.node in self._builder.loaded:
            return on_path
        if is_helped:
            return self._builder.loaded[namesakes[0]]
        return None

    def _on_own_search_path(self, opener: Loaded, scan: Scan) -> Iterator[Plugin]:
        """Yield what one of the wheel's own binaries names, and finds through a folder of this machine."""
        if isinstance(opener.node, OnDisk):
            return
        for spelling in scan.evidence.spellings:
            if spelling.ends_string and not spelling.is_pattern and not spelling.folder:
                found = self._search.on_search_path(spelling.name, opener)
                if found and self._resolver.through_build_path(spelling.name, opener) is None:
                    yield Plugin(found, (spelling.name,))

    def add_plugin(self, opener: Loaded, plugin: Plugin) -> None:
        """Add a plug-in with its needs, or leave it out with a note if those cannot be met."""
        found, name = plugin.found, plugin.names[0]
        # A name that the opener needs is loaded already, whatever else has that name.
        if name in opener.binary.needed and len(plugin.names) == 1:
            return
        if found.node not in self._builder.loaded:
            is_optional = self._catalog.matches(name, optional_patterns(opener, self._catalog))
            if is_optional or self._is_for_other_gpus(found.path):
                self._builder.add_opened(opener, plugin.names, Answer(Source.OFF_PATH))
                return
            answer = self._resolver.answer_with(name, found, opener)
            if answer.source is not Source.HOST:
                self._builder.add_opened(opener, plugin.names, answer)
                return
            obstacle = self._unmet_need(found)
            if obstacle:
                self._left_out.setdefault(opener.node, {})[name] = obstacle
                return
            if isinstance(opener.node, OnDisk):
                self.routes[found.node] = (opener.node, plugin.route)
        self._builder.add_opened(opener, plugin.names, Answer.of(found))
        self._builder.enter(found)

    def _unmet_need(self, plugin: Loaded) -> str | None:
        """Say what keeps a plug-in from being bundled whole, if anything does."""
        loaded = {plugin.node: plugin}
        unmet = []

        def new_needs(node: Node) -> Iterator[Node]:
            for name in node.binary.needed:
                if self._builder.has_answered(name) or name in node.binary.deferred_needs:
                    continue
                answer = self._resolver.answer(name, loaded[node], beside=True)
                is_coupled = self._catalog.is_host_coupled(name) or self._catalog.comes_with_driver(name)
                if answer.source is Source.MISSING or (answer.source is Source.HOST and is_coupled):
                    unmet.append(name)
                    return
                if answer.found and answer.found.node not in self._builder.loaded:
                    loaded.setdefault(answer.found.node, answer.found)
                    yield answer.found.node

        for _ in breadth_first([plugin.node], new_needs):
            if unmet:
                break
        return f"needs {unmet[0]}" if unmet else None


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
    spellings = list(filter(_is_plausible, scan.evidence.spellings))
    for spelling in spellings:
        if _is_the_machines(spelling, resolver):
            settled.add(spelling.stem)
    by_stem: dict[str, Spelling] = {}
    # Of several spellings of one library, the one with a version says most.
    for spelling in sorted(spellings, key=lambda each: (each.name.endswith(".so"), each.is_pattern)):
        is_answered = spelling.stem in settled or any(map(spelling.matches, answered))
        if not is_answered and not spelling.folder.startswith("/"):
            by_stem.setdefault(spelling.stem, spelling)
    return sorted(by_stem.values())


def _is_the_machines(spelling: Spelling, resolver: NameResolver) -> bool:
    """Whether a spelling, as it is or with a low version, names a library that is never bundled."""
    names = [spelling.name, spelling.name.replace("*", "0")]
    names += [f"{spelling.name}.{version}" for version in range(7)]
    return any(resolver.left_out(name) or resolver.catalog.comes_with_driver(name) for name in names)


def _advise(
    opener: Loaded, spellings: list[Spelling], resolver: NameResolver, search: HostSearch
) -> Iterator[Finding]:
    """Yield a note for each name of a library on this machine or of an SDK's, with the flags to add it."""
    catalog = resolver.catalog
    for spelling in spellings:
        if catalog.is_host_coupled(spelling.name) or catalog.framework(spelling.name):
            continue
        at_hand = _name_at_hand(spelling, opener, resolver, search)
        if not at_hand and not catalog.owner(spelling.name):
            continue
        name = at_hand or spelling.name
        hint = f"if it does, pass --include {shlex.quote(name)}"
        if not at_hand:
            hint += ", and its folder or wheel as --add-path"
        message = f"it may open {name} at run time, which is another package's and was not bundled"
        yield codes.OPENS_UNBUNDLED.at(label_of(opener), message, hint)


def _is_plausible(spelling: Spelling) -> bool:
    """Whether a spelling is a name by itself, and not the end of a sentence or of other data."""
    return spelling.ends_string and not spelling.is_vague and spelling.name[0].isalpha()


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
