"""What a site says of itself on its root page, so that checking it or installing from it takes no flags."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec

from felloe.errors import Error
from felloe.index.state import FORMAT, SiteIndex, SiteProfile, State, listed_in
from felloe.repository import SPLIT_KEY, IndexFile, Page, SplitFolder
from felloe.requirements import parse_requirement
from felloe.resolve import Rules
from felloe.sdk import Profile
from felloe.settings import check_format

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class SiteMetadata:
    """Holds the flags that a site was published with."""

    packages: tuple[str, ...] = ()
    pairs: tuple[str, ...] = ()
    profile: Profile | None = None
    extra_index_urls: tuple[str, ...] = ()

    @classmethod
    def read(cls, root: Page) -> Self:
        """Read them from a root page. Another generator's has none, and damaged ones count as none."""

        def decode(key: str, kind: type[T]) -> T:
            return msgspec.json.decode(root.meta.get(f"felloe:{key}", "[]"), type=kind)

        stated = root.meta.get("felloe:format", "1")[:9]
        check_format({"format": int(stated) if stated.isdecimal() else stated}, FORMAT, "the site")
        try:
            packages = tuple(str(parse_requirement(text)) for text in decode("packages", tuple[str, ...]))
            pairs = decode("pairs", tuple[str, ...])
            profile = decode("profile", SiteProfile).whole() if "felloe:profile" in root.meta else None
            # Making the rules checks the pairs.
            Rules(profile, pairs)
            return cls(packages, pairs, profile, decode("extra-index-urls", tuple[str, ...]))
        except (msgspec.MsgspecError, ValueError, RecursionError, Error):
            return cls()


def metadata_of(state: State, *, is_overview: bool) -> dict[str, str]:
    """Return the `felloe:` metadata of a root page. The overview of a split site lists its folders."""
    metadata = {
        "format": str(FORMAT),
        "packages": json.dumps(state.packages),
        "pairs": json.dumps(state.pairs),
        "extra-index-urls": json.dumps(state.extra_index_urls),
    }
    if state.profile:
        metadata["profile"] = msgspec.json.encode(state.profile).decode()
    if is_overview and any(entry.metadata.gpu_record for entry in state.files):
        metadata[SPLIT_KEY] = msgspec.json.encode(list(_split_folders(state))).decode()
    return metadata


def _split_folders(state: State) -> Iterator[SplitFolder]:
    for family in state.indexes:
        newest = _newest_files(listed_in(state, family))
        records = dict.fromkeys(file.gpu_record for file in newest if file.gpu_record)
        # One install takes one file of each project, however many Pythons it is built for.
        sizes: dict[str, int] = {}
        for file in newest:
            sizes[file.name.project] = max(sizes.get(file.name.project, 0), file.size or 0)
        if records:
            yield SplitFolder(name=family, size=sum(sizes.values()), records=tuple(records))


def _newest_files(index: SiteIndex) -> list[IndexFile]:
    newest = []
    for files in index.projects.values():
        live = [file for file in files if file.yanked is None] or files
        version = max(file.name.version for file in live)
        newest += [file for file in live if file.name.version == version]
    return newest
