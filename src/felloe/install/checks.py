"""Checking an environment: the set agrees, imports, and runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from packaging.version import InvalidVersion, Version

from felloe.findings import Finding
from felloe.install.choice import Choice
from felloe.install.consistency import (
    disagreements,
    missing_device_packages,
    related_packages,
    without_strays,
)
from felloe.install.exercise import Outcomes, exercise, modules_of
from felloe.install.installed import Installed, inspect_interpreter
from felloe.install.request import Request, asked_sdk_version, version_requirements
from felloe.install.target import InstallTarget
from felloe.resolve.labels import Label
from felloe.resolve.rules import TORCH, TORCH_PROJECTS, parse_requirement
from felloe.sdk import Profile


@dataclass(frozen=True, slots=True)
class Step:
    # versions, imports, compiled-op, sdk or gpu.
    name: str
    status: Literal["passed", "failed", "not checked"]
    detail: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    steps: tuple[Step, ...]
    # What torch says of itself: its version, and that of HIP or CUDA.
    runtimes: Mapping[str, str]
    # The installed torch, triton and SDK packages.
    packages: Mapping[str, str]
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(step.status != "failed" for step in self.steps)


def check(subject: Choice | Request | None = None, *, require_gpu: bool = False) -> Report:
    """Check that a choice was installed and works, or that a request's environment holds a working set."""
    return _Check(subject or Request()).report(require_gpu)


class _Check:
    def __init__(self, subject: Choice | Request) -> None:
        choice = subject if isinstance(subject, Choice) else None
        self._aim = aim = subject._attempt.aim if isinstance(subject, Choice) else InstallTarget(subject)
        self._rules = rules = aim.rules
        self._asked_sdk = asked_sdk_version(aim.request)
        self._interpreter = inspect_interpreter(subject.python, rules)
        installed = self._interpreter.installed
        self._related = related_packages(self._interpreter, rules)
        default = (aim.given_profile.install.packages if aim.given_profile else ()) or [TORCH]
        texts = choice.requirements if choice else aim.request.requirements or default
        self._wanted = [
            each for each in map(parse_requirement, texts) if self._interpreter.environment.needs(each)
        ]
        for limit in () if choice else version_requirements(aim.request):
            tritons = (name for name in self._related if limit.project == "triton" and "triton" in name)
            self._wanted.append(parse_requirement(f"{next(tritons, limit.project)}{limit.specifier}"))
        names = [each.project for each in self._wanted]
        self._named = choice._attempt.search.wanted if choice else names
        present = (name for name in (*names, *(() if choice else self._related)) if name in installed)
        # What an earlier set left behind draws a warning, just as it did when this one was installed.
        self._packages = without_strays(
            self._interpreter, rules, {name: installed[name] for name in present}, self._wanted
        )
        self._anchor = next(iter(self._packages.values()), None)
        self._profile = choice._attempt.search.profile if choice else self._expected_profile()
        self._gpus = aim.targets_for(self._profile)

    def report(self, require_gpu: bool) -> Report:
        modules = self._modules()
        device = self._profile.install.runtime.device if self._profile else ""
        outcomes = exercise(self._interpreter.executable, modules, device, self._gpus)
        steps = (
            self._versions(outcomes),
            _imports(modules, outcomes),
            _compiled_op(modules, outcomes),
            self._sdk(outcomes),
            self._gpu(outcomes, require_gpu),
        )
        return Report(
            steps=steps,
            runtimes=self._runtimes(outcomes),
            packages={name: str(each.version) for name, each in (self._packages | self._related).items()},
            findings=tuple(self._leftovers()),
        )

    def _expected_profile(self) -> Profile | None:
        """The chosen SDK; else the installed build's, unless that can use none of this machine's GPUs."""
        aim, label = self._aim, self._anchor.label if self._anchor else None
        own = self._rules.profiles.get(label.sdk) if label else None
        if aim.given_profile or self._anchor is None or self._anchor.project != TORCH:
            return aim.given_profile or own
        return own if aim.profile is None or (own and aim.detected_for(own)) else aim.profile

    def _modules(self) -> list[str]:
        sdk_packages = {each.install.sdk_package for each in self._rules.profiles.values()}
        names = [
            name
            for name in self._packages
            if name in TORCH_PROJECTS or name in sdk_packages or name in self._named
        ]
        installed = self._interpreter.installed
        # A backend needs torch to run a kernel, wherever torch came from.
        first = [TORCH] if TORCH in installed else []
        return list(
            dict.fromkeys(module for name in (*first, *names) for module in modules_of(installed[name]))
        )

    def _versions(self, outcomes: Outcomes) -> Step:
        problems = [
            *disagreements(self._interpreter, self._rules, self._packages, self._wanted),
            *missing_device_packages(self._interpreter, self._rules, self._packages.values(), self._gpus),
        ]
        imported, torch = outcomes.results.get(f"import {TORCH}"), self._interpreter.installed.get(TORCH)
        if imported and torch and not _is_version_of(imported["version"], torch):
            problems.append(
                f"{torch} is installed, but `import torch` finds {imported['version']} in {imported['file']}"
            )
        return _verdict(
            "versions",
            dict.fromkeys(problems),
            f"{len(self._packages)} agree" if len(self._packages) > 1 else "as asked",
        )

    def _sdk(self, outcomes: Outcomes) -> Step:
        anchor, profile, build = self._anchor, self._profile, outcomes.results.get("build")
        if anchor is None:
            return Step("sdk", "not checked", "nothing is installed")
        label, problems = anchor.label, []
        if (
            profile
            and label
            and label.sdk != profile.name
            and (label.sdk in self._rules.profiles or anchor.project == TORCH)
        ):
            problems.append(
                f"{anchor} is built for {self._rules.describe(label)}, and {profile.label} is expected"
            )
        labels = [each.label for each in self._packages.values() if each.label and each.label.has_version]
        if self._asked_sdk and not (labels and labels[0].is_within(self._asked_sdk)):
            problems.append(
                f"{anchor} is built for {self._rules.describe(label)}, and {self._asked_sdk} is expected"
            )
        runtime = profile.install.runtime if profile and anchor.project == TORCH else None
        if runtime and runtime.attribute and not problems:
            if build is None:
                return Step("sdk", "not checked", "torch did not load")
            stated = build.get(runtime.attribute)
            if stated is None:
                problems.append(
                    f"torch.version.{runtime.attribute} is not set, so {anchor} is no {runtime.title} build"
                )
            elif runtime.is_sdk_version and label and not _is_within(label, stated):
                problems.append(f"torch.version.{runtime.attribute} is {stated}, but the package is {anchor}")
        if not problems and label is None and profile is None:
            return Step("sdk", "not checked", f"{anchor} names no SDK, and none was asked for")
        return _verdict(
            "sdk",
            problems,
            f"built for {self._rules.describe(label) if label or not profile else profile.label}",
        )

    def _gpu(self, outcomes: Outcomes, require_gpu: bool) -> Step:
        if error := outcomes.errors.get("kernel"):
            return Step("gpu", "failed", error)
        result = outcomes.results.get("kernel")
        if result and result["devices"]:
            return Step("gpu", "passed", f"a kernel ran on {', '.join(result['devices'])}")
        detected = self._aim.detected_for(self._profile) if self._profile else []
        expected = [
            gpu
            for gpu in detected
            if gpu.ready and gpu.visible and (not self._aim.given_gpus or gpu.target in self._aim.given_gpus)
        ]
        if result is None:
            reason = (
                "torch did not get that far"
                if TORCH in self._interpreter.installed
                else "torch is not installed"
            )
        elif expected and self._aim.request.sysroot is None:
            causes = [each.message for each in self._aim.machine.findings]
            return Step(
                "gpu", "failed", "\n".join([f"the {expected[0]} is there, but torch cannot use it", *causes])
            )
        else:
            reason = "torch sees no GPU"
        return (
            Step("gpu", "failed", f"{reason}, and one is required")
            if require_gpu
            else Step("gpu", "not checked", reason)
        )

    def _runtimes(self, outcomes: Outcomes) -> dict[str, str]:
        imported, build = outcomes.results.get(f"import {TORCH}"), outcomes.results.get("build", {})
        runtimes = (profile.install.runtime for profile in self._rules.profiles.values())
        stated = {
            each.title or each.attribute: build[each.attribute]
            for each in runtimes
            if each.attribute in build
        }
        return {TORCH: imported["version"], **stated} if imported else {}

    def _leftovers(self) -> Iterable[Finding]:
        """Packages of an earlier set that this one does not replace."""
        known = set(disagreements(self._interpreter, self._rules, self._packages, ()))
        for name in (name for name in self._related if name not in self._packages):
            together = self._packages | {name: self._related[name]}
            if problems := [
                each
                for each in disagreements(self._interpreter, self._rules, together, ())
                if each not in known
            ]:
                yield Finding(
                    "package-left-over",
                    "warning",
                    "",
                    problems[0],
                    f"uninstall {name}, or install it with the set",
                )


def _imports(modules: list[str], outcomes: Outcomes) -> Step:
    problems = [
        f"import {name}: {outcomes.errors[f'import {name}']}"
        for name in modules
        if f"import {name}" in outcomes.errors
    ]
    return (
        _verdict("imports", problems, ", ".join(modules))
        if modules
        else Step("imports", "not checked", "there is no module")
    )


def _compiled_op(modules: list[str], outcomes: Outcomes) -> Step:
    if error := outcomes.errors.get("op"):
        return Step("compiled-op", "failed", error)
    if "op" in outcomes.results:
        return Step("compiled-op", "passed", "torchvision.ops.nms ran")
    return Step(
        "compiled-op",
        "not checked",
        f"torchvision {'did not load' if 'torchvision' in modules else 'is not in the set'}",
    )


def _verdict(name: str, problems: Iterable[str], if_none: str) -> Step:
    text = "\n".join(problems)
    return Step(name, "failed", text) if text else Step(name, "passed", if_none)


def _is_version_of(text: str, package: Installed) -> bool:
    """A package may leave off the label that its module shows."""
    try:
        version = Version(text)
    except InvalidVersion:
        return True
    has_both_labels = version.local and package.version.local
    return (
        version == package.version
        if has_both_labels
        else version.base_version == package.version.base_version
    )


def _is_within(label: Label, stated: str) -> bool:
    parts = [int(part) for part in stated.split(".")[:2] if part.isdecimal()]
    return not label.has_version or all(
        ours == theirs for ours, theirs in zip(label.build.release, parts, strict=False)
    )
