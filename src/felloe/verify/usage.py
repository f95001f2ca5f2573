"""Which libraries an import or a command needs, and the evidence that the others are optional."""

import re
import string
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from itertools import islice

from felloe.platforms import Installed, Node, init_functions
from felloe.verify.companions import required_companions
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan

# What tells variants apart: a last word such as _cuda128 or _avx2, or a number.
_VARIANT_ENDING = re.compile(r"(?<=\w)(?:[_-][A-Za-z0-9.]+|\d+)$")
_SAMPLE = 500


class Optionality(Enum):
    """Why a library's faults do not fail an import."""

    DECLARED = "declared optional"
    VARIANT = "one of several variants that are chosen at run time"
    PLUG_IN = "a plug-in that another library opens by name"
    ON_DEMAND = "loaded only on demand"
    UNUSED = "needed by nothing at import"


class Usage:
    """Tells the binaries that must load from the optional ones.

    Commands, extension modules and libraries that Python code loads at import must load, and so must all
    that they need. A wheel with no such library is there for its libraries, which then all count.
    """

    def __init__(self, wheel_set: WheelSet, declared: Iterable[Installed] = ()) -> None:
        self._set = wheel_set
        self._graph = wheel_set.graph
        self._declared = set(declared)
        self._reasons: dict[Installed, Optionality | None] = {}
        self._entry_points: dict[Installed, bool] = {}
        self._variants: dict[Installed, list[Installed]] = {}

    def why_optional(self, node: Installed) -> Optionality | None:
        """Return why `node` is optional, or None if an import or a command needs it."""
        if node in self._declared:
            return Optionality.DECLARED
        if node not in self._reasons:
            users = self._users(node)
            self._reasons[node] = None
            if not self._has_entry_point(users):
                reasons = [self._evidence(top) for top in self._tops(users)]
                if None not in reasons:
                    self._reasons[node] = reasons[0]
        return self._reasons[node]

    def variants(self, node: Installed) -> list[Installed]:
        """Return the libraries that stand in for `node`, with itself; or none if it has no alternative."""
        if node not in self._variants:
            others = [each for each in self._set.binaries_of(node.plan) if self._are_variants(node, each)]
            self._variants[node] = [node, *others] if others else []
        return self._variants[node]

    def is_plug_in(self, node: Installed) -> bool:
        """Return whether another library of its wheel spells out the name of `node`."""
        opened = self._set.opened
        openers = (each for each in self._set.binaries_of(node.plan) if node in opened(each).inside)
        # Libraries that name each other are peers.
        return any(opener not in opened(node).inside for opener in openers)

    @cached_property
    def _needers(self) -> dict[Node, list[Installed]]:
        needers: dict[Node, list[Installed]] = {}
        for node in self._graph.nodes:
            loaded = [edge.target for edge in self._graph.edges[node] if edge.target]
            for library in (*loaded, *required_companions(self._graph, node)):
                needers.setdefault(library, []).append(node)
        return needers

    def _users(self, node: Installed) -> list[Installed]:
        """Return `node` and all that load it, directly or not. What is declared optional ends a chain."""
        users, seen = [node], {node}
        for user in users:
            if user not in self._declared:
                fresh = [each for each in self._needers.get(user, ()) if each not in seen]
                seen.update(fresh)
                users += fresh
        return users

    def _tops(self, users: list[Installed]) -> list[Installed]:
        """Return those of `users` at which a chain starts; all of them if they only load each other."""
        return [user for user in users if user in self._declared or user not in self._needers] or users

    def _is_entry_point(self, node: Installed) -> bool:
        if node not in self._entry_points:
            self._entry_points[node] = node not in self._declared and self._starts_a_chain(node)
        return self._entry_points[node]

    def _starts_a_chain(self, node: Installed) -> bool:
        if node.binary.role == "program":
            return True
        code, stem = self._set.code(node.plan), self._stem(node)
        if self._is_module(node):
            # A module is one of several only if code picks its name at run time.
            package = node.path.partition("/")[0]
            return not self.variants(node) or code.imports(package, stem)
        spelled = self._spellings(node)
        # Code names each variant somewhere, on its way to choosing one.
        directly = bool(spelled and self.variants(node))
        return any(code.needs_at_import(name, directly=directly) for name in spelled)

    def _evidence(self, top: Installed) -> Optionality | None:
        """Return why a library that is no entry point, and that nothing in the set needs, is optional."""
        if top in self._declared:
            return Optionality.DECLARED
        if self.variants(top):
            return Optionality.VARIANT
        if self._has_library_in_use(top.plan):
            return Optionality.ON_DEMAND if self._spellings(top) else Optionality.UNUSED
        return Optionality.PLUG_IN if self.is_plug_in(top) else None

    def _has_library_in_use(self, plan: Plan) -> bool:
        """Return whether another wheel, or an import, uses one of a wheel's libraries."""
        libraries = [node for node in self._set.binaries_of(plan) if node.binary.role == "library"]
        if any(needer.plan is not plan for node in libraries for needer in self._needers.get(node, ())):
            return True
        return self._has_entry_point(libraries)

    def _has_entry_point(self, nodes: list[Installed]) -> bool:
        # Programs and plain modules are told without reading any Python code, so they come first.
        ordered = sorted(
            nodes, key=lambda node: node.binary.role != "program" and not self._is_named_as_module(node)
        )
        return any(map(self._is_entry_point, ordered))

    def _is_named_as_module(self, node: Installed) -> bool:
        name = self._set.extension_name(node)
        return name is not None and (name.is_marked or name.module.startswith("_"))

    def _is_module(self, node: Installed) -> bool:
        name = self._set.extension_name(node)
        if name is None:
            return False
        if self._is_named_as_module(node):
            return True
        exports = self._set.exports(node)
        return exports is not None and any(function in exports for function in init_functions(name.module))

    def _are_variants(self, one: Installed, other: Installed) -> bool:
        stem = _VARIANT_ENDING.sub("", self._stem(one))
        if one is other or other.binary.role != "library" or other.binary.is_alias:
            return False
        if stem not in (_VARIANT_ENDING.sub("", self._stem(other)), self._stem(other)):
            return False
        is_a_copy = (
            self._stem(one) == self._stem(other)
            and one.folder == other.folder
            and one.binary.soname == other.binary.soname
        )
        if is_a_copy or one in self._users(other) or other in self._users(one):
            return False
        # A format string may spell "libx_{backend}", or "libx_cuda{version}" for those of one backend.
        starts = {stem, stem.removeprefix("lib")}
        without_number = self._stem(one).rstrip(string.digits)
        if without_number == self._stem(other).rstrip(string.digits):
            starts.add(without_number)
        if one.name != other.name and any(map(self._set.code(one.plan).completes, starts - {""})):
            return True
        return not self._is_module(one) and self._define_the_same(one, other)

    def _define_the_same(self, one: Installed, other: Installed) -> bool:
        """Return whether most of one library's symbols are the other's too, so that only one can load."""
        for first, second in ((one, other), (other, one)):
            names, exports = self._set.exports(first), self._set.exports(second)
            if names is None or exports is None:
                return False
            # The linker's own symbols and the C++ library's templates are in every library.
            own = (
                name for name in names.names() if not re.match(r"_[^Z]|_Z\w{0,4}S[ta]|_Z\w{0,3}9__gnu", name)
            )
            sample = list(islice(own, _SAMPLE))
            if sample and 2 * sum(name in exports for name in sample) > len(sample):
                return True
        return False

    def _stem(self, node: Installed) -> str:
        name = self._set.extension_name(node)
        return name.module if name else self._graph.platform.library_stem(node.name)

    def _spellings(self, node: Installed) -> list[str]:
        """Return how code names a library to load it: `"libx.so"`, or `"x"` for `f"lib{name}.so"`."""
        stem = self._stem(node)
        code = self._set.code(node.plan)
        spellings = [stem] if code.spells(stem) else []
        bare = stem.removeprefix("lib")
        if bare != stem and code.spells(bare) and code.completes("lib"):
            spellings.append(bare)
        return spellings if spellings and code.loads_by_path else []
