"""The names of libraries that a binary spells out, whole or as a pattern."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from felloe.binary import HostBinary
from felloe.binary.strings import strings_containing
from felloe.platforms.platform import Platform
from felloe.wheel import Entry

# What printf, a formatting library or a shell would fill in.
_PLACEHOLDER = r"%[-0-9.]*(?:l|ll|z|h)?[sduix]|\$?\{\w*\}"
_FEWEST_LETTERS = 3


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
    def is_vague(self) -> bool:
        """Whether too little is spelled out to tell one library from another, as in `lib%s.so`."""
        letters = re.sub(r"[^A-Za-z]", "", self.stem.removeprefix("lib"))
        return len(letters) < (_FEWEST_LETTERS if "*" in self.stem else 1)

    def matches(self, file_name: str) -> bool:
        """Whether the code may mean this file. A name that ends in `.so` may get a version at run time."""
        if fnmatchcase(file_name, self.name):
            return True
        return self.name.endswith(".so") and fnmatchcase(file_name, f"{self.name}.[0-9]*")


def spelled_names(entry: Entry, platform: Platform) -> list[Spelling]:
    """Return the library names that a binary spells out, in order."""
    return parse_spellings(read_strings(entry, platform), platform)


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
