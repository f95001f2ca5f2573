"""Whether a set of wheels holds code and kernel data for the GPUs that it must serve."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from felloe.binary import HostBinary
from felloe.binary.gpu import DeviceCode, GpuImage, PackReference, read_container
from felloe.errors import FormatError
from felloe.findings import Finding, Place, codes
from felloe.gpu_code.survey import GpuSurvey
from felloe.platforms import Site
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.wheel import Entry, Plan
from felloe.wheel.gpu_record import GPU_RECORD, read_gpu_record

_LARGEST_EMPTY_CUBIN = 4096
_FIRST_CONTAINERS = 64


@dataclass(slots=True)
class _Holder:
    """A library, or a folder of kernel files, which must cover each GPU by itself."""

    project: str
    place: Place
    targets: set[GpuTarget] = field(default_factory=set)
    # Why `targets` may not be all.
    doubt: str = ""
    # The glob of the kernel packs that it looks for, if the set has only other libraries' packs there.
    absent_packs: str = ""
    # The one feature that it serves. Empty if it holds main kernels.
    feature: str = ""
    # It makes other code faster, and is no code itself.
    is_tuning: bool = False

    def concerns(self, gpu: GpuTarget, rules: GpuRules) -> bool:
        """Tell whether it holds, or may hold, code for the vendor of `gpu`."""
        if self.doubt or self.absent_packs:
            return True
        return any(rules.is_same_vendor(code, gpu) for code in self.targets)


def check_gpu_coverage(site: Site, survey: GpuSurvey, gpus: Sequence[GpuTarget]) -> Iterator[Finding]:
    """Report the libraries and kernel folders of a site's wheels that have nothing for one of `gpus`.

    A gap in the main kernels is an error. One in what serves a single feature is a warning.
    The site's providers are not judged, but they may hold the wheels' kernel packs.
    """
    rules = survey.rules
    found = _HolderSearch(site, survey).find(gpus)
    holders = [holder for holder in found if not holder.is_tuning]
    databases = [holder for holder in found if holder.is_tuning]
    for gpu in gpus:
        slimmed = {}
        for plan in site.wheels:
            finding = _check_record(site, plan, rules, gpu)
            if finding:
                slimmed[plan.name.project] = finding
        yield from slimmed.values()

        # Code for another vendor is a fault only where there is none for this one.
        relevant = [holder for holder in holders if holder.concerns(gpu, rules)]
        # With no other kernels beside them, a feature's are the main ones.
        has_main_kernels = any(not holder.feature for holder in relevant)
        tuning = [holder for holder in databases if holder.concerns(gpu, rules)]
        for holder in (*(relevant or holders), *tuning):
            is_covered = any(rules.runs_on(code, gpu) for code in holder.targets)
            if not is_covered and holder.project not in slimmed:
                is_optional = bool(holder.feature) and (has_main_kernels or holder.is_tuning)
                yield _not_covered(holder, gpu, is_optional=is_optional)
        if not holders:
            yield _no_device_code(gpu, has_context=bool(site.providers))


def _check_record(site: Site, plan: Plan, rules: GpuRules, gpu: GpuTarget) -> Finding | None:
    """Return a finding if the wheel was slimmed for other GPUs, whatever code is left in it."""
    place = site.place(plan, f"{plan.dist_info}/{GPU_RECORD}")
    try:
        record = read_gpu_record(plan)
    except FormatError as error:
        return codes.GPU_UNKNOWN.at(place, error.message, error.hint or "")
    if record is None:
        return None
    lost = ", ".join(record.lost_for(str(gpu), rules.could_use))
    if not lost:
        return None
    served = ", ".join(record.targets)
    message = f"the wheel was slimmed for {served}, and has lost the {lost} code that {gpu} could use"
    return codes.GPU_NOT_COVERED.at(place, message, f"take the wheel of {plan.name.project} for {gpu}")


def _not_covered(holder: _Holder, gpu: GpuTarget, *, is_optional: bool) -> Finding:
    if holder.doubt:
        message = f"whether it supports {gpu} is unknown: {holder.doubt}"
        hint = "give the wheel that holds the device code with --with"
        return codes.GPU_UNKNOWN.at(holder.place, message, hint)
    if holder.absent_packs:
        message = f"it has nothing for {gpu}: none of its kernel packs, {holder.absent_packs}, is there"
        hint = f"install or bundle its pack for {gpu}"
    else:
        message = f"it has nothing for {gpu}, only for {', '.join(sorted(map(str, holder.targets)))}"
        hint = f"build {holder.project} for {gpu}, or take a release of it or its SDK that supports that GPU"
    if is_optional:
        message += f", so {gpu} goes without {holder.feature}"
        hint = f"nothing else is affected; if you need that, {hint}"
        return codes.GPU_NOT_COVERED.at(holder.place, message, hint, severity="warning")
    return codes.GPU_NOT_COVERED.at(holder.place, message, hint)


def _no_device_code(gpu: GpuTarget, *, has_context: bool) -> Finding:
    message = f"whether the wheel supports {gpu} is unknown: it holds no device code"
    hint = "kernels may be compiled at run time, or lie in another wheel; verify that one with this one"
    # With context, the user has said where the kernels are, and that those wheels are not to be judged.
    if has_context:
        return codes.GPU_UNKNOWN.at("", message, hint, severity="note")
    return codes.GPU_UNKNOWN.at("", message, hint, severity="warning")


class _HolderSearch:
    """Groups the GPU code of a site's wheels into holders."""

    def __init__(self, site: Site, survey: GpuSurvey) -> None:
        self._site = site
        self._survey = survey
        self._holders: dict[tuple[Place, str, bool], _Holder] = {}

    def find(self, gpus: Sequence[GpuTarget]) -> list[_Holder]:
        """Return the holders. One that covers all of `gpus` may not list its other targets."""
        binaries = []
        for plan in self._site.wheels:
            for path, entry in plan.entries.items():
                if not self._add_without_searching(plan, path, gpus) and entry.binary is not None:
                    binaries.append((plan, path))
        device_code = self._survey.code_of_each([plan.entries[path] for plan, path in binaries])

        claimed = {code.pack_reference.kernel_name for code in device_code if code.pack_reference}
        for (plan, path), code in zip(binaries, device_code, strict=True):
            if code and not _is_library(plan.entries[path]):
                self._add_loose_file(plan, path, code, claimed)
        for (plan, path), code in zip(binaries, device_code, strict=True):
            if code and _is_library(plan.entries[path]):
                self._add_library(plan, path, code)
        return list(self._holders.values())

    def _holder(self, plan: Plan, label: str, file: str = "") -> _Holder:
        """Return the holder at `label`, which is a file or else the folder that holds `file`."""
        rules, place = self._survey.rules, self._site.place(plan, label)
        is_tuning = bool(file) and rules.is_tuning_data(file)
        feature = rules.feature_of(file or label)
        # A folder's files for one feature cannot stand in for its others.
        key = place, feature, is_tuning
        if key not in self._holders:
            self._holders[key] = _Holder(plan.name.project, place, feature=feature, is_tuning=is_tuning)
        return self._holders[key]

    def _add_without_searching(self, plan: Plan, path: str, gpus: Sequence[GpuTarget]) -> bool:
        """Add a file if its name or its first containers say enough, and tell whether they did."""
        rules, entry = self._survey.rules, plan.entries[path]
        if path.endswith(".kpack") and entry.binary is not None:
            return False
        folder, named = rules.of_kernel_data(path)
        if not named:
            targets = _targets_if_all_covered(entry, rules, gpus)
            if targets:
                self._holder(plan, path).targets.update(targets)
            return bool(targets)

        holder = self._holder(plan, f"{folder}/", path)
        holder.targets.update(named)
        # A fat binary may hold PTX, and more machine code than its name says.
        if path.endswith(".fatbin"):
            for image in self._survey.code_of(entry).images():
                if image.target:
                    holder.targets.add(GpuTarget.parse(image.target))
        return True

    def _add_loose_file(self, plan: Plan, path: str, code: DeviceCode, claimed: set[str]) -> None:
        folder = f"{posixpath.dirname(path)}/"
        targets: dict[str, set[str]] = {}
        for container in code.containers:
            for image in container.images:
                # A folder's packs belong to several libraries, and one's cannot stand in for another's.
                library = image.name.partition("#")[0] if container.format == "kernel-pack" else ""
                if image.target and library not in claimed:
                    targets.setdefault(library, set()).add(image.target)
        for library, names in targets.items():
            label = f"{folder} ({library})" if library else folder
            self._holder(plan, label, library or path).targets.update(map(GpuTarget.parse, names))
        if code.unreadable:
            self._holder(plan, path).doubt = code.unreadable[0].reason

    def _add_library(self, plan: Plan, path: str, code: DeviceCode) -> None:
        targets = set(map(GpuTarget.parse, _targets_with_code(plan.entries[path], code)))
        if not (targets or code.unreadable or code.pack_reference or code.was_moved_out):
            return
        holder = self._holder(plan, path)
        holder.targets |= targets
        if code.unreadable:
            holder.doubt = code.unreadable[0].reason
        elif code.pack_reference:
            self._add_packs(holder, posixpath.dirname(self._site.locate(plan, path)), code.pack_reference)
        elif not targets:
            holder.doubt = "its device code was moved to other files"

    def _add_packs(self, holder: _Holder, folder: str, reference: PackReference) -> None:
        patterns = reference.paths_for("*")
        for pattern in patterns:
            for location in self._site.files_matching(folder, pattern):
                pack = self._survey.code_of(self._site.files[location].entry)
                for image in filter(reference.owns, pack.images()):
                    holder.targets.add(GpuTarget.parse(image.target))
        if holder.targets:
            return
        neighbours = [posixpath.join(posixpath.dirname(pattern), "*.kpack") for pattern in patterns]
        if any(self._site.files_matching(folder, pattern) for pattern in neighbours):
            holder.absent_packs = ", ".join(patterns)
        else:
            holder.doubt = f"its device code was moved to {', '.join(patterns)}, and the set has no such file"


def _targets_if_all_covered(entry: Entry, rules: GpuRules, gpus: Sequence[GpuTarget]) -> set[GpuTarget]:
    """Return the targets of a library's first containers if they cover every GPU, to save a search."""
    binary = entry.binary
    if not isinstance(binary, HostBinary) or not binary.is_dynamic or not binary.device_sections:
        return set()
    reader = entry.blob.reader()
    offset, size = max(binary.device_sections, key=lambda section: section[1])
    end = offset + size
    targets: set[GpuTarget] = set()
    uncovered = list(gpus)
    for _ in range(_FIRST_CONTAINERS):
        try:
            container = read_container(reader, offset, end)
        except FormatError:
            break
        # A bundle may be a scrap that was left when the kernels were moved to packs.
        if container.format != "fatbin":
            break
        for image in container.images:
            if image.target and image.size > _LARGEST_EMPTY_CUBIN:
                code = GpuTarget.parse(image.target)
                targets.add(code)
                uncovered = [gpu for gpu in uncovered if not rules.runs_on(code, gpu)]
        if not uncovered:
            return targets
        offset += container.size + -container.size % 8
    return set()


def _targets_with_code(entry: Entry, code: DeviceCode) -> set[str]:
    """Return a library's targets, without those that only nvcc's empty cubins have.

    nvcc puts one in all that it links, for its default GPU, whether or not there is a kernel.
    """
    targets = set()
    small: list[tuple[int, GpuImage]] = []
    for container in code.containers:
        for image in container.images:
            is_cubin = container.format == "fatbin" and image.kind == "machine"
            if is_cubin and image.size <= _LARGEST_EMPTY_CUBIN:
                small.append((container.offset + image.offset, image))
            elif image.target:
                targets.add(image.target)
    reader = entry.blob.reader()
    for offset, image in small:
        if image.target not in targets:
            data = reader.read(offset, image.size)
            if b".shstrtab\0.strtab\0.symtab\0" not in data or b"\0.text." in data:
                targets.add(image.target)
    return targets


def _is_library(entry: Entry) -> bool:
    return isinstance(entry.binary, HostBinary) and entry.binary.is_dynamic
