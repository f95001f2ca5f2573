"""The survey of GPU code: what each file holds, read once for every check and edit that asks."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from felloe.binary import Elf, GpuFile, Pe
from felloe.binary.gpu import Container, DeviceCode, read_device_code, wrapped_offsets
from felloe.blob import Blob
from felloe.errors import FormatError
from felloe.globs import matches_any
from felloe.sdk import Profile, unhashed
from felloe.sdk.targets import GpuRules
from felloe.wheel import Entry, Plan, Progress, working
from felloe.wheel.checksums import checksum_files

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class SurveyedFile:
    """A file that holds GPU code, or that is named after a GPU."""

    entry: Entry
    code: DeviceCode
    # The targets in its path, if a profile describes it as kernel data.
    named_targets: tuple[str, ...] = ()
    # The offsets of the containers that have a wrapper.
    wrapped: frozenset[int] = frozenset()
    # Why it should not be changed, such as "the licence of CUDA forbids changes".
    protection: str = ""

    def targets(self, *, machine_code_only: bool = False) -> set[str]:
        """Return the targets that the file holds code for or is named after."""
        targets = set(self.named_targets)
        for image in self.code.images():
            if image.kind == "machine" or (image.target and not machine_code_only):
                targets.add(image.target)
        return targets

    def is_unwrapped(self, container: Container) -> bool:
        """Tell whether a container lies in a host file that does not register it with the runtime."""
        return bool(container.section) and container.offset not in self.wrapped


class GpuSurvey:
    """Finds the GPU code in the files of any number of plans, and searches no file twice.

    Searching a library means inflating all of it. So a command makes one survey, and gives it to each
    step that asks about GPU code.
    """

    def __init__(self, rules: GpuRules, *, jobs: int | None = None, progress: Progress | None = None) -> None:
        self.rules = rules
        self._jobs = jobs
        self._progress = progress
        self._code: dict[Blob, DeviceCode] = {}

    def code_of(self, entry: Entry) -> DeviceCode:
        """Return the GPU code of one file. What cannot be read is listed in the result."""
        if entry.blob not in self._code:
            self._code[entry.blob] = read_device_code(entry.blob.reader())
        return self._code[entry.blob]

    def code_of_each(self, entries: Sequence[Entry]) -> list[DeviceCode]:
        """Return the GPU code of each of `entries`, searching several at once."""
        unread = [entry for entry in entries if entry.blob not in self._code]
        if unread:
            self._in_parallel(unread, lambda index: self.code_of(unread[index]))
        return [self.code_of(entry) for entry in entries]

    def files(self, plan: Plan) -> dict[str, SurveyedFile]:
        """Return the files of `plan` that hold GPU code or kernel data, by path."""
        paths = [path for path, entry in plan.entries.items() if entry.binary]
        entries = [plan.entries[path] for path in paths]
        results = self._in_parallel(entries, lambda index: self.file(plan, paths[index]))
        binaries = dict(zip(paths, results, strict=True))

        files = {}
        for path, entry in plan.entries.items():
            file = binaries[path] if entry.binary else self.file(plan, path)
            # A library with no kernels is not GPU code, whatever it is called.
            if file is not None and (file.code or not _is_host_file(entry)):
                files[path] = file
        return files

    def file(self, plan: Plan, path: str) -> SurveyedFile | None:
        """Describe one file of `plan`. Return None if it has no GPU code and is not named after a GPU."""
        entry = plan.entries[path]
        code = self.code_of(entry) if entry.binary else DeviceCode()
        _, named = self.rules.of_kernel_data(path)
        if named and _is_host_file(entry) and not _is_only_opened_by_name(plan, path):
            named = []
        if not code and not named:
            return None

        wrapped: frozenset[int] = frozenset()
        if code.containers and _is_host_file(entry):
            wrapped = _wrapped_offsets(entry)
        return SurveyedFile(
            entry=entry,
            code=code,
            named_targets=tuple(map(str, named)),
            wrapped=wrapped,
            protection=protection_of(plan, path, self.rules.profiles),
        )

    def _in_parallel(self, entries: Sequence[Entry], search: Callable[[int], T]) -> list[T]:
        """Call `search` with the index of each entry, the largest first, and return the results in order."""
        sizes = [entry.blob.size for entry in entries]
        largest_first = sorted(range(len(entries)), key=lambda index: -sizes[index])
        with working("finding GPU code", sum(sizes), self._jobs, self._progress) as workers:

            def search_one(index: int) -> T:
                result = search(index)
                workers.advance(sizes[index])
                return result

            results = dict(zip(largest_first, workers.pool.map(search_one, largest_first), strict=True))
        return [results[index] for index in range(len(entries))]


def _is_host_file(entry: Entry) -> bool:
    binary = entry.binary
    if binary is None or isinstance(binary, GpuFile):
        return False
    return not (isinstance(binary, Elf) and binary.role == "gpu")


def _is_only_opened_by_name(plan: Plan, path: str) -> bool:
    """Tell whether `path` is a library that no other links to, so that the rest load without it."""
    library = plan.host_binaries().get(path)
    if library is None:
        return False
    names = {posixpath.basename(path), library.soname}
    return all(names.isdisjoint(other.needed) for other in plan.host_binaries().values())


def _wrapped_offsets(entry: Entry) -> frozenset[int]:
    try:
        return wrapped_offsets(entry.blob.reader())
    except FormatError:
        # Then no container counts as wrapped, and all are left alone.
        return frozenset()


def protection_of(plan: Plan, path: str, profiles: Sequence[Profile]) -> str:
    """Return why a file should not be changed, or an empty string if it may be."""
    binary = plan.entries[path].binary
    names = [unhashed(path)]
    if isinstance(binary, Elf) and binary.soname:
        names.append(unhashed(binary.soname))
    for profile in profiles:
        if _licence_forbids_changes(profile, plan.name.project, names):
            return f"the licence of {profile.label} forbids changes"
    if isinstance(binary, Pe) and binary.signed:
        return "a change would break its signature"
    if checksum_files(plan, [path]):
        return "it checks itself against a file beside it"
    return ""


def _licence_forbids_changes(profile: Profile, project: str, names: Sequence[str]) -> bool:
    if not profile.gpu.license_forbids_changes or _any_matches(names, profile.gpu.changeable):
        return False
    libraries: list[str] = []
    for layout in (profile.linux, profile.windows):
        libraries += [*layout.libraries, *layout.add_ons]
    return matches_any(project, profile.packages) or _any_matches(names, libraries)


def _any_matches(names: Sequence[str], globs: Sequence[str]) -> bool:
    return any(matches_any(name, globs, ignore_case=True) for name in names)
