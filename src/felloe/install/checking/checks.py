"""Checking an environment: the set agrees, imports, and runs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from packaging.version import InvalidVersion, Version

from felloe.environment import find_python, inspect_interpreter
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.install.checking.consistency import (
    LibraryCheck,
    check_libraries,
    disagreements,
    missing_gpu_code,
    related_packages,
    without_strays,
)
from felloe.install.checking.trial_import import Outcomes, exercise, modules_of
from felloe.install.choice import Choice, InstallPlan
from felloe.install.coverage import check_coverage
from felloe.install.destination import Destination, find_destination
from felloe.install.request import Request, asked_sdk_version, version_requirements
from felloe.install.target import InstallTarget
from felloe.pytorch.labels import Label
from felloe.pytorch.projects import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.requirements import Dependency, parse_requirement
from felloe.resolve import InstalledBuild
from felloe.sdk import Profile

_IMPORT_TORCH = f"import {TORCH}"


@dataclass(frozen=True, slots=True)
class Step:
    """Holds the outcome of one step of the check."""

    # versions, libraries, imports, compiled-op, sdk or gpu.
    name: str
    status: Literal["passed", "failed", "not checked"]
    detail: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """Holds the outcome of `check`."""

    steps: tuple[Step, ...]
    # What torch says of itself: its version, and that of HIP or CUDA.
    runtimes: Mapping[str, str]
    # The installed torch, triton and SDK packages, and the extensions that name a torch.
    packages: Mapping[str, str]
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        """Return whether no step failed."""
        return all(step.status != "failed" for step in self.steps)


def check(subject: Choice | Request | None = None, *, require_gpu: bool = False) -> Report:
    """Check that a choice was installed and works, or that a request's environment holds a working set."""
    if isinstance(subject, Choice):
        plan = subject.plan
        target, python = InstallTarget(plan.request, plan.machine), find_python(subject.python)
    else:
        request = subject or Request()
        found, _ = find_destination(request)
        if found is None:
            raise SettingsError("the project has no environment to check", "install first, without --check")
        target, python, plan = InstallTarget(request), found, None
    destination = Destination.of(inspect_interpreter(python), target.rules)
    return _Check(target, destination, plan).report(require_gpu)


class _Check:
    def __init__(self, target: InstallTarget, destination: Destination, plan: InstallPlan | None) -> None:
        self._target = target
        self._rules = target.rules
        self._destination = destination
        self._related = related_packages(destination, target.rules)
        installed = destination.installed
        if plan is None:
            wanted = self._expected_requirements()
        else:
            wanted = [member.pin for member in plan.members.values()]
        self._wanted = [dependency for dependency in wanted if destination.environment.needs(dependency)]
        names = [dependency.project for dependency in self._wanted]
        if plan is None:
            extensions = [name for name, package in installed.items() if package.torch_label]
            self._named = [*names, *extensions]
            # An extension takes its place after torch, which gives the build.
            leading = [name for name in names if name not in extensions]
            names = [*leading, *self._related, *self._named]
        else:
            self._named = list(plan.named)
        present = {name: installed[name] for name in names if name in installed}
        # What an earlier set left behind draws a warning, just as it did when this one was installed.
        self._packages = without_strays(destination, target.rules, present, self._wanted)
        self._anchor = next(iter(self._packages.values()), None)
        self._profile = plan.profile if plan else self._expected_profile()
        self._gpus = target.gpus_for(self._profile)
        self._judged = set(self._packages)
        if plan is None:
            # With no set to go by, every package that stands on torch is part of it.
            for name, package in installed.items():
                dependencies = destination.environment.dependencies(package.metadata)
                if any(dependency.project == TORCH for dependency in dependencies):
                    self._judged.add(name)

    def report(self, require_gpu: bool) -> Report:
        modules = self._modules()
        device = self._profile.install.runtime.device if self._profile else ""
        outcomes = exercise(self._destination.interpreter.executable, modules, device, self._gpus)
        libraries = check_libraries(self._destination, self._judged, self._gpus)
        steps = (
            self._versions(outcomes),
            _libraries(libraries),
            _imports(modules, outcomes),
            _compiled_op(modules, outcomes),
            self._sdk(outcomes),
            self._gpu(outcomes, require_gpu),
        )
        return Report(
            steps=steps,
            runtimes=self._runtimes(outcomes),
            packages={name: str(each.version) for name, each in (self._packages | self._related).items()},
            findings=(*libraries.errors, *self._leftovers(), *libraries.warnings),
        )

    def _expected_requirements(self) -> list[Dependency]:
        request, profile = self._target.request, self._target.given_profile
        texts = request.requirements
        if not texts and profile is not None:
            texts = profile.install.packages
        expected = [parse_requirement(text) for text in texts or [TORCH]]
        tritons = [name for name in self._related if name in PYTORCH.tritons]
        for limit in version_requirements(request):
            project = tritons[0] if tritons and limit.project == "triton" else limit.project
            expected.append(parse_requirement(f"{project}{limit.specifier}"))
        return expected

    def _expected_profile(self) -> Profile | None:
        """Return the chosen SDK; else the installed build's, unless that can use none of the GPUs."""
        target, anchor = self._target, self._anchor
        own = self._rules.profiles.get(anchor.label.sdk) if anchor and anchor.label else None
        if target.given_profile or anchor is None or anchor.project != TORCH:
            return target.given_profile or own
        if target.profile is None or (own and target.detected_for(own)):
            return own
        return target.profile

    def _modules(self) -> list[str]:
        sdk_packages = {profile.install.sdk_package for profile in self._rules.profiles.values()}
        importable = {*TORCH_PROJECTS, *sdk_packages, *self._named}
        installed = self._destination.installed
        modules = []
        # A backend needs torch to run a kernel, wherever torch came from.
        for name in (TORCH, *self._packages):
            if name in importable and name in installed:
                modules += modules_of(installed[name].package)
        return list(dict.fromkeys(modules))

    def _versions(self, outcomes: Outcomes) -> Step:
        problems = [
            *disagreements(self._destination, self._rules, self._packages, self._wanted),
            *missing_gpu_code(self._destination, self._rules, self._packages.values(), self._gpus),
        ]
        imported = outcomes.results.get(_IMPORT_TORCH)
        torch = self._destination.installed.get(TORCH)
        if imported and torch and not _is_version_of(imported["version"], torch):
            problems.append(
                f"{torch} is installed, but `import torch` finds {imported['version']} in {imported['file']}"
            )
        count = len(self._packages)
        return _verdict("versions", problems, f"{count} agree" if count > 1 else "as asked")

    def _sdk(self, outcomes: Outcomes) -> Step:
        anchor, profile = self._anchor, self._profile
        if anchor is None:
            return Step("sdk", "not checked", "nothing is installed")
        problems = list(self._label_problems(anchor))
        has_runtime = profile is not None and profile.install.runtime.attribute and anchor.project == TORCH
        if profile and has_runtime and not problems:
            if "build" not in outcomes.results:
                return Step("sdk", "not checked", "torch did not load")
            problems += _runtime_problems(anchor, profile, outcomes.results["build"])
        if anchor.label is not None:
            return _verdict("sdk", problems, f"built for {self._rules.describe(anchor.label)}")
        if profile is None and not problems:
            return Step("sdk", "not checked", f"{anchor} names no SDK, and none was asked for")
        return _verdict("sdk", problems, f"built for {profile.label if profile else 'no named SDK'}")

    def _label_problems(self, anchor: InstalledBuild) -> Iterator[str]:
        profile, label = self._profile, anchor.label
        built_for = f"{anchor} is built for {self._rules.describe(label)}"
        # A backend's label may use a word that its profile does not list.
        is_telling = label is not None and (label.sdk in self._rules.profiles or anchor.project == TORCH)
        if profile and label and is_telling and label.sdk != profile.name:
            yield f"{built_for}, and {profile.label} is expected"
            return
        asked = asked_sdk_version(self._target.request)
        labels = [package.label for package in self._packages.values() if package.label]
        first_numbered = next((label for label in labels if label.has_version), None)
        if asked and not (first_numbered and first_numbered.is_within(asked)):
            yield f"{built_for}, and {asked} is expected"
        problem = check_coverage(self._target, self._destination.system, anchor).problem
        if problem:
            yield f"{built_for}, and {problem}"

    def _gpu(self, outcomes: Outcomes, require_gpu: bool) -> Step:
        if outcomes.errors.get("kernel"):
            return Step("gpu", "failed", outcomes.errors["kernel"])
        result = outcomes.results.get("kernel")
        if result and result["devices"]:
            return Step("gpu", "passed", f"a kernel ran on {', '.join(result['devices'])}")
        target = self._target
        expected = []
        if self._profile and target.request.sysroot is None:
            for gpu in target.detected_for(self._profile):
                is_meant = not target.given_gpus or gpu.target in target.given_gpus
                if gpu.ready and gpu.visible and is_meant:
                    expected.append(gpu)
        if result is not None and expected:
            causes = [finding.message for finding in target.machine.findings]
            lines = [f"the {expected[0]} is there, but torch cannot use it", *causes]
            return Step("gpu", "failed", "\n".join(lines))
        if result is not None:
            reason = "torch sees no GPU"
        elif TORCH in self._destination.installed:
            reason = "torch did not get that far"
        else:
            reason = "torch is not installed"
        if require_gpu:
            return Step("gpu", "failed", f"{reason}, and one is required")
        return Step("gpu", "not checked", reason)

    def _runtimes(self, outcomes: Outcomes) -> dict[str, str]:
        if _IMPORT_TORCH not in outcomes.results:
            return {}
        runtimes = {TORCH: outcomes.results[_IMPORT_TORCH]["version"]}
        build = outcomes.results.get("build", {})
        for profile in self._rules.profiles.values():
            runtime = profile.install.runtime
            if runtime.attribute in build:
                runtimes[runtime.title or runtime.attribute] = build[runtime.attribute]
        return runtimes

    def _leftovers(self) -> Iterator[Finding]:
        """Warn of the packages of an earlier set that this one does not replace."""
        known = set(disagreements(self._destination, self._rules, self._packages, ()))
        for name, package in self._related.items():
            if name in self._packages:
                continue
            together = self._packages | {name: package}
            for problem in disagreements(self._destination, self._rules, together, ()):
                if problem not in known:
                    hint = f"uninstall {name}, or install it with the set"
                    yield codes.PACKAGE_LEFT_OVER.at("", problem, hint)
                    break


def _runtime_problems(torch: InstalledBuild, profile: Profile, build: Mapping[str, str]) -> list[str]:
    """Compare what `torch.version` says with what is expected."""
    runtime = profile.install.runtime
    stated = build.get(runtime.attribute)
    if stated is None:
        return [f"torch.version.{runtime.attribute} is not set, so {torch} is no {runtime.title} build"]
    if runtime.is_sdk_version and torch.label and not _is_within(torch.label, stated):
        return [f"torch.version.{runtime.attribute} is {stated}, but the package is {torch}"]
    return []


def _libraries(libraries: LibraryCheck) -> Step:
    if libraries.obstacle:
        return Step("libraries", "not checked", libraries.obstacle)
    if libraries.errors:
        projects = ", ".join(dict.fromkeys(libraries.failed_projects))
        codes = ", ".join(dict.fromkeys(finding.code for finding in libraries.errors))
        return Step("libraries", "failed", f"`felloe verify --env` finds errors in {projects}: {codes}")
    return Step("libraries", "passed", "`felloe verify --env` finds no error in the set")


def _imports(modules: list[str], outcomes: Outcomes) -> Step:
    if not modules:
        return Step("imports", "not checked", "there is no module")
    steps = [f"import {name}" for name in modules]
    problems = [f"{step}: {outcomes.errors[step]}" for step in steps if step in outcomes.errors]
    return _verdict("imports", problems, ", ".join(modules))


def _compiled_op(modules: list[str], outcomes: Outcomes) -> Step:
    if outcomes.errors.get("op"):
        return Step("compiled-op", "failed", outcomes.errors["op"])
    if "op" in outcomes.results:
        return Step("compiled-op", "passed", "torchvision.ops.nms ran")
    state = "did not load" if "torchvision" in modules else "is not in the set"
    return Step("compiled-op", "not checked", f"torchvision {state}")


def _verdict(name: str, problems: Iterable[str], if_none: str) -> Step:
    text = "\n".join(dict.fromkeys(problems))
    return Step(name, "failed", text) if text else Step(name, "passed", if_none)


def _is_version_of(text: str, package: InstalledBuild) -> bool:
    """Return whether a module's version is its package's. A package may leave off the label."""
    try:
        version = Version(text)
    except InvalidVersion:
        return True
    if version.local and package.version.local:
        return version == package.version
    return version.base_version == package.version.base_version


def _is_within(label: Label, stated: str) -> bool:
    if not label.has_version:
        return True
    numbers = [int(part) for part in stated.split(".")[:2] if part.isdecimal()]
    return all(ours == theirs for ours, theirs in zip(label.build.release, numbers, strict=False))
