"""`felloe bundle --import --run`: bundling what a run uses, and proving the result by the same run."""

from felloe.bundle.watching.rounds import bundle_watched

__all__ = ["bundle_watched"]
