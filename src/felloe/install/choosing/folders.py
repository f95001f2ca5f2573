"""Choosing among the folders of a site that has an index for each GPU or family."""

from collections.abc import Sequence

from felloe.install.choosing.indexes import IndexCandidate, family_names
from felloe.install.target import ALL_GPUS, InstallTarget
from felloe.repository import RemoteIndex, join_url, read_split_folders
from felloe.resolve import slimmed_conflict
from felloe.sdk.targets import GpuTarget


def family_folders(target: InstallTarget, address: str) -> list[IndexCandidate]:
    """Return the folders that the family may have below `address`, the likeliest first."""
    names = family_names(target, target.profile)
    return [IndexCandidate(join_url(address, name), is_family=True) for name in names]


def split_folders(target: InstallTarget, index: RemoteIndex) -> tuple[list[IndexCandidate], list[str]]:
    """Return the folders of `felloe split` that serve every GPU, smallest first, and then `all`.

    Also returns why the others were passed over. Both lists are empty for any other kind of site.
    """
    root = index.root
    if root is None:
        return [], []
    gpus = _gpus_in_sight(target)
    folders = read_split_folders(root)
    names, reasons = [], []
    for folder in sorted(folders, key=lambda folder: (folder.size, folder.name)):
        conflicts = [slimmed_conflict(target.rules, "it", record, gpus) for record in folder.records]
        conflict = next(filter(None, conflicts), None)
        if not gpus:
            reasons = ["no GPU is known, so the whole wheels are taken"]
        elif conflict:
            reasons.append(f"the folder {folder.name} is passed over: {conflict.reason}")
        else:
            names.append(folder.name)
    if not folders and len(gpus) == 1:
        # With no record of what was kept, only a folder of the GPU's very name can be trusted.
        names = [name for name in root.folders if GpuTarget.parse(name).name == gpus[0]]
    if ALL_GPUS in root.folders:
        names.append(ALL_GPUS)
    has_records = bool(folders)
    candidates = [
        IndexCandidate(join_url(index.address, name), is_family=not has_records, is_split=has_records)
        for name in dict.fromkeys(names)
    ]
    return candidates, reasons


def _gpus_in_sight(target: InstallTarget) -> Sequence[str]:
    """Return every GPU that the wheels may meet, or none if any of them is not known."""
    if target.given_gpus:
        return [] if ALL_GPUS in target.given_gpus else target.given_gpus
    chosen = target.detected_for(target.profile)
    if not chosen:
        return []
    # An integrated GPU does not decide the build, but a program may still be sent to it.
    visible = [
        gpu for gpu in target.machine.gpus if gpu.vendor == chosen[0].vendor and gpu.visible and gpu.ready
    ]
    targets = [name for gpu in (*chosen, *visible) for name in (gpu.target, gpu.runs_as or gpu.target)]
    if None in targets:
        return []
    return list(dict.fromkeys(filter(None, targets)))
