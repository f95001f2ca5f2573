"""Leaving libraries to the sibling wheels that hold them."""

import posixpath
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from felloe.bundle.closure import Closure
from felloe.bundle.start_up import StartUp, add_start_up, package_of
from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.platforms.site import relative_path
from felloe.wheel import Plan
from felloe.wheel.metadata import fields_of, with_fields
from felloe.wheel.requirements import need_for, parse_requirement


class Provider(NamedTuple):
    plan: Plan
    # The versions that the user accepts, if they said.
    versions: SpecifierSet | None


def split_provider(value: str) -> tuple[str, SpecifierSet | None]:
    """`WHEEL`, or `WHEEL` followed by a range such as `>=13,<14`."""
    match = re.fullmatch(r"(.*\.whl)\s*(?:=(?!=))?(.+)", value)
    if match is None or value.endswith(".whl"):
        return value, None
    try:
        return match[1], SpecifierSet(match[2])
    except InvalidSpecifier as error:
        raise SettingsError(
            f"--provided-by ends in {match[2]!r}, which is not a version range", "write 'WHEEL>=13,<14'"
        ) from error


def rely_on(plan: Plan, closure: Closure, providers: list[Provider], namespaces: Collection[str]) -> Plan:
    """Add the requirement on each provider that is used, and the code that finds it under another root."""
    site = closure.site
    used = [site.binaries[key][0].plan for key in closure.files if closure.is_provided(key)]
    for provider in providers:
        if any(provider.plan is other for other in used):
            plan = _requiring(plan, provider)
        else:
            message = f"--provided-by {provider.plan.name} holds no library that is needed"
            plan = plan.noting(
                [Finding("pattern-unused", "warning", "", message, "no requirement on it was added")]
            )
    by_package: dict[str | None, list[str]] = {}
    for key in (key for key in closure.files if used and closure.is_own(key)):
        by_package.setdefault(package_of(plan, closure.label(key), namespaces), []).append(key)
    for package, roots in by_package.items():
        provided = [
            key for key in closure.reachable([*roots, *closure.included.values()]) if closure.is_provided(key)
        ]
        if package:
            plan = add_start_up(plan, package, _start_up(closure, provided)).noting(
                _beyond_preloading(closure, provided)
            )
        elif provided:
            path, hint = closure.label(roots[0]), "put it in a package with an __init__.py"
            if plan.target[0] == "windows":
                raise Error(f"{path} is in no package, so no code can lead it to another wheel's DLLs", hint)
            message = (
                "it is in no package, so it finds the other wheel only when both are installed under one root"
            )
            plan = plan.noting([Finding("no-preloader", "warning", path, message, hint)])
    return plan


def _start_up(closure: Closure, provided: list[str]) -> StartUp:
    """The provider's files cannot be edited, so what they cannot find is always loaded first."""
    opened = {key for opener in provided for key in closure.opens[opener].values()}
    if closure.catalog.system == "linux":
        needs = (
            (closure.files[key], name, other)
            for key in provided
            for name, other in closure.needs[key].items()
        )
        opened |= {other for needer, name, other in needs if not closure.inside.find(name, needer)}
    paths = {key: relative_path(key, closure.site.packages) for key in provided}
    return StartUp(provided=list(paths.values()), preload=[paths[key] for key in provided if key in opened])


def _beyond_preloading(closure: Closure, provided: list[str]) -> Iterator[Finding]:
    """A library that was loaded by its path answers only to its SONAME, and is asked for by its file name."""
    for key in provided if closure.catalog.system == "linux" else ():
        if closure.files[key].binary.soname != posixpath.basename(key):
            message = (
                "its SONAME is not its file name, so it is found only when both wheels are under one root"
            )
            yield Finding(
                "no-preloader", "warning", closure.label(key), message, "make the two agree in that wheel"
            )


def _requiring(plan: Plan, provider: Provider) -> Plan:
    name = provider.plan.name
    lines, stated = [], SpecifierSet()
    wanted = Requirement(name.project)
    for line in fields_of(plan, "METADATA", "Requires-Dist"):
        requirement = parse_requirement(line)
        if (
            requirement
            and canonicalize_name(requirement.name) == name.project
            and need_for(plan, requirement) == "always"
        ):
            stated &= requirement.specifier
            wanted.extras |= requirement.extras
        else:
            lines.append(line)
    wanted.specifier = provider.versions or stated or SpecifierSet(f"=={name.version}")
    if not wanted.specifier.contains(name.version, prereleases=True):
        raise Error(
            f"{name} is outside the range {wanted}",
            "give a wheel in that range, or another range after its name",
        )
    if stated == wanted.specifier:
        return plan
    return with_fields(plan, "METADATA", "Requires-Dist", [*lines, str(wanted)])
