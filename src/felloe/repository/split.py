"""What a site says about the folders of `felloe split`, so that a client can choose one from its root."""

import msgspec

from felloe.errors import FormatError
from felloe.repository.pages import Page
from felloe.repository.urls import redact_url
from felloe.sdk import Family
from felloe.wheel.gpu_record import GpuRecord

# The key among the root page's `felloe:` metadata.
SPLIT_KEY = "split"


class SplitFolder(msgspec.Struct, frozen=True, kw_only=True):
    """Describes one folder of slimmed wheels, by the newest release of each project in it."""

    name: Family
    # The bytes to download.
    size: int
    records: tuple[GpuRecord, ...]


def read_split_folders(root: Page) -> list[SplitFolder]:
    """Return the folders of slimmed wheels that a root page lists."""
    try:
        return msgspec.json.decode(root.meta.get(f"felloe:{SPLIT_KEY}", "[]"), type=list[SplitFolder])
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise FormatError(
            f"the list of GPU folders on {redact_url(root.url)} is damaged",
            "name one folder with --family, or tell the index's owner",
        ) from None
