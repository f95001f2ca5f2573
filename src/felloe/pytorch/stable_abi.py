"""Torch's stable ABI: which symbols belong to it, and the release in which each came."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version

from felloe.errors import SettingsError
from felloe.globs import matches_any
from felloe.includes import without_comments
from felloe.pytorch.installed import read_text

# Earlier releases export some of the same functions, and promise nothing of them.
FIRST_STABLE = Version("2.9")
TARGET_MACRO = "TORCH_TARGET_VERSION"
TABLE_FILE = Path(__file__).with_name("stable_functions.txt")

# Below torch's own folder.
_HEADERS = (
    "include/torch/csrc/stable/c/*.h",
    "include/torch/csrc/inductor/aoti_torch/c/*.h",
    "include/torch/csrc/inductor/aoti_torch/generated/*.h",
)
_DIRECTIVE_OR_FUNCTION = re.compile(
    r"^[ \t]*#[ \t]*(?P<directive>if|else|elif|endif)(?P<condition>.*)"
    r"|\b(?P<function>(?:aoti_)?torch_\w+)\s*\(",
    re.MULTILINE,
)
_GUARD = re.compile(r"TORCH_FEATURE_VERSION\s*>=\s*TORCH_VERSION_(\d+)_(\d+)")
# One of torch's namespaces in a mangled name, as GCC and Clang or as MSVC spell it, and its Python types.
_CXX_NAME = re.compile(
    r"_Z.*N[rVKRO]*(?:2at|3c10|4c10d|6caffe2|5torch(?!6stable|10headeronly))"
    r"|\?.*@(?:at|c10|c10d|caffe2|(?<!stable@)(?<!headeronly@)torch)@@"
    r"|(?:_Z\d+|\?)?THC?P[A-Z]"
)


def is_stable_function(symbol: str) -> bool:
    """Return whether a symbol is named as the C functions of the stable ABI are."""
    return symbol.startswith(("aoti_torch_", "torch_"))


def is_cxx_interface(symbol: str) -> bool:
    """Return whether a symbol is part of torch's C++ interface, which changes with each release."""
    return _CXX_NAME.match(symbol) is not None


@dataclass(frozen=True, slots=True)
class StableFunctions:
    """Says in which release each function of the stable ABI came."""

    # What the headers of one torch state, and that torch's version. Both are empty if none was given.
    from_headers: Mapping[str, Version]
    torch_version: str = ""

    def first_release(self, function: str) -> Version | None:
        """Return the oldest torch that has a function, or None if neither the headers nor the table know."""
        # The headers leave the guard off a few functions, so the table can only raise their answer.
        known = filter(None, (self.from_headers.get(function), _table().get(function)))
        return max(known, default=None)

    def source_of(self, functions: Iterable[str]) -> str:
        """Return what dates these functions, in words."""
        table = f"felloe's built-in table, which ends at torch {max(_table().values())}"
        functions = list(functions)
        by_headers = [name for name in functions if self.from_headers.get(name) == self.first_release(name)]
        if not self.from_headers or not by_headers:
            return table
        headers = f"the headers of torch {self.torch_version}"
        return headers if len(by_headers) == len(functions) else f"{headers} and {table}"


BUILT_IN = StableFunctions({})


def is_stable_header(path: str) -> bool:
    """Return whether a path below torch's folder is that of a header which declares the functions."""
    return path.startswith("include/torch/csrc/") and matches_any(path, _HEADERS)


def read_stable_functions(root: Path, torch_version: str) -> StableFunctions:
    """Read the headers of the torch package in `root`."""
    headers = [read_text(path) for pattern in _HEADERS for path in sorted(root.glob(pattern))]
    return StableFunctions(parse_headers(headers), torch_version)


def parse_headers(texts: Iterable[str]) -> dict[str, Version]:
    """Return each function that the headers declare, with the release that its guards name."""
    functions: dict[str, Version] = {}
    for text in texts:
        open_guards = [FIRST_STABLE]
        for match in _DIRECTIVE_OR_FUNCTION.finditer(without_comments(text)):
            if match["function"]:
                release = max(open_guards)
                functions[match["function"]] = min(release, functions.get(match["function"], release))
                continue
            if match["directive"] != "if" and len(open_guards) > 1:
                open_guards.pop()
            if match["directive"] != "endif":
                guard = _GUARD.search(match["condition"])
                open_guards.append(Version(f"{guard[1]}.{guard[2]}") if guard else FIRST_STABLE)
    return functions


@cache
def _table() -> dict[str, Version]:
    """Read the table, in which each release is followed by the functions that it added."""
    functions = {}
    release = FIRST_STABLE
    for word in TABLE_FILE.read_text(encoding="utf-8").partition("\n")[2].split():
        if word[0].isdigit():
            release = Version(word)
        else:
            functions[word] = release
    return functions


def series_of(version: Version | str) -> Version:
    """Return the first two numbers of a version: 2.14 for 2.14.1+cu130."""
    release = Version(str(version)).release
    return Version(".".join(map(str, (*release, 0)[:2])))


def parse_stable_abi(text: str, origin: str) -> Version:
    """Parse a release of the stable ABI, such as 2.11. `origin` names the setting in errors."""
    match = re.fullmatch(r"(\d{1,2}\.\d{1,2})(\.0)?", text.strip())
    if match is None or Version(match[1]) < FIRST_STABLE:
        raise SettingsError(
            f"{origin} is {text!r}, which is no release of torch's stable ABI",
            f'give the oldest torch to support, {FIRST_STABLE} or later, with two numbers: "2.11"',
        )
    return Version(match[1])


def target_macro_value(release: Version) -> str:
    """Return the value of TORCH_TARGET_VERSION for a release."""
    return f"0x{release.major << 56 | release.minor << 48:016x}"


def release_of_macro(value: str) -> Version | None:
    """Return the release that a value of TORCH_TARGET_VERSION stands for, if it is a plain number."""
    match = re.fullmatch(r"(0x[0-9a-f]{15,16}|[1-9]\d{16,18})[ul]*", value, re.IGNORECASE)
    if match is None:
        return None
    number = int(match[1], 0)
    return Version(f"{number >> 56}.{number >> 48 & 0xFF}")
