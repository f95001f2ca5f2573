"""What each bundled library is called."""

import hashlib
import posixpath
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from felloe.bundle.closure import Closure
from felloe.bundle.options import BundleOptions
from felloe.errors import Error
from felloe.globs import Patterns


def choose_names(
    closure: Closure, options: BundleOptions, mangle: Patterns, no_mangle: Patterns
) -> dict[str, str]:
    """From each copy's key to its file name in the wheel."""
    copies = closure.copies()
    opened = {key for names in (closure.included, *closure.opens.values()) for key in names.values()}
    names, hashed = {}, set()
    for key in copies:
        loaded = closure.files[key]
        asked = posixpath.basename(loaded.path)
        name = names[key] = posixpath.basename(loaded.binary.soname) or asked
        catalog = closure.catalog
        # These are found by name, or must be shared with other wheels in the same process.
        shared = (
            key in opened
            or catalog.one_per_process(name)
            or catalog.owner(name)
            or closure.finder.sdk_of(key)
        )
        forced, spared = mangle.match(name, asked), no_mangle.match(name, asked)
        if not spared and (forced or not (shared or options.no_mangle_all)):
            hashed.add(key)
    for key, digest in _digests(closure, names, hashed, options.salt).items():
        stem, dot, rest = names[key].partition(".")
        names[key] = f"{stem}-{digest.hex()[:8]}{dot}{rest}"
    check_distinct(closure, names)
    return names


def check_distinct(closure: Closure, names: dict[str, str]) -> None:
    holders: dict[str, str] = {}
    for key, name in names.items():
        other = holders.setdefault(name, key)
        if other != key and len({closure.finder.sources.entry(k).blob.sha256() for k in (key, other)}) > 1:
            raise Error(
                f"two different files would be bundled as {name}\n"
                + "\n".join(f"  {k}   {closure.reasons[k]}" for k in (other, key)),
                "choose one with --sdk or --add-path",
            )


def _digests(closure: Closure, names: dict[str, str], hashed: set[str], salt: str) -> dict[str, bytes]:
    """A name's hash covers the library and all that it loads, so equal names mean equal behaviour."""
    below = {key: [other for other in closure.needs[key].values() if other in hashed] for key in hashed}
    digests: dict[str, bytes] = {}

    def digest(key: str, others: list[bytes]) -> bytes:
        plain = [
            names.get(other, name).encode()
            for name, other in closure.needs[key].items()
            if other not in hashed
        ]
        return hashlib.sha256(b"\0".join([salt.encode(), content(key), *plain, *others])).digest()

    def content(key: str) -> bytes:
        return closure.finder.sources.entry(key).blob.sha256()

    order = TopologicalSorter(below)
    # What lies outside the cycles still comes out in order.
    with suppress(CycleError):
        order.prepare()
    while ready := order.get_ready():
        for key in ready:
            digests[key] = digest(key, [digests[other] for other in below[key]])
        order.done(*ready)
    for key in hashed - digests.keys():
        digests[key] = digest(
            key, sorted(content(other) for other in closure.reachable([key]) if other in hashed)
        )
    return digests
