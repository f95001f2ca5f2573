"""What `--include` adds: libraries by name, and files and folders by their place beside a library."""

from collections.abc import Iterable

from felloe.bundle.graph import DataFile
from felloe.bundle.graph_builder import GraphBuilder
from felloe.bundle.host_search import HostSearch
from felloe.bundle.name_resolver import NameResolver
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.plugins import PluginCollector
from felloe.bundle.sources import LibrarySources
from felloe.errors import Error
from felloe.findings import codes
from felloe.globs import Match, Patterns
from felloe.platforms import Loaded, PythonCode, Source
from felloe.sdk import Catalog
from felloe.settings import IgnoreList


def add_included(
    builder: GraphBuilder,
    resolver: NameResolver,
    plugins: PluginCollector,
    sources: LibrarySources,
    python: PythonCode,
    options: BundleOptions,
    matched: frozenset[Match],
) -> tuple[DataFile, ...]:
    allow_drivers = codes.BUNDLED_DRIVER in IgnoreList(options.ignore).codes
    for pattern in parse_globs(options, resolver.platform).included.unused(matched):
        found = _find_included(pattern, resolver, sources.search, builder.loaded.values())
        kept = _worth_including(pattern, found, resolver, python, allow_drivers=allow_drivers)
        _include(pattern, found, kept, builder, resolver)
    return ()


def named_system_libraries(included: Patterns, catalog: Catalog) -> set[str]:
    """Return the system libraries that `--include` names on purpose, and that a wheel can have a copy of."""
    named = set()
    for name in catalog.may_be_private:
        stem = name.partition(".")[0]
        for match in included.matching(name):
            if match.pattern.startswith(stem):
                named.add(name)
    return named


def _find_included(
    pattern: str, resolver: NameResolver, search: HostSearch, loaded: Iterable[Loaded]
) -> dict[str, Loaded]:
    """Return the libraries that a glob matches, by name, looking wherever one of `loaded` would."""
    if "/" in pattern:
        return {library.name: library for library in search.at_path(pattern)}
    found = {node.name: Loaded.as_root(node) for node in resolver.in_site(pattern)}
    one_in_each_folder = {each.node.folder: each for each in loaded}
    groups: list[list[Loaded]] = []
    for asker in (None, *one_in_each_folder.values()):
        groups += search.matching(pattern, asker, beside=True)
    # The system's folders count only if nothing else answers.
    for group in sorted(groups, key=lambda group: search.is_system_folder(group[0].path)):
        if found and search.is_system_folder(group[0].path):
            break
        found = {library.name: library for library in group} | found
    return found


def _worth_including(
    pattern: str, found: dict[str, Loaded], resolver: NameResolver, python: PythonCode, *, allow_drivers: bool
) -> dict[str, Loaded]:
    """Return those of `found` that belong in a wheel. Raises an error for one that is named, and must not."""
    catalog = resolver.catalog
    kept = {}
    for name, library in sorted(found.items()):
        is_the_users = catalog.is_interpreter(name) or (catalog.is_driver(name) and not allow_drivers)
        if is_the_users and name == pattern:
            raise Error(
                f"{name} must come from the user's machine, so --include cannot add it", "leave it out"
            )
        # A wildcard also catches the links that only a linker uses.
        is_spare_link = (
            name != library.binary.soname and library.binary.soname in found and not python.spells(name)
        )
        is_wanted = name == pattern or not (is_spare_link or resolver.platform.is_system_library(name))
        if is_wanted and not is_the_users and not resolver.is_private(name):
            kept[name] = library
    return kept


def _include(
    pattern: str,
    found: dict[str, Loaded],
    kept: dict[str, Loaded],
    builder: GraphBuilder,
    resolver: NameResolver,
) -> None:
    """Add the libraries that are `kept` of those that a glob of `--include` has `found`."""
    if found:
        builder.matched.add(Match("--include", pattern))
    for name, library in kept.items():
        left_out = resolver.left_out(name)
        if left_out and left_out.source is Source.EXCLUDED:
            message = f"--include and --exclude both match {name}, and it is bundled"
            builder.findings.append(codes.FLAGS_CONFLICT.at("", message, "take it out of one of them"))
        builder.include(name, library, f"--include {pattern}")
    if found and not kept and not any(map(resolver.is_private, found)):
        message = f"--include {pattern} matched only {', '.join(found)}, which the user's machine supplies"
        hint = "a system library is bundled only if --include gives its exact name"
        builder.findings.append(codes.PATTERN_UNUSED.at("", message, hint))


def check_included(included: Patterns, matched: frozenset[Match]) -> None:
    """Raise an error for the globs of `--include` that matched nothing."""
    absent = included.unused(matched)
    if absent:
        raise Error(
            f"{', '.join(absent)} must be included, and was not found",
            "pass its folder with --add-path, or --no-require-included if it may be absent",
        )
