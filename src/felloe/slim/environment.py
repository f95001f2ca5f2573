"""`felloe slim --env`: slimming installed packages in their place."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from felloe.blob import Blob
from felloe.environment import InstalledPackage
from felloe.environment.commands import InstallCommands
from felloe.environment.plans import whole_plans
from felloe.environment.rewriting import changes_between, rewrite_package
from felloe.environment.switching import changing
from felloe.errors import Error, SettingsError
from felloe.findings import Finding, codes, in_order
from felloe.gpu_code import WAIVERS, GpuSurvey
from felloe.gpu_code.savings import STRIP, Savings, gpu_savings, in_turn, strip_savings
from felloe.sdk import all_profiles, load_profile
from felloe.sdk.targets import GpuRules
from felloe.settings import IgnoreList
from felloe.slim.options import SlimOptions
from felloe.slim.report import Sizes
from felloe.slim.served import find_absent_features
from felloe.slim.slimmer import Action, Slimmed, Slimmer
from felloe.slim.steps import chosen_gpus, require_served, slim_and_strip
from felloe.slim.stubs import drop_libraries
from felloe.verify.environment.installation import SYSTEM_FOLDERS, Installation, examine
from felloe.wheel import Plan, Progress, working


@dataclass(frozen=True, slots=True, kw_only=True)
class SlimmedPackage:
    """One installed package that was changed."""

    project: str
    version: str
    size: Sizes
    # What was done to each file, by its path.
    files: dict[str, Action]
    # The paths of those that lost their symbols, whatever else was done to them.
    stripped: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class SlimmedEnvironment:
    """What `slim --env` did to an environment, or after a dry run would do."""

    path: str
    targets: tuple[str, ...]
    is_dry_run: bool
    # Of the files of all its packages.
    size: Sizes
    # The largest saving first.
    packages: tuple[SlimmedPackage, ...]
    # The bytes that each flag which was not given would save, beside those before it.
    further: dict[str, int]
    # The bytes of the old files that a cache still holds, since they were links into it.
    still_cached: int
    # The commands that bring the packages back whole.
    restore: tuple[str, ...]
    findings: tuple[Finding, ...]


class _Edit(NamedTuple):
    """One package that is to change."""

    package: InstalledPackage
    old: Plan
    new: Slimmed
    changes: dict[str, Blob | None]

    def new_bytes(self) -> int:
        return sum(blob.size for blob in self.changes.values() if blob is not None)

    def linked_bytes(self) -> int:
        """Return the size of the files that it replaces, and that have another name elsewhere."""
        size = 0
        for path in self.changes.keys() & self.old.entries.keys():
            entry = self.old.entries[path]
            if os.path.islink(entry.copied_from) or os.stat(entry.copied_from).st_nlink > 1:
                size += entry.blob.size
        return size

    def report(self) -> SlimmedPackage:
        return SlimmedPackage(
            project=self.package.project,
            version=str(self.old.name.version),
            size=Sizes(_size_of(self.old), _size_of(self.new.plan)),
            files={path: action for path, action in self.new.actions.items() if path in self.changes},
            stripped=self.new.stripped,
        )


def slim_environment(
    python: str | os.PathLike[str] | None, options: SlimOptions, *, progress: Progress | None = None
) -> SlimmedEnvironment:
    """Slim what is installed for a Python, or in an environment's or a site-packages folder.

    If `python` is None, that is `options.env`. Whatever ends the run, each package is whole, old or new.
    """
    if sys.platform != "linux":
        raise Error("slim --env is for Linux", "slim the wheels, and install those")
    rules = GpuRules(all_profiles(map(load_profile, options.sdk)))
    gpus = chosen_gpus(options.gpu, rules, options)
    installation = examine(os.fspath(python or options.env or sys.executable))
    _refuse_system(installation)
    own, findings = installation.changeable_packages(), list(_passed_over(installation))
    with _held([] if options.dry_run else own):
        commands = InstallCommands(installation.path, installation.executable, installation.packages)
        packages = {package.project: package for package in own}
        plans = whole_plans(installation.packages, changeable=own)
        before = [plan for plan in plans if plan.name.project in packages]

        def remedy_for(plan: Plan) -> str:
            return f"to restore it, run: {commands.reinstall(packages[plan.name.project])}"

        others = [plan for plan in plans if plan.name.project not in packages]
        survey = GpuSurvey(rules, jobs=options.jobs, progress=progress)
        slimmers = []
        for plan in drop_libraries(before, options.drop, remedy_for, beside=others):
            slimmers.append(Slimmer(plan, survey, jobs=options.jobs, progress=progress))
        _require_served(slimmers, gpus, options, installation, commands)
        for slimmer, warnings in find_absent_features(slimmers, gpus, options.waived_cautions()).items():
            findings += _of_package(warnings, slimmer.plan)

        further = _further_savings(slimmers, gpus, options)
        edits = []
        for old, slimmer in zip(before, slimmers, strict=True):
            new = slim_and_strip(slimmer, gpus, options)
            findings += _of_package(new.plan.findings, new.plan)
            changes = changes_between(old, new.plan)
            if changes:
                edits.append(_Edit(packages[old.name.project], old, new, changes))
        still_cached = sum(edit.linked_bytes() for edit in edits)
        if not options.dry_run:
            with working(
                "writing", sum(edit.new_bytes() for edit in edits), options.jobs, progress
            ) as workers:
                for edit in edits:
                    rewrite_package(edit.package, edit.changes, workers)

    reports = [edit.report() for edit in edits]
    size = sum(map(_size_of, plans))
    return SlimmedEnvironment(
        path=installation.path,
        targets=gpus,
        is_dry_run=options.dry_run,
        size=Sizes(size, size - sum(report.size.before - report.size.after for report in reports)),
        packages=tuple(sorted(reports, key=lambda report: report.size.after - report.size.before)),
        further=further,
        still_cached=still_cached,
        restore=tuple(commands.reinstall_all([edit.package for edit in edits])),
        findings=in_order(IgnoreList(options.ignore).keep(findings)),
    )


@contextmanager
def _held(packages: Sequence[InstalledPackage]) -> Iterator[None]:
    """Be the only one to change some packages."""
    with ExitStack() as stack:
        for site in sorted({package.dist_info.parent.resolve() for package in packages}):
            if not os.access(site, os.W_OK):
                raise Error(f"you may not write to {site}", "run the command as the environment's owner")
            stack.enter_context(changing(site))
        yield


def _passed_over(installation: Installation) -> Iterator[Finding]:
    """Yield a note for each kind of package that may not be changed."""
    by_reason: dict[str | None, list[str]] = {}
    for package in installation.packages:
        by_reason.setdefault(installation.why_unchangeable(package), []).append(package.project)
    for reason, projects in by_reason.items():
        if reason is not None:
            more = f" and {len(projects) - 3} more" if len(projects) > 3 else ""
            yield codes.SLIM_PASSED_OVER.at(
                "", f"some packages are left alone, since {reason}: {', '.join(projects[:3])}{more}"
            )


def _refuse_system(installation: Installation) -> None:
    is_managed = installation.executable is not None and installation.interpreter.is_managed
    is_in_system = installation.executable is None and os.path.realpath(installation.path).startswith(
        SYSTEM_FOLDERS
    )
    if is_managed or is_in_system:
        raise SettingsError(
            f"{installation.executable or installation.path} belongs to another package manager",
            "name a virtual environment, or the folder that pip installed into, "
            "such as /usr/local/lib/python3.12/dist-packages",
        )


def _require_served(
    slimmers: Sequence[Slimmer],
    gpus: Sequence[str],
    options: SlimOptions,
    installation: Installation,
    commands: InstallCommands,
) -> None:
    """Refuse GPUs that the packages would not serve, in an environment's words."""
    for gpu in gpus:
        lost = [
            installation.package(slimmer.plan.name.project) for slimmer in slimmers if slimmer.lost_for(gpu)
        ]
        packages = [package for package in lost if package is not None]
        if packages:
            raise SettingsError(
                f"{packages[0]} was slimmed for other GPUs, and has lost code that {gpu} could use",
                f"restore it first: {' && '.join(commands.reinstall_all(packages))}",
            )
    has_other_work = options.strip or options.drop
    if any(slimmer.files for slimmer in slimmers):
        require_served(slimmers, gpus, options)
    elif not has_other_work:
        raise SettingsError(
            f"no package in {installation.path} has GPU code to slim",
            "see where its bytes are with `felloe inspect --env`",
        )


def _further_savings(
    slimmers: Sequence[Slimmer], gpus: Sequence[str], options: SlimOptions
) -> dict[str, int]:
    savings: Savings = Counter()
    for slimmer in slimmers:
        savings += strip_savings(slimmer.plan, slimmer.rules.profiles)
        if gpus:
            savings += gpu_savings(slimmer.plan, slimmer.files, gpus, slimmer.rules)
    given = [WAIVERS[caution] for caution in options.waived_cautions()] + [STRIP] * options.strip
    flags = [flag for flag in (STRIP, *WAIVERS.values()) if flag not in given]
    return {flag: size for flag, size in in_turn(savings, flags, given).items() if size}


def _of_package(findings: Sequence[Finding], plan: Plan) -> list[Finding]:
    return [replace(finding, project=plan.name.project) for finding in findings]


def _size_of(plan: Plan) -> int:
    return sum(entry.blob.size for entry in plan.entries.values())
