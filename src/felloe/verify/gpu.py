"""Whether a set of wheels holds code and kernel data for the GPUs that it must serve."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from felloe.binary import HostBinary
from felloe.binary.gpu import DeviceCode, GpuImage, PackReference, read_container, read_device_code
from felloe.blob import Blob
from felloe.errors import FormatError
from felloe.findings import Finding, Place, Severity, codes
from felloe.platforms import Site
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.wheel import Entry, Plan, working
from felloe.wheel.gpu_record import GPU_RECORD, read_gpu_record

_LARGEST_EMPTY_CUBIN = 4096
_FIRST_CONTAINERS = 64

Known = Mapping[Blob, DeviceCode]


@dataclass(slots=True)
class _Holder:
    """A library, or a folder of kernel files, which must cover each GPU by itself."""

    project: str
    targets: set[GpuTarget] = field(default_factory=set)
    # Why `targets` may not be all.
    doubt: str = ""
    # The glob of the kernel packs that it looks for, if the set has only other libraries' packs there.
    absent_packs: str = ""


def read_all_device_code(entries: Sequence[Entry], jobs: int | None = None) -> list[DeviceCode]:
    """Return the GPU code of each binary, searching several at once."""
    with working("searching", 0, jobs, None) as workers:
        order = sorted(range(len(entries)), key=lambda index: -entries[index].blob.size)
        found = workers.pool.map(lambda index: read_device_code(entries[index].blob.reader()), order)
        by_index = dict(zip(order, found, strict=True))
    return [by_index[index] for index in range(len(entries))]


def check_gpu_coverage(
    plans: Sequence[Plan],
    rules: GpuRules,
    gpus: Sequence[GpuTarget],
    *,
    jobs: int | None = None,
    known: Known | None = None,
) -> Iterator[Finding]:
    """Report the libraries and kernel folders of `plans` that have nothing for one of `gpus`.

    `known` gives the device code of every binary, if the caller has read that already.
    """
    return check_site_coverage(Site(plans), rules, gpus, jobs=jobs, known=known)


def check_site_coverage(
    site: Site,
    rules: GpuRules,
    gpus: Sequence[GpuTarget],
    *,
    jobs: int | None = None,
    known: Known | None = None,
) -> Iterator[Finding]:
    """Like `check_gpu_coverage`, for a site's wheels. Its providers may hold their kernel packs."""
    holders = _Survey(site, rules, gpus, jobs, known).holders
    for gpu in gpus:
        slimmed = {}
        for plan in site.wheels:
            finding = _check_record(site, plan, rules, gpu)
            if finding:
                slimmed[plan.name.project] = finding
        yield from slimmed.values()
        vendor = rules.vendor(gpu)
        relevant = {
            label: holder
            for label, holder in holders.items()
            if holder.doubt
            or holder.absent_packs
            or any(rules.vendor(each) is vendor for each in holder.targets)
        }
        # Code for another vendor is a fault only where there is none for this one.
        for label, holder in (relevant or holders).items():
            if holder.project not in slimmed and not any(rules.runs_on(code, gpu) for code in holder.targets):
                yield _not_covered(label, holder, gpu)
        if not holders:
            yield _no_device_code(gpu, has_context=bool(site.providers))


def _check_record(site: Site, plan: Plan, rules: GpuRules, gpu: GpuTarget) -> Finding | None:
    """Return a finding if the wheel was slimmed for other GPUs, whatever code is left in it."""
    label = site.place(plan, f"{plan.dist_info}/{GPU_RECORD}")
    try:
        record = read_gpu_record(plan)
    except FormatError as error:
        return codes.GPU_UNKNOWN.at(label, error.message, error.hint or "")

    def could_use(code: str, chip: str) -> bool:
        return rules.may_run_on(GpuTarget.parse(code), GpuTarget.parse(chip))

    lost = record.lost_for(str(gpu), could_use) if record else []
    if record is None or not lost:
        return None
    served, dropped = ", ".join(record.targets), ", ".join(lost)
    message = f"the wheel was slimmed for {served}, and has lost the {dropped} code that {gpu} could use"
    return codes.GPU_NOT_COVERED.at(label, message, f"take the wheel of {plan.name.project} for {gpu}")


def _not_covered(label: Place, holder: _Holder, gpu: GpuTarget) -> Finding:
    if holder.doubt:
        hint = "give the wheel that holds the device code with --with"
        return codes.GPU_UNKNOWN.at(label, f"whether it supports {gpu} is unknown: {holder.doubt}", hint)
    if holder.absent_packs:
        message = f"it has nothing for {gpu}: none of its kernel packs, {holder.absent_packs}, is there"
        return codes.GPU_NOT_COVERED.at(label, message, f"install or bundle its pack for {gpu}")
    message = f"it has nothing for {gpu}, only for {', '.join(sorted(map(str, holder.targets)))}"
    hint = f"build {holder.project} for {gpu}, or take a release of it or its SDK that supports that GPU"
    return codes.GPU_NOT_COVERED.at(label, message, hint)


def _no_device_code(gpu: GpuTarget, *, has_context: bool) -> Finding:
    # With context, the user has said where the kernels are, and that those wheels are not to be judged.
    severity: Severity = "note" if has_context else "warning"
    message = f"whether the wheel supports {gpu} is unknown: it holds no device code"
    hint = "kernels may be compiled at run time, or lie in another wheel; verify that one with this one"
    return codes.GPU_UNKNOWN.at("", message, hint, severity=severity)


class _Survey:
    """Finds the holders of GPU code in a site's wheels, by label."""

    def __init__(
        self, site: Site, rules: GpuRules, gpus: Sequence[GpuTarget], jobs: int | None, known: Known | None
    ) -> None:
        self._site = site
        self.holders: dict[Place, _Holder] = {}
        self._packs: dict[str, DeviceCode] = {}
        binaries: list[tuple[Plan, str]] = []
        for plan in site.wheels:
            for path, entry in plan.entries.items():
                is_pack = path.endswith(".kpack") and entry.binary is not None
                folder, named = ("", []) if is_pack else rules.of_kernel_data(path)
                if named and rules.is_tuning_data(path):
                    continue
                shown = set() if named else _targets_if_all_covered(entry, rules, gpus)
                if named:
                    self._holder(plan, f"{folder}/").targets.update(named, _targets_in_fatbin(path, entry))
                elif shown:
                    self._holder(plan, path).targets.update(shown)
                elif entry.binary is not None:
                    binaries.append((plan, path))
        entries = [plan.entries[path] for plan, path in binaries]
        if known is None:
            codes = read_all_device_code(entries, jobs)
        else:
            codes = [known[entry.blob] for entry in entries]
        claimed = {code.pack_reference.kernel_name for code in codes if code.pack_reference}
        for (plan, path), code in zip(binaries, codes, strict=True):
            if code and not _is_library(plan.entries[path]):
                self._packs[site.locate(plan, path)] = code
                self._add_loose_file(plan, path, code, claimed)
        for (plan, path), code in zip(binaries, codes, strict=True):
            if code and _is_library(plan.entries[path]):
                self._add_library(plan, path, code)

    def _holder(self, plan: Plan, path: str) -> _Holder:
        return self.holders.setdefault(self._site.place(plan, path), _Holder(plan.name.project))

    def _add_loose_file(self, plan: Plan, path: str, code: DeviceCode, claimed: set[str]) -> None:
        folder = f"{posixpath.dirname(path)}/"
        for container in code.containers:
            for image in container.images:
                # A folder's packs belong to several libraries, and one's cannot stand in for another's.
                library = image.name.partition("#")[0] if container.format == "kernel-pack" else ""
                if image.target and library not in claimed:
                    place = f"{folder} ({library})" if library else folder
                    self._holder(plan, place).targets.add(GpuTarget.parse(image.target))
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
                images = [image for each in self._pack(location).containers for image in each.images]
                holder.targets.update(
                    GpuTarget.parse(image.target) for image in images if reference.owns(image)
                )
        if holder.targets:
            return
        neighbours = (posixpath.join(posixpath.dirname(pattern), "*.kpack") for pattern in patterns)
        if any(self._site.files_matching(folder, pattern) for pattern in neighbours):
            holder.absent_packs = ", ".join(patterns)
        else:
            holder.doubt = f"its device code was moved to {', '.join(patterns)}, and the set has no such file"

    def _pack(self, location: str) -> DeviceCode:
        if location not in self._packs:
            self._packs[location] = read_device_code(self._site.files[location].entry.blob.reader())
        return self._packs[location]


def _targets_in_fatbin(path: str, entry: Entry) -> set[GpuTarget]:
    """Return the targets in a fat binary, which may hold PTX and more machine code than its name says."""
    if not path.endswith(".fatbin"):
        return set()
    containers = read_device_code(entry.blob.reader()).containers
    return {GpuTarget.parse(image.target) for each in containers for image in each.images if image.target}


def _targets_if_all_covered(entry: Entry, rules: GpuRules, gpus: Sequence[GpuTarget]) -> set[GpuTarget]:
    """Return the targets of a library's first containers if they cover every GPU, to save a search."""
    binary = entry.binary
    if not isinstance(binary, HostBinary) or not binary.is_dynamic or not binary.device_sections:
        return set()
    reader, targets = entry.blob.reader(), set[GpuTarget]()
    offset, size = max(binary.device_sections, key=lambda section: section[1])
    end = offset + size
    for _ in range(_FIRST_CONTAINERS):
        try:
            container = read_container(reader, offset, end)
        except FormatError:
            break
        # A bundle may be a scrap that was left when the kernels were moved to packs.
        if container.format != "fatbin":
            break
        large = (image for image in container.images if image.target and image.size > _LARGEST_EMPTY_CUBIN)
        targets.update(GpuTarget.parse(image.target) for image in large)
        if all(any(rules.runs_on(code, gpu) for code in targets) for gpu in gpus):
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
            if (
                container.format == "fatbin"
                and image.kind == "machine"
                and image.size <= _LARGEST_EMPTY_CUBIN
            ):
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
