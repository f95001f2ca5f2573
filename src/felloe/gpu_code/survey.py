"""Reading, once, everything about a wheel's GPU code that the choice of what to keep depends on."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

from felloe.binary import Elf, GpuFile, Pe
from felloe.binary.gpu import Container, DeviceCode, read_device_code, wrapped_offsets
from felloe.errors import FormatError
from felloe.gpu_code.rules import SlimRules
from felloe.wheel import Entry, Plan, Progress, working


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

    def is_unwrapped(self, container: Container) -> bool:
        """Tell whether a container lies in a host file that does not register it with the runtime."""
        return bool(container.section) and container.offset not in self.wrapped


Survey = Mapping[str, SurveyedFile]


def survey_gpu_code(
    plan: Plan,
    rules: SlimRules,
    *,
    known: Mapping[str, DeviceCode] | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Survey:
    """Return the files of `plan` that matter to slimming, by path.

    `known` gives the device code of files that the caller has read already.
    """
    binaries = {path: entry for path, entry in plan.entries.items() if entry.binary}
    total = sum(entry.blob.size for entry in binaries.values())
    with working("finding GPU code", total, jobs, progress) as workers:

        def survey_one(path: str) -> SurveyedFile | None:
            found = _survey_file(plan, path, rules, (known or {}).get(path))
            workers.advance(binaries[path].blob.size)
            return found

        largest_first = sorted(binaries, key=lambda path: -binaries[path].blob.size)
        surveyed = dict(zip(largest_first, workers.pool.map(survey_one, largest_first), strict=True))
    files = {}
    for path in plan.entries:
        found = surveyed[path] if path in surveyed else _survey_file(plan, path, rules, DeviceCode())
        if found:
            files[path] = found
    return files


def _survey_file(plan: Plan, path: str, rules: SlimRules, code: DeviceCode | None) -> SurveyedFile | None:
    entry = plan.entries[path]
    binary = entry.binary
    is_gpu_code = isinstance(binary, GpuFile) or (isinstance(binary, Elf) and binary.role == "gpu")
    is_host_file = binary is not None and not is_gpu_code
    wrapped: frozenset[int] = frozenset()
    if code is None:
        code = read_device_code(entry.blob.reader())
    named_targets = rules.named_targets(path)
    if is_host_file and named_targets and not _is_kernel_plugin(plan, path, code):
        named_targets = ()
    if not code and not named_targets:
        return None
    if is_host_file and code.containers:
        wrapped = _wrapped_offsets(entry)
    protection = _protection(plan, path, rules)
    return SurveyedFile(
        entry=entry, code=code, named_targets=named_targets, wrapped=wrapped, protection=protection
    )


def _is_kernel_plugin(plan: Plan, path: str, code: DeviceCode) -> bool:
    """Tell whether a library that is named after a GPU has kernels, and is only ever opened by name."""
    library = plan.host_binaries().get(path)
    if library is None or not code:
        return False
    names = {posixpath.basename(path), library.soname}
    return all(names.isdisjoint(other.needed) for other in plan.host_binaries().values())


def _wrapped_offsets(entry: Entry) -> frozenset[int]:
    try:
        return wrapped_offsets(entry.blob.reader())
    except FormatError:
        # Then no container counts as wrapped, and all are left alone.
        return frozenset()


def _protection(plan: Plan, path: str, rules: SlimRules) -> str:
    binary = plan.entries[path].binary
    soname = binary.soname if isinstance(binary, Elf) else ""
    profile = rules.forbids_changes(plan.name.project, [path, soname])
    if profile:
        return f"the licence of {profile.label} forbids changes"
    if isinstance(binary, Pe) and binary.signed:
        return "a change would break its signature"
    return ""
