"""A wheel that is planned and checked, with all that went into it."""

from dataclasses import dataclass

from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.options import BundleOptions
from felloe.bundle.sources import LibrarySources
from felloe.wheel import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """What one pass of bundling gives. A watched run makes several, each with more flags."""

    plan: Plan
    graph: BundleGraph
    layout: Layout
    sources: LibrarySources
    options: BundleOptions
    # The paths of this machine whose files the libraries find in the wheel.
    moved: tuple[str, ...]
    # What a run has added: flags, and clauses that follow "felloe assumed that".
    flags: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
