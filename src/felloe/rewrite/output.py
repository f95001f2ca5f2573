"""The last step of every command that writes a wheel: writing it, and listing what changed."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

from felloe.atomic import Guard, copy_permissions, is_same_file
from felloe.blob import FileBlob
from felloe.errors import DefectError, FormatError, SettingsError
from felloe.findings import Finding, in_order
from felloe.rewrite.intake import report_stale_record
from felloe.rewrite.options import WriteOptions
from felloe.settings import IgnoreList
from felloe.verify import check_archive
from felloe.wheel import Plan, Progress, Wheel, WheelName
from felloe.wheel.write import guards_for, write_wheel


@dataclass(frozen=True, slots=True)
class Change:
    """One file that was added, changed, moved or removed, and why."""

    action: Literal["added", "changed", "moved", "removed"]
    path: str
    size: int
    reason: str
    # For a file that was copied in: its path on this machine, and the package that it belongs to.
    source: str = ""
    package: str = ""


def list_changes(wheel: Wheel, plan: Plan) -> tuple[Change, ...]:
    """Return the changes from `wheel` to `plan`, by action and path."""
    changes = []
    old_stem = wheel.dist_info.removesuffix(".dist-info")
    versioned_folders = (plan.dist_info, plan.data_folder)
    for path, entry in plan.entries.items():
        # A new version renames these two folders, which is no news for each file in them.
        follows_version = entry.origin.startswith(f"{old_stem}.") and path.startswith(versioned_folders)
        if entry.is_new:
            changes.append(
                Change("added", path, entry.blob.size, entry.reason, entry.copied_from, entry.package)
            )
        elif entry.origin != path and not follows_version:
            reason = "; ".join(filter(None, (f"from {entry.origin}", entry.reason)))
            changes.append(Change("moved", path, entry.blob.size, reason))
        elif entry.reason:
            changes.append(Change("changed", path, entry.blob.size, entry.reason))
    kept = {entry.origin for entry in plan.entries.values()} | {f"{wheel.dist_info}/RECORD"}
    for path, member in wheel.members.items():
        if path not in kept and path not in plan.entries:
            changes.append(Change("removed", path, member.size, ""))
    return tuple(sorted(changes, key=lambda change: (change.action, change.path)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """A wheel that was written, and how it differs from its source."""

    source: Path
    path: Path
    # Of the new wheel; None after a dry run.
    size: int | None
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    # What no file could show, each as a clause that follows "felloe assumed that".
    assumptions: tuple[str, ...] = ()
    # What `bundle` checked: `files`, or a `run` too. It is empty for the other commands.
    checked: Literal["", "files", "run"] = ""
    # After a run, the further flags with which `bundle` writes the same wheel without one.
    flags: tuple[str, ...] = ()


def write_result(
    wheel: Wheel,
    plan: Plan,
    options: WriteOptions,
    progress: Progress | None,
    *,
    in_place: bool = False,
    other_inputs: Iterable[Path] = (),
) -> Result:
    """Write `plan` where the options say, or in the place of `wheel`, which it was made from."""
    path = wheel.path.with_name(str(plan.name)) if in_place else destination(plan, options)
    is_input = is_same_file(path, wheel.path)
    is_renamed_in_place = in_place and not is_input
    guard = guards_for({path: plan}, inputs=[wheel.path, *other_inputs])[path]
    # A link to the input under the new name is not the input's place.
    if in_place and (path == wheel.path or not path.is_symlink()):
        guard = Guard(is_own=lambda _: True, hint="remove it, or use -w")

    stale_record = cache(partial(report_stale_record, wheel))

    def before_rename(file: BinaryIO) -> None:
        # It reads the input, which is about to close.
        stale_record()
        check_size(plan, file.tell(), options)
        if is_renamed_in_place:
            _check_replaces_nothing(wheel, file, path)
            copy_permissions(wheel.path, file)
        # Windows cannot replace a file that is open.
        wheel.close()

    if is_input and not in_place and not stale_record() and _is_unchanged(wheel, plan):
        check_size(plan, wheel.archive.size, options)
    elif options.dry_run:
        guard.check(path)
    else:
        write_wheel(
            plan,
            path,
            level=options.zip_compression_level,
            jobs=options.jobs,
            progress=progress,
            durable=in_place,
            before_rename=before_rename,
            guard=guard,
        )
        if is_renamed_in_place:
            wheel.path.unlink(missing_ok=True)
    return Result(
        source=wheel.path,
        path=path,
        size=None if options.dry_run else path.stat().st_size,
        # Listed last: the SBOM's size depends on hashes that writing gives for nothing.
        changes=list_changes(wheel, plan),
        findings=in_order(IgnoreList(options.ignore).keep(plan.with_findings(stale_record()).findings)),
    )


def check_size(plan: Plan, size: int, options: WriteOptions) -> None:
    """Raise DefectError if a wheel of `size` bytes is over `--max-size`."""
    budget = options.size_budget()
    if budget is None or size <= budget:
        return
    largest = sorted(plan.entries.items(), key=lambda pair: -pair[1].blob.size)[:5]
    listed = "".join(f"\n  {entry.blob.size:>13,}  {name}" for name, entry in largest)
    raise DefectError(
        f"{plan.name} takes {size:,} bytes, over --max-size {budget:,}; the largest files:{listed}",
        "leave something out with --exclude, --gpu or --provided-by, or raise the budget",
    )


def _check_replaces_nothing(wheel: Wheel, file: BinaryIO, path: Path) -> None:
    """Refuse to replace somebody's only copy. An equal file is what an interrupted run leaves."""
    if not path.exists():
        return
    file.seek(0)
    if hashlib.file_digest(cast(Any, file), "sha256").digest() != FileBlob(path).sha256():
        raise SettingsError(f"{wheel.path.name} would replace another wheel, {path}", "remove one of the two")


def _is_unchanged(wheel: Wheel, plan: Plan) -> bool:
    return not (list_changes(wheel, plan) or any(check_archive(wheel)))


def destination(plan: Plan, options: WriteOptions) -> Path:
    """Return the path that `-w` or `--output-path` gives the wheel."""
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


@contextmanager
def editing_in_place(path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold a lock on the file at `path`, waiting for any other run that is replacing it."""
    file = _locked(path)
    try:
        yield
    finally:
        if file:
            file.close()


def _locked(path: str | os.PathLike[str]) -> BinaryIO | None:
    # There a file that another run has open cannot be replaced, so one of the two fails.
    if sys.platform == "win32":
        return None
    import fcntl

    while True:
        try:
            file = open(path, "rb")  # noqa: SIM115
        except OSError:
            # Opening the wheel reports it.
            return None
        # Some network file systems have no locks.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        # The run that held the lock has put another file under the name.
        with suppress(OSError):
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return file
        file.close()
