"""Giving a plan its platform tags and local version, and the command `felloe retag`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from felloe.binary import HostBinary, System, Target
from felloe.errors import Error, SettingsError
from felloe.findings import Finding, codes
from felloe.platforms import (
    InstalledGraph,
    Platform,
    PolicyViolation,
    Site,
    is_modelled,
    platform_for,
    platform_for_target,
)
from felloe.rewrite.intake import load_and_validate
from felloe.rewrite.options import RetagOptions
from felloe.rewrite.output import Result, write_result
from felloe.rewrite.sbom import with_true_sbom
from felloe.sdk import Catalog
from felloe.settings import IgnoreList
from felloe.verify import check_loading
from felloe.wheel import Plan, Progress, Wheel
from felloe.wheel.metadata import renamed, with_fields

AUTO = "auto"
_MOST_LISTED = 12


def parse_tags(text: str) -> list[str]:
    """Return the platform tags in a `--plat` value, where dots join them."""
    tags = text.replace("-", "_").lower().split(".")
    for tag in tags:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", tag):
            hint = "write it like manylinux_2_28_x86_64 or win_amd64"
            raise SettingsError(f"{tag!r} is not a platform tag", hint)
    return tags


def tag(plan: Plan, platform: Platform, plat: str | None, options: RetagOptions) -> Plan:
    """Return the plan with the tags that `plat` asks for, and with the options' local version.

    `plat` is tags joined by dots, AUTO for the most compatible, or None to keep the present ones.
    """
    if not plat:
        return with_tags(plan, plan.name.platforms, options.local)
    if plat == AUTO:
        return with_best_tags(plan, platform, options.local)
    tags = parse_tags(plat)
    return with_tags(plan.with_findings(check_tags(plan, platform, tags, options)), tags, options.local)


def with_best_tags(plan: Plan, platform: Platform, local: str | None) -> Plan:
    """Return the plan with the most compatible tags that its binaries allow."""
    if plan.target != plan.name.target and not plan.target.is_named:
        raise _no_tag_known(plan)
    verdict = platform.best_tags(plan)
    warnings = _foreign_only(plan)
    if verdict.earned is None:
        for code, path, message in verdict.held_back_by:
            outcome = f"{message}, so the wheel is tagged {verdict.tags[0]}"
            warnings.append(code.at(path, outcome, "PyPI refuses that tag", severity="warning"))
    return with_tags(plan.with_findings(warnings), [*verdict.tags, *_tags_of_variants(plan)], local)


def _no_tag_known(plan: Plan) -> Error:
    path = next(iter(plan.host_binaries()))
    message = f"it is built for {plan.target}, and the wheel is tagged {plan.name.platforms[0]}"
    hint = "its headers do not tell which tag that machine has, so name it with --plat"
    return Error(f"{path}: {message}", hint, findings=[codes.WRONG_ARCHITECTURE.at(path, message, hint)])


def _tags_of_variants(plan: Plan) -> list[str]:
    """Return the present tags for other variants of the processor, as linux_armv7l is beside linux_armv6l."""
    tags = []
    for present in plan.name.platforms:
        target = Target.from_tag(present)
        if target.system is System.LINUX and target != plan.target and target.overlaps(plan.target):
            tags.append(present)
    return tags


def check_tags(plan: Plan, platform: Platform, tags: Sequence[str], options: RetagOptions) -> list[Finding]:
    """Raise an error if the plan has not earned one of `tags`; under `--force`, return warnings."""
    ignored = IgnoreList(options.ignore)
    warnings = []
    for asked in tags:
        wanted = Target.from_tag(asked)
        platform_for_target(wanted).validate_tag(asked, plan)
        found = []
        if plan.target.covers(wanted) or _may_name(plan, wanted):
            for violation in platform.violations(plan, asked):
                if not ignored.covers(violation.code, violation.path):
                    found.append(violation)
        elif plan.host_binaries():
            first = next(iter(plan.host_binaries()))
            found.append(PolicyViolation(codes.WRONG_ARCHITECTURE, first, f"it is built for {plan.target}"))
        if found and not options.force:
            raise _not_earned(plan, platform, asked, found)
        for code, path, message in found:
            hint = "it will install where it cannot load"
            warnings.append(code.at(path, f"{message}, and {asked} was forced", hint, severity="warning"))
    return warnings


def _may_name(plan: Plan, wanted: Target) -> bool:
    """Whether `wanted` may be the machine of a cross-built wheel, whose headers fit several tags."""
    is_cross_built = plan.target != plan.name.target
    if not is_cross_built or plan.target.system is System.MACOS or not plan.target.overlaps(wanted):
        return False
    if plan.target.is_named:
        # ARMv7 runs the code of ARMv6.
        return (plan.target.architecture, wanted.architecture) == ("armv6l", "armv7l")
    return True


def with_tags(plan: Plan, tags: Sequence[str], local: str | None) -> Plan:
    """Return the plan under these platform tags and local version, with its metadata to match."""
    old = plan.name
    name = replace(old, platforms=tuple(sorted(set(tags))))
    findings = []
    if (
        old.system is plan.target.system
        and old.system is not System.ANY
        and not old.target.overlaps(name.target)
        and name.target == plan.target
    ):
        message = f"its binaries are for {plan.target.architecture}, and it was tagged {old.platforms[0]}"
        findings.append(
            codes.WRONG_ARCHITECTURE.at("", message, "the new tag follows the binaries", severity="warning")
        )
    if local and name.with_local(local) != name:
        name = name.with_local(local)
        message = f"the version is now {name.version}, and PyPI refuses local versions"
        findings.append(codes.LOCAL_VERSION.at("", message, "publish it with `felloe index`"))
    if old.system is System.ANY and name.system is not System.ANY and plan.host_binaries():
        plan = with_fields(plan, "WHEEL", "Root-Is-Purelib", ["false"])
    return renamed(plan.with_findings(findings), name)


def _foreign_only(plan: Plan) -> list[Finding]:
    """Warn of a wheel whose binaries are all for other machines, so that no tag says anything of them."""
    foreign = []
    for path, entry in plan.entries.items():
        binary = entry.binary
        if isinstance(binary, HostBinary) and (binary.is_dynamic or binary.needs_run_bits):
            if binary.target.overlaps(plan.target):
                return []
            foreign.append((path, binary.target))
    if not foreign or not is_modelled(plan.target):
        return []
    path, target = foreign[0]
    message = f"it is built for {target}, and no binary of the wheel is for {plan.target}"
    hint = "if the wheel is for that machine, build it under that machine's tag"
    return [codes.WRONG_ARCHITECTURE.at(path, message, hint, severity="warning")]


def _not_earned(plan: Plan, platform: Platform, asked: str, found: list[PolicyViolation]) -> Error:
    lines = [f"{plan.name.distribution}-{plan.name.version} has not earned {asked}"]
    lines += [f"  {path}: {message}" for _, path, message in found[:_MOST_LISTED]]
    if len(found) > _MOST_LISTED:
        lines.append(f"  and {len(found) - _MOST_LISTED} more")
    hint = "build it for that platform, or pass --force"
    earned = platform.best_tags(plan).earned
    if earned:
        hint = f"it has earned {earned}; {hint}"
    findings = [code.at(path, message, hint, severity="error") for code, path, message in found]
    return Error("\n".join(lines), hint, findings=findings)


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
    warnings = []
    for finding in check_loading(graph):
        if finding.code == codes.LIBRARY_MISSING:
            # The usual hint names --exclude, which these commands do not have.
            finding = replace(finding, hint="run `felloe bundle`, unless every user's machine has it")
        if finding.severity == "error":
            warnings.append(replace(finding, severity="warning"))
    return warnings
