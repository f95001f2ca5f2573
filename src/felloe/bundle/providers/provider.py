"""A wheel whose libraries are used where they are."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from felloe.sdk import VendorWheel
from felloe.wheel import Plan

# The parsers of requirements are slow to import, and most runs have no provider.
if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """A wheel that is installed alongside."""

    plan: Plan
    # The versions to require: those that the user accepts, or those that a profile gives.
    versions: "SpecifierSet | None" = None
    # The user named this very wheel, and not a folder that holds it.
    is_named: bool = False
    # Set if the wheel was not read, and its plan is made from this row of a profile's table.
    row: VendorWheel | None = None
