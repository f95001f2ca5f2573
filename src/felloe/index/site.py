"""Publishing: decide everything, then write the files, the state and the pages, in that order."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from felloe.atomic import Guard
from felloe.errors import Error, SettingsError
from felloe.findings import Finding, codes
from felloe.index import store
from felloe.index.landing import root_pages
from felloe.index.options import ONLY_TO_CHECK, IndexOptions, with_flags
from felloe.index.pages import is_site_page, project_pages
from felloe.index.removal import prune, set_yanked
from felloe.index.state import (
    STATE_FILE,
    SiteIndex,
    SiteProfile,
    State,
    listed_in,
    name_of,
    read_state,
    write_state,
)
from felloe.index.survey import Survey
from felloe.index.torch_folders import check_one_choice, split_by_torch
from felloe.index.wheelhouse import InputFile, add_files, checked_family, family_of, scan
from felloe.pytorch.projects import parse_pair
from felloe.repository import VARIANTS_SUFFIX, index_address, redact_url
from felloe.requirements import parse_requirement
from felloe.resolve import Rules, describe_folder
from felloe.sdk import load_profile
from felloe.spelling import did_you_mean
from felloe.text import write_if_changed
from felloe.wheel import Progress

_LOCK_FILE = ".felloe-index.lock"
_PAGES = ("index.html", "index.json")


@dataclass(frozen=True, slots=True, kw_only=True)
class Publication:
    """Describes what `publish` changed."""

    site: Path
    # File names, each after its family if it has one.
    added: tuple[str, ...]
    pruned: tuple[str, ...]
    # How many files the site now lists.
    files: int
    families: tuple[str, ...]
    # With `per_torch`: the index for each torch and SDK, after its family if it has one.
    torch_folders: tuple[str, ...] = ()
    findings: tuple[Finding, ...]


def publish(
    wheelhouse: str | os.PathLike[str] | None,
    site: str | os.PathLike[str],
    options: IndexOptions | None = None,
    *,
    progress: Progress | None = None,
    **flags: Any,
) -> Publication:
    """Add the wheels and sdists under `wheelhouse` to the static index in `site`.

    The flags of `felloe index` come as keywords, such as `keep=5`, or in `options`. The site remembers its
    layout, `sdk`, `package`, `pair`, `title`, `url` and `extra_index_url`. An empty string, alone or in a
    list, makes it forget one.
    """
    options = with_flags(options, flags, refused=("output", "check", *ONLY_TO_CHECK))
    if options.keep is not None and options.keep < 1:
        raise SettingsError(f"--keep {options.keep} would leave nothing", "keep at least 1")
    if options.files_url is not None:
        _files_address(options.files_url)
    root = Path(site)
    settings = _remembered_settings(options)
    inputs: list[InputFile] = []
    findings: list[Finding] = []
    if wheelhouse is not None:
        inputs, findings = scan(Path(wheelhouse), root)
    _check_site(root, wheelhouse, inputs)
    with nullcontext() if options.dry_run else _exclusive(root):
        state = _state_for(root, options.per_family or options.family is not None)
        for name, value in settings.items():
            setattr(state, name, value)
        rules = Rules(state.profile.whole() if state.profile else None, state.pairs)
        before = _listed(state)
        sources = _edit(state, rules, inputs, options, progress)
        indexes: dict[str, SiteIndex] = {}
        for family in state.indexes:
            whole = listed_in(state, family)
            for index in split_by_torch(whole, rules) if state.per_torch else [whole]:
                indexes[index.folder] = index
        surveys = {
            folder: Survey(each, each.projects, rules, state.packages) for folder, each in indexes.items()
        }
        findings += _warnings(state, indexes, surveys, rules)
        pages = _pages(root, state, rules, indexes, surveys)
        guard = Guard(is_site_page, hint="publish into another folder")
        for path in pages:
            guard.check(path)
        if not options.dry_run:
            findings += _store_files(root, state, sources, progress)
            if options.sidecars:
                _write_sidecars(root, state, sources)
            write_state(root, state)
            _write_pages(pages, guard)
            _remove_unlisted_pages(root, state, rules, pages)
            store.sweep(root, state.files)
    after = _listed(state)
    names_before = {name for name, _ in before}
    names_after = {name for name, _ in after}
    return Publication(
        site=root,
        added=tuple(sorted(name for name, _ in after - before)),
        pruned=tuple(sorted(names_before - names_after)),
        files=len(after),
        families=tuple(filter(None, state.indexes)),
        torch_folders=tuple(folder for folder, index in indexes.items() if index.torch_folder),
        findings=tuple(findings),
    )


def _remembered_settings(options: IndexOptions) -> dict[str, object]:
    """Return the fields of the state that this run sets."""
    settings: dict[str, object] = {}
    packages = options.package
    if options.per_torch:
        settings["per_torch"] = True
    if options.sdk is not None:
        profile = load_profile(options.sdk)
        settings["profile"] = SiteProfile.of(profile)
        packages = packages or profile.install.packages
    if packages:
        settings["packages"] = tuple(str(parse_requirement(text)) for text in packages if text)
    if options.pair:
        pairs = map(parse_pair, filter(None, options.pair))
        settings["pairs"] = tuple(f"{leader}:{follower}" for leader, follower in pairs)
    if options.title is not None:
        settings["title"] = _storable(options.title)
    if options.url is not None:
        settings["url"] = options.url and _public_address(options.url)
    if options.extra_index_url:
        settings["extra_index_urls"] = tuple(map(_public_address, filter(None, options.extra_index_url)))
    return settings


def _edit(
    state: State, rules: Rules, inputs: list[InputFile], options: IndexOptions, progress: Progress | None
) -> dict[str, InputFile]:
    """Add, yank and prune files in `state`. Return where each path of the site can be copied from."""
    placed = _placed(state, inputs, rules, options.family)
    in_site = {entry.path for entry in state.files if entry.url is None}
    sources = add_files(state, placed, _counter(progress, "reading", inputs))
    if options.files_url is not None:
        address = _files_address(options.files_url)
        for entry in state.files:
            # A file that the site has served stays there, since lock files hold its address.
            if entry.path in sources and entry.path not in in_site:
                folder = f"{entry.family}/" if entry.family and sources[entry.path].folder else ""
                entry.url = f"{address}{folder}{quote(entry.name)}"
                entry.has_sidecar_there = options.sidecars
    _check_families(state, options.family)
    set_yanked(state, options.yank, _storable(options.reason), options.family)
    set_yanked(state, options.unyank, None, options.family)
    if options.keep is not None:
        prune(state, rules, options.keep, sources)
    return sources


def _check_site(site: Path, wheelhouse: object, inputs: list[InputFile]) -> None:
    if os.path.isfile(site / STATE_FILE):
        return
    if wheelhouse is None:
        raise SettingsError(f"{site} is not a published site", "name a folder of wheels to publish there")
    if not inputs:
        raise SettingsError(f"{wheelhouse} holds no wheels or sdists", "name the folder that does")


def _state_for(site: Path, per_family: bool) -> State:
    state = read_state(site)
    if state is None and (site / "index.html").exists():
        raise SettingsError(
            f"{site} has an index.html but no {STATE_FILE}, so felloe does not know what it published",
            f"publish into an empty folder, or restore {STATE_FILE}",
        )
    if state is None or not state.files:
        return State(per_family=per_family)
    if per_family and not state.per_family:
        raise SettingsError(
            f"{site} is one index, not one per family", "publish the families into another folder"
        )
    return state


@contextmanager
def _exclusive(site: Path) -> Iterator[None]:
    """Lock the site, so that a second run waits its turn. A new folder that stays empty is removed."""
    # Slow to import, and checking a site needs no lock.
    from filelock import FileLock

    is_new = not os.path.exists(site)
    try:
        site.mkdir(parents=True, exist_ok=True)
        with FileLock(site / _LOCK_FILE):
            yield
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise Error(
            f"cannot publish to {site}: {error.strerror}{place}",
            "check that it is a folder you may write to, and that its disk has room",
        ) from error
    finally:
        if is_new and os.path.isdir(site) and set(os.listdir(site)) <= {_LOCK_FILE}:
            with suppress(OSError):
                (site / _LOCK_FILE).unlink(missing_ok=True)
                site.rmdir()


def _placed(
    state: State, inputs: list[InputFile], rules: Rules, family: str | None
) -> list[tuple[InputFile, str | None]]:
    """Pair each file with its family, or with None if every index lists it."""
    if family is not None:
        return [(file, checked_family(family)) for file in inputs]
    if not state.per_family:
        return [(file, None) for file in inputs]
    known = {*state.indexes, *filter(None, (file.folder for file in inputs))}
    return [(file, family_of(file, rules, known)) for file in inputs]


def _check_families(state: State, family: str | None) -> None:
    if family is not None and state.indexes and family not in state.indexes:
        hint = did_you_mean(family, state.indexes)
        raise SettingsError(f"the site has no family {family!r}", hint)
    if not state.indexes:
        raise SettingsError(
            "no file belongs to a GPU family",
            "put each family's wheels in a folder of its name, or pass --family NAME",
        )
    spellings: dict[str, str] = {}
    for name in state.indexes:
        other = spellings.setdefault(name.lower(), name)
        if other != name:
            raise SettingsError(f"the families {other} and {name} differ only in case", "use one spelling")


def _listed(state: State) -> set[tuple[str, str]]:
    """Return each stored file's name, after its family if it has one, with its hash."""
    listed = set()
    for entry in state.files:
        if entry.stored:
            name = f"{entry.family}/{entry.name}" if entry.family else entry.name
            listed.add((name, entry.sha256))
    return listed


def _warnings(
    state: State, indexes: Mapping[str, SiteIndex], surveys: Mapping[str, Survey], rules: Rules
) -> Iterator[Finding]:
    # The folders of a split site hold the same releases, so what is said of one goes for all.
    is_split = bool(state.per_torch) or any(entry.metadata.gpu_record for entry in state.files)
    reported = set()
    for family, survey in surveys.items():
        findings = survey.problems()
        if not state.extra_index_urls:
            findings += survey.missing_dependencies()
        findings += survey.labels_in_names_only()
        findings += _variants_unlisted(indexes[family])
        if not state.per_torch:
            findings += check_one_choice(indexes[family], rules)
        for finding in findings:
            if is_split and finding in reported:
                continue
            reported.add(finding)
            path = f"{family}/{finding.path}" if family else finding.path
            yield replace(finding, severity="warning", path=path)


def _variants_unlisted(index: SiteIndex) -> Iterator[Finding]:
    names = [name_of(name) for name in index.entries]
    described = {(name.project, name.version) for name in names if name.text.endswith(VARIANTS_SUFFIX)}
    for name in names:
        if name.wheel and name.wheel.variant and (name.project, name.version) not in described:
            described.add((name.project, name.version))
            wanted = f"{name.text.partition('-')[0]}-{name.version}{VARIANTS_SUFFIX}"
            yield codes.VARIANTS_MISSING.at(
                name.text,
                f"is a variant wheel, and {wanted} is absent",
                "publish that file too",
            )


def _store_files(
    site: Path, state: State, sources: Mapping[str, InputFile], progress: Progress | None
) -> list[Finding]:
    absent = {entry.path: entry for entry in state.files if entry.stored and not store.holds(site, entry)}
    advance = _counter(progress, "copying", [sources[path] for path in absent if path in sources])
    findings = []
    for path, entry in absent.items():
        if path in sources:
            store.put(site, entry, sources[path].path, advance)
        else:
            hint = "put it in the wheelhouse and publish again, unless the server has it"
            findings.append(codes.FILE_MISSING.at(path, "is listed, but is not in the site", hint))
    return findings


def _write_sidecars(site: Path, state: State, sources: Mapping[str, InputFile]) -> None:
    """Put the metadata of each wheel that is kept elsewhere beside it in the wheelhouse."""
    for entry in state.files:
        if entry.stored and entry.url and entry.sidecar_sha256 and entry.path in sources:
            metadata = (site / f"{entry.path}.metadata").read_bytes()
            write_if_changed(sources[entry.path].path.with_name(f"{entry.name}.metadata"), metadata)


def _pages(
    site: Path, state: State, rules: Rules, indexes: Mapping[str, SiteIndex], surveys: Mapping[str, Survey]
) -> dict[Path, bytes]:
    """Return every page of the site, in the order in which they are written."""
    pages = {}

    def add(folder: Path, by_name: Mapping[str, bytes]) -> None:
        for name, content in by_name.items():
            pages[folder / name] = content

    for family, index in indexes.items():
        # A set is found through its anchor, whose page therefore comes last.
        anchors = {release.project for release in surveys[family].anchors}
        for project in sorted(index.projects, key=lambda name: name in anchors):
            add(site / family / project, project_pages(project, index.projects[project]))
        add(site / family, root_pages(state, rules, surveys, family))
    overviews = dict.fromkeys([*state.indexes, ""])
    for folder in overviews:
        if folder not in indexes:
            add(site / folder, root_pages(state, rules, surveys, folder))
    return pages


def _write_pages(pages: Mapping[Path, bytes], guard: Guard) -> None:
    for folder in {path.parent for path in pages}:
        store.remove_partial_files(folder)
    for path, content in pages.items():
        write_if_changed(path, content, guard)


def _remove_unlisted_pages(site: Path, state: State, rules: Rules, pages: Container[Path]) -> None:
    """Remove the pages of the projects, and of the folders for a torch, that are no longer listed."""
    ever_listed = {name_of(entry.name).project for entry in state.files}
    folders = [site / family for family in state.indexes]
    for family in list(folders) if state.per_torch else ():
        folders += [path for path in family.iterdir() if describe_folder(path.name, rules)]
    for index in folders:
        for folder in (*(index / project for project in ever_listed), index):
            if folder / _PAGES[0] in pages:
                continue
            for name in _PAGES:
                if (folder / name).is_file() and is_site_page(folder / name):
                    (folder / name).unlink()
            with suppress(OSError):
                folder.rmdir()


def _counter(progress: Progress | None, stage: str, inputs: Iterable[InputFile]) -> Callable[[int], None]:
    """Return a function that reports each number of bytes as progress through `inputs`."""
    total = sum(file.size for file in inputs)
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if progress:
            progress(stage, done, total)

    return advance


def _public_address(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise SettingsError(
            "the landing page can show only an http or https address", "begin it with https://"
        )
    return redact_url(index_address(url))


def _files_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.netloc or parts.query or parts.fragment:
        raise SettingsError(
            "--files-url is not the http or https address of a folder",
            "give the address to which a file's name is added, such as https://HOST/releases/download/v1.0/",
        )
    return _public_address(url).rstrip("/") + "/"


def _storable(text: str) -> str:
    """Replace the surrogates that stand for a command line's stray bytes, which JSON cannot hold."""
    return text.encode("utf-8", "replace").decode()
