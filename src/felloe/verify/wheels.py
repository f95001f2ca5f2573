"""Verifying a set of wheels that is meant to be installed together."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from felloe.binary import System
from felloe.errors import Error, SettingsError
from felloe.findings import Finding, in_order, unused_patterns
from felloe.globs import Match, Patterns
from felloe.platforms import InstalledGraph, Site, Source, host_platform, platform_for_set
from felloe.sdk import Catalog, load_profile
from felloe.sdk.targets import Target, Targets
from felloe.verify.archive import check_archive, check_contents
from felloe.verify.binaries import check_binaries
from felloe.verify.codes import known_codes
from felloe.verify.companions import check_companions, companion_names
from felloe.verify.gpu import check_gpu_coverage
from felloe.verify.loading import check_loading
from felloe.verify.options import VerifyOptions
from felloe.verify.platform_tags import check_platform_tag
from felloe.wheel import Plan, Wheel
from felloe.wheel.scan import scan
from felloe.wheel.workers import Progress

if TYPE_CHECKING:
    from felloe.cleanroom.run import Trial


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification:
    findings: tuple[Finding, ...]
    # No error was found; with `strict`, no warning either.
    passed: bool
    # What happened in the clean room, if code was run.
    trial: "Trial | None" = None


def verify_wheels(
    wheels: Iterable[str | os.PathLike[str]],
    options: VerifyOptions | None = None,
    *,
    progress: Progress | None = None,
) -> Verification:
    options = options or VerifyOptions()
    ignored = known_codes(options.ignore)
    profiles = [
        load_profile(spec if os.path.isfile(spec) else spec.partition("=")[0]) for spec in options.sdk
    ]
    trial = None
    with ExitStack() as stack:
        paths = [wheels] if isinstance(wheels, str | os.PathLike) else wheels
        opened = [stack.enter_context(Wheel(path)) for path in paths]
        if not opened:
            raise SettingsError("there is no wheel to verify", "name at least one")
        gpus = Targets(Catalog(System.ANY, profiles).profiles).parse_flags(options.gpu)
        plans = [scan(wheel, jobs=options.jobs, progress=progress) for wheel in opened]
        findings: list[Finding] = []
        for wheel, plan in zip(opened, plans, strict=True):
            own = [*plan.findings, *check_archive(wheel)]
            if not _is_damaged(plan):
                own += [*check_contents(plan), *check_platform_tag(plan)]
            findings += own if len(plans) == 1 else (_attributed(finding, plan, plans) for finding in own)
        matched: set[Match] = set()
        sets = [] if any(map(_is_damaged, plans)) else _installable_sets(plans)
        for members in sets:
            platform = platform_for_set(members)
            # Code that is for any system runs on this one.
            if platform.target.system is System.ANY and (options.imports or options.run):
                platform = host_platform()
            system = platform.target.system
            excluded = Patterns("--exclude", options.exclude, system.ignores_case)
            graph = InstalledGraph(Site(members), platform, Catalog(system, profiles), excluded)
            found = list(check_set(graph, gpus))
            findings += found if len(sets) == 1 else (_attributed(f, members[0], plans) for f in found)
            if options.imports or options.run:
                if len(sets) > 1:
                    raise Error(
                        "these wheels cannot be installed together", "run the code on one set at a time"
                    )
                from felloe.cleanroom.run import run_in_clean_room

                trial, found = run_in_clean_room(opened, graph, options)
                findings += found
            if excluded:
                matched |= excluded.matching(*_asked_names(graph, trial))
        if sets:
            findings += unused_patterns([excluded], matched)
    kept = in_order(finding for finding in findings if finding.code not in ignored)
    failing = ("error", "warning") if options.strict else ("error",)
    return Verification(findings=kept, passed=not any(f.severity in failing for f in kept), trial=trial)


def check_set(graph: InstalledGraph, gpus: Sequence[Target] = ()) -> Iterator[Finding]:
    """The checks that look across files, which `bundle` runs on its plan as well."""
    yield from check_loading(graph)
    yield from check_binaries(graph)
    yield from check_companions(graph)
    if gpus:
        yield from check_gpu_coverage(graph.site.plans, Targets(graph.catalog.profiles), gpus)


def _asked_names(graph: InstalledGraph, trial: "Trial | None") -> list[str]:
    """Return every name that `--exclude` may have been given for."""
    names = [edge.name for edge in graph.all_edges() if edge.source is Source.EXCLUDED]
    names += companion_names(graph)
    if trial:
        names += [load.name for load in trial.loads]
    return names


def _is_damaged(plan: Plan) -> bool:
    return any(finding.code == "member-damaged" for finding in plan.findings)


def _installable_sets(plans: list[Plan]) -> list[list[Plan]]:
    """A folder of builds for several Pythons or machines is not one set: each is then checked alone."""
    targets = {plan.target for plan in plans if plan.name.system is not System.ANY}
    together = len({plan.name.project for plan in plans}) == len(plans) and len(targets) <= 1
    return [plans] if together else [[plan] for plan in plans]


def _attributed(finding: Finding, plan: Plan, plans: list[Plan]) -> Finding:
    is_unique = sum(other.name.project == plan.name.project for other in plans) == 1
    return replace(
        finding, path=f"{plan.name.project if is_unique else plan.name}:{finding.path}".rstrip(":")
    )
