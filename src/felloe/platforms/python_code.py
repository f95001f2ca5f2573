"""What a package's Python sources show about the libraries that it loads. None of them is run."""

import posixpath
import re
from functools import cached_property

from felloe.errors import Error
from felloe.platforms.platform import Platform
from felloe.platforms.spelling import Spelling, parse_spellings
from felloe.wheel import Plan

# The module that `felloe bundle` adds to a package, to run before it loads a library.
START_UP_MODULE = "_felloe_init"

# The words that show that a source loads libraries by hand. Every search for them is in this module.
_LOADING_CALLS = (b"CDLL", b"LoadLibrary", b"load_library", b"dlopen", b"load_nvidia_dynamic_lib")
_DLL_LOADING_CALLS = (*_LOADING_CALLS, b"WinDLL")
# A module that imports these may load a library through a name of its own for the call.
_MEANS_TO_LOAD = (*_LOADING_CALLS, b"ctypes", b"cffi")
# Ways besides ctypes to hand a file to the loader by its path.
_BY_PATH_CALLS = (b"spec_from_file_location", b"ExtensionFileLoader", b"load_dynamic", b"EXTENSION_SUFFIXES")
_ADDS_DLL_FOLDERS = re.compile(
    rb"add_dll_directory|(?:Add|Set)DllDirectory|LoadLibraryEx|(?:Win|C)DLL\((?![\"'])"
)

_QUOTED = re.compile(rb"""["']([^"'\s]{1,200})(?=["'])""")
_QUOTED_FILE_NAME = re.compile(r"""["'/\\]([\w.+-]+)(?=["'])""")
_LARGEST_SOURCE = 4 << 20


def adds_dll_folders(source: bytes) -> bool:
    """Return whether Python code adds a folder to the search for DLLs, or loads one by a computed path."""
    return b"dll" in source.lower() and _ADDS_DLL_FOLDERS.search(source) is not None


def has_means_to_load(source: bytes) -> bool:
    """Return whether Python code holds a word with which libraries are loaded by hand."""
    return _holds_any(source, _MEANS_TO_LOAD)


class PythonCode:
    """The `.py` and `.pth` files of one wheel. They are read at the first question, since few are asked."""

    def __init__(self, plan: Plan, platform: Platform) -> None:
        self._plan = plan
        self._platform = platform
        # Code may spell a DLL's name in any case.
        self._case = re.IGNORECASE if platform.target.system.ignores_case else re.NOFLAG

    # Which of the project's own modules name a library's file

    def naming(self, file_name: str) -> list[str]:
        """Return the modules that hold a library's name in quotes, whole or up to its version."""
        key = self._platform.name_key(file_name)
        naming = set()
        # A spelling fits only the names that start with its text up to any placeholder.
        for length in range(len(key) + 1):
            for spelling, paths in self._spellings_by_start.get(key[:length], {}).items():
                if spelling.matches(key):
                    naming.update(paths)
        return sorted(naming, key=self._positions.__getitem__)

    def spells(self, file_name: str) -> bool:
        """Return whether some module holds exactly this file name in quotes."""
        key = self._platform.name_key(file_name)
        return Spelling(key) in self._spellings_by_start.get(key.partition("*")[0], {})

    def mentioning(self, file_name: str) -> list[str]:
        """Return the modules that hold a library's stem, and so may build its name."""
        stem = self._platform.library_stem(self._platform.name_key(file_name))
        word = re.escape(encode(stem.removeprefix("lib")))
        pattern = re.compile(rb"(?:lib|[\"'])%b" % word, self._case)
        return [path for path, source in self._modules.items() if pattern.search(source)]

    def opens_dll(self, file_name: str) -> bool:
        """Return whether a module that loads libraries quotes a DLL's name, with or without its suffix."""
        name = file_name.lower()
        return name in self._words_of_dll_loaders or name.removesuffix(".dll") in self._words_of_dll_loaders

    @cached_property
    def loading(self) -> list[str]:
        """The modules that have the means to load a library by hand."""
        return [path for path, source in self._modules.items() if has_means_to_load(source)]

    # What any source does, felloe's start-up code included

    def loader_holds(self, text: str) -> bool:
        """Return whether `text` stands anywhere in a source that loads libraries, as with ctypes."""
        return any(self._holds(source, text) for source in self._loaders)

    @cached_property
    def loads_by_path(self) -> bool:
        """Whether some source loads a binary otherwise than by an import statement."""
        if self._loaders:
            return True
        return any(_holds_any(source, _BY_PATH_CALLS) for source in self.sources.values())

    @cached_property
    def global_loaders(self) -> list[bytes]:
        """The sources that make a library's symbols visible to all that is loaded later."""
        return [source for source in self.sources.values() if b"RTLD_GLOBAL" in source]

    def spells_stem(self, stem: str) -> bool:
        """Return whether a string in some source is `stem`, or a file name or path made of it."""
        return self._search(stem, rb"""%b(?<=["'/\\}]%b)["'.{%%*]""", self._case)

    def completes(self, start: str) -> bool:
        """Return whether some source makes a name of `start` and a value that it learns at run time."""
        return self._search(start, rb"""%b(?<=["'/\\.]%b)[_-]?(?:[{%%*]|["'] *\+)""", self._case)

    def checks_version_of(self, library: str) -> bool:
        """Return whether some source asks for a library's version, as code does before it relies on it."""
        return self._search(library, rb"%b_?get_?version", re.IGNORECASE)

    def imports(self, package: str, module: str) -> bool:
        """Return whether an import statement names `module`, relatively or somewhere in `package`."""
        parent = rb"(?:\.[\w.]*|%b(?:\.[\w.]*)?)" % re.escape(encode(package)).replace(b"%", b"%%")
        by_path = rb"(?:from|import) +" + parent + rb"(?<=\.)%b\b"
        by_name = rb"from +" + parent + rb" +import [\w, ]*\b(?<!as )%b\b"
        statement = rb"(?m)^[ \t]*(?:" + by_path + b"|" + by_name + b")"
        return self._search(module, statement)

    def imports_at_start(self, package: str) -> bool:
        """Return whether some module imports the top-level `package` outside any function or block."""
        statement = re.compile(rb"^(?:import|from) %b\b" % re.escape(encode(package)), re.MULTILINE)
        # This is asked of whole environments, so no source is kept, and the first that does ends the search.
        for path, entry in self._plan.entries.items():
            if path.endswith(".py") and statement.search(entry.read()):
                return True
        return False

    def _holds(self, source: bytes, word: str) -> bool:
        if self._case:
            return encode(word).lower() in source.lower()
        return encode(word) in source

    def _search(self, word: str, template: bytes, flags: re.RegexFlag = re.NOFLAG) -> bool:
        """Search for a pattern in which each %b is `word`. One that starts with it is much the fastest."""
        encoded = encode(word)
        pattern = re.compile(template % ((re.escape(encoded),) * template.count(b"%b")), flags)
        return any(self._holds(source, word) and pattern.search(source) for source in self.sources.values())

    @cached_property
    def sources(self) -> dict[str, bytes]:
        """The start of each source, by its path."""
        sources = {}
        for path, entry in self._plan.entries.items():
            if path.endswith((".py", ".pth")):
                try:
                    sources[path] = entry.blob.reader().read(0, _LARGEST_SOURCE)
                except Error:
                    # A source that cannot be read is no evidence, and other checks report it.
                    continue
        return sources

    @cached_property
    def _whole_modules(self) -> dict[str, bytes]:
        """The whole of each module. A library whose name is missed here would be renamed under its user."""
        modules = {}
        for path, source in self.sources.items():
            if not path.endswith(".py"):
                continue
            modules[path] = source
            if len(source) == _LARGEST_SOURCE:
                modules[path] = self._plan.entries[path].read()
        return modules

    @cached_property
    def _modules(self) -> dict[str, bytes]:
        """The modules that the project wrote itself."""
        modules = {}
        for path, source in self._whole_modules.items():
            if not posixpath.basename(path).startswith(START_UP_MODULE):
                modules[path] = source
        return modules

    @cached_property
    def _loaders(self) -> list[bytes]:
        return [source for source in self.sources.values() if _holds_any(source, _LOADING_CALLS)]

    @cached_property
    def _words_of_dll_loaders(self) -> set[str]:
        words = set()
        for source in self._whole_modules.values():
            if _holds_any(source, _DLL_LOADING_CALLS):
                words.update(_QUOTED_FILE_NAME.findall(source.decode(errors="replace").lower()))
        return words

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {path: position for position, path in enumerate(self.sources)}

    @cached_property
    def _spellings_by_start(self) -> dict[str, dict[Spelling, list[str]]]:
        """The quoted library names by their text up to any placeholder, each with its modules."""
        suffix = self._platform.library_suffix
        found: dict[str, dict[Spelling, list[str]]] = {}
        for path, source in self._modules.items():
            if not self._holds(source, suffix) or not self.loading:
                continue
            quoted: set[str] = set()
            for line in source.splitlines():
                if not self._holds(line, suffix):
                    continue
                for text in _QUOTED.findall(line):
                    quoted.add(self._platform.name_key(text.decode("latin-1")))
            for spelling in parse_spellings(quoted, self._platform):
                if not spelling.is_vague:
                    alike = found.setdefault(spelling.name.partition("*")[0], {})
                    alike.setdefault(Spelling(spelling.name), []).append(path)
        return found


def encode(text: str) -> bytes:
    """Return a file's or library's name as it would stand in a source."""
    return text.encode("utf-8", "surrogateescape")


def _holds_any(source: bytes, words: tuple[bytes, ...]) -> bool:
    return any(word in source for word in words)
