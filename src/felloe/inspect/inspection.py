"""What a wheel or a single binary needs and holds."""

import posixpath
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from felloe.findings import Finding
from felloe.globs import matches
from felloe.gpu_code import Saving
from felloe.platforms import breadth_first
from felloe.sdk import unhashed


@dataclass(frozen=True, slots=True)
class InspectedDependency:
    """One library that a binary asks for, and where it comes from."""

    name: str
    # One of `Source`'s values; "opened" at run time; or, for a single binary, found on this "host".
    source: str
    # The file or the project that supplies it, if any.
    supplier: str


@dataclass(frozen=True, slots=True, kw_only=True)
class InspectedBinary:
    """A library, a program or a file of GPU code."""

    path: str
    role: str
    architecture: str
    size: int
    soname: str = ""
    needed: tuple[str, ...] = ()
    search_path: tuple[str, ...] = ()
    dependencies: tuple[InspectedDependency, ...] = ()
    # The libraries outside the wheel whose names it spells out. `*` stands for what it fills in at run time.
    may_open: tuple[str, ...] = ()
    gpu_targets: tuple[str, ...] = ()
    gpu_bytes: dict[str, int]
    # How much of its GPU code is from `nvcc -rdc`, which the driver links if nothing else fits.
    relocatable_gpu_bytes: int = 0
    # For a ROCm library whose kernels were moved out: globs for its packs, from its own folder.
    kernel_packs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class InspectedFile:
    """Any file, with its size before and after compression."""

    path: str
    size: int
    packed_size: int


@dataclass(frozen=True, slots=True, kw_only=True)
class InspectedTorchAbi:
    """Which of torch's ABIs a wheel uses."""

    abi: Literal["stable", "c++"]
    # Of the stable ABI: the oldest torch that has every function, and what says so.
    oldest_torch: str | None = None
    dated_by: str | None = None
    # The functions that came last, or the C++ symbols that tie the wheel to one release.
    symbols: tuple[str, ...]
    # Functions that are newer than anything that could date them.
    undated: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
    """What a wheel or a single binary needs and holds."""

    name: str
    kind: Literal["wheel", "binary"]
    # The widest Linux tag that the symbol versions earn, and what stands in the way of a wider one.
    tag_earned: str | None
    held_back_by: tuple[str, ...]
    binaries: tuple[InspectedBinary, ...]
    # For a single binary: the libraries that it loads from this machine.
    host_libraries: tuple[InspectedBinary, ...] = ()
    # The largest first.
    files: tuple[InspectedFile, ...]
    gpu_bytes: dict[str, int]
    savings: dict[str, Saving] = field(default_factory=dict)
    oldest_driver: dict[str, str]
    # None if nothing needs a symbol of torch's.
    torch_abi: InspectedTorchAbi | None = None
    # What could not be read.
    findings: tuple[Finding, ...]

    def graph(self) -> dict[str, InspectedBinary]:
        """Return every binary by its path, which is how a dependency names its supplier."""
        return {binary.path: binary for binary in (*self.binaries, *self.host_libraries)}

    def roots(self) -> list[InspectedBinary]:
        """Return the binaries that no other needs, and one of each cycle that none of those reaches."""
        graph = self.graph()

        def suppliers_of(path: str) -> list[str]:
            return [each.supplier for each in graph[path].dependencies if each.supplier in graph]

        needed: set[str] = set()
        for path in graph:
            needed.update(suppliers_of(path))
        roots = []
        reached: set[str] = set()
        for binary in sorted(self.binaries, key=lambda binary: binary.path in needed):
            if binary.role in ("library", "program") and binary.path not in reached:
                roots.append(binary)
                reached.update(breadth_first([binary.path], suppliers_of))
        return roots

    def why(self, library: str) -> list[list[str]]:
        """Return the shortest chain to `library`, a name or a glob, from each root that pulls it in."""
        graph = self.graph()
        chains = (_shortest_chain(graph, root.path, library) for root in self.roots())
        return [chain for chain in chains if chain]


def _shortest_chain(graph: dict[str, InspectedBinary], root: str, library: str) -> list[str]:
    queue, seen = deque([[root]]), {root}
    while queue:
        chain = queue.popleft()
        for dependency in graph[chain[-1]].dependencies:
            is_inside = dependency.supplier in graph
            if dependency.supplier == library or _is_named(dependency.name, library):
                return [*chain, dependency.supplier if is_inside else dependency.name]
            if is_inside and dependency.supplier not in seen:
                seen.add(dependency.supplier)
                queue.append([*chain, dependency.supplier])
    return []


def _is_named(name: str, wanted: str) -> bool:
    """Return whether `wanted` is the name, a glob for it, or its start up to a dot, hashed or not."""
    for spelling in (name, unhashed(name), unhashed(name).partition(".")[0]):
        starts_so = posixpath.basename(spelling).startswith(f"{wanted}.")
        if starts_so or matches(spelling, wanted, ignore_case=True):
            return True
    return False
