"""The torch that a flag names: a wheel, a folder that holds one, or a Python that has it installed."""

import os
from dataclasses import dataclass, replace

from felloe.environment.neighbours import Neighbour, find_installed, find_wheels
from felloe.errors import SettingsError
from felloe.pytorch.projects import TORCH
from felloe.wheel import WheelName

_GIVE_A_TORCH = "give torch's wheel, or the Python of an environment in which torch is installed"


@dataclass(frozen=True, slots=True)
class GivenTorch:
    """Holds a torch, and the other wheels or packages that lie in the same place."""

    torch: Neighbour
    beside: list[Neighbour]


def find_given_torch(place: str, flag: str) -> GivenTorch:
    """Return the torch at `place`, or raise an error that names `flag`. Only names are read."""
    if place.endswith(".whl") or os.path.isdir(place):
        neighbours = [Neighbour(WheelName.parse(path.name), path) for path in find_wheels(place)]
    else:
        neighbours = []
    if not any(each.name.project == TORCH for each in neighbours) and not place.endswith(".whl"):
        neighbours += find_installed(place)
    torches = [each for each in neighbours if each.name.project == TORCH]
    if not torches:
        problem = "has no torch" if neighbours or os.path.exists(place) else "does not exist"
        raise SettingsError(f"{place}, which {flag} gives, {problem}", _GIVE_A_TORCH)
    if len(torches) > 1:
        raise SettingsError(
            f"{place}, which {flag} gives, holds both {torches[0].name} and {torches[1].name}",
            "name the one that the wheel was built against",
        )
    others = [each for each in neighbours if each is not torches[0]]
    return GivenTorch(replace(torches[0], is_named=True), others)
