"""The names that GPUs are sold under, as people and the vendors' tools write them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from felloe.errors import SettingsError
from felloe.sdk.profile import Gpu, Profile

# Trade marks, the slice of a shared GPU (MIG 1g.5gb), and a size of memory. None changes the target.
_DECORATION = re.compile(r"\((?:r|tm)\)|\bmig \d+g\.\d+gb|(?<![a-z0-9])\d+ ?(?:gib|gb|g)(?![a-z0-9])")


class Product(NamedTuple):
    """A GPU's name in a profile, and its target."""

    name: str
    target: str


class ProductNames:
    """Finds the product that a name means, among those of some profiles."""

    def __init__(self, profiles: Iterable[Profile]) -> None:
        self._vendors = [_VendorNames(profile.gpu) for profile in profiles if profile.gpu.products]

    def find(self, name: str) -> Product | None:
        """Return the product that `name` means, or None. Raises SettingsError if it may mean several GPUs."""
        by_target: dict[str, Product] = {}
        for vendor in self._vendors:
            for product in vendor.products_named(name):
                by_target.setdefault(product.target, product)
        if len(by_target) > 1:
            meanings = ", ".join(f"{product.name} ({product.target})" for product in by_target.values())
            raise SettingsError(
                f"{name!r} is the name of several GPUs: {meanings}", "write the whole name, or the target"
            )
        return next(iter(by_target.values()), None)

    def begins_a_name(self, word: str) -> bool:
        """Return whether `word` begins as a product's name does, such as `Radeon` or `rtx9090`."""
        parts = _split_name(word)
        return bool(parts) and any(parts[0] in vendor.brands for vendor in self._vendors)


class _VendorNames:
    """One profile's products, by the part of their names that nobody leaves out."""

    def __init__(self, gpu: Gpu) -> None:
        phrases = [" ".join(_split_name(phrase)) for phrase in gpu.ignored_words]
        # "SXM4" must be tried before "SXM".
        phrases.sort(key=len, reverse=True)
        self._ignored = re.compile(rf"\b(?:{'|'.join(phrases)})\b")
        self._optional = set(_split_name(" ".join(gpu.optional_words)))
        self._by_model: dict[tuple[str, ...], list[tuple[Product, Counter[str]]]] = {}
        self.brands: set[str] = set()
        for target, names in gpu.products.items():
            for name in names:
                model, optional = self._read(name)
                self._by_model.setdefault(model, []).append((Product(name, target), optional))
                first_word, _, rest = name.lower().partition(" ")
                if rest:
                    self.brands.add(first_word)
        self.brands |= self._optional

    def products_named(self, name: str) -> list[Product]:
        model, typed = self._read(name)
        products = []
        for product, optional in self._by_model.get(model, []):
            if typed <= optional:
                products.append(product)
        return products

    def _read(self, name: str) -> tuple[tuple[str, ...], Counter[str]]:
        """Return the parts of a name that are its model, and its optional words."""
        parts = self._ignored.sub("", " ".join(_split_name(name))).split()
        model = tuple(part for part in parts if part not in self._optional)
        return model, Counter(part for part in parts if part in self._optional)


def _split_name(name: str) -> list[str]:
    """Return the runs of letters and of digits, so that `RTX 4090` and `rtx4090` read the same."""
    return re.findall(r"[^\W\d_]+|\d+", _DECORATION.sub(" ", name.lower()))
