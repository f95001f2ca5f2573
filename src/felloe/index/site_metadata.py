"""What a site says of its sets on its root page, so that checking it takes no flags."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec

from felloe.errors import Error
from felloe.index.state import FORMAT, SiteProfile, State
from felloe.repository.pages import Page
from felloe.resolve.rules import Rules, parse_requirement
from felloe.sdk import Profile
from felloe.settings import check_format

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class SiteMetadata:
    packages: tuple[str, ...] = ()
    pairs: tuple[str, ...] = ()
    profile: Profile | None = None
    extra_index_urls: tuple[str, ...] = ()

    @classmethod
    def read(cls, root: Page) -> Self:
        """Another generator's page has none, and damaged ones count as none."""

        def noted(key: str, kind: type[T]) -> T:
            return msgspec.json.decode(root.meta.get(f"felloe:{key}", "[]"), type=kind)

        stated = root.meta.get("felloe:format", "1")[:9]
        check_format({"format": int(stated) if stated.isdecimal() else stated}, FORMAT, "the site")
        with suppress(msgspec.MsgspecError, ValueError, RecursionError, Error):
            packages, pairs, urls = (
                noted(key, tuple[str, ...]) for key in ("packages", "pairs", "extra-index-urls")
            )
            profile = noted("profile", SiteProfile).whole() if "felloe:profile" in root.meta else None
            Rules(profile, pairs)
            return cls(tuple(str(parse_requirement(text)) for text in packages), pairs, profile, urls)
        return cls()


def notes_of(state: State) -> dict[str, str]:
    notes = {
        "format": str(FORMAT),
        "packages": json.dumps(state.packages),
        "pairs": json.dumps(state.pairs),
        "extra-index-urls": json.dumps(state.extra_index_urls),
    }
    return notes | ({"profile": msgspec.json.encode(state.profile).decode()} if state.profile else {})
