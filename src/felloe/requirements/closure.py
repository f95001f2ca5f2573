"""The walk from requirements to the packages that meet them, and on to what those require."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from felloe.requirements.dependency import Dependency

Package = TypeVar("Package", bound=Hashable)


def walk_requirements(
    *,
    wanted: Iterable[Dependency] = (),
    packages: Iterable[Package] = (),
    find: Callable[[Dependency], Package | None],
    dependencies: Callable[[Package, str], Iterable[Dependency]],
) -> Iterator[tuple[Package | None, Dependency]]:
    """Yield each requirement that installing `wanted` and `packages` leads to, with its package.

    The nearest come first, and those of `wanted` come with None. A package is anything hashable, such as a
    project's name. `find` returns the one that meets a requirement, or None to go no further that way.
    `dependencies` returns what a package needs with no extra (""), or what an extra adds. It is asked once
    for each package and extra, so circles end.
    """
    pending: deque[tuple[Package | None, Dependency]] = deque()
    visited: set[tuple[Package, str]] = set()

    def visit(package: Package, extra: str) -> None:
        if (package, extra) not in visited:
            visited.add((package, extra))
            pending.extend((package, dependency) for dependency in dependencies(package, extra))

    pending.extend((None, dependency) for dependency in wanted)
    for package in packages:
        visit(package, "")
    while pending:
        needer, dependency = pending.popleft()
        yield needer, dependency
        provider = find(dependency)
        if provider is not None:
            for extra in ("", *sorted(dependency.extras)):
                visit(provider, extra)
