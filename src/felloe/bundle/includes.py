"""What `--include` adds: libraries by name, and files and folders by their place beside a library."""

import glob
import posixpath
from collections.abc import Iterable

from felloe.binary import HostBinary
from felloe.bundle.graph import DataFile
from felloe.bundle.graph_builder import GraphBuilder
from felloe.bundle.host_search import HostSearch
from felloe.bundle.locating import Located, Locator
from felloe.bundle.name_resolver import NameResolver
from felloe.bundle.options import BundleOptions, parse_globs
from felloe.bundle.plugins import PluginCollector
from felloe.bundle.shipped_files import Plugin
from felloe.bundle.sources import LibrarySources
from felloe.errors import Error
from felloe.findings import codes
from felloe.globs import Match, Patterns
from felloe.platforms import Loaded, Node, OnDisk, PythonCode, Source
from felloe.sdk import Catalog
from felloe.settings import IgnoreList

# A folder's files that serve only a build.
_BUILD_SUFFIXES = (".a", ".la", ".lib", ".pc", ".cmake", ".pyc")


def add_included(
    builder: GraphBuilder,
    resolver: NameResolver,
    plugins: PluginCollector,
    sources: LibrarySources,
    python: PythonCode,
    options: BundleOptions,
    matched: frozenset[Match],
) -> tuple[DataFile, ...]:
    """Add the libraries that `--include`, `--set-env` and the profiles' variables ask for. Returns the data.

    Globs that are among `matched` have done their work.
    """
    includer = _Includer(builder, resolver, plugins, sources, python, options)
    pending = parse_globs(options, resolver.platform).included.unused(matched)
    pending = [pattern for pattern in pending if not includer.add_pattern(pattern)]
    # A path may count from a library that is itself a plug-in.
    plugins.add_plugins()
    for pattern in pending:
        includer.add_pattern(pattern)
    for name, path in options.variables().items():
        includer.add_target(includer.locator.find(glob.escape(path)), f"--set-env {name}")
    for library in list(builder.loaded.values()):
        if isinstance(library.node, OnDisk):
            for companion in resolver.catalog.companions(library.path, library.binary.soname):
                for name, path in companion.set_env.items():
                    found = includer.locator.beside(library, glob.escape(path))
                    includer.add_target(found, f"{name} of {library.name}")
    return tuple(includer.data.values())


class _Includer:
    """Adds files to a graph that is being built, and keeps those that are no binaries."""

    def __init__(
        self,
        builder: GraphBuilder,
        resolver: NameResolver,
        plugins: PluginCollector,
        sources: LibrarySources,
        python: PythonCode,
        options: BundleOptions,
    ) -> None:
        self._builder = builder
        self._resolver = resolver
        self._plugins = plugins
        self._sources = sources
        self._python = python
        self._allow_drivers = codes.BUNDLED_DRIVER in IgnoreList(options.ignore).codes
        self._excluded = parse_globs(options, resolver.platform).excluded
        self.locator = Locator(builder.loaded, plugins.routes, sources, options.add_path)
        self.data: dict[str, DataFile] = {}
        self._taken: set[str] = set()

    def add_pattern(self, pattern: str) -> bool:
        """Add what one value of `--include` names, and return whether it names anything."""
        last = posixpath.basename(pattern)
        names_libraries = self._resolver.platform.is_library_name(last.lower())
        found: dict[str, Loaded] = {}
        if "/" not in pattern or names_libraries or last.startswith("lib"):
            found = _find_included(
                pattern, self._resolver, self._sources.search, self._builder.loaded.values()
            )
        if "/" in pattern:
            for library in found.values():
                self._keep_below(library)
        if not found and ("/" in pattern or not names_libraries):
            located = list(filter(self._is_usable, self.locator.find(pattern)))
            if not names_libraries:
                for file in located:
                    self._add_file(file, f"--include {pattern}", by_name_too=glob.has_magic(last))
                if located:
                    self._builder.matched.add(Match("--include", pattern))
                return bool(located)
            for file in located:
                binary = self._binary_at(file)
                if binary:
                    found[binary.name] = binary
                if binary and file.library:
                    self._set_route(binary.node, file)
        kept = _worth_including(
            pattern, found, self._resolver, self._python, allow_drivers=self._allow_drivers
        )
        _include(pattern, found, kept, self._builder, self._resolver)
        self._taken.update(library.node.location for library in kept.values())
        return bool(found)

    def add_target(self, files: list[Located], reason: str) -> None:
        """Add the files that a variable leads to, unless `--include` has chosen among them.

        A folder that holds a linked library is a whole prefix, of which only the bundled part is meant.
        """
        linked = {library.node.location for library in self.locator.libraries()}
        locations = {file.entry.copied_from for file in files}
        if locations.isdisjoint(self._taken) and locations.isdisjoint(linked):
            for file in filter(self._is_usable, files):
                self._add_file(file, reason)

    def _is_usable(self, file: Located) -> bool:
        """Whether a file is data, or a binary that is no stub and is not from another copy of the SDK."""
        binary = file.entry.binary
        is_loadable = (
            isinstance(binary, HostBinary)
            and binary.is_dynamic
            and binary.target.overlaps(self._resolver.platform.target)
        )
        return not is_loadable or self._binary_at(file) is not None

    def _add_file(self, file: Located, reason: str, *, by_name_too: bool = False) -> None:
        """Add data or a binary. With `by_name_too`, any code can open a library of a folder by its name."""
        if not file.is_named:
            excluding = self._excluded.matching(file.path, file.route)
            self._builder.matched |= excluding
            if excluding or file.path.endswith(_BUILD_SUFFIXES):
                return
        self._taken.add(file.entry.copied_from)
        library = self._binary_at(file)
        if library is None:
            reader = file.library.node if file.library else None
            self.data[file.path] = DataFile(reader, file.route, file.entry, reason, file.path)
            return
        if not file.is_named and self._resolver.left_out(library.name):
            return
        self._set_route(library.node, file)
        self._builder.reasons.setdefault(library.node, reason)
        if file.library and not file.is_named:
            route = posixpath.dirname(file.route) or "."
            self._plugins.add_plugin(file.library, Plugin(library, (library.name,), route))
            if by_name_too and library.node in self._builder.loaded:
                self._builder.include(library.name, library, reason)
        else:
            self._builder.include(library.name, library, reason)

    def _binary_at(self, file: Located) -> Loaded | None:
        needer = file.library or next(iter(self._builder.loaded.values()), None)
        if needer:
            return self._sources.search.at(file.path, needer)
        return next(iter(self._sources.search.at_path(glob.escape(file.path))), None)

    def _keep_below(self, library: Loaded) -> None:
        """Keep the place of a library that lies in a folder below another's. Any other goes to the top."""
        file = self.locator.place(library.path, library.node.entry)
        if file.library and not file.route.startswith("../"):
            self._set_route(library.node, file)

    def _set_route(self, node: Node, file: Located) -> None:
        route = posixpath.dirname(file.route)
        anchor = file.library.node if file.library else None
        if route and not self.locator.is_linked(node):
            self._plugins.routes.setdefault(node, (anchor, route))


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
    name_key = resolver.platform.name_key
    kept = {}
    for name, library in sorted(found.items()):
        is_named = name_key(name) == name_key(posixpath.basename(pattern))
        is_the_users = catalog.is_interpreter(name) or (catalog.is_driver(name) and not allow_drivers)
        if is_the_users and is_named:
            raise Error(
                f"{name} must come from the user's machine, so --include cannot add it", "leave it out"
            )
        # A wildcard also catches the links that only a linker uses.
        is_spare_link = (
            name_key(name) != name_key(library.binary.soname)
            and library.binary.soname in found
            and not python.spells(name)
        )
        is_wanted = is_named or not (is_spare_link or resolver.platform.is_system_library(name))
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
