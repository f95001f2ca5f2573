"""`felloe relocate`: editing the names and search paths of what a wheel already holds."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from felloe.binary import Elf
from felloe.binary.elf.edit import ElfEdit
from felloe.errors import SettingsError
from felloe.findings import Finding
from felloe.globs import Patterns
from felloe.platforms.site import origin_entry, relative_path
from felloe.relocate.options import RelocateOptions
from felloe.relocate.renaming import Renaming
from felloe.rewrite.editing import edited
from felloe.rewrite.intake import sound_plan
from felloe.rewrite.output import Result, deliver
from felloe.rewrite.sbom import with_true_sbom
from felloe.rewrite.tagging import load_warnings, tagged
from felloe.verify.codes import known_codes
from felloe.verify.wheels import unused_patterns
from felloe.wheel import Wheel
from felloe.wheel.workers import Progress


class _Rule(NamedTuple):
    files: Patterns
    search_path: tuple[str, ...]
    runpath: bool


def relocate_wheel(
    wheel: str | os.PathLike[str], options: RelocateOptions, *, progress: Progress | None = None
) -> Result:
    if options.in_place and options.output_path:
        raise SettingsError("--in-place and --output-path contradict each other", "pass one of them")
    rules = [*_rules("--set-runpath", options.set_runpath), *_rules("--set-rpath", options.set_rpath)]
    replacements = dict(_pair("--replace-needed", value, "OLD=NEW") for value in options.replace_needed)
    if "" in replacements.values():
        raise SettingsError("--replace-needed has no new name", "write OLD=NEW")
    forced = Patterns("--force-rpath", options.force_rpath)

    with Wheel(wheel) as source:
        before = sound_plan(source, options.jobs, progress, known_codes(options.ignore))
        renaming = Renaming(before, options.unversion, options.flatten)
        plan = renaming.plan
        changed = {}
        for path, binary in plan.host_elf_files().items():
            preloads = renaming.preloads.get(path, [])
            spellings = (path, plan.entries[path].origin)
            is_redirected = any(rule.files.match(*spellings) for rule in rules)
            names = renaming.names_for(path, is_redirected=is_redirected) | replacements
            edit = ElfEdit(
                rename_needed={
                    name: names[name] for name in (*binary.needed, *binary.version_needs) if name in names
                },
                add_needed=tuple(map(posixpath.basename, preloads)),
                clear_executable_stack=options.clear_execstack and binary.role == "library",
            )
            routes = [
                origin_entry(relative_path(*map(posixpath.dirname, (other, path)))) for other in preloads
            ]
            changed[path] = edited(
                path, plan.entries[path], _with_search_path(edit, binary, spellings, rules, forced, routes)
            )
        plan = with_true_sbom(tagged(plan.changing(changed), options.plat, options))

        needed = {name for binary in before.host_elf_files().values() for name in binary.needed}
        findings = [
            Finding(
                "pattern-unused",
                "warning",
                "",
                f"--replace-needed {name} matched nothing",
                "names are matched whole",
            )
            for name in replacements
            if name not in needed
        ]
        findings += unused_patterns(*(rule.files for rule in rules), forced, *renaming.patterns)
        return deliver(
            source,
            plan.noting([*findings, *load_warnings(plan)]),
            options,
            progress,
            in_place=options.in_place,
        )


def _with_search_path(
    edit: ElfEdit,
    binary: Elf,
    spellings: tuple[str, str],
    rules: list[_Rule],
    forced: Patterns,
    routes: list[str],
) -> ElfEdit:
    """The last rule that matches the file's new or old path counts. `routes` are added in any case."""
    matching = [rule for rule in rules if rule.files.match(*spellings)]
    entries, runpath = matching[-1][1:] if matching else (binary.search_path, binary.runpath is not None)
    is_forced = forced.match(*spellings)
    added = tuple(dict.fromkeys(route for route in routes if route not in entries))
    if not (matching or is_forced or added):
        return edit
    return replace(edit, search_path=entries + added, runpath=runpath and not is_forced)


def _rules(flag: str, values: Sequence[str]) -> Iterator[_Rule]:
    for value in values:
        files, entries = _pair(flag, value, "GLOB=VALUE")
        yield _Rule(
            Patterns(flag, [files]), tuple(entries.split(":")) if entries else (), flag == "--set-runpath"
        )


def _pair(flag: str, value: str, form: str) -> tuple[str, str]:
    key, equals, rest = value.partition("=")
    if not key or not equals:
        raise SettingsError(f"{flag} is {value!r}", f"write {form}")
    return key, rest
