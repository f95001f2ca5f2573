"""What a set of profiles says about GPU targets, and about the names that GPUs are sold under."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import NamedTuple

from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.sdk.profile import GpuTable, Profile
from felloe.sdk.targets.target import SCHEMES, GpuTarget, Scheme, TargetLike, numbers_in, split_targets

# Trade marks, the slice of a shared GPU (MIG 1g.5gb), and a size of memory. None changes the target.
_DECORATION = re.compile(r"\((?:r|tm)\)|\bmig \d+g\.\d+gb|(?<![a-z0-9])\d+ ?(?:gib|gb|g)(?![a-z0-9])")

# What nvcc, hipcc and torch's build call the GPUs of this machine.
_THIS_MACHINE = ("native", "auto")
# These name whatever one release of a toolkit supports.
_TOOLKIT_LISTS = ("all", "all-major", "common")
# The most words that are tried as one product's name.
_LONGEST_NAME = 12
_NAME_THE_TARGET = "name the card or its target, as in H100 or sm_90; `felloe detect` prints this machine's"

log = logging.getLogger("felloe.gpu")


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

    def __init__(self, gpu: GpuTable) -> None:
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


class GpuRules:
    """Reads targets, and says which code runs on which GPU, for the vendors of some profiles."""

    def __init__(self, profiles: Iterable[Profile]) -> None:
        self.profiles = list(profiles)
        self._profiles = [profile for profile in self.profiles if profile.gpu.targets]
        # A library may hold tens of thousands of images, for a dozen targets.
        self._vendors: dict[str, Profile | None] = {}
        self._schemes: dict[str, Scheme] = {}
        self.could_use = cache(self._could_use)
        self.must_keep = cache(self._must_keep)

    def parse_code(
        self, values: Iterable[str], detect: Callable[[], Iterable[str]] | None = None
    ) -> list[GpuTarget]:
        """Return the targets to compile for, from lists such as TORCH_CUDA_ARCH_LIST and PYTORCH_ROCM_ARCH.

        `detect` gives this machine's targets, for `native`. A target that no profile knows is refused.
        """
        targets = []
        for entry in self.split_names(values):
            if entry.lower() in _THIS_MACHINE and detect is not None:
                targets += self.parse_code(detect())
            else:
                targets += self._parse_entry(entry)
        return list(dict.fromkeys(targets))

    def parse_flags(
        self, values: Iterable[str], detect: Callable[[], Iterable[str]] | None = None
    ) -> list[GpuTarget]:
        """Return the GPUs that `--gpu` names. As `parse_code`, but `8.6+PTX` is only the GPU sm_86."""
        targets = self.parse_code(values, detect)
        gpus = []
        for target in targets:
            machine_code = GpuTarget(target.name.replace("compute_", "sm_"))
            is_added_ptx = target.name.startswith("compute_") and machine_code in targets
            if not is_added_ptx:
                gpus.append(target)
        return gpus

    def split_names(self, values: Iterable[str]) -> list[str]:
        """Split lists of GPUs into entries, with each product's name replaced by its target.

        Other entries are returned as they were typed. Each product is logged to `felloe.gpu`.
        """
        entries = []
        for value in values:
            for phrase in re.split(r"[,;\n]", value):
                entries += self._split_phrase(phrase.strip())
        return entries

    def vendor(self, target: GpuTarget) -> Profile | None:
        """Return the profile whose target this is, or None."""
        if target.name not in self._vendors:
            self._vendors[target.name] = self._find_vendor(target)
        return self._vendors[target.name]

    def is_same_vendor(self, code: TargetLike, gpu: TargetLike) -> bool:
        """Return whether one profile covers both targets."""
        return self.vendor(_as_target(code)) is self.vendor(_as_target(gpu))

    def gpu_of(self, code: str) -> str | None:
        """Return the one GPU that machine code is named after, or None if it is named after a family."""
        chip = GpuTarget.parse(code).chip()
        vendor = self.vendor(chip)
        if vendor is None or chip.name.replace("_", "-") in vendor.gpu.families:
            return None
        if re.search(r"\dx+$|-generic$", chip.name):
            return None
        return chip.name

    def runs_on(self, code: GpuTarget, gpu: GpuTarget, *, sdk_version: str | None = None) -> bool:
        """Return whether `gpu` runs `code`. This is the question for checking a wheel, or choosing one.

        `sdk_version` is the version that built the code. Without it, the rules of older versions apply.
        """
        return self._scheme(gpu).runs_on(code, gpu, numbers_in(sdk_version or ""))

    def _could_use(self, code: TargetLike, gpu: TargetLike) -> bool:
        """Return whether `gpu` is known to take `code` in some mode or release, whatever the driver prefers.

        If `gpu` is a family, that is true of each member's code.
        """
        code, gpu = _as_target(code), _as_target(gpu)
        return self.vendor(code) is not None and self._scheme(gpu).may_run_on(code, gpu)

    def _must_keep(self, code: TargetLike, gpu: TargetLike) -> bool:
        """Return whether `gpu` could use `code`, or nobody knows that it cannot. Ask before dropping code."""
        code = _as_target(code)
        vendor = self.vendor(code)
        if not code.name or vendor is None:
            return True
        is_unlisted_generic = code.name.endswith("-generic") and code.name not in vendor.gpu.families
        return is_unlisted_generic or self.could_use(code, gpu)

    def of_kernel_data(self, path: str) -> tuple[str, list[GpuTarget]]:
        """Return the folder whose files stand in for one another, and the targets that `path` names."""
        for profile in self._profiles:
            pattern = profile.gpu.name_pattern
            if not pattern:
                continue
            names = list(re.finditer(pattern, path))
            if not names or not matches_any(path, profile.gpu.kernel_data + profile.gpu.tuning_data):
                continue
            # The names nearest the file are the most exact: a family's folder holds its members' files.
            nearest_part = path.rfind("/", 0, names[-1].start())
            targets = [GpuTarget.parse(name[0]) for name in names if name.start() > nearest_part]
            # The top folder may have a target in its name, and still holds more than kernel data.
            below_top = [name for name in names if name.start() > path.find("/")] or names
            folder = path[: below_top[0].start()].rpartition("/")[0]
            return folder, targets
        return "", []

    def is_tuning_data(self, path: str) -> bool:
        """Return whether a file only tunes its GPU, so that another GPU need not have one like it."""
        return any(matches_any(path, profile.gpu.tuning_data) for profile in self._profiles)

    def feature_of(self, path: str) -> str:
        """Return the one feature that a file's GPU code serves, or "" if it is among the main kernels."""
        for profile in self._profiles:
            for pattern, feature in profile.gpu.features.items():
                if matches_any(path, [pattern], ignore_case=True):
                    return feature
        return "tuned kernels" if self.is_tuning_data(path) else ""

    @cached_property
    def _products(self) -> ProductNames:
        return ProductNames(self._profiles)

    def _split_phrase(self, phrase: str) -> list[str]:
        """Split words that spaces separate. Several in a row may be one product's name."""
        # lspci and rocm-smi write "Navi 31 [Radeon RX 7900 XT/7900 XTX]".
        in_brackets = re.fullmatch(r".+ \[([^\[\]]+)\]", phrase)
        names = in_brackets[1] if in_brackets else phrase
        words = split_targets([names.replace("/", " ")])
        entries = []
        has_product = False
        while words:
            found = self._first_product(words)
            if found is None:
                word = words.pop(0)
                if not self._is_target(word) and self._products.begins_a_name(word):
                    raise SettingsError(f"no profile knows the GPU {phrase!r}", _NAME_THE_TARGET)
                entries.append(word)
                continue
            product, length = found
            log.info("%s is %s", " ".join(words[:length]), product.target)
            entries.append(product.target)
            del words[:length]
            has_product = True
        return entries if has_product else split_targets([phrase])

    def _first_product(self, words: list[str]) -> tuple[Product, int] | None:
        """Return the product that the most words at the start of `words` name, and how many those are."""
        for length in range(min(len(words), _LONGEST_NAME), 0, -1):
            if all(map(self._is_target, words[:length])):
                break
            product = self._products.find(" ".join(words[:length]))
            if product is not None:
                return product, length
        return None

    def _is_target(self, entry: str) -> bool:
        try:
            self._parse_entry(entry)
        except SettingsError:
            return False
        return True

    def _parse_entry(self, entry: str) -> list[GpuTarget]:
        as_typed = GpuTarget(entry)
        owner = self.vendor(as_typed)
        if owner is not None and not self._reads_as_cuda_or_amd(entry, owner):
            # Another vendor's `910` or `ada` is not NVIDIA's, and its compiler may mind the case.
            is_exact_case = matches_any(entry, owner.gpu.targets)
            targets = [as_typed if is_exact_case else GpuTarget(entry.lower())]
        else:
            targets = GpuTarget.parse_entry(entry)
        for target in targets:
            if self.vendor(target) is None or not self._scheme(target).is_valid(target):
                raise SettingsError(f"no profile knows the GPU target {entry!r}", self._hint(entry))
        return targets

    def _reads_as_cuda_or_amd(self, entry: str, owner: Profile) -> bool:
        has_features = bool(GpuTarget.parse(entry).features)
        is_their_name = entry.lower().startswith(("sm", "compute", "gfx"))
        return owner.gpu.scheme in ("cuda", "amdgpu") or has_features or is_their_name

    def _hint(self, entry: str) -> str:
        globs = ", ".join(glob for profile in self._profiles for glob in profile.gpu.targets)
        if entry.lower() in (*_THIS_MACHINE, *_TOOLKIT_LISTS):
            return f"name each GPU; targets look like {globs}, and `felloe detect` lists this machine's"
        return (
            f"name the card, or a target like {globs}; `felloe detect` prints this machine's,"
            " and --sdk adds another vendor's profile"
        )

    def _find_vendor(self, target: GpuTarget) -> Profile | None:
        for profile in self._profiles:
            patterns = [*profile.gpu.targets, *profile.gpu.families]
            for name in (target.name, target.chip().name):
                if matches_any(name, patterns, ignore_case=True):
                    return profile
        return None

    def _scheme(self, target: GpuTarget) -> Scheme:
        if target.name not in self._schemes:
            vendor = self.vendor(target)
            # A profile need not name a scheme: the form of its targets then decides.
            name = "cuda" if target.cuda is not None else "amdgpu"
            if vendor is not None and vendor.gpu.scheme is not None:
                name = vendor.gpu.scheme
            self._schemes[target.name] = SCHEMES[name](vendor.gpu.families if vendor else {})
        return self._schemes[target.name]


def _as_target(target: TargetLike) -> GpuTarget:
    return GpuTarget.parse(target) if isinstance(target, str) else target
