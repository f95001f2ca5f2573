"""Earlier names for the registry in `felloe.findings`."""

from collections.abc import Iterable

from felloe.findings import IgnoreList, all_codes

CODES = frozenset(all_codes())


def known_codes(codes: Iterable[str]) -> frozenset[str]:
    return IgnoreList(codes).codes
