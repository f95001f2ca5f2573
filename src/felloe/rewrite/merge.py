"""`felloe merge`: one universal macOS wheel from one wheel for each architecture."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec import structs

from felloe.binary import System, read_binary
from felloe.binary.macho import join_slices, split_slices
from felloe.blob import Blob
from felloe.errors import DefectError, Error, FormatError
from felloe.findings import Finding, codes
from felloe.globs import Patterns
from felloe.platforms import InstalledGraph, Site, platform_for
from felloe.platforms.macos import format_tags, needed_releases, promised_releases
from felloe.rewrite.intake import load_and_validate, report_stale_record
from felloe.rewrite.options import MergeOptions
from felloe.rewrite.output import Result, write_result
from felloe.rewrite.retag import load_warnings, tag, with_tags
from felloe.sdk import Catalog
from felloe.settings import IgnoreList, unused_patterns
from felloe.verify import check_names, folded_name
from felloe.verify.systems.macos import check_architectures
from felloe.wheel import Entry, Plan, Progress, Wheel

_RUN_BITS = 0o111


class MergedFiles(NamedTuple):
    """The files of the merged wheel, and an error for each path at which the two cannot be united."""

    entries: dict[str, Entry]
    conflicts: list[Finding]
    # The paths at which the files differ and a pattern chose one of them.
    chosen: list[str]


def unite(first: Plan, second: Plan, keep_first: Patterns, keep_second: Patterns) -> MergedFiles:
    """Return every file of either plan, with the binaries that both have joined into fat files."""
    union = MergedFiles(dict(first.entries), [], [])
    for path, theirs in _under_folders_of(first, second).items():
        ours = first.entries.get(path)
        taken = theirs._replace(origin="", reason=f"from the {_label(second)} wheel")
        if ours is None:
            union.entries[path] = taken
            continue
        ours = ours._replace(mode=ours.mode | theirs.mode & _RUN_BITS)
        union.entries[path] = ours
        # WHEEL differs by its tags, which are written anew.
        if path == f"{first.dist_info}/WHEEL" or _are_equal(ours.blob, theirs.blob):
            continue
        joined = _joined(ours.blob, first, theirs.blob, second)
        if joined is not None:
            reason = f"joined with the {_label(second)} code"
            union.entries[path] = ours._replace(
                blob=joined, binary=read_binary(joined.reader()), reason=reason
            )
        elif keep_first.match(path):
            union.chosen.append(path)
        elif keep_second.match(path):
            union.chosen.append(path)
            union.entries[path] = taken._replace(origin=ours.origin)
        elif path.startswith(f"{first.dist_info}/sboms/"):
            # Each document describes one architecture's libraries, and a wheel may hold any number.
            folder, name = posixpath.split(path)
            del union.entries[path]
            union.entries[f"{folder}/{_label(first)}-{name}"] = ours._replace(reason=f"was {name}")
            union.entries[f"{folder}/{_label(second)}-{name}"] = taken
        else:
            union.conflicts.append(_conflict(path, ours, theirs))
    union.conflicts.extend(_folders_spelled_apart(first, second))
    return union


def _folders_spelled_apart(first: Plan, second: Plan) -> Iterator[Finding]:
    """Report folders that are one on a Mac. It gets one spelling, and Python imports by no other."""
    ours = _folders(first.entries)
    by_folded = {folded_name(folder): folder for folder in ours}
    for folder in sorted(_folders(_under_folders_of(first, second)) - ours):
        other = by_folded.get(folded_name(folder))
        if other is not None and posixpath.dirname(other) == posixpath.dirname(folder):
            message = f"it and {other} are one folder on macOS"
            yield codes.NAME_COLLISION.at(folder, message, "spell it the same in both wheels")


def _folders(paths: Iterable[str]) -> set[str]:
    return {str(folder) for path in paths for folder in PurePosixPath(path).parents[:-1]}


def _label(plan: Plan) -> str:
    return "-".join(plan.target.architectures)


def _under_folders_of(first: Plan, second: Plan) -> dict[str, Entry]:
    """Return the second plan's files. Two builds may spell `.dist-info` and `.data` differently."""
    folders = {second.dist_info: first.dist_info, second.data_folder: first.data_folder}
    entries = {}
    for path, entry in second.entries.items():
        top, slash, rest = path.partition("/")
        entries[folders.get(top, top) + slash + rest] = entry
    return entries


def _are_equal(one: Blob, other: Blob) -> bool:
    return one.size == other.size and one.sha256() == other.sha256()


def _joined(ours: Blob, first: Plan, theirs: Blob, second: Plan) -> Blob | None:
    """Return a fat file with each wheel's code for its own architectures, or None if either has none."""
    slices = []
    for blob, plan in ((ours, first), (theirs, second)):
        try:
            by_architecture = split_slices(blob)
        except FormatError:
            return None
        own = [by_architecture[name] for name in plan.target.architectures if name in by_architecture]
        if not own:
            return None
        slices += own
    return join_slices(slices)


def _conflict(path: str, ours: Entry, theirs: Entry) -> Finding:
    if ours.binary or theirs.binary:
        message = "the two files differ, and are not each a binary for its own wheel's architecture"
    else:
        line = _first_differing_line(ours.blob, theirs.blob)
        message = f"the two files differ, first on line {line}" if line else "the two files differ"
    hint = "make it the same on both architectures, or choose one with --keep-first or --keep-second"
    return codes.MERGE_CONFLICT.at(path, message, hint)


def _first_differing_line(one: Blob, other: Blob) -> int | None:
    """Return the line on which two texts part, or None if they are not text."""
    line = 1
    for ours, theirs in zip(one.chunks(), other.chunks(), strict=False):
        if b"\0" in ours or b"\0" in theirs:
            return None
        if ours != theirs:
            for our_line, their_line in zip(ours.split(b"\n"), theirs.split(b"\n"), strict=False):
                if our_line != their_line:
                    break
                line += 1
            return line
        line += ours.count(b"\n")
    return line


def merge_wheels(
    first: str | os.PathLike[str],
    second: str | os.PathLike[str],
    options: MergeOptions | None = None,
    *,
    progress: Progress | None = None,
) -> Result:
    """Write one macOS wheel that serves the architectures of both. The result's changes are from `first`.

    Raises DefectError if a file differs between the two and is not a binary that can be joined, or if
    the merged wheel would lack code for one of its architectures.
    """
    options = options or MergeOptions()
    ignored = IgnoreList(options.ignore)
    with Wheel(first) as first_wheel, Wheel(second) as second_wheel:
        first_plan = load_and_validate(first_wheel, options.jobs, progress, ignored)
        second_plan = load_and_validate(second_wheel, options.jobs, progress, ignored)
        _check_can_merge(first_plan, second_plan)

        keep_first = Patterns("--keep-first", options.keep_first)
        keep_second = Patterns("--keep-second", options.keep_second)
        union = unite(first_plan, second_plan, keep_first, keep_second)
        plan = replace(first_plan, entries=union.entries).with_findings(second_plan.findings)
        plan = plan.with_findings(report_stale_record(second_wheel))
        plan = with_tags(plan, _merged_tags(first_plan, second_plan), None)
        platform = platform_for(plan)
        plan = tag(plan, platform, options.plat, options)

        graph = InstalledGraph(Site([plan]), platform, Catalog(System.MACOS))
        findings = list(ignored.keep([*union.conflicts, *check_names(plan), *check_architectures(graph)]))
        _refuse_errors(plan, findings)
        used = keep_first.matching(*union.chosen) | keep_second.matching(*union.chosen)
        findings += unused_patterns([keep_first, keep_second], used)
        plan = plan.with_findings([*findings, *load_warnings(plan, platform)])

        if not options.wheel_dir:
            options = structs.replace(options, wheel_dir=str(first_wheel.path.parent))
        return write_result(first_wheel, plan, options, progress, other_inputs=[second_wheel.path])


def _check_can_merge(first: Plan, second: Plan) -> None:
    for plan in (first, second):
        if plan.name.target.system is not System.MACOS:
            raise Error(
                f"{plan.name} is not a macOS wheel",
                "only macOS has files that serve several architectures; publish the wheels side by side",
            )
    for part, ours, theirs in (
        ("project", first.name.project, second.name.project),
        ("version", first.name.version, second.name.version),
        ("Python tag", ".".join(sorted(first.name.pythons)), ".".join(sorted(second.name.pythons))),
        ("ABI tag", ".".join(sorted(first.name.abis)), ".".join(sorted(second.name.abis))),
        ("variant", first.name.variant or "none", second.name.variant or "none"),
    ):
        if ours != theirs:
            raise Error(
                f"the two wheels differ in their {part}: {ours} and {theirs}",
                "name two builds of one release that differ only by architecture",
            )
    shared = sorted(set(first.target.architectures) & set(second.target.architectures))
    if shared:
        raise Error(
            f"{first.name} and {second.name} are both for {shared[0]}",
            "name one wheel for arm64 and one for x86_64",
        )


def _merged_tags(first: Plan, second: Plan) -> tuple[str, ...]:
    """Return tags that promise no architecture an older macOS than its own wheel or its files do."""
    releases = {}
    for plan in (first, second):
        promised = promised_releases(plan.name.platforms)
        for architecture, needed in needed_releases(plan).items():
            releases[architecture] = max(needed, promised.get(architecture, needed))
    return format_tags(releases)


def _refuse_errors(plan: Plan, findings: list[Finding]) -> None:
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        listed = "".join(f"\n  [{error.code}] {error.path}: {error.message}" for error in errors)
        message = f"the two wheels cannot be merged, so {plan.name} was not written{listed}"
        raise DefectError(message, errors[0].hint, findings=findings)
