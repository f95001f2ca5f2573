"""What a wheel or a single binary needs and holds."""

import posixpath
from collections import deque
from dataclasses import dataclass
from typing import Literal

from felloe.findings import Finding
from felloe.globs import matches
from felloe.sdk import unhashed


@dataclass(frozen=True, slots=True)
class Dependency:
    name: str
    # One of `Source`'s values; "opened" at run time; or, for a single binary, found on this "host".
    source: str
    # The file or the project that supplies it, if any.
    supplier: str


@dataclass(frozen=True, slots=True, kw_only=True)
class InspectedBinary:
    path: str
    role: str
    architecture: str
    size: int
    soname: str = ""
    needed: tuple[str, ...] = ()
    search_path: tuple[str, ...] = ()
    dependencies: tuple[Dependency, ...] = ()
    gpu_targets: tuple[str, ...] = ()
    gpu_bytes: dict[str, int]


@dataclass(frozen=True, slots=True)
class InspectedFile:
    path: str
    size: int
    packed_size: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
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
    oldest_driver: dict[str, str]
    # What could not be read.
    findings: tuple[Finding, ...]

    def graph(self) -> dict[str, InspectedBinary]:
        return {binary.path: binary for binary in (*self.binaries, *self.host_libraries)}

    def roots(self) -> list[InspectedBinary]:
        """The binaries that no other needs, and one of each cycle that none of those reaches."""
        graph = self.graph()
        needed = {dependency.supplier for binary in graph.values() for dependency in binary.dependencies}
        roots, reached = [], set[str]()
        for binary in sorted(self.binaries, key=lambda binary: binary.path in needed):
            if binary.role in ("library", "program") and binary.path not in reached:
                roots.append(binary)
                pending = [binary.path]
                while pending:
                    if (path := pending.pop()) in graph and path not in reached:
                        reached.add(path)
                        pending += (dependency.supplier for dependency in graph[path].dependencies)
        return roots

    def why(self, library: str) -> list[list[str]]:
        """From each root that pulls in `library` (a name or glob), the shortest chain to it."""
        graph, chains = self.graph(), []

        def is_wanted(name: str) -> bool:
            names = (name, unhashed(name), unhashed(name).partition(".")[0])
            return any(
                matches(n, library, ignore_case=True) or posixpath.basename(n).startswith(f"{library}.")
                for n in names
            )

        for root in self.roots():
            queue, seen = deque([[root.path]]), {root.path}
            while queue:
                chain = queue.popleft()
                dependencies = graph[chain[-1]].dependencies
                if hit := next((d for d in dependencies if is_wanted(d.name) or d.supplier == library), None):
                    chains.append([*chain, hit.supplier if hit.supplier in graph else hit.name])
                    break
                fresh = [d.supplier for d in dependencies if d.supplier in graph and d.supplier not in seen]
                seen.update(fresh)
                queue += ([*chain, path] for path in fresh)
        return chains
