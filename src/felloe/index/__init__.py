"""Publishing a folder of wheels as a static package index, and checking a published one."""

from felloe.index.audit import check
from felloe.index.options import IndexOptions
from felloe.index.site import Publication, publish

__all__ = ["IndexOptions", "Publication", "check", "publish"]
