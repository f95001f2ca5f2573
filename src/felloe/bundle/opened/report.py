"""What to say of the names that a binary spells out, and that the wheel will lack."""

import shlex
from collections.abc import Collection, Iterator

from felloe.bundle.choosing import Chooser
from felloe.bundle.graph import label_of
from felloe.bundle.opened.shipped import Scan
from felloe.findings import Finding, codes
from felloe.platforms import Loaded, Source, Spelling


def unanswered(opener: Loaded, scan: Scan, answered: Collection[str], chooser: Chooser) -> list[Spelling]:
    """Return the spelled names that none of `answered` fits, and that are not the user's machine's anyway."""
    platform, catalog = chooser.platform, chooser.catalog
    settled = {
        Spelling(platform.name_key(name)).stem for name in (*answered, opener.name, opener.binary.soname)
    }
    spellings = [each for each in scan.evidence.spellings if _is_plausible(each)]
    for spelling in spellings:
        names = {spelling.name, spelling.name.replace("*", "0"), *(f"{spelling.name}.{n}" for n in range(7))}
        if any(chooser.left_out(name) or catalog.comes_with_driver(name) for name in names):
            settled.add(spelling.stem)
    by_stem: dict[str, Spelling] = {}
    # Of several spellings of one library, the one with a version says most.
    for spelling in sorted(spellings, key=lambda each: (each.name.endswith(".so"), each.is_pattern)):
        is_answered = spelling.stem in settled or any(map(spelling.matches, answered))
        if not is_answered and not spelling.folder.startswith("/"):
            by_stem.setdefault(spelling.stem, spelling)
    return sorted(by_stem.values())


def advise(opener: Loaded, spellings: list[Spelling], chooser: Chooser) -> Iterator[Finding]:
    """Yield a note for each name of a library on this machine or of an SDK's, with the flags to add it."""
    catalog = chooser.catalog
    for spelling in spellings:
        if catalog.is_host_coupled(spelling.name) or catalog.framework(spelling.name):
            continue
        at_hand = _name_at_hand(spelling, opener, chooser)
        if not at_hand and not catalog.owner(spelling.name):
            continue
        name = at_hand or spelling.name
        hint = f"if it does, pass --include {shlex.quote(name)}"
        if not at_hand:
            hint += ", and its folder or wheel as --add-path"
        message = f"it may open {name} at run time, which is another package's and was not bundled"
        yield codes.OPENS_UNBUNDLED.at(label_of(opener), message, hint)


def embedded_path_findings(opener: Loaded, scan: Scan, chooser: Chooser) -> Iterator[Finding]:
    """Report a path of this machine that a library has built in: a warning if it loads a library from it."""
    if not scan.embedded_paths:
        return
    hint = "no edit can change that; see whether a variable overrides it"
    opened = [path for path in scan.embedded_paths if chooser.finder.at(path, opener)]
    if opened and opener.binary.opens_libraries:
        message = f"it may open {opened[0]} by that path, which other machines lack"
        yield codes.EMBEDDED_PATH.at(label_of(opener), message, hint, severity="warning")
    else:
        message = f"it has the path {scan.embedded_paths[0]} built in, which other machines may lack"
        yield codes.EMBEDDED_PATH.at(label_of(opener), message, hint)


def _is_plausible(spelling: Spelling) -> bool:
    """Whether a spelling is a name by itself, and not the end of a sentence or of other data."""
    return spelling.ends_string and not spelling.is_vague and spelling.name[0].isalpha()


def _name_at_hand(spelling: Spelling, opener: Loaded, chooser: Chooser) -> str | None:
    """Return the name of a library on this machine that the spelling may mean."""
    if not spelling.is_pattern and chooser.choose(spelling.name, opener).source is Source.HOST:
        return spelling.name
    if spelling.is_pattern or spelling.name.endswith(".so"):
        for group in chooser.finder.matching(f"{spelling.name}*", opener):
            fitting = [found.name for found in group if spelling.matches(found.name)]
            if fitting:
                return fitting[0]
    return None
