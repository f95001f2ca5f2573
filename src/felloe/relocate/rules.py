"""The flags of `felloe relocate`, parsed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from felloe.errors import SettingsError
from felloe.globs import Patterns
from felloe.relocate.options import RelocateOptions


class SearchPathRule(NamedTuple):
    """The search path that some files are to get."""

    files: Patterns
    entries: tuple[str, ...]
    overridable: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """What to change, and in which files."""

    search_paths: tuple[SearchPathRule, ...]
    # The files whose search path the environment must not override.
    forced: Patterns
    replacements: dict[str, str]
    unversion: Patterns
    # From each folder to flatten to the glob of what lies below it.
    flatten: Mapping[str, Patterns]
    clear_executable_stack: bool

    @classmethod
    def from_options(cls, options: RelocateOptions) -> Self:
        """Parse the options. Raises SettingsError for a value that has the wrong form."""
        replacements = dict(_pair("--replace-needed", value, "OLD=NEW") for value in options.replace_needed)
        if "" in replacements.values():
            raise SettingsError("--replace-needed has no new name", "write OLD=NEW")
        folders = [folder.rstrip("/") for folder in options.flatten]
        return cls(
            search_paths=(
                *_search_path_rules("--set-runpath", options.set_runpath, overridable=True),
                *_search_path_rules("--set-rpath", options.set_rpath, overridable=False),
            ),
            forced=Patterns("--force-rpath", options.force_rpath),
            replacements=replacements,
            unversion=Patterns("--unversion", options.unversion),
            flatten={folder: Patterns("--flatten", (f"{folder}/**",)) for folder in folders},
            clear_executable_stack=options.clear_execstack,
        )

    def search_path_for(self, *paths: str) -> SearchPathRule | None:
        """Return the last rule that matches any of a file's paths."""
        for rule in reversed(self.search_paths):
            if rule.files.match(*paths):
                return rule
        return None


def _search_path_rules(flag: str, values: Sequence[str], *, overridable: bool) -> list[SearchPathRule]:
    rules = []
    for value in values:
        files, search_path = _pair(flag, value, "GLOB=VALUE")
        entries = tuple(search_path.split(":")) if search_path else ()
        rules.append(SearchPathRule(Patterns(flag, (files,)), entries, overridable))
    return rules


def _pair(flag: str, value: str, form: str) -> tuple[str, str]:
    key, equals, rest = value.partition("=")
    if not key or not equals:
        raise SettingsError(f"{flag} is {value!r}", f"write {form}")
    return key, rest
