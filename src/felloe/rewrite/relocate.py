"""`felloe relocate`: editing the names and search paths of what a wheel already holds."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from felloe.errors import DefectError, SettingsError
from felloe.findings import Finding, codes
from felloe.globs import Patterns
from felloe.platforms import LinkEdit, Platform, platform_for, relative_path
from felloe.rewrite.intake import load_and_validate
from felloe.rewrite.options import RelocateOptions
from felloe.rewrite.output import Result, editing_in_place, write_result
from felloe.rewrite.renaming import Renaming, rename_libraries
from felloe.rewrite.retag import load_warnings, tag
from felloe.rewrite.sbom import with_true_sbom
from felloe.settings import IgnoreList, unused_patterns
from felloe.wheel import Plan, Progress, Wheel


class SearchPathRule(NamedTuple):
    """The search path that some files are to get."""

    files: Patterns
    entries: tuple[str, ...]
    overridable: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class RelocationRules:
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


def relocate_wheel(
    wheel: str | os.PathLike[str], options: RelocateOptions, *, progress: Progress | None = None
) -> Result:
    """Write a wheel whose libraries have the names and search paths that the options give."""
    if options.in_place and options.output_path:
        raise SettingsError("--in-place and --output-path contradict each other", "pass one of them")
    rules = RelocationRules.from_options(options)
    with editing_in_place(wheel) if options.in_place else nullcontext(), Wheel(wheel) as source:
        if not options.selects(wheel):
            return _passed_over(source, options)
        original = load_and_validate(source, options.jobs, progress, IgnoreList(options.ignore))
        platform = platform_for(original)
        renaming = rename_libraries(original, platform, rules.unversion, rules.flatten)
        plan = _edit_binaries(renaming, platform, rules)
        plan = plan.with_findings(platform.edit_warnings(plan))
        plan = with_true_sbom(tag(plan, platform, options.plat, options))
        _refuse_cut_paths(original, plan, platform, IgnoreList(options.ignore))
        plan = plan.with_findings([*_unused_rules(renaming, platform, rules), *load_warnings(plan, platform)])
        return write_result(source, plan, options, progress, in_place=options.in_place)


def _refuse_cut_paths(original: Plan, plan: Plan, platform: Platform, ignored: IgnoreList) -> None:
    """Raise DefectError if a file that loaded before can no longer find a library of its own wheel."""
    warnings = ignored.keep(load_warnings(plan, platform))
    cut = [warning for warning in warnings if warning.code == codes.LIBRARY_OFF_PATH]
    if not cut:
        return
    broken_before = {finding.path for finding in load_warnings(original, platform)}
    errors = []
    for finding in cut:
        entry = plan.entries.get(finding.path)
        if (entry.origin if entry else finding.path) not in broken_before:
            errors.append(replace(finding, severity="error"))
    if errors:
        listed = "".join(f"\n  [{error.code}] {error.path}: {error.message}" for error in errors)
        raise DefectError(
            f"the edits would break {plan.name}, so it was not written{listed}",
            f"{errors[0].hint or 'correct the search path'}; or pass --ignore {codes.LIBRARY_OFF_PATH}",
            findings=errors,
        )


def _passed_over(wheel: Wheel, options: RelocateOptions) -> Result:
    message = f"--match {', '.join(options.match)} does not match {wheel.path.name}, so nothing was written"
    finding = codes.PATTERN_UNUSED.at("", message, "a pattern must match the whole file name")
    return Result(
        source=wheel.path, path=wheel.path, size=wheel.archive.size, changes=(), findings=(finding,)
    )


def _editable(plan: Plan, platform: Platform) -> list[str]:
    return [path for path, binary in plan.host_binaries().items() if platform.can_edit(binary)]


def _edit_binaries(renaming: Renaming, platform: Platform, rules: RelocationRules) -> Plan:
    plan = renaming.plan
    changed = {}
    for path in _editable(plan, platform):
        changed[path] = platform.edit(path, plan.entries[path], _edit_for(path, renaming, platform, rules))
    return plan.with_entries(changed)


def _edit_for(path: str, renaming: Renaming, platform: Platform, rules: RelocationRules) -> LinkEdit:
    binary = renaming.plan.host_binaries()[path]
    spellings = (path, renaming.plan.entries[path].origin)
    rule = rules.search_path_for(*spellings)
    preloads = renaming.preloads.get(path, [])
    edit = LinkEdit(
        rename_needed=renaming.names_for(path, is_redirected=rule is not None) | rules.replacements,
        add_needed=tuple(map(posixpath.basename, preloads)),
        clear_executable_stack=rules.clear_executable_stack,
    )
    entries = list(rule.entries if rule else binary.search_path)
    for other in preloads:
        route = relative_path(posixpath.dirname(other), posixpath.dirname(path))
        entry = platform.search_path_entry(route)
        if entry not in entries:
            entries.append(entry)
    search_path = tuple(entries)
    if rules.forced.match(*spellings):
        return replace(edit, search_path=search_path, overridable=False)
    if rule:
        return replace(edit, search_path=search_path, overridable=rule.overridable)
    if search_path != binary.search_path:
        return replace(edit, search_path=search_path)
    return edit


def _unused_rules(renaming: Renaming, platform: Platform, rules: RelocationRules) -> Iterator[Finding]:
    plan, paths = renaming.plan, _editable(renaming.plan, platform)
    needed: set[str] = set()
    for path in paths:
        needed.update(plan.host_binaries()[path].needed)
    for name in rules.replacements:
        if name not in needed:
            message = f"--replace-needed {name} matched nothing"
            yield codes.PATTERN_UNUSED.at("", message, "names are matched whole")
    spellings = [*paths, *(plan.entries[path].origin for path in paths)]
    for flag in (*(rule.files for rule in rules.search_paths), rules.forced):
        yield from unused_patterns([flag], flag.matching(*spellings))
    yield from unused_patterns([rules.unversion, *rules.flatten.values()], renaming.matched)
