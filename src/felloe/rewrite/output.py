"""The last step of every command that writes a wheel, and its account of what changed."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

from felloe.blob import FileBlob
from felloe.errors import DefectError, FormatError, SettingsError
from felloe.findings import Finding, in_order
from felloe.rewrite.options import RetagOptions
from felloe.verify.archive import check_archive
from felloe.verify.codes import known_codes
from felloe.wheel import Plan, Wheel, WheelName
from felloe.wheel.record import UNLISTED
from felloe.wheel.workers import Progress
from felloe.wheel.write import write_wheel


@dataclass(frozen=True, slots=True)
class Change:
    action: Literal["added", "changed", "moved", "removed"]
    path: str
    size: int
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    source: Path
    path: Path
    # Of the new wheel; None after a dry run.
    size: int | None
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]


def deliver(
    wheel: Wheel, plan: Plan, options: RetagOptions, progress: Progress | None, *, in_place: bool = False
) -> Result:
    path = wheel.path.with_name(str(plan.name)) if in_place else _destination(plan, options)
    is_input = _is_same_file(path, wheel.path)
    is_stale = any(finding.code == "record-mended" for finding in plan.findings)
    if is_input and not in_place and (is_stale or _changes(wheel, plan) or any(check_archive(wheel))):
        raise SettingsError(f"the new wheel would replace its input, {wheel.path}", "give -w another folder")

    def check_size(size: int) -> None:
        if (budget := options.size_budget()) is not None and size > budget:
            largest = sorted(plan.entries.items(), key=lambda pair: -pair[1].blob.size)[:5]
            listed = "".join(f"\n  {entry.blob.size:>13,}  {name}" for name, entry in largest)
            raise DefectError(
                f"{plan.name} takes {size:,} bytes, over --max-size {budget:,}; the largest files:{listed}",
                "leave something out with --exclude, --gpu or --provided-by, or raise the budget",
            )

    def before_rename(file: BinaryIO) -> None:
        check_size(file.tell())
        # An equal file is what an interrupted run leaves. Any other is somebody's only copy.
        if in_place and not is_input and path.exists():
            file.seek(0)
            if hashlib.file_digest(cast(Any, file), "sha256").digest() != FileBlob(path).sha256():
                raise SettingsError(
                    f"{wheel.path.name} would replace another wheel, {path}", "remove one of the two"
                )
        # Windows cannot replace a file that is open.
        wheel.close()

    if is_input and not in_place:
        check_size(wheel.archive.size)
    elif not options.dry_run:
        level = options.zip_compression_level
        write_wheel(
            plan,
            path,
            level=level,
            jobs=options.jobs,
            progress=progress,
            durable=in_place,
            before_rename=before_rename,
        )
        if in_place and not is_input:
            wheel.path.unlink(missing_ok=True)
    ignored = known_codes(options.ignore)
    return Result(
        source=wheel.path,
        path=path,
        size=None if options.dry_run else path.stat().st_size,
        changes=_changes(wheel, plan),
        findings=in_order(finding for finding in plan.findings if finding.code not in ignored),
    )


def _is_same_file(one: Path, other: Path) -> bool:
    """Another run may replace or remove either at any moment."""
    try:
        return one.resolve() == other.resolve() or one.samefile(other)
    except OSError:
        return False


def _destination(plan: Plan, options: RetagOptions) -> Path:
    if options.output_path is None:
        return Path(options.wheel_dir, str(plan.name))
    path = Path(options.output_path)
    if path.is_dir():
        return path / str(plan.name)
    hint = f"name it {plan.name}, or use -w; --local and --plat change the metadata"
    try:
        given = WheelName.parse(path.name)
    except FormatError as error:
        raise SettingsError(
            f"--output-path ends in {path.name}, which no installer takes for a wheel", hint
        ) from error
    name = plan.name
    for part, ours, theirs in (
        ("project", name.project, given.project),
        ("version", name.version, given.version),
        ("build tag", name.build, given.build),
        ("variant", name.variant, given.variant),
        ("tags", ", ".join(sorted(map(str, name.tags))), ", ".join(sorted(map(str, given.tags)))),
    ):
        if ours != theirs:
            raise SettingsError(
                f"--output-path gives the {part} '{theirs}', and the wheel's metadata '{ours}'", hint
            )
    return path


def _changes(wheel: Wheel, plan: Plan) -> tuple[Change, ...]:
    changes = []
    old_stem = wheel.dist_info.removesuffix(".dist-info")
    for path, entry in plan.entries.items():
        # A new version renames these two folders, which is no news for each file in them.
        follows_version = entry.origin.startswith(f"{old_stem}.") and path.startswith(
            (plan.dist_info, plan.data_folder)
        )
        if not entry.origin:
            changes.append(Change("added", path, entry.blob.size, entry.reason))
        elif entry.origin != path and not follows_version:
            reason = "; ".join(filter(None, (f"from {entry.origin}", entry.reason)))
            changes.append(Change("moved", path, entry.blob.size, reason))
        elif entry.reason:
            changes.append(Change("changed", path, entry.blob.size, entry.reason))
    kept = {entry.origin for entry in plan.entries.values()} | {f"{wheel.dist_info}/{UNLISTED[0]}"}
    gone = [path for path in wheel.members if path not in kept and path not in plan.entries]
    changes += [Change("removed", path, wheel.members[path].size, "") for path in gone]
    return tuple(sorted(changes, key=lambda change: (change.action, change.path)))
