"""Publishing a folder of wheels as a static package index, and checking a published one."""

from felloe.index.audit import check
from felloe.index.options import ONLY_TO_CHECK, ONLY_TO_PUBLISH, IndexOptions
from felloe.index.site import Publication, publish

__all__ = ["ONLY_TO_CHECK", "ONLY_TO_PUBLISH", "IndexOptions", "Publication", "check", "publish"]
