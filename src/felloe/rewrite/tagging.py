"""Giving a plan its platform tags and local version."""

import os
import re
from dataclasses import replace

from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.globs import Patterns
from felloe.platforms.linkage import Linkage
from felloe.platforms.linux.platform_tag import obstacles, widest_earned
from felloe.platforms.linux.policy import Obstacle, policy_for
from felloe.rewrite.intake import sound_plan
from felloe.rewrite.options import RetagOptions
from felloe.rewrite.output import Result, deliver
from felloe.rewrite.sbom import with_true_sbom
from felloe.sdk.libraries import Catalog
from felloe.verify.codes import known_codes
from felloe.verify.loading import check_loading
from felloe.wheel import Plan, Wheel
from felloe.wheel.metadata import renamed, with_fields
from felloe.wheel.workers import Progress

_MOST_LISTED = 12


def retag_wheel(
    wheel: str | os.PathLike[str], options: RetagOptions | None = None, *, progress: Progress | None = None
) -> Result:
    """With neither `plat` nor `local`, a Linux wheel gets the widest tag that it has earned."""
    options = options or RetagOptions()
    with Wheel(wheel) as source:
        plan = sound_plan(source, options.jobs, progress, known_codes(options.ignore))
        plan = tagged(plan, options.plat or (None if options.local else "auto"), options)
        return deliver(source, with_true_sbom(plan).noting(load_warnings(plan)), options, progress)


def load_warnings(plan: Plan) -> list[Finding]:
    """For commands that do as they are told, a library that will not be found is only a warning."""
    found = check_loading(Linkage([plan], Catalog(plan.target[0]), Patterns("", ())))
    return [replace(f, severity="warning") for f in found if f.severity == "error"]


def tagged(
    plan: Plan, plat: str | None, options: RetagOptions, *, aliases: bool = False, widen: bool = False
) -> Plan:
    """`plat` is tags joined by dots, "auto" for the widest earned, or None to keep the present ones.

    `aliases` adds a tag's older spellings, and `widen` the widest tag earned.
    """
    system, architecture = plan.target
    platforms = list(plan.name.platforms)
    if plat and plat != "auto":
        platforms = plat.replace("-", "_").lower().split(".")
        for tag in platforms:
            plan = _granted(plan, tag, options)
        policies = [policy for tag in platforms if (policy := policy_for(tag, architecture))]
        widest = widest_earned(plan, options.ignore)[0] if widen and policies else None
        if widest and all(
            widest.family == policy.family and widest.version < policy.version for policy in policies
        ):
            policies.append(widest)
        platforms += [tag for policy in policies for tag in policy.tags if aliases]
    elif plat and system == "linux" and (plan.name.system == "linux" or plan.host_binaries()):
        earned, held_back = widest_earned(plan, options.ignore)
        platforms = list(earned.tags) if earned else [f"linux_{architecture}"]
        plan = plan.noting(
            Finding(
                code,
                "warning",
                path,
                f"{message}, so the wheel is tagged {platforms[0]}",
                "PyPI refuses that tag",
            )
            for code, path, message in ([] if earned else held_back)
        )
    elif plat and system == "windows" and (plan.name.system, plan.name.architecture) != plan.target:
        platforms = [architecture if architecture == "win32" else f"win_{architecture}"]
    name = replace(plan.name, platforms=tuple(sorted(set(platforms))))
    if plan.name.system == system and plan.name.architecture != name.architecture == architecture:
        message = f"its binaries are for {architecture}, and it was tagged {plan.name.platforms[0]}"
        plan = plan.noting(
            [Finding("wrong-architecture", "warning", "", message, "the new tag follows the binaries")]
        )
    if options.local and (labelled := name.with_local(options.local)) != name:
        name = labelled
        message = f"the version is now {name.version}, and PyPI refuses local versions"
        plan = plan.noting([Finding("local-version", "note", "", message, "publish it with `felloe index`")])
    if plan.name.system == "any" and name.system != "any" and plan.host_binaries():
        plan = with_fields(plan, "WHEEL", "Root-Is-Purelib", ["false"])
    return renamed(plan, name)


def _granted(plan: Plan, tag: str, options: RetagOptions) -> Plan:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", tag):
        raise SettingsError(
            f"{tag!r} is not a platform tag", "write it like manylinux_2_28_x86_64 or win_amd64"
        )
    wanted = replace(plan.name, platforms=(tag,))
    policy = policy_for(tag, wanted.architecture)
    if wanted.system == "linux" and not tag.startswith("linux_") and policy is None:
        raise SettingsError(
            f"there is no platform tag {tag}", f"write it like manylinux_2_28_{plan.target[1] or 'x86_64'}"
        )
    found: list[Obstacle] = []
    if plan.target != (wanted.system, wanted.architecture):
        system, architecture = plan.target
        found = [
            Obstacle("wrong-architecture", path, f"it is built for {system} on {architecture}")
            for path in list(plan.host_binaries())[:1]
        ]
    elif policy:
        found = obstacles(plan, policy, options.ignore)
    if found and not options.force:
        earned = widest_earned(plan, options.ignore)[0] if plan.target[0] == "linux" else None
        listed = "".join(f"\n  {path}: {message}" for _, path, message in found[:_MOST_LISTED])
        more = f"\n  and {len(found) - _MOST_LISTED} more" if len(found) > _MOST_LISTED else ""
        raise Error(
            f"{plan.name.distribution}-{plan.name.version} has not earned {tag}{listed}{more}",
            f"{f'it has earned {earned.tag}; ' if earned else ''}build it for that platform, or pass --force",
        )
    hint = "it will install where it cannot load"
    return plan.noting(
        Finding(code, "warning", path, f"{message}, and {tag} was forced", hint)
        for code, path, message in found
    )
