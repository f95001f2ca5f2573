"""Judging whether a binary's strings name a file that its package ships."""

import posixpath
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cached_property

from felloe.platforms import Platform, Spelling, parse_spellings, with_wildcards

# A shorter stem or prefix, such as "ssl", is as likely a word.
_SHORTEST_STEM = 5


class Evidence:
    """The strings of one binary. Names are compared as the platform compares them."""

    def __init__(self, strings: Collection[str], platform: Platform, hidden: Collection[str] = ()) -> None:
        """`hidden` are the names that it holds in pieces, or as the tails of other strings."""
        self._platform = platform
        self.hidden = hidden
        strings = {*strings, *hidden}
        self.spellings = parse_spellings(strings, platform)
        self._words = {with_wildcards(text) for text in strings if " " not in text}
        # What follows the last slash of each string that may be a name or a path.
        self.last_parts = {word.rstrip("/").rpartition("/")[2] for word in self._words}
        self._patterns = [each for each in self.spellings if each.is_pattern]
        self._by_stem: dict[str, list[Spelling]] = {}
        for spelling in self.spellings:
            self._by_stem.setdefault(spelling.stem, []).append(spelling)
        self._has_joiner = any(each.is_vague for each in self.spellings)

    @property
    def is_empty(self) -> bool:
        """Whether no string could name anything."""
        return not self._words and not self.spellings

    @property
    def stems(self) -> Collection[str]:
        """The stems of its spellings, in order."""
        return self._by_stem

    @cached_property
    def open_patterns(self) -> list[Spelling]:
        """The patterns that may fit libraries of several stems, and say enough to mean them."""
        return [each for each in self._patterns if "*" in each.stem and not each.is_vague]

    @cached_property
    def prefixes(self) -> list[str]:
        """The strings that look like the start of several names."""
        return sorted(filter(_is_prefix, self.last_parts))

    @cached_property
    def possible_stems(self) -> list[str]:
        """The strings that are long enough to count as a library's stem."""
        return [part for part in self.last_parts if len(part) >= _SHORTEST_STEM or part.startswith("lib")]

    @cached_property
    def folder_names(self) -> set[str]:
        """The last part of each string that may be a folder."""
        return {folder.rpartition("/")[2] for folder in self._folders}

    def spellings_with_stem(self, stem: str) -> list[Spelling]:
        """Return the spellings that have this stem."""
        return self._by_stem.get(stem, [])

    def spellings_of(self, file_name: str) -> list[Spelling]:
        """Return the spellings that fit a library's file name, and say enough to mean it."""
        key = self._platform.name_key(file_name)
        candidates = dict.fromkeys([*self._by_stem.get(Spelling(key).stem, ()), *self._patterns])
        return [each for each in candidates if not each.is_vague and each.matches(key)]

    def has_stem_of(self, file_name: str) -> bool:
        """Whether a library's stem, or the start of it, is a string to which the rest may be joined."""
        stem = self._platform.name_key(self._platform.library_stem(file_name))
        for full in stem_forms(stem):
            short = full.removeprefix("lib")
            if full != short and full in self.last_parts:
                return True
            is_distinct = len(short) >= _SHORTEST_STEM and re.search(r"[_-]", short)
            can_be_joined = self._has_joiner and len(short) >= _SHORTEST_STEM
            if short in self.last_parts and (is_distinct or can_be_joined):
                return True
        return self._has_prefix_of(stem) or self._has_prefix_of(stem.removeprefix("lib"))

    def has_start_of(self, file_name: str) -> bool:
        """Whether a string ends in a library's stem and a dot, as one that searches for any version does."""
        return self._platform.name_key(f"{self._platform.library_stem(file_name)}.") in self.last_parts

    def _has_prefix_of(self, name: str) -> bool:
        for separator in re.finditer("[_-]", name):
            for prefix in self._prefixes.get(name[: separator.end()], ()):
                if fnmatchcase(name, f"{prefix}*"):
                    return True
        return False

    @cached_property
    def _prefixes(self) -> dict[str, list[str]]:
        """The strings that look like the start of several names, by their text up to any placeholder."""
        prefixes: dict[str, list[str]] = {}
        for part in self.prefixes:
            prefixes.setdefault(part.partition("*")[0], []).append(part)
        return prefixes

    @cached_property
    def _folders(self) -> list[str]:
        folders = [word.rstrip("/") for word in self._words if "/" in word]
        folders += [each.folder for each in self.spellings if each.is_vague]
        return folders + [folder.removesuffix("/*") for folder in folders]

    def has_folder(self, route: str, real_folder: str) -> bool:
        """Whether a string ends in a subfolder's name, perhaps with a pattern for any library behind it."""
        last = self._platform.name_key(posixpath.basename(route))
        if last in (".", "..") or last not in self.folder_names or self.has_path(real_folder):
            return False
        for folder in self._folders:
            if folder.rpartition("/")[2] == last and not _is_absolute(folder, route):
                return True
        return False

    def has_file(self, file_name: str, real_folder: str) -> bool:
        """Whether a string ends in a file's name, and is not its path on this machine."""
        return self._platform.name_key(file_name) in self.last_parts and not self.has_path(real_folder)

    def has_path(self, folder: str) -> bool:
        """Whether a folder of this machine is built in, so that the binary will look nowhere else."""
        return self._platform.name_key(folder) in self._built_in_folders

    @cached_property
    def _built_in_folders(self) -> set[str]:
        paths = {word for word in self._words if "/" in word}
        for word in list(paths):
            paths.update(word.split(":"))
        return {path.rstrip("/") for path in paths} | set(map(posixpath.dirname, paths))


def stem_forms(stem: str) -> set[str]:
    """Return a library's stem with and without the version at its end."""
    return {stem, re.sub(r"[\d_.-]+$", "", stem)}


def _is_prefix(text: str) -> bool:
    """Whether a string looks like the start of several names, as `libfoo_` and `foo_%s` do."""
    literal = text.partition("*")[0]
    is_open_ended = literal.endswith(("_", "-")) and "." not in text
    return is_open_ended and len(literal.removeprefix("lib")) >= _SHORTEST_STEM - 1


def _is_absolute(folder: str, route: str) -> bool:
    """Tell `/usr/lib/plugins` from `/plugins`, which is joined to the library's own folder."""
    return folder.startswith("/") and not f"/{route}".endswith(folder)
