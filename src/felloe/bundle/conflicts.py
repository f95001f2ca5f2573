"""Finding a need that two entry points answer with different libraries."""

from collections.abc import Iterable, Iterator

from felloe.bundle.choosing import Chooser
from felloe.bundle.graph import label_of
from felloe.bundle.walk import Walk
from felloe.findings import Finding, codes
from felloe.platforms import Installed, Loaded, Node, is_on_paper


def find_conflicts(walk: Walk, roots: Iterable[Installed], chooser: Chooser) -> Iterator[Finding]:
    """Warn where a shared library's need depended on who loaded it. A wheel binds each need once."""
    answers: dict[str, set[Node]] = {}
    for edges in walk.edges.values():
        for edge in edges:
            if edge.target:
                answers.setdefault(edge.name, set()).add(edge.target)
    tried: set[tuple[str, ...]] = set()
    for root in roots:
        loaded = Loaded.as_root(root)
        folders = tuple(folder for folder in chooser.loader.folders(loaded) if not is_on_paper(folder))
        if folders not in tried and _offers_another(folders, answers, chooser):
            yield from _conflicts_below(loaded, walk, chooser)
        tried.add(folders)


def _offers_another(folders: Iterable[str], answers: dict[str, set[Node]], chooser: Chooser) -> bool:
    """Whether the folders hold a needed name that the walk answered with another file."""
    sources = chooser.finder.sources
    for folder in folders:
        for name in answers.keys() & sources.names_in(folder):
            if sources.lookup(f"{folder}/{name}") not in answers[name]:
                return True
    return False


def _conflicts_below(root: Loaded, walk: Walk, chooser: Chooser) -> Iterator[Finding]:
    def choose(name: str, needer: Loaded) -> Loaded | None:
        return chooser.choose(name, needer).found

    for needer, name, found in chooser.loader.load(root, choose):
        edges = walk.edges.get(needer.node, ())
        bound = next((edge.target for edge in edges if edge.name == name), None)
        if found is None or bound is None or bound is found.node:
            continue
        if bound.entry.blob.sha256() != found.node.entry.blob.sha256():
            message = (
                f"when {label_of(root)} loaded it, its {name} was {found.path}; "
                f"in the wheel it is always {walk.loaded[bound].path}"
            )
            hint = f"give {label_of(needer)} a search path of its own, or build one copy of it for each user"
            yield codes.LIBRARY_AMBIGUOUS.at(label_of(needer), message, hint)
