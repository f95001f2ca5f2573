"""From a wheel's binaries to the frozen graph of everything that they load."""

from collections.abc import Callable, Iterable, Iterator

from felloe.bundle.choosing import Choice, Chooser
from felloe.bundle.conflicts import find_conflicts
from felloe.bundle.graph import BundleGraph
from felloe.bundle.includes import find_included, worth_including
from felloe.bundle.opened.following import Follower
from felloe.bundle.python_code import PythonCode
from felloe.bundle.walk import Walk
from felloe.findings import Finding, codes
from felloe.globs import Match
from felloe.platforms import Installed, Loaded, OnDisk, Source


def resolve(
    roots: Iterable[Installed],
    includes: Iterable[str],
    chooser: Chooser,
    *,
    allow_drivers: bool = False,
    is_for_other_gpus: Callable[[str], bool] = lambda path: False,
) -> BundleGraph:
    """Return the graph of what `roots` load, and of what the globs in `includes` match."""
    walk = Walk(chooser)
    python = PythonCode(chooser.site.wheels[0], chooser.platform)
    roots = _entry_points_first(list(roots), chooser)
    for root in roots:
        walk.enter(Loaded.as_root(root))
    for pattern in includes:
        _include(walk, pattern, chooser, python, allow_drivers)
    follower = Follower(walk, chooser, is_for_other_gpus)
    follower.add_plugins()
    walk.answer_late()
    optional = list(_connect_optional(walk, chooser))
    follower.connect_present()

    copies = [node for node in walk.loaded if isinstance(node, OnDisk)]
    sdks = {node: chooser.finder.sdks.holding(node.location) for node in copies}
    findings = [*walk.findings, *optional, *follower.findings(), *find_conflicts(walk, roots, chooser)]
    return BundleGraph(
        platform=chooser.platform,
        catalog=chooser.catalog,
        site=chooser.site,
        python=python,
        edges={node: tuple(edges) for node, edges in walk.edges.items()},
        loaded=walk.loaded,
        reasons=walk.reasons,
        included=walk.included,
        named=frozenset(follower.named),
        private=frozenset(node for node in copies if chooser.is_private(walk.loaded[node].name)),
        routes=follower.routes,
        named_data={node: scan.data for node, scan in follower.scans.items() if scan.data},
        unanswered=follower.unanswered,
        sdks={node: sdk for node, sdk in sdks.items() if sdk},
        matched=frozenset(walk.matched),
        findings=(*findings, *_host_coupled(walk, chooser)),
    )


def _entry_points_first(nodes: list[Installed], chooser: Chooser) -> list[Installed]:
    """Put first what nothing else needs, since that decides what the libraries below it inherit."""
    name_key = chooser.platform.name_key
    needed = {name_key(name) for node in nodes for name in node.binary.needed}
    return sorted(nodes, key=lambda node: name_key(node.name) in needed)


def _include(walk: Walk, pattern: str, chooser: Chooser, python: PythonCode, allow_drivers: bool) -> None:
    found = find_included(pattern, chooser, walk.loaded.values())
    if found:
        walk.matched.add(Match("--include", pattern))
    kept = worth_including(pattern, found, chooser, python, allow_drivers=allow_drivers)
    for name, library in kept.items():
        left_out = chooser.left_out(name)
        if left_out and left_out.source is Source.EXCLUDED:
            message = f"--include and --exclude both match {name}, and it is bundled"
            walk.findings.append(codes.FLAGS_CONFLICT.at("", message, "take it out of one of them"))
        walk.include(name, library, f"--include {pattern}")
    if found and not kept and not any(map(chooser.is_private, found)):
        message = f"--include {pattern} matched only {', '.join(found)}, which the user's machine supplies"
        hint = "a system library is bundled only if --include gives its exact name"
        walk.findings.append(codes.PATTERN_UNUSED.at("", message, hint))


def _connect_optional(walk: Walk, chooser: Chooser) -> Iterator[Finding]:
    """Connect each library to its optional companions that are there anyway, and report the others."""
    catalog = chooser.catalog
    by_name = {
        name: loaded for loaded in walk.loaded.values() for name in (loaded.name, loaded.binary.soname)
    }
    for opener in walk.loaded.values():
        companions = catalog.companions(opener.path, opener.binary.soname)
        for pattern in (pattern for companion in companions for pattern in companion.may_open):
            present = [name for name in by_name if catalog.matches(name, [pattern])]
            if present:
                walk.add_opened(opener, present[-1:], Choice.of(by_name[present[-1]]))
            elif isinstance(opener.node, OnDisk):
                message = f"it can use {pattern} at run time, which is optional and was not bundled"
                hint = f"add it with --include '{pattern}'"
                yield codes.COMPANION_OPTIONAL.at(opener.name, message, hint)


def _host_coupled(walk: Walk, chooser: Chooser) -> Iterator[Finding]:
    for loaded in walk.loaded.values():
        if isinstance(loaded.node, OnDisk) and chooser.catalog.is_host_coupled(loaded.name):
            message = (
                f"{loaded.name} works with the plug-ins, daemons or kernel of the machine that it runs on, "
                "and a bundled copy may not match those"
            )
            hint = f"leave it to the user's machine with --exclude {loaded.name}"
            yield codes.HOST_COUPLED.at(loaded.name, message, hint)
