"""`felloe slim` and `felloe split`: read each wheel once, and write all results or none."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from felloe.atomic import Guard
from felloe.blob import Blob, FileBlob
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.gpu_code import GpuSurvey, gpus_in, target_order
from felloe.rewrite import check_size, destination, load_and_validate, report_stale_record
from felloe.sdk import all_profiles, load_profile
from felloe.sdk.targets import GpuRules
from felloe.settings import IgnoreList
from felloe.slim.options import SlimOptions, SplitOptions
from felloe.slim.report import SlimResult, describe
from felloe.slim.served import (
    find_absent_features,
    find_gaps,
    gaps_error,
    nothing_for,
    parse_gpus,
    refuse_unserved,
)
from felloe.slim.slimmer import Slimmed, Slimmer
from felloe.slim.steps import chosen_gpus, require_served, slim_and_strip
from felloe.slim.stubs import drop_libraries
from felloe.wheel import Plan, Progress, Wheel
from felloe.wheel.write import guards_for, write_wheels

UNTRIED = "no slimmed kernel has been launched yet, so try the wheel on a GPU before you publish it"

# The folder in which `split` puts the whole wheels.
WHOLE = "all"

WheelPath = str | os.PathLike[str]


class _Input(NamedTuple):
    wheel: Wheel
    slimmer: Slimmer


class _Output(NamedTuple):
    source: Wheel
    path: Path
    gpus: tuple[str, ...]
    slimmed: Slimmed


def slim_wheel(wheel: WheelPath, options: SlimOptions, *, progress: Progress | None = None) -> SlimResult:
    """Write a copy of `wheel` with only the GPU code that `options.gpu` could use."""
    return slim_wheels([wheel], options, progress=progress)[0]


def slim_wheels(
    wheels: Iterable[WheelPath], options: SlimOptions, *, progress: Progress | None = None
) -> list[SlimResult]:
    """Slim wheels that are installed together. One of them must have code for each GPU.

    A wheel with no GPU code is copied as it is. All results appear, or none does.
    """
    paths = _paths(wheels)
    if options.output_path and len(paths) > 1:
        raise SettingsError(f"--output-path names one file, and there are {len(paths)} wheels", "use -w")
    rules = GpuRules(all_profiles(map(load_profile, options.sdk)))
    gpus = chosen_gpus(options.gpu, rules, options)
    with ExitStack() as opened:
        inputs = _read_all(paths, rules, options, progress, opened)
        slimmers = [each.slimmer for each in inputs]
        require_served(slimmers, gpus, options)
        absent = find_absent_features(slimmers, gpus, options.waived_cautions())
        outputs = []
        for wheel, slimmer in inputs:
            slimmed = _slim(slimmer, gpus, options, absent[slimmer])
            outputs.append(_Output(wheel, destination(slimmer.plan, options), gpus, slimmed))
        return _write_all(outputs, options, progress)


def split_wheels(
    wheels: Iterable[WheelPath], options: SplitOptions, *, progress: Progress | None = None
) -> list[SlimResult]:
    """Write each wheel slimmed into `TARGET/` for each `options.gpu`, and whole into `all/`.

    With no `gpu` there is a folder for each GPU that the wheels have machine code for and serve. All results
    appear, or none does.
    """
    paths = _paths(wheels)
    rules = GpuRules(all_profiles(map(load_profile, options.sdk)))
    groups = [chosen_gpus([value], rules, options) for value in options.gpu]
    with ExitStack() as opened:
        inputs = _read_all(paths, rules, options, progress, opened)
        slimmers = [each.slimmer for each in inputs]
        _refuse_slimmed(slimmers)
        groups = list(dict.fromkeys(groups))
        for gpus in groups:
            require_served(slimmers, gpus, options)
        passed_over: tuple[Finding, ...] = ()
        if not groups:
            groups, passed_over = _own_groups(slimmers, rules, options)
        absent = {gpus: find_absent_features(slimmers, gpus, options.waived_cautions()) for gpus in groups}
        outputs = []
        for wheel, slimmer in inputs:
            name = str(slimmer.plan.name)
            for gpus in groups:
                slimmed = _slim(slimmer, gpus, options, absent[gpus][slimmer])
                outputs.append(_Output(wheel, Path(options.wheel_dir, "-".join(gpus), name), gpus, slimmed))
            whole = Slimmed(replace(slimmer.plan, findings=passed_over), {}, (), is_changed=False)
            outputs.append(_Output(wheel, Path(options.wheel_dir, WHOLE, name), (), whole))
        return _write_all(outputs, options, progress)


def slim_plan(
    plan: Plan,
    gpus: Iterable[str],
    survey: GpuSurvey,
    *,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Return `plan` with only the GPU code that `gpus` could use, checked, and with its record.

    `gpus` are `--gpu` values. What is left alone becomes findings. Raises SettingsError for a GPU that
    nothing in the plan serves. The caller checks that all of it does.
    """
    targets = parse_gpus(gpus, survey.rules)
    slimmer = Slimmer(plan, survey, jobs=jobs, progress=progress)
    refuse_unserved([slimmer], targets)
    return slimmer.slim(targets).plan.with_findings([codes.SLIM_UNTRIED.at("", UNTRIED)])


def _paths(wheels: Iterable[WheelPath]) -> list[Path]:
    if isinstance(wheels, str | os.PathLike):
        return [Path(wheels)]
    paths = list(dict.fromkeys(map(Path, wheels)))
    if not paths:
        raise SettingsError("no wheel is given", "name at least one")
    return paths


def _read_all(
    paths: list[Path], rules: GpuRules, options: SlimOptions, progress: Progress | None, opened: ExitStack
) -> list[_Input]:
    # Opening is quick, so a wrong path is found before the first wheel is read.
    wheels = [opened.enter_context(Wheel(path)) for path in paths]
    survey = GpuSurvey(rules, jobs=options.jobs, progress=progress)
    plans = []
    for wheel in wheels:
        plan = load_and_validate(wheel, options.jobs, progress, IgnoreList(options.ignore))
        plans.append(plan.with_findings(report_stale_record(wheel)))
    plans = drop_libraries(
        plans, options.drop, lambda plan: f"to restore it, install the whole wheel of {plan.name.project}"
    )
    slimmers = [Slimmer(plan, survey, jobs=options.jobs, progress=progress) for plan in plans]
    return list(map(_Input, wheels, slimmers))


def _refuse_slimmed(slimmers: Sequence[Slimmer]) -> None:
    for slimmer in slimmers:
        if slimmer.record and slimmer.record.dropped:
            raise SettingsError(
                f"{slimmer.plan.name} was slimmed for {', '.join(slimmer.record.targets)}, "
                f"so it cannot be the whole wheel in {WHOLE}/",
                "split the wheel as it was built, or use `felloe slim`",
            )


def _slim(slimmer: Slimmer, gpus: Sequence[str], options: SlimOptions, warnings: list[Finding]) -> Slimmed:
    slimmed = slim_and_strip(slimmer, gpus, options)
    return replace(slimmed, plan=slimmed.plan.with_findings(warnings))


def _own_groups(
    slimmers: Sequence[Slimmer], rules: GpuRules, options: SlimOptions
) -> tuple[list[tuple[str, ...]], tuple[Finding, ...]]:
    """Return a group for each GPU that the wheels serve in full, and a warning for each of the others."""
    gpus: set[str] = set()
    for slimmer in slimmers:
        gpus.update(gpus_in(slimmer.files.values(), rules))
    if not gpus:
        raise nothing_for(slimmers, "any one GPU")
    groups: list[tuple[str, ...]] = []
    first_gaps = {}
    for gpu in sorted(gpus, key=target_order):
        gaps = find_gaps(slimmers, [gpu], options.waived_cautions(), IgnoreList(options.ignore))
        if gaps:
            first_gaps[gpu] = gaps[0]
        else:
            groups.append((gpu,))
    if not groups:
        raise gaps_error(list(first_gaps.values()))
    warnings = []
    for gpu, gap in first_gaps.items():
        message = f"{gap.message}, so {gpu} gets no folder"
        hint = "if that GPU never uses the file, pass --ignore gpu-not-covered:GLOB"
        warnings.append(codes.SLIM_NOT_COVERED.at(gap.path, message, hint))
    return groups, tuple(warnings)


def _write_all(outputs: list[_Output], options: SlimOptions, progress: Progress | None) -> list[SlimResult]:
    _check_destinations(outputs)
    by_path = {output.path: output for output in outputs}

    def check_budget(path: Path, file: BinaryIO) -> None:
        # The whole wheel is what was too large in the first place.
        if by_path[path].gpus or not isinstance(options, SplitOptions):
            check_size(by_path[path].slimmed.plan, file.tell(), options)

    contents = {output.path: _content(output, options) for output in outputs}
    guards = guards_for(contents, inputs={output.source.path for output in outputs})
    for output in outputs:
        guards[output.path] = _also_replacing_copy(guards[output.path], output.source.path)
    if options.dry_run:
        for path, guard in guards.items():
            guard.check(path)
    else:
        write_wheels(
            contents,
            guards=guards,
            level=options.zip_compression_level,
            jobs=options.jobs,
            progress=progress,
            before_rename=check_budget,
        )
    ignored = IgnoreList(options.ignore)
    results = []
    for source, path, gpus, slimmed in outputs:
        results.append(describe(source, slimmed, gpus, path, ignored, dry_run=options.dry_run))
    return results


def _also_replacing_copy(guard: Guard, source: Path) -> Guard:
    """Return a guard that also knows the plain copy of `source`, from a run that found nothing to drop."""

    def is_own(path: Path) -> bool:
        if guard.is_own(path):
            return True
        existing, original = FileBlob(path), FileBlob(source)
        return existing.size == original.size and existing.sha256() == original.sha256()

    return guard._replace(is_own=is_own)


def _content(output: _Output, options: SlimOptions) -> Plan | Blob:
    """Return what to write. A sound wheel that slimming did not change keeps its bytes, and so its hash."""
    plan = output.slimmed.plan
    is_recompressed = bool(output.gpus) and options.zip_compression_level is not None
    is_mended = any(finding.code == codes.RECORD_MENDED for finding in plan.findings)
    if output.slimmed.is_changed or is_recompressed or is_mended:
        return plan
    return FileBlob(output.source.path)


def _check_destinations(outputs: list[_Output]) -> None:
    taken: dict[Path, Path] = {}
    for output in outputs:
        path = output.path.resolve()
        if path in taken:
            raise SettingsError(
                f"{taken[path]} and {output.source.path} would both become {output.path}",
                "give one of them, or run once for each with another -w",
            )
        taken[path] = output.source.path
