"""The libraries that `--include` asks for."""

from collections.abc import Iterable

from felloe.bundle.choosing import Chooser
from felloe.bundle.python_code import PythonCode
from felloe.errors import Error
from felloe.globs import Match, Patterns
from felloe.platforms import Loaded
from felloe.sdk import Catalog


def named_system_libraries(included: Patterns, catalog: Catalog) -> set[str]:
    """Return the system libraries that `--include` names on purpose, and that a wheel can have a copy of."""
    return {
        name
        for name in catalog.may_be_private
        for match in included.matching(name)
        if match.pattern.startswith(name.partition(".")[0])
    }


def find_included(pattern: str, chooser: Chooser, loaded: Iterable[Loaded]) -> dict[str, Loaded]:
    """Return the libraries that a glob matches, by name, looking wherever one of `loaded` would."""
    finder = chooser.finder
    if "/" in pattern:
        return {found.name: found for found in finder.at_path(pattern)}
    found = {node.name: Loaded.as_root(node) for node in chooser.in_site(pattern)}
    one_in_each_folder = {each.node.folder: each for each in loaded}
    groups = [
        group
        for asker in (None, *one_in_each_folder.values())
        for group in finder.matching(pattern, asker, beside=True)
    ]
    # The system's folders count only if nothing else answers.
    for group in sorted(groups, key=lambda group: finder.is_system_folder(group[0].path)):
        if found and finder.is_system_folder(group[0].path):
            break
        found = {library.name: library for library in group} | found
    return found


def worth_including(
    pattern: str, found: dict[str, Loaded], chooser: Chooser, python: PythonCode, *, allow_drivers: bool
) -> dict[str, Loaded]:
    """Return those of `found` that belong in a wheel. Raises an error for one that is named, and must not."""
    catalog = chooser.catalog
    kept = {}
    for name, library in sorted(found.items()):
        is_the_users = catalog.is_interpreter(name) or (catalog.is_driver(name) and not allow_drivers)
        if is_the_users and name == pattern:
            raise Error(
                f"{name} must come from the user's machine, so --include cannot add it", "leave it out"
            )
        # A wildcard also catches the links that only a linker uses.
        is_spare_link = (
            name != library.binary.soname and library.binary.soname in found and not python.spells(name)
        )
        is_wanted = name == pattern or not (is_spare_link or chooser.platform.is_system_library(name))
        if is_wanted and not is_the_users and not chooser.is_private(name):
            kept[name] = library
    return kept


def check_included(included: Patterns, matched: frozenset[Match]) -> None:
    """Raise an error for the globs of `--include` that matched nothing."""
    absent = included.unused(matched)
    if absent:
        raise Error(
            f"{', '.join(absent)} must be included, and was not found",
            "pass its folder with --add-path, or --no-require-included if it may be absent",
        )
