"""Adding to a walk what its binaries open by name."""

from collections.abc import Callable, Iterator

from felloe.bundle.choosing import Choice, Chooser
from felloe.bundle.graph import label_of
from felloe.bundle.opened import report
from felloe.bundle.opened.shipped import Plugin, Scan, Scanner
from felloe.bundle.walk import Walk
from felloe.findings import Finding, codes
from felloe.platforms import InProvider, Loaded, Node, OnDisk, Reason, Source, Spelling

# The libraries of a walk, by stem and then by name.
_Present = dict[str, dict[str, list[Node]]]


class Follower:
    """Scans each binary of a walk once. `is_for_other_gpus` tells the files that `--gpu` leaves out."""

    def __init__(self, walk: Walk, chooser: Chooser, is_for_other_gpus: Callable[[str], bool]) -> None:
        self._walk = walk
        self._chooser = chooser
        self._catalog = chooser.catalog
        self._is_for_other_gpus = is_for_other_gpus
        self._scanner = Scanner(chooser.platform, chooser.finder)
        self.scans: dict[Node, Scan] = {}
        # From each plug-in to its opener, and the route from that one's folder to its own.
        self.routes: dict[Node, tuple[Node, str]] = {}
        # The libraries that some binary names, whose names must therefore stay.
        self.named: set[Node] = set()
        self.unanswered: dict[Node, list[str]] = {}
        self._left_out: dict[Node, dict[str, str]] = {}

    def add_plugins(self) -> None:
        """Add the plug-ins of every binary, and theirs in turn."""
        done = 0
        while done < len(self._walk.loaded):
            pending = list(self._walk.loaded.values())[done:]
            done += len(pending)
            for opener in filter(_is_scanned, pending):
                scan = self._scanner.scan(opener)
                self.scans[opener.node] = scan
                for plugin in (*scan.plugins, *self._on_own_search_path(opener, scan)):
                    self._add_plugin(opener, plugin)

    def connect_present(self) -> None:
        """Connect each binary to the libraries that it names and that are there for another reason."""
        name_key = self._chooser.platform.name_key
        present: _Present = {}
        for node, loaded in self._walk.loaded.items():
            if node.binary.role == "library" and not node.binary.is_alias:
                for name in {loaded.name, node.binary.soname.rpartition("/")[2]} - {""}:
                    by_name = present.setdefault(Spelling(name_key(name)).stem, {})
                    by_name.setdefault(name, []).append(node)
        for node, scan in self.scans.items():
            doubtful = [name for name in scan.doubtful if Spelling(name_key(name)).stem not in present]
            if doubtful:
                self.unanswered[node] = doubtful
            if not scan.evidence.spellings:
                continue
            opener = self._walk.loaded[node]
            answered = self._connect(opener, scan, present)
            answered += [edge.name for edge in self._walk.edges[node]]
            answered += self._left_out.get(node, {})
            optional = self._optional_patterns(opener)
            spellings = report.unanswered(opener, scan, answered, self._chooser)
            spellings = [each for each in spellings if not self._catalog.matches(each.name, optional)]
            advice = list(report.advise(opener, spellings, self._chooser))
            self._walk.findings += advice
            if spellings and (advice or isinstance(node, OnDisk)):
                self.unanswered[node] = [*doubtful, *(each.name for each in spellings)]

    def findings(self) -> Iterator[Finding]:
        """Yield a note for each binary's plug-ins that were left out, and for paths that are built in."""
        for node, reasons in self._left_out.items():
            listed = ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
            message = f"these plug-ins of it are optional, and were left out: {listed}"
            hint = "to bundle one, pass its name to --include, and what it needs to --add-path or --exclude"
            yield codes.PLUGIN_LEFT_OUT.at(label_of(self._walk.loaded[node]), message, hint)
        for node, scan in self.scans.items():
            yield from report.embedded_path_findings(self._walk.loaded[node], scan, self._chooser)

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
                self._walk.add_opened(opener, [name], Choice.of(found))
        return names

    def _meant(self, name: str, opener: Loaded, namesakes: list[Node]) -> Loaded | None:
        """Return the library that `opener` gets for a name, or None if it needs no help to find one."""
        edges = self._walk.edges[opener.node]
        needed = [edge.target for edge in edges if edge.name == name and edge.reason is Reason.NEEDED]
        if needed and needed[0]:
            return self._walk.loaded[needed[0]]
        on_path = self._chooser.loader.find(name, opener) or self._chooser.through_build_path(name, opener)
        on_path = on_path or self._chooser.finder.on_search_path(name, opener)
        rivals = {*namesakes, on_path.node} if on_path else set(namesakes)
        is_helped = isinstance(opener.node, OnDisk) or any(isinstance(node, OnDisk) for node in rivals)
        if is_helped and len(rivals) > 1 and len({node.entry.blob.sha256() for node in rivals}) > 1:
            message = f"it may open {name}, and which of {len(rivals)} it gets depends on what is loaded"
            hint = "give the libraries different names, or check that either will do"
            self._walk.findings.append(
                codes.LIBRARY_AMBIGUOUS.at(label_of(opener), message, hint, severity="warning")
            )
        if on_path and on_path.node in self._walk.loaded:
            return on_path
        return self._walk.loaded[namesakes[0]] if is_helped else None

    def _on_own_search_path(self, opener: Loaded, scan: Scan) -> Iterator[Plugin]:
        """Yield what one of the wheel's own binaries names, and finds through a folder of this machine."""
        if isinstance(opener.node, OnDisk):
            return
        for spelling in scan.evidence.spellings:
            if spelling.ends_string and not spelling.is_pattern and not spelling.folder:
                found = self._chooser.finder.on_search_path(spelling.name, opener)
                if found and self._chooser.through_build_path(spelling.name, opener) is None:
                    yield Plugin(found, (spelling.name,))

    def _add_plugin(self, opener: Loaded, plugin: Plugin) -> None:
        found, name = plugin.found, plugin.names[0]
        # A name that the opener needs is loaded already, whatever else has that name.
        if name in opener.binary.needed and len(plugin.names) == 1:
            return
        if found.node not in self._walk.loaded:
            if self._is_for_other_gpus(found.path) or self._catalog.matches(
                name, self._optional_patterns(opener)
            ):
                self._walk.add_opened(opener, plugin.names, Choice(Source.OFF_PATH))
                return
            choice = self._chooser.choose_found(name, found, opener)
            if choice.source is not Source.HOST:
                self._walk.add_opened(opener, plugin.names, choice)
                return
            obstacle = self._unmet_need(found)
            if obstacle:
                self._left_out.setdefault(opener.node, {})[name] = obstacle
                return
            if isinstance(opener.node, OnDisk):
                self.routes[found.node] = (opener.node, plugin.route)
        self._walk.add_opened(opener, plugin.names, Choice.of(found))
        self._walk.enter(found)

    def _unmet_need(self, plugin: Loaded) -> str | None:
        """Say what keeps a plug-in from being bundled whole, if anything does."""
        pending, seen = [plugin], {plugin.node}
        while pending:
            needer = pending.pop()
            for name in needer.binary.needed:
                if self._walk.has_answered(name) or name in needer.binary.deferred_needs:
                    continue
                choice = self._chooser.choose(name, needer, beside=True)
                is_coupled = self._catalog.is_host_coupled(name) or self._catalog.comes_with_driver(name)
                is_hosts = choice.source is Source.HOST and is_coupled
                if choice.source is Source.MISSING or is_hosts:
                    return f"needs {name}"
                if (
                    choice.found
                    and choice.found.node not in seen
                    and choice.found.node not in self._walk.loaded
                ):
                    seen.add(choice.found.node)
                    pending.append(choice.found)
        return None

    def _optional_patterns(self, opener: Loaded) -> list[str]:
        companions = self._catalog.companions(opener.path, opener.binary.soname)
        return [pattern for companion in companions for pattern in companion.may_open]


def _is_scanned(loaded: Loaded) -> bool:
    """Every copy is searched, since it may leave the opening to a helper library."""
    if loaded.binary.is_alias or isinstance(loaded.node, InProvider):
        return False
    return isinstance(loaded.node, OnDisk) or loaded.binary.opens_libraries
