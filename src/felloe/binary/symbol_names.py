"""Reading mangled symbol names: their plain form, and the namespaces and classes that they lie in."""

import re
from typing import NamedTuple

# What comes before the first name in a mangled one: a vtable's or thunk's mark, and a method's qualifiers.
_ITANIUM_START = re.compile(r"_Z(?:T[VISTWH]|GV|T[hv][n\d_]+)?(?:N[rVKRO]*)?")
_ITANIUM_LENGTH = re.compile(r"[1-9]\d{0,3}")
_MSVC_NAME = re.compile(r"\?(?:\?_?[0-9A-Z]|(?=\w))((?:\w+@)+)")
_C_PREFIX = re.compile(r"_*(?:[a-z]+|[A-Z][a-z]+|[A-Z]+)")
_STRING_TYPES = re.compile(
    r"std::(?:__cxx11::|__1::)?basic_string<char, std::(?:__1::)?char_traits<char>, "
    r"std::(?:__1::)?allocator<char> ?>"
)
# Deeper nesting than any compiler writes could exhaust the demangler's stack.
_LONGEST_DEMANGLED = 4096


class Scope(NamedTuple):
    """A function, class, namespace or prefix that a symbol lies in."""

    # Outermost first: ("c10", "Error").
    parts: tuple[str, ...]
    # Text that the mangled name of everything in it holds.
    needle: str


def is_cxx(name: str) -> bool:
    """Return whether the name is mangled by a C++ compiler."""
    return name.startswith(("_Z", "?"))


def demangle(name: str, *, keep_string_types: bool = False) -> str:
    """Return the name as its source spells it, with `std::string` for the long forms of that type."""
    if not name.startswith(("_Z", "?", "_R")) or not name.isascii() or len(name) > _LONGEST_DEMANGLED:
        return name
    import pycxxfilt

    try:
        plain = pycxxfilt.demangle(name) or name
    except ValueError:
        return name
    return plain if keep_string_types else _STRING_TYPES.sub("std::string", plain)


def without_library_abi(name: str) -> str:
    """Return the plain name without what differs between the ABIs of the C++ library."""
    return re.sub(r"\[abi:cxx11\]|__cxx11::|__1::| ", "", demangle(name))


def library_abi(name: str) -> str:
    """Return how a file that uses this symbol, which involves a string or a list, was compiled."""
    if "St3__1" in name:
        return "libc++"
    return f"_GLIBCXX_USE_CXX11_ABI={int('cxx11' in name)}"


def scopes(name: str) -> list[Scope]:
    """Return the scopes that hold the symbol, innermost first. For a C++ function, that is itself."""
    if name.startswith("_Z"):
        parts = _itanium_parts(name)
        return [
            Scope(parts[:count], "".join(f"{len(part)}{part}" for part in parts[:count]))
            for count in range(len(parts), 0, -1)
        ]
    msvc = _MSVC_NAME.match(name)
    if msvc:
        parts = tuple(reversed(msvc[1].split("@")[:-1]))
        return [
            Scope(parts[:count], "@".join(reversed(parts[:count])) + "@")
            for count in range(len(parts), 0, -1)
        ]
    prefix = _C_PREFIX.match(name)
    if prefix is None or len(prefix[0].strip("_")) < 2:
        return []
    return [Scope((f"{prefix[0]}*",), prefix[0])]


def lies_in(name: str, scope: Scope) -> bool:
    """Return whether the symbol `name` lies in `scope`."""
    return any(own.parts == scope.parts for own in scopes(name))


def _itanium_parts(name: str) -> tuple[str, ...]:
    start = _ITANIUM_START.match(name)
    assert start is not None
    is_nested = "N" in start[0]
    parts: list[str] = []
    at = start.end()
    length = _ITANIUM_LENGTH.match(name, at)
    while length and len(parts) < 32:
        at = length.end() + int(length[0])
        parts.append(name[length.end() : at])
        length = _ITANIUM_LENGTH.match(name, at) if is_nested else None
    return tuple(parts)
