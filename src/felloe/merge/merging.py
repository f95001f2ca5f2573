"""The steps of `felloe merge`."""

import os
from dataclasses import replace

from msgspec import structs

from felloe.binary import System
from felloe.errors import DefectError, Error
from felloe.findings import Finding
from felloe.globs import Patterns
from felloe.merge.files import unite
from felloe.merge.options import MergeOptions
from felloe.platforms import InstalledGraph, Site, platform_for
from felloe.platforms.macos import check_architectures, format_tags, needed_releases, promised_releases
from felloe.rewrite import Result, load_and_validate, load_warnings, tag, with_tags, write_result
from felloe.sdk import Catalog
from felloe.settings import IgnoreList, unused_patterns
from felloe.verify import check_names
from felloe.wheel import Plan, Progress, Wheel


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
