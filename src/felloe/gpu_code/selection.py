"""Choosing what to keep for some GPUs: all that they could use, and all that is not safe to drop."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from felloe.binary.gpu import Container, Image
from felloe.gpu_code.rules import SlimRules
from felloe.gpu_code.survey import Survey, SurveyedFile
from felloe.sdk.targets import GpuTarget

# Why code that the GPUs cannot use stays, unless the user says otherwise.
Caution = Literal["protected", "unwrapped", "orphan"]


class Trim(NamedTuple):
    """A container, and the images that stay in it."""

    container: Container
    kept: tuple[Image, ...]
    dropped: tuple[Image, ...]


@dataclass(slots=True)
class FileSelection:
    """What happens to one file."""

    is_removed: bool = False
    trims: list[Trim] = field(default_factory=list)
    # Bytes that stay although the GPUs cannot use them, by the cautions that keep them.
    left_alone: Counter[tuple[Caution, ...]] = field(default_factory=Counter)


def select(
    file: SurveyedFile, gpus: Sequence[str], rules: SlimRules, waived: frozenset[Caution] = frozenset()
) -> FileSelection:
    """Decide what to drop from `file`. Code under a caution stays, unless that caution is `waived`."""
    selection = FileSelection()
    of_file: list[Caution] = ["protected"] if file.protection else []

    def may_drop(size: int, cautions: list[Caution]) -> bool:
        standing = tuple(caution for caution in cautions if caution not in waived)
        if standing:
            selection.left_alone[standing] += size
        return not standing

    if _is_for_other_gpus(file, gpus, rules):
        # A runtime opens such a file by its GPU's name. Nothing says when any other is opened.
        is_chosen_by_name = any(
            rules.is_same_vendor(code, gpu) for code in file.named_targets for gpu in gpus
        )
        cautions = of_file if is_chosen_by_name else [*of_file, "orphan"]
        selection.is_removed = may_drop(file.entry.blob.size, cautions)
        return selection

    for container in file.code.containers:
        kept, dropped = [], []
        for image in container.images:
            if _is_useless(image.target, gpus, rules):
                dropped.append(image)
            else:
                kept.append(image)
        if not dropped:
            continue
        cautions = list(of_file)
        if file.is_unwrapped(container):
            cautions.append("unwrapped")
        if not any(image.target for image in kept):
            cautions.append("orphan")
        if may_drop(sum(map(container.stored_size, dropped)), cautions):
            selection.trims.append(Trim(container, tuple(kept), tuple(dropped)))
    return selection


def targets_of(file: SurveyedFile, *, machine_code_only: bool = False) -> set[str]:
    """Return the targets that a file holds code for or is named after."""
    targets = set(file.named_targets)
    for image in _images(file):
        if image.kind == "machine" or (image.target and not machine_code_only):
            targets.add(image.target)
    return targets


def gpus_in(survey: Survey, rules: SlimRules) -> list[str]:
    """Return the GPUs that a wheel holds machine code for, in order."""
    gpus = set()
    for file in survey.values():
        gpus |= {rules.gpu_of(code) for code in targets_of(file, machine_code_only=True)}
    return sorted(filter(None, gpus), key=target_order)


def target_order(target: str) -> tuple[str, int, str]:
    """Return a sort key that puts sm_90a before sm_100, and gfx90a before gfx1030."""
    parsed = GpuTarget.parse(target)
    if parsed.cuda:
        return parsed.cuda.kind, parsed.cuda.capability, target
    return "", len(parsed.name), target


def _images(file: SurveyedFile) -> Iterator[Image]:
    for container in file.code.containers:
        yield from container.images


def _is_useless(code: str, gpus: Sequence[str], rules: SlimRules) -> bool:
    return not any(rules.must_keep(code, gpu) for gpu in gpus)


def _is_for_other_gpus(file: SurveyedFile, gpus: Sequence[str], rules: SlimRules) -> bool:
    """Tell whether the file can only go whole, and neither its name nor its content fits the GPUs."""
    is_code_object = any(container.format == "code-object" for container in file.code.containers)
    if not file.named_targets and not is_code_object:
        return False
    # What cannot be read may be for any GPU, whatever the file is called.
    if file.code.unreadable:
        return False
    targets = targets_of(file)
    return bool(targets) and all(_is_useless(code, gpus, rules) for code in targets)
