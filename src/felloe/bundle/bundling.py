"""`felloe bundle`: the steps from a wheel as built to one that works without the SDK."""

import glob
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from felloe.bundle.advice import advise
from felloe.bundle.closure import Closure
from felloe.bundle.dll_folders import connect_dlls
from felloe.bundle.finder import Finder
from felloe.bundle.kernel_data import keep_only
from felloe.bundle.naming import check_distinct, choose_names
from felloe.bundle.options import BundleOptions
from felloe.bundle.placement import Placement, library_folder, place
from felloe.bundle.provenance import record_provenance
from felloe.bundle.rewiring import preload_for_python, rewire
from felloe.bundle.sources import Sources
from felloe.bundle.stripping import stripped
from felloe.bundle.tree import Trees, embed_trees
from felloe.errors import DefectError, Error, SettingsError
from felloe.findings import Finding
from felloe.globs import Patterns
from felloe.platforms.linkage import Linkage
from felloe.platforms.linux.platform_tag import system_policy
from felloe.platforms.linux.policy import policy_for
from felloe.platforms.site import Site
from felloe.platforms.windows.search import is_system_dll
from felloe.rewrite.intake import sound_plan
from felloe.rewrite.output import Result, deliver
from felloe.rewrite.tagging import tagged
from felloe.sdk.targets import Targets
from felloe.verify.archive import check_names, is_program
from felloe.verify.codes import known_codes
from felloe.verify.gpu import check_gpu_coverage
from felloe.verify.wheels import check_set, unused_patterns
from felloe.wheel import Plan, Wheel
from felloe.wheel.workers import Progress

if TYPE_CHECKING:
    from felloe.bundle.providers import Provider


def bundle_wheel(
    wheel: str | os.PathLike[str], options: BundleOptions | None = None, *, progress: Progress | None = None
) -> Result:
    options = options or BundleOptions()
    ignored = known_codes(options.ignore)
    with ExitStack() as stack:

        def read(path: str | os.PathLike[str]) -> tuple[Wheel, Plan]:
            opened = stack.enter_context(Wheel(path))
            return opened, sound_plan(opened, options.jobs, progress, ignored)

        source, plan = read(wheel)
        _check_applies(plan, options)
        providers = []
        if options.provided_by:
            # It parses requirements, which is slow to import.
            from felloe.bundle.providers import Provider, split_provider

            providers = [
                Provider(read(path)[1], versions)
                for path, versions in map(split_provider, options.provided_by)
            ]
        sources = Sources(plan.target, stack, options.jobs, progress)
        plan = _Bundling(plan, options, sources, providers, stack).run()
        return deliver(source, plan, options, progress)


def _check_applies(plan: Plan, options: BundleOptions) -> None:
    system = plan.target[0]
    if system == "other":
        raise Error(
            f"felloe bundles Linux and Windows wheels, and {plan.name} is neither",
            "`felloe retag` takes any wheel",
        )
    if system == "any" and (options.tree or options.include):
        raise Error(
            f"{plan.name} does not say which system it is for", "tag it first with `felloe retag --plat`"
        )
    if options.tree_dir and not options.tree:
        raise SettingsError("--tree-dir has no effect without --tree", "pass both")
    if options.no_update_tags and options.only_plat:
        raise SettingsError("--only-plat has no effect with --no-update-tags", "pass one of them")
    if system == "windows" and options.mangle:
        raise SettingsError(
            "felloe does not rename DLLs, so --mangle cannot apply to a Windows wheel", "leave it out"
        )
    if system == "windows" and (options.strip or options.runpath or options.clear_execstack):
        raise SettingsError(
            "--strip, --runpath and --clear-execstack edit ELF files, and DLLs are never edited",
            "leave them out",
        )


class _Bundling:
    def __init__(
        self,
        plan: Plan,
        options: BundleOptions,
        sources: Sources,
        providers: "list[Provider]",
        stack: ExitStack,
    ) -> None:
        self._input = plan
        self._options = options
        self._providers = providers
        self._stack = stack
        self._ignored = known_codes(options.ignore)
        self._on_windows = plan.target[0] == "windows"
        self._plat = (
            options.plat
            or (None if plan.target[0] != "linux" else os.environ.get("AUDITWHEEL_PLAT"))
            or "auto"
        )
        self._policy = policy_for(self._plat.split(".")[0], plan.target[1]) or system_policy(plan)
        self._finder = Finder(options, plan.target, sources, musl=self._policy.family == "musllinux")
        self._rules = Targets(self._finder.catalog.profiles)
        self._gpus = self._rules.parse_flags(options.gpu)
        self._namespaces = set(self._split(options.namespace_pkg))
        self._included, self._excluded, self._mangle, self._no_mangle = (
            Patterns(flag, self._split(values), ignore_case=self._on_windows)
            for flag, values in (
                ("--include", options.include),
                ("--exclude", options.exclude),
                ("--mangle", options.mangle),
                ("--no-mangle", () if self._on_windows else options.no_mangle),
            )
        )

    def run(self) -> Plan:
        options, finder = self._options, self._finder
        trees = Trees(self._input, [], {}, [])
        if options.tree:
            trees = embed_trees(
                self._input, finder, options, self._included, self._excluded, self._namespaces
            )
        closure = self._gather(trees)
        unused = self._check_complete(closure)
        placement = self._place(trees.plan, closure)
        plan = self._connect(closure, placement, trees)
        if self._providers:
            from felloe.bundle.providers import rely_on

            plan = rely_on(plan, closure, self._providers, self._namespaces)
        # Judged before pruning, which leaves no sign of a library that has data for other GPUs only.
        coverage: list[Finding] = []
        if self._gpus:
            coverage += check_gpu_coverage([plan, *closure.site.plans[1:]], self._rules, self._gpus)
            plan = keep_only(plan, self._rules, self._gpus)
        plan = self._tag(plan, trees)
        plan = record_provenance(plan, trees.sources | placement.sources, finder, placement.readers)
        plan = plan.noting([*closure.findings, *finder.sources.findings, *advise(plan, closure, placement)])
        plan = plan.noting(self._verify(plan, closure.left_to_host, unused, coverage))
        return plan.noting(unused_patterns(self._included, self._excluded, self._mangle, self._no_mangle))

    def _split(self, values: tuple[str, ...]) -> list[str]:
        """delvewheel's lists are separated by semicolons."""
        return [
            item for value in values for item in (value.split(";") if self._on_windows else [value]) if item
        ]

    def _gather(self, trees: Trees) -> Closure:
        site = Site([trees.plan, *(provider.plan for provider in self._providers)])
        is_system: Callable[[str], bool] = is_system_dll if self._on_windows else self._policy.provides
        closure = Closure(site, self._finder, is_system, self._excluded)
        # A pattern that has picked files of a tree has done its work.
        wanted = Patterns("--include", self._included.unused(), ignore_case=self._on_windows)
        closure.gather(wanted, allow_drivers="bundled-driver" in self._ignored)
        self._included.mark_used(set(wanted.patterns) - set(wanted.unused()))
        return closure

    def _check_complete(self, closure: Closure) -> set[str]:
        """Returns the files of a tree that nothing in the wheel loads, whose needs may go unmet."""
        own = [
            key for key in closure.files if closure.is_own(key) and closure.site.binaries[key][0].entry.origin
        ]
        used = set(closure.reachable([*own, *closure.included.values()]))
        lines = [
            (name, f"{how} by {closure.label(key)}")
            for name, askers in sorted(closure.missing.items())
            for key, how in askers.items()
            if key in used
            and ("library-missing" if how == "needed" else "companion-missing") not in self._ignored
        ]
        if names := list(dict.fromkeys(name for name, _ in lines)):
            wheel = f"{self._input.name.distribution}-{self._input.name.version}"
            count = (
                f"1 library needed by {wheel} was"
                if len(names) == 1
                else f"{len(names)} libraries needed by {wheel} were"
            )
            width = max(map(len, names))
            listed = "".join(f"\n  {name:{width}}   {asker}" for name, asker in lines)
            raise Error(f"{count} not found{listed}", self._finder.hint_for(names))
        return {closure.label(key) for key in closure.files if closure.is_own(key) and key not in used}

    def _place(self, plan: Plan, closure: Closure) -> Placement:
        if self._on_windows:
            names = {key: os.path.basename(key) for key in closure.copies()}
            check_distinct(closure, {key: name.lower() for key, name in names.items()})
        else:
            names = choose_names(closure, self._options, self._mangle, self._no_mangle)
        folder = library_folder(plan, self._options.lib_sdir)
        return place(
            plan, closure, names, folder, self._excluded, need_data="data-missing" not in self._ignored
        )

    def _connect(self, closure: Closure, placement: Placement, trees: Trees) -> Plan:
        catalog = self._finder.catalog
        if self._on_windows:
            hooks = [hook for profile in catalog.profiles if (hook := profile.windows.start_up_hook)]
            return connect_dlls(closure, placement, trees.library_folders, self._namespaces, hooks)
        if self._options.strip:
            vendors = {path for path, key in placement.sources.items() if self._finder.sdk_of(key)} | set(
                trees.sources
            )
            static = [
                path
                for path, entry in placement.plan.entries.items()
                if is_program(path, entry.binary, placement.plan)
            ]
            paths = [
                path
                for path in dict.fromkeys([*placement.paths.values(), *static])
                if path not in vendors and not catalog.owner(path)
            ]
            spool = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="felloe-")))
            placement.plan = stripped(placement.plan, paths, spool)
        return preload_for_python(
            rewire(closure, placement, self._options), closure, placement, self._namespaces
        )

    def _tag(self, plan: Plan, trees: Trees) -> Plan:
        options = self._options
        if options.local is None and trees.sdks:
            options = structs.replace(options, local=".".join(dict.fromkeys(sdk.name for sdk in trees.sdks)))
        if options.no_update_tags:
            # Both the tag that was asked for and the one that stays must be earned.
            tagged(plan, self._plat, options)
            return tagged(plan, None if plan.name.system == "any" else ".".join(plan.name.platforms), options)
        return tagged(plan, self._plat, options, aliases=True, widen=not options.only_plat)

    def _verify(
        self, plan: Plan, left_to_host: set[str], unused: set[str], coverage: list[Finding]
    ) -> list[Finding]:
        """Errors in the files at `unused`, which nothing in the wheel loads, are only warnings."""
        patterns = [*self._excluded.patterns, *map(glob.escape, left_to_host)]
        plans = [plan, *(provider.plan for provider in self._providers)]
        linkage = Linkage(
            plans, self._finder.catalog, Patterns("--exclude", patterns, ignore_case=self._on_windows)
        )
        prefix = linkage.label_in(plan, "")
        findings = [finding for finding in check_names(plan) if finding.code not in self._ignored]
        for finding in (*check_set(linkage), *coverage):
            is_ours = finding.path.startswith(prefix) or finding.code.startswith("gpu-")
            finding = replace(finding, path=finding.path.removeprefix(prefix))
            if finding.severity == "error" and (
                finding.code == "requirement-missing" or finding.path in unused
            ):
                finding = replace(finding, severity="warning")
            if is_ours and finding.code not in self._ignored:
                findings.append(finding)
        if errors := [finding for finding in findings if finding.severity == "error"]:
            listed = "".join(f"\n  [{error.code}] {error.path}: {error.message}" for error in errors)
            raise DefectError(
                f"{plan.name} would not work, so it was not written{listed}",
                f"{errors[0].hint}; or pass --ignore {errors[0].code}",
            )
        return findings
