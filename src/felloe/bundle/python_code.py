"""The libraries that a wheel's Python code names."""

import re
from functools import cached_property

from felloe.bundle.start_up import MODULE
from felloe.platforms import Platform, Spelling, parse_spellings
from felloe.wheel import Plan

_LOADING_WORDS = (b"ctypes", b"cffi", b"CDLL", b"LoadLibrary", b"load_library", b"dlopen")
_QUOTED = re.compile(rb"""["']([^"'\s]{1,200})(?=["'])""")


class PythonCode:
    """The wheel's modules, read when they are first asked about."""

    def __init__(self, plan: Plan, platform: Platform) -> None:
        self._plan = plan
        self._platform = platform

    def naming(self, file_name: str) -> list[str]:
        """Return the modules that hold a library's name in quotes, whole or up to its version."""
        key = self._platform.name_key(file_name)
        return [
            path
            for path, spellings in self._spellings.items()
            if any(each.matches(key) for each in spellings)
        ]

    def spells(self, file_name: str) -> bool:
        """Whether some module holds exactly this name in quotes."""
        key = self._platform.name_key(file_name)
        return any(each.name == key for spellings in self._spellings.values() for each in spellings)

    def mentioning(self, file_name: str) -> list[str]:
        """Return the modules that hold a library's stem, and so may build its name."""
        stem = self._platform.library_stem(file_name)
        word = re.escape(stem.removeprefix("lib").encode("utf-8", "surrogateescape"))
        pattern = re.compile(rb"(?:lib|[\"'])%b" % word)
        return [path for path, source in self._sources.items() if pattern.search(source)]

    @cached_property
    def loading(self) -> list[str]:
        """The modules that have the means to load a library by hand."""
        return [
            path for path, source in self._sources.items() if any(word in source for word in _LOADING_WORDS)
        ]

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        return {
            path: entry.read()
            for path, entry in self._plan.entries.items()
            if path.endswith(".py") and not path.rpartition("/")[2].startswith(MODULE)
        }

    @cached_property
    def _spellings(self) -> dict[str, list[Spelling]]:
        suffix = self._platform.library_suffix.encode()
        found = {}
        for path, source in self._sources.items():
            if suffix not in source or not self.loading:
                continue
            lines = (line for line in source.splitlines() if suffix in line)
            quoted = {
                self._platform.name_key(text.decode("latin-1"))
                for line in lines
                for text in _QUOTED.findall(line)
            }
            found[path] = [each for each in parse_spellings(quoted, self._platform) if not each.is_vague]
        return found
