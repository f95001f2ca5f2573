"""What a tag leaves to the system, as the C++ runtime: when a wheel gets its own, and the cost if not."""

import os
from collections.abc import Iterator, Sequence

from felloe.binary import Elf, System
from felloe.bundle.graph import BundleGraph
from felloe.bundle.options import BundleOptions
from felloe.bundle.sources import LibrarySources
from felloe.findings import Finding, Severity, codes
from felloe.platforms import InProvider, Loaded, Node, Source, host_platform
from felloe.platforms.linux import Libc, Policy, elf_files, most_compatible_policy, policy_for
from felloe.rewrite import AUTO, parse_tags
from felloe.verify.symbol_tables import SymbolTables
from felloe.wheel import Plan


def runtimes_to_bundle(
    graph: BundleGraph, sources: LibrarySources, options: BundleOptions
) -> dict[str, Loaded]:
    """Return the runtimes that the graph leaves to the system, and that the wheel must have a copy of.

    That is when a binary finds a copy of its own, and needs more of it than this machine's system has, or
    than the tag that was asked for promises. One copy then serves the whole wheel.
    """
    runtimes = _one_of_each(graph, sources) | _outgrown(graph, sources)
    if _extended_framework(graph):
        return runtimes
    promises = _promises(graph, options)
    for name, needs in _version_needs(graph).items():
        if name in graph.left_to_host():
            continue
        in_system = sources.search.in_system(name)
        demanding = []
        for needer, versions in needs.items():
            is_lacking = in_system is not None and not _defines(in_system, versions)
            if is_lacking or not all(policy.allows(each) for policy in promises for each in versions):
                demanding.append(needer)
        wanted = [version for versions in needs.values() for version in versions]
        for needer in demanding:
            own = sources.search.find(name, needer, beside=True)
            is_the_systems = own is not None and in_system is not None and own.node is in_system.node
            if own and not is_the_systems and _defines(own, wanted):
                runtimes[name] = own
                break
    return runtimes


def _one_of_each(graph: BundleGraph, sources: LibrarySources) -> dict[str, Loaded]:
    """Choose among the copies of a runtime that `--include` has led different binaries to."""
    copies: dict[str, dict[Node, None]] = {}
    wanted: dict[str, list[str]] = {}
    for edge in graph.all_edges():
        if edge.target in graph.private and isinstance(edge.needer.binary, Elf):
            copies.setdefault(edge.name, {})[edge.target] = None
            wanted.setdefault(edge.name, []).extend(edge.needer.binary.version_needs.get(edge.name, ()))
    chosen: dict[str, Loaded] = {}
    for name, nodes in copies.items():
        if len(nodes) == 1:
            continue
        in_system = sources.search.in_system(name)
        # The system's copy comes last, since it needs the system's C library.
        for node in sorted(nodes, key=lambda node: in_system is not None and node is in_system.node):
            if _defines(graph.loaded[node], wanted[name]):
                chosen.setdefault(name, graph.loaded[node])
    return chosen


def _outgrown(graph: BundleGraph, sources: LibrarySources) -> dict[str, Loaded]:
    """Return the other promised libraries, such as GLib, of which a binary finds and needs a newer copy."""
    symbols = SymbolTables(graph.platform)
    own_copies: dict[str, Loaded] = {}
    packages = set()
    for edge in graph.all_edges():
        name, needer = edge.name, graph.loaded[edge.needer]
        if (
            edge.source is not Source.SYSTEM
            or name in graph.catalog.may_be_private
            or not needer.binary.search_path
        ):
            continue
        own = sources.search.on_search_path(name, needer)
        if own is None or _is_the_c_librarys(own) or graph.catalog.comes_with_driver(name):
            continue
        in_system = sources.search.in_system(name)
        if in_system and own.node is not in_system.node:
            own_copies.setdefault(name, own)
            if symbols.lost_symbol(edge.needer, own.node, in_system.node):
                packages.add(_package_key(own, sources))
    # The libraries of one package, such as GLib and GObject, share their state.
    packages.update(_package_key(graph.loaded[node], sources) for node in graph.private)
    return {name: own for name, own in own_copies.items() if _package_key(own, sources) in packages}


def _package_key(library: Loaded, sources: LibrarySources) -> object:
    """Return a library's package, or its name if no record shows one."""
    return sources.sdks.owners.package_of(library.node.location) or library.name


def _is_the_c_librarys(library: Loaded) -> bool:
    assert isinstance(library.binary, Elf)
    return any(version.startswith("GLIBC_") for version in library.binary.version_definitions)


def check_runtime_tag(
    plan: Plan, graph: BundleGraph, sources: LibrarySources, options: BundleOptions
) -> Iterator[Finding]:
    """Report that only the system's C++ runtime keeps the finished plan from a wider tag, if that is so."""
    needs = _version_needs(graph)
    if not needs or options.no_update_tags or options.plat != AUTO:
        return
    unchecked = () if options.peer_rules.checks_isa else (codes.ISA_LEVEL,)
    wider, _ = most_compatible_policy(plan, unchecked, apart_from=needs)
    if wider is None or wider.tag in plan.name.platforms:
        return
    causes: dict[str, str] = {}
    for path, binary in elf_files(plan).items():
        for name in needs:
            if not all(map(wider.allows, binary.version_needs.get(name, ()))):
                causes.setdefault(name, path)
    if not causes:
        return

    earned, _ = most_compatible_policy(plan, unchecked)
    tag = earned.tag if earned else plan.name.platforms[0]
    message = f"what it needs of {' and '.join(causes)} makes the tag {tag}, and not {wider.tag}"
    severity: Severity = "note"
    if earned and _is_newer_than_this_machine(earned):
        severity = "warning"
        message += ", so this machine cannot install the wheel"
    hint = _how_to_widen(graph, sources, {name: list(needs[name]) for name in causes})
    yield codes.RUNTIME_RAISES_TAG.at(next(iter(causes.values())), message, hint, severity=severity)


def _how_to_widen(graph: BundleGraph, sources: LibrarySources, needers: dict[str, list[Loaded]]) -> str:
    flags = " ".join(f"--include {name}" for name in needers)
    framework = _extended_framework(graph)
    if framework:
        return f"it shares {framework}'s runtime, so use an older compiler; {flags} adds a second one"
    if not graph.left_to_host().isdisjoint(needers):
        return f"to give the wheel its own, pass {flags} in place of --exclude"
    for name, loaded in needers.items():
        in_system = sources.search.in_system(name)
        copies = [sources.search.find(name, needer, beside=True) for needer in loaded]
        if all(own is None or (in_system and own.node is in_system.node) for own in copies):
            # The system's own copy needs the system's C library, and would widen nothing.
            return f"pass {flags}, and --add-path with a build of it for older systems, such as conda-forge's"
    return f"to give the wheel its own, pass {flags}"


def _version_needs(graph: BundleGraph) -> dict[str, dict[Loaded, Sequence[str]]]:
    """Return, for each runtime that the wheel does not hold, the versions that each of its users needs."""
    needs: dict[str, dict[Loaded, Sequence[str]]] = {}
    for edge in graph.all_edges():
        binary = edge.needer.binary
        is_left_out = edge.source in (Source.SYSTEM, Source.EXCLUDED)
        if not is_left_out or edge.name not in graph.catalog.may_be_private:
            continue
        if isinstance(binary, Elf) and not isinstance(edge.needer, InProvider):
            versions = binary.version_needs.get(edge.name, ())
            needs.setdefault(edge.name, {})[graph.loaded[edge.needer]] = versions
    return needs


def _defines(runtime: Loaded, versions: Sequence[str]) -> bool:
    return isinstance(runtime.binary, Elf) and runtime.binary.version_definitions.issuperset(versions)


def _extended_framework(graph: BundleGraph) -> str | None:
    """Return the framework that the wheel links to, with which it passes C++ objects back and forth."""
    for edge in graph.all_edges():
        is_outside = edge.target is None or isinstance(edge.target, InProvider)
        framework = graph.catalog.framework(edge.name) if is_outside else None
        if framework and framework != graph.plan.name.project:
            return framework
    return None


def _promises(graph: BundleGraph, options: BundleOptions) -> list[Policy]:
    """Return the policies of the tags that the wheel must earn."""
    tags = []
    if options.plat and options.plat != AUTO:
        tags += parse_tags(options.plat)
    if options.no_update_tags:
        tags += graph.plan.name.platforms
    policies = (policy_for(tag, graph.platform.target.architecture) for tag in tags)
    return [policy for policy in policies if policy]


def _is_newer_than_this_machine(policy: Policy) -> bool:
    host = host_platform().target
    if policy.libc is not Libc.GLIBC or host.system is not System.LINUX:
        return False
    try:
        _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()
        release = tuple(map(int, version.split(".")[:2]))
    except (OSError, ValueError):
        return False
    return host.architecture == policy.architecture and release < policy.version
