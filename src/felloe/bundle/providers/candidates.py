"""The other wheels that may supply a library: as `--provided-by` names them, and once they are taken."""

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from felloe.errors import SettingsError
from felloe.sdk import VendorWheel
from felloe.wheel import Plan

# Both are slow to import, and most runs have no provider.
if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

    from felloe.environment.neighbours import Neighbour


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """A wheel that is installed alongside, whose libraries are used where they are."""

    plan: Plan
    # The versions to require: those that the user accepts, or those that a profile gives.
    versions: "SpecifierSet | None" = None
    # The user named this very wheel, and not a folder that holds it.
    is_named: bool = False
    # Set if the wheel was not read, and its plan is made from this row of a profile's table.
    row: VendorWheel | None = None

    @property
    def has_users_range(self) -> bool:
        """Whether the user gave the versions to require."""
        return self.versions is not None and self.row is None


def split_provider(value: str) -> "tuple[str, SpecifierSet | None]":
    """Split a value of `--provided-by` into its path and the range, such as `>=13,<14`, after a wheel."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    match = re.fullmatch(r"(.*\.whl)\s*(?:=(?!=))?(.+)", value)
    if match is None or value.endswith(".whl") or os.path.exists(value):
        return value, None
    try:
        return match[1], SpecifierSet(match[2])
    except InvalidSpecifier as error:
        raise SettingsError(
            f"--provided-by ends in {match[2]!r}, which is not a version range", "write 'WHEEL>=13,<14'"
        ) from error


def list_candidates(value: str, plan: Plan) -> "dict[Neighbour, SpecifierSet | None]":
    """Return what a value of `--provided-by` names that could be installed beside `plan`, with its range."""
    from felloe.environment.neighbours import find_neighbours, fits_beside

    path, versions = split_provider(value)
    found = find_neighbours(path)
    if not found:
        raise SettingsError(
            f"--provided-by names {path}, where there is no wheel and no installed package",
            "give a wheel, a folder of wheels or an environment; --require-sdk needs none of these",
        )
    candidates = {}
    for neighbour in found:
        is_another_project = neighbour.name.project != plan.name.project
        if neighbour.is_named or (is_another_project and fits_beside(neighbour.name, plan)):
            candidates[neighbour] = versions
    return candidates
