"""`felloe merge`: one universal macOS wheel from one wheel for each architecture."""

from felloe.merge.merging import merge_wheels
from felloe.merge.options import MergeOptions

__all__ = ["MergeOptions", "merge_wheels"]
