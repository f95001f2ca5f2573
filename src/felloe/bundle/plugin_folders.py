"""Telling the folders of a library's plug-ins from the other folders of its package."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from functools import cache
from itertools import islice

from felloe.binary import System
from felloe.binary.split_strings import used_strings
from felloe.binary.strings import strings_containing
from felloe.bundle.neighbours import Neighbours, Shipped
from felloe.bundle.package_paths import SYSTEM_KINDS, built_in_roots, paths_below
from felloe.bundle.source_files import real_path
from felloe.bundle.sources import LibrarySources
from felloe.environment import Kind
from felloe.errors import Error, FormatError
from felloe.platforms import Loaded, Node, Platform, read_strings

# What opens a library besides dlopen: Windows, libltdl, GModule, APR, NSPR, libuv, SDL and Qt.
_OPENING_HELPERS = re.compile(
    r"LoadLibrary|LoadPackagedLibrary|lt_dlopen|g_module_open|apr_dso_load|PR_LoadLibrary|uv_dlopen"
    r"|SDL_LoadObject|(?:_ZN\d+|\?\w+@)Q(?:Library|PluginLoader)"
)
_HELPER_LIBRARIES = re.compile(r"ltdl|gmodule|apr-|nspr|libuv|SDL|Qt\dCore")
_PLUGIN_WORDS = re.compile(
    r"(?:^|[-_./])(?:plug-?ins?|extensions?|ext|modules?|add-?ons?|backends?|codecs?|drivers?|providers?"
    r"|engines?|filters?|loaders?|components?|adapters?|transports?)(?:$|[-_./\d])",
    re.IGNORECASE,
)
# The folders of what a linker, a test, another language or another processor uses.
_NEVER_PLUGINS = re.compile(
    r"stubs?|glibc-hwcaps|tls|haswell|\.?debug|.*\.dSYM|(?:.*[-_])?test(?:s|ing|suite|data)?|examples?|samples?"
    r"|demos?|benchmarks?|docs?|cmake|CMakeFiles|python[\d.]*t?|(?:site|dist)-packages|perl[\d.]*|ruby|lua|jni"
    r"|node_modules|.*\.(?:dy)?libs|\..*",
    re.IGNORECASE,
)
# What is in these is linked to, or opened by its name.
_LIBRARY_FOLDERS = re.compile(r"\.\.?|lib(?:32|64)?|bin|\w+-linux-\w+")
# What another language's runtime looks for in a binding.
_BINDING_ENTRY = re.compile(
    r"PyInit|PyModExport|JNI_OnLoad|Java_|luaopen_|napi_register_|R_init_|mexFunction"
)
# Not a C++ name, nor one of those that every linker defines.
_PLAIN_SYMBOL = re.compile(r"(?!_Z|__|_(?:init|fini|end|edata)$|DllMain$)[A-Za-z_]\w*")
# A library with more plain exports has an interface for linking.
_MOST_ENTRY_POINTS = 40
_MOST_EXPORTS_READ = 20_000
_MOST_SEARCHED_SYMBOLS = 64
# A shorter name counts only as a whole string, and not inside a message.
_DISTINCT_SYMBOL = 12


class PluginFolders:
    """Judges a package's folders by what their libraries export and link to, and then by their names."""

    def __init__(self, platform: Platform, sources: LibrarySources) -> None:
        self._platform = platform
        self._binder = platform.binder()
        self._search = sources.search
        self._sdks = sources.sdks
        self._exports = cache(self._plain_exports)
        self._needed = cache(self._needed_keys)
        self._routes = cache(_plugin_routes)
        self._known_members: dict[Hashable, dict[Shipped, Loaded | None]] = {}
        self._paths: dict[Node, list[str]] = {}

    def load(self, file: Shipped, opener: Loaded) -> Loaded | None:
        """Return a file as a binary that `opener` could load, or None if it is another or is damaged."""
        try:
            return self._search.at(file.path, opener)
        except Error:
            return None

    def opens_libraries(self, library: Loaded, neighbours: Neighbours) -> bool:
        """Whether a library opens others, by itself or through a helper."""
        if library.binary.opens_libraries:
            return True
        if self._binder and any(map(_HELPER_LIBRARIES.search, library.binary.needed)):
            imports = self._binder.read_imports(library.node.entry.blob, library.binary)
            if any(_OPENING_HELPERS.match(symbol.name) for symbol in imports):
                return True
        return any(helper.binary.opens_libraries for helper in self._linked(library, neighbours))

    def find(self, opener: Loaded, neighbours: Neighbours) -> list[Shipped]:
        """Return the libraries and data of the folders from which `opener` may load plug-ins."""
        routes = self._routes(neighbours)
        if not routes or self._is_idle_dll(opener, neighbours):
            return []
        files: list[Shipped] = []
        for route in routes:
            members = self._members(route, opener, neighbours)
            usable = [found for found in members.values() if found]
            if not usable or not self._is_plugin_folder(route, usable, opener, neighbours):
                continue
            if not self._is_only_built_in(neighbours.by_route[route][0], usable, opener, neighbours):
                files += members
                files += neighbours.data_in(route)
        return files

    def _members(self, route: str, opener: Loaded, neighbours: Neighbours) -> dict[Shipped, Loaded | None]:
        """Return a folder's libraries that may be plug-ins. One that cannot be loaded comes with None."""
        key = neighbours, route, opener.binary.target
        if key not in self._known_members:
            members = {}
            for file in neighbours.by_route[route]:
                # Under a name that lies beside the opener, a file is for other processors or for debugging.
                namesakes = neighbours.beside([self._platform.name_key(file.name)])
                is_variant = any(other.name == file.name for other in namesakes)
                if is_variant or not self._sdks.is_in(neighbours.package, file.path):
                    continue
                found = self.load(file, opener)
                if found is None or not self._is_binding(found.node):
                    members[file] = found
            self._known_members[key] = members
        return self._known_members[key]

    def _is_idle_dll(self, library: Loaded, neighbours: Neighbours) -> bool:
        """Whether it is a DLL whose imports, and its helpers', show that it opens nothing after all."""
        if self._binder is None or self._platform.target.system is not System.WINDOWS:
            return False
        for each in (library, *self._linked(library, neighbours)):
            for symbol in self._binder.read_imports(each.node.entry.blob, each.binary):
                if _OPENING_HELPERS.match(symbol.name):
                    return False
        return True

    def _linked(self, library: Loaded, neighbours: Neighbours) -> list[Loaded]:
        """Return the libraries beside the opener, and of its package, that `library` needs."""
        name_key = self._platform.name_key
        needed = {name_key(posixpath.basename(name)) for name in library.binary.needed}
        linked = []
        for file in neighbours.beside(needed):
            if self._sdks.is_in(neighbours.package, file.path):
                found = self.load(file, library)
                if found:
                    linked.append(found)
        return linked

    def _is_plugin_folder(
        self, route: str, plugins: list[Loaded], opener: Loaded, neighbours: Neighbours
    ) -> bool:
        if any(self._needs(opener, plugin) for plugin in plugins):
            # The opener's private libraries lie here. Those that it also opens, it names.
            return _PLUGIN_WORDS.search(route) is not None
        if any(self._needs(plugin, opener) for plugin in plugins):
            return True
        if self._is_anothers(route, plugins, opener, neighbours):
            return False
        if self._looks_up_an_export([opener, *self._linked(opener, neighbours)], plugins):
            return True
        is_named_so = _PLUGIN_WORDS.search(route) is not None
        is_named_after_opener = self._is_named_after(route, opener.name)
        has_one_interface = self._share_an_export(plugins)
        if neighbours.package.kind is Kind.FOLDER:
            # No record says whose the folder is, so its name must, or the lack of another opener.
            is_alone = not self._has_rival(opener, neighbours) and len(_names_in(route)) == 1
            if not is_named_after_opener and not is_alone:
                return False
        return is_named_so or has_one_interface

    def _needs(self, library: Loaded, other: Loaded) -> bool:
        names = {*self._platform.names_of(other.node), self._platform.name_key(other.name)}
        return not names.isdisjoint(self._needed(library.node))

    def _needed_keys(self, node: Node) -> set[str]:
        return set(map(self._platform.name_key, node.binary.needed))

    def _is_anothers(self, route: str, plugins: list[Loaded], opener: Loaded, neighbours: Neighbours) -> bool:
        """Whether the folder is named after, or linked to, a library that is unrelated to the opener."""
        if self._is_named_after(route, opener.name):
            return False
        for file in neighbours.by_route.get(".", ()):
            if self._is_named_after(route, file.name):
                other = self.load(file, opener)
                if other and other.node is not opener.node and not self._needs(other, opener):
                    return True
        for plugin in plugins:
            for other in self._linked(plugin, neighbours):
                is_related = self._needs(opener, other) or self._needs(other, opener)
                if other.binary.opens_libraries and not is_related and neighbours.package.kind is Kind.FOLDER:
                    return True
        return False

    def _has_rival(self, opener: Loaded, neighbours: Neighbours) -> bool:
        """Whether an unrelated library beside the opener opens libraries too."""
        for file in neighbours.by_route.get(".", ()):
            other = self.load(file, opener)
            if other is None or other.node is opener.node or not other.binary.opens_libraries:
                continue
            if not self._needs(opener, other) and not self._needs(other, opener):
                return True
        return False

    def _is_named_after(self, route: str, library: str) -> bool:
        stem = _bare(self._platform.library_stem(library))
        return any(re.match(rf"{re.escape(stem)}(?:$|[-_\d])", _bare(name)) for name in _names_in(route))

    def _plain_exports(self, node: Node) -> frozenset[str]:
        """Return the names that dlsym could be asked for in a library."""
        if self._binder is None:
            return frozenset()
        try:
            names = self._binder.read_exports(node.entry.blob, node.binary).names()
            return frozenset(filter(_PLAIN_SYMBOL.fullmatch, islice(names, _MOST_EXPORTS_READ)))
        except FormatError:
            return frozenset()

    def _is_binding(self, node: Node) -> bool:
        return any(map(_BINDING_ENTRY.match, self._exports(node)))

    def _entry_points(self, plugins: Iterable[Loaded]) -> Counter[str]:
        """Count the libraries that export each name, among those that export few."""
        counts: Counter[str] = Counter()
        # A wheel holds copies where a folder has links.
        for node in {plugin.binary.soname or plugin.node.name: plugin.node for plugin in plugins}.values():
            if len(self._exports(node)) <= _MOST_ENTRY_POINTS:
                counts.update(sorted(self._exports(node)))
        return counts

    def _share_an_export(self, plugins: Iterable[Loaded]) -> bool:
        return any(count > 1 for count in self._entry_points(plugins).values())

    def _looks_up_an_export(self, openers: Collection[Loaded], plugins: Iterable[Loaded]) -> bool:
        """Whether one of the openers has the name of a plug-in's export as a string, as for dlsym."""
        symbols = []
        for name, _ in self._entry_points(plugins).most_common(_MOST_SEARCHED_SYMBOLS):
            if self._binder and not self._binder.system_may_define(name, ()):
                symbols.append(name)
        if not symbols:
            return False
        for opener in openers:
            wanted = set(symbols) - self._symbols_of(opener.node)
            for text in strings_containing(opener.node.entry.blob, wanted):
                if text in wanted or any(name in text for name in wanted if len(name) >= _DISTINCT_SYMBOL):
                    return True
        return False

    def _symbols_of(self, node: Node) -> set[str]:
        """Return the names that a library has among its strings for other reasons than to look them up."""
        names = set(self._exports(node))
        if self._binder and self._platform.target.system is System.WINDOWS:
            names.update(symbol.name for symbol in self._binder.read_imports(node.entry.blob, node.binary))
        return names

    def _is_only_built_in(
        self, file: Shipped, plugins: list[Loaded], opener: Loaded, neighbours: Neighbours
    ) -> bool:
        """Whether the package reaches a folder by its absolute path, and so would never look at a copy."""
        if file.folder in map(real_path, self._search.own_folders(opener)):
            return False
        holders = [opener, *self._linked(opener, neighbours)]
        locates_itself = any(holder.binary.locates_itself for holder in holders)
        if not locates_itself:
            if neighbours.package.kind in SYSTEM_KINDS:
                return True
            # It may be handed the path by the library that it serves.
            siblings = (self.load(sibling, opener) for sibling in neighbours.by_route.get(".", ()))
            holders += [sibling for sibling in siblings if sibling and self._needs(sibling, opener)]
        for plugin in plugins:
            holders += self._linked(plugin, neighbours)

        # The folder, and those above it that do not also hold the opener.
        folders = set()
        folder = file.folder
        for _ in _names_in(file.route):
            folders.add(folder)
            folder = posixpath.dirname(folder)
        if not locates_itself:
            # It has nothing to start a path from but its prefix or its folder, as they were built in.
            folders.update((folder, posixpath.dirname(folder)))
        holders = list({holder.node: holder for holder in holders}.values())
        for holder in holders:
            for path in self._built_in(holder, neighbours):
                if real_path(path) in folders or real_path(posixpath.dirname(path)) == file.folder:
                    return not any(self._looks_from_itself(each, file.route) for each in holders)
        return False

    def _looks_from_itself(self, library: Loaded, route: str) -> bool:
        """Whether a library finds its own folder, and has a string for the way on from there."""
        if not library.binary.locates_itself:
            return False
        ways: set[str] = set()
        for way in (route, "/".join(_names_in(route)), posixpath.basename(route)):
            ways.update((way, f"/{way}", f"/{way}/", f"%s/{way}"))
        blob, architecture = library.node.entry.blob, library.binary.architecture
        return bool(
            used_strings(blob, architecture, ways, for_windows=self._platform.target.system.ignores_case)
        )

    def _built_in(self, library: Loaded, neighbours: Neighbours) -> list[str]:
        node = library.node
        if node not in self._paths:
            roots = built_in_roots(library, neighbours.package, self._sdks)
            strings = read_strings(node.entry, self._platform, roots)
            self._paths[node] = paths_below(roots, strings, node, self._platform)
        return self._paths[node]


def _names_in(route: str) -> list[str]:
    """Return the folders that a route goes down into."""
    return [name for name in route.split("/") if name not in (".", "..")]


def _plugin_routes(neighbours: Neighbours) -> list[str]:
    return list(filter(_may_hold_plugins, neighbours.by_route))


def _may_hold_plugins(route: str) -> bool:
    is_library_folder = _LIBRARY_FOLDERS.fullmatch(posixpath.basename(route)) is not None
    if is_library_folder and not _PLUGIN_WORDS.search(route):
        return False
    return not any(map(_NEVER_PLUGINS.fullmatch, _names_in(route)))


def _bare(name: str) -> str:
    """Return a library's stem or a folder's name without what tells its versions apart."""
    return re.sub(r"[-_.\d]+$", "", name.lower().removeprefix("lib"))
