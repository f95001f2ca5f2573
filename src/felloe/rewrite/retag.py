"""`felloe retag`: changing a wheel's platform tag or local version."""

import os
from dataclasses import replace

from felloe.findings import Finding
from felloe.platforms import InstalledGraph, Platform, Site, platform_for
from felloe.rewrite.intake import load_and_validate
from felloe.rewrite.options import RetagOptions
from felloe.rewrite.output import Result, write_result
from felloe.rewrite.sbom import with_true_sbom
from felloe.rewrite.tagging import AUTO, tag
from felloe.sdk import Catalog
from felloe.settings import IgnoreList
from felloe.verify import check_loading
from felloe.wheel import Plan, Progress, Wheel


def retag_wheel(
    wheel: str | os.PathLike[str], options: RetagOptions | None = None, *, progress: Progress | None = None
) -> Result:
    """Write a wheel with another platform tag or local version.

    With neither `plat` nor `local`, the wheel gets the most compatible tag that it has earned.
    """
    options = options or RetagOptions()
    plat = options.plat
    if not plat and not options.local:
        plat = AUTO
    with Wheel(wheel) as source:
        plan = load_and_validate(source, options.jobs, progress, IgnoreList(options.ignore))
        platform = platform_for(plan)
        plan = with_true_sbom(tag(plan, platform, plat, options))
        return write_result(source, plan.with_findings(load_warnings(plan, platform)), options, progress)


def load_warnings(plan: Plan, platform: Platform) -> list[Finding]:
    """Return a warning for each library that will not be found, for commands that do as they are told."""
    graph = InstalledGraph(Site([plan]), platform, Catalog(platform.target.system))
    errors = [finding for finding in check_loading(graph) if finding.severity == "error"]
    return [replace(error, severity="warning") for error in errors]
