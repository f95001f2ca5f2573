"""The names of libraries that a binary spells out, whole or as a pattern."""

import posixpath
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple

from felloe.binary import HostBinary
from felloe.binary.instructions import code_sections
from felloe.binary.pe.symbols import PeExports, read_imports
from felloe.binary.split_strings import BLOCK, split_names
from felloe.binary.strings import FileNames, string_ranges, strings_containing
from felloe.globs import matches
from felloe.platforms.graph import Node
from felloe.platforms.platform import Platform
from felloe.wheel import Entry

# What printf, a formatting library or a shell would fill in.
_PLACEHOLDER = r"%[-0-9.]*(?:l|ll|z|h)?[sduix]|\$?\{\w*\}"
_FEWEST_LETTERS = 3
# Any large file has a few letters in front of a suffix by chance, as in `a.so`.
_SHORTEST_BARE_STEM = 4
# A name with a few bytes of other data in front, and a dynamic loader's, which compilers hold by the dozen.
_NEVER_OPENED = re.compile(r".{1,3}lib[A-Za-z]{2}|ld(?:64)?[-.]")
_DLL_OPENING_CALLS = ("LoadLibrary", "GetModuleHandle", "LoadPackagedLibrary")
# Larger files are nearly all device code, and are left to their profile.
_LARGEST_SEARCHED_DLL = 128 << 20


class Spelling(NamedTuple):
    """A library's name as some code holds it. `*` stands for what is filled in at run time."""

    name: str
    # The folders in front of it, with no closing slash.
    folder: str = ""
    # Nothing follows it in its string. A linker may have merged it with the end of a longer one.
    ends_string: bool = True

    @property
    def is_pattern(self) -> bool:
        """Whether part of the name is filled in at run time."""
        return "*" in self.name

    @property
    def stem(self) -> str:
        """The name up to its suffix."""
        return re.split(r"\.(?:so|dll|dylib)", self.name, maxsplit=1)[0]

    @property
    def is_plausible(self) -> bool:
        """Whether it is a name by itself, and not the end of a sentence, a piece of a name or other data."""
        if not self.ends_string or self.is_vague or not self.name[0].isalpha():
            return False
        if self.name.startswith("lib"):
            return True
        return len(self.stem) >= _SHORTEST_BARE_STEM and not _NEVER_OPENED.match(self.name)

    @property
    def is_vague(self) -> bool:
        """Whether too little is spelled out to tell one library from another, as in `lib%s.so`."""
        letters = re.sub(r"[^A-Za-z]", "", self.stem.removeprefix("lib"))
        return len(letters) < (_FEWEST_LETTERS if "*" in self.stem else 1)

    def is_piece_of(self, names: Iterable[str]) -> bool:
        """Whether it is only what a compiler left in the data of one of `names`, which it split."""
        for name in names:
            # Blocks lie back to back, and then read as one longer name. The last may hold the NUL.
            has_last_block = len(name) > BLOCK and name[1 - BLOCK :] in self.name
            if self.name != name and (self.name in name or has_last_block):
                return True
        return False

    def matches(self, file_name: str) -> bool:
        """Whether the code may mean this file. A name that ends in `.so` may get a version at run time."""
        if file_name == self.name:
            return True
        # This spares compiling a pattern for each name.
        if not file_name.startswith(self.name.partition("*")[0]):
            return False
        if fnmatchcase(file_name, self.name):
            return True
        return self.name.endswith(".so") and fnmatchcase(file_name, f"{self.name}.[0-9]*")


class NameIndex:
    """Some file names, sorted so that those with a given start are found without trying the others."""

    def __init__(self, names: Iterable[str]) -> None:
        self._positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
        self._sorted = sorted(self._positions)
        self._matching: dict[str, list[str]] = {}

    def starting(self, start: str) -> list[str]:
        """Return the names that have this start, in the order in which they were given."""
        first = end = bisect_left(self._sorted, start)
        while end < len(self._sorted) and self._sorted[end].startswith(start):
            end += 1
        return sorted(self._sorted[first:end], key=self._positions.__getitem__)

    def matching(self, spelling: Spelling) -> list[str]:
        """Return the names that a spelling may mean, in the order in which they were given."""
        if spelling.name not in self._matching:
            names = self.starting(spelling.name.partition("*")[0])
            self._matching[spelling.name] = list(filter(spelling.matches, names))
        return self._matching[spelling.name]


def names_matching(entry: Entry, patterns: Iterable[str], platform: Platform) -> dict[str, list[str]]:
    """Return, for each glob, the matching file names that a binary spells out. They tell versions apart."""
    ignores_case = platform.target.system.ignores_case
    found: dict[str, list[str]] = {pattern: [] for pattern in patterns}
    starts = {re.split(r"[*?\[]", pattern, maxsplit=1)[0] for pattern in found} - {""}
    if not starts:
        return found
    strings = strings_containing(entry.blob, starts, for_windows=ignores_case)
    for name in sorted({text.rpartition("/")[2] for text in strings}):
        if not re.fullmatch(r"[\w+.-]*\w", name):
            continue
        for pattern, names in found.items():
            if matches(name, pattern, ignore_case=ignores_case):
                names.append(name)
    return found


def dlls_opened_by(openers: Iterable[Node], candidates: Collection[Node]) -> set[Node]:
    """Return those of `candidates` that another PE file names outside its imports, as for LoadLibrary."""
    opened: set[Node] = set()
    by_spelling: dict[str, list[Node]] = {}
    for node in candidates:
        # LoadLibrary adds the suffix.
        for name in {node.name.lower(), node.name.lower().removesuffix(".dll")}:
            by_spelling.setdefault(name, []).append(node)
    spellings = frozenset(by_spelling)
    file_names = FileNames(spellings)

    def meant(names: Iterable[str], opener: Node) -> dict[str, Node]:
        """Return the DLL that each name would add: the last of its namesakes that is not yet opened."""
        nodes = {}
        for name in names:
            for node in reversed(by_spelling[name]):
                if node is not opener and node not in opened:
                    nodes[name] = node
                    break
        return nodes

    for opener in openers:
        in_tables = _names_in_tables(opener) if len(opened) < len(candidates) else None
        if in_tables is None:
            continue
        blob, reader = opener.entry.blob, opener.entry.blob.reader()
        # Some linkers put constants, or the names of delayed imports, among the code.
        parts = string_ranges(reader) + [section.offsets for section in code_sections(reader)]
        counts = file_names.count(blob, sorted(parts, key=lambda part: part.start))
        spelled = [name for name, count in counts.items() if count > in_tables[name]]
        opened.update(meant(spelled, opener).values())

        search = partial(split_names, blob, opener.binary.architecture, suffix=".dll", for_windows=True)
        # All openers share `spellings`, which makes it quick to tell the many that build no name.
        if search(spellings, whole={*in_tables, *spelled}):
            unseen = meant(spellings, opener)
            opened.update(unseen[name] for name in search(unseen, whole=in_tables))
    return opened


def _names_in_tables(opener: Node) -> Counter[str] | None:
    """Count the names in a PE file's tables, in lower case. Returns None if it is not to be searched."""
    if opener.entry.blob.size > _LARGEST_SEARCHED_DLL:
        return None
    reader = opener.entry.blob.reader()
    imports = read_imports(reader)
    functions: list[str] = []
    for table in imports:
        functions += [symbol for symbol in table.symbols if isinstance(symbol, str)]
    if not any(name.startswith(_DLL_OPENING_CALLS) for name in functions):
        return None
    # The tables hold each DLL's name once, and each symbol's, which may well be its DLL's without the suffix.
    in_tables = Counter(table.dll.lower() for table in imports)
    in_tables.update(map(str.lower, functions))
    in_tables.update(map(str.lower, PeExports(reader).names()))
    return in_tables


def read_strings(entry: Entry, platform: Platform, further: Iterable[str] = ()) -> set[str]:
    """Return a binary's strings that hold a library's suffix, or any of `further`."""
    needles = [platform.library_suffix, *further]
    declared = []
    if isinstance(entry.binary, HostBinary) and entry.binary.keeps_names_in_data:
        own_name = entry.binary.soname or posixpath.basename(entry.copied_from or entry.origin)
        declared = [*entry.binary.needed, own_name] * len(entry.binary.target.architectures)
    return strings_containing(
        entry.blob, needles, for_windows=platform.target.system.ignores_case, declared=declared
    )


def parse_spellings(strings: Iterable[str], platform: Platform) -> list[Spelling]:
    """Return the library names in some strings, each once and in order."""
    found = set()
    for text in strings:
        if platform.library_suffix not in text:
            continue
        plain = with_wildcards(text)
        for match in _path_pattern(platform.library_suffix).finditer(plain):
            folder, _, name = match[0].rpartition("/")
            ends_string = plain[match.end() : match.end() + 1] in ("", ":", ";")
            found.add(Spelling(name, folder, ends_string))
            # Printable bytes of some other data may come right before a string.
            if "lib" in name[1:] and not name.startswith(("lib", "*")):
                found.add(Spelling(name[name.index("lib") :], "", ends_string=False))
    return sorted(found)


def with_wildcards(text: str) -> str:
    """Return a string with `*` for each placeholder, and with forward slashes."""
    plain = text.replace("\\", "/")
    # A kernel library has 100,000 names with no placeholder, and this test is ten times as quick.
    if "%" in plain or "{" in plain or "*" in plain:
        return re.sub(rf"(?:{_PLACEHOLDER}|\*)+", "*", plain)
    return plain


@cache
def _path_pattern(suffix: str) -> re.Pattern[str]:
    # Go and Rust do not end their strings, so anything may follow a version.
    version = r"(?:(?:\.(?:\d+|\*))+|\.(?=$)|\*|(?!\w))"
    return re.compile(rf"(?<![\w+*$./-])[\w+*$./-]*{re.escape(suffix)}{version}", re.ASCII)
