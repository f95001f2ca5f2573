"""The root page: a list of projects for installers, and of sets for people.

Installers take every link on it for a project, so it has no others.
"""

import hashlib
import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from itertools import permutations
from pathlib import Path
from string import Template

from packaging.version import Version

from felloe.index.render import API_VERSION, root_json
from felloe.index.site_metadata import notes_of
from felloe.index.state import State
from felloe.index.survey import CompleteSet, Survey
from felloe.repository.metadata import dependencies_by_extra
from felloe.resolve.conflicts import check_version_pairs, pair_of
from felloe.resolve.environment import python_order
from felloe.resolve.rules import Rules
from felloe.resolve.solver import PackageSet

MOST_ROWS = 1000
_ASSETS = Path(__file__).with_name("assets")
_GPU = '<mark class="gpu">{}</mark>'


@dataclass(slots=True)
class _Row:
    """Sets that differ only in their Python."""

    family: str
    example: CompleteSet
    pythons: set[str] = field(default_factory=set)


def root_pages(
    state: State, rules: Rules, surveys: Mapping[str, Survey], family: str = ""
) -> dict[str, bytes]:
    """The pages of one index, or, with no `family` on a site that has several, of the whole site."""
    is_overview = state.per_family and not family
    names = sorted(surveys) if is_overview else surveys[family].projects
    notes = notes_of(state)
    rows = _rows(surveys if is_overview else {family: surveys[family]})
    shown = rows[:MOST_ROWS]
    style, script = ((_ASSETS / name).read_text("utf-8") for name in ("page.css", "page.js"))
    more = f"<p>{len(rows) - MOST_ROWS} older sets are not shown.</p>" if len(rows) > MOST_ROWS else ""
    html = Template((_ASSETS / "page.html").read_text("utf-8")).substitute(
        title=escape(" ".join(filter(None, [state.title or "Package index", family and f"for {family}"]))),
        api_version=API_VERSION,
        notes="\n".join(
            f'<meta name="felloe:{key}" content="{escape(value)}">' for key, value in notes.items()
        ),
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        style=style,
        script=script,
        rows="".join(_row_html(row, state, rules, row.family if is_overview else "") for row in shown),
        more=more if rows else "<p>This index holds no complete set yet.</p>",
        heading="GPU families" if is_overview else "Projects",
        links="\n".join(f'<li><a href="{name}/">{name}</a></li>' for name in names),
    )
    return {"index.json": root_json(names, notes), "index.html": html.encode("utf-8", "replace")}


def _rows(surveys: Mapping[str, Survey]) -> list[_Row]:
    rows: dict[object, _Row] = {}
    for family, survey in surveys.items():
        for found in survey.sets:
            releases = tuple(member.release for member in found.members.values())
            key = releases, found.environment.platform, tuple(found.by_gpu)
            rows.setdefault(key, _Row(family, found)).pythons.add(found.environment.python)
    by_project: dict[tuple[bool, bool, bool, str], list[_Row]] = defaultdict(list)
    for row in sorted(rows.values(), key=lambda row: (row.family, row.example.environment.platform)):
        anchor = row.example.anchor
        by_project[
            anchor.label is None, anchor.is_nightly, len(row.example.wanted) == 1, anchor.project
        ].append(row)
    return [
        row
        for _, group in sorted(by_project.items())
        for row in sorted(group, key=lambda row: row.example.anchor.age[:2], reverse=True)
    ]


def _row_html(row: _Row, state: State, rules: Rules, folder: str) -> str:
    found = row.example
    label = found.anchor.label
    sdk = rules.describe(label) if label else "none"
    profile = rules.profiles.get(label.sdk) if label else None
    in_family = profile.install.families.get(row.family, ()) if profile else ()
    gpus = list(found.by_gpu) or list(in_family) or list(filter(None, [row.family]))
    pythons = sorted(row.pythons, key=python_order)
    facts = {"sdk": [sdk], "python": pythons, "system": [found.environment.platform], "gpu": gpus}
    packages = "".join(
        f"<li><b>{name}</b> {found.members[name].release.version}</li>"
        for name in dict.fromkeys(each.project for each in found.wanted)
        if name in found.members
    )
    if found.by_gpu:
        gpu_cell = " ".join(f'<button type="button" class="chip">{escape(gpu)}</button>' for gpu in gpus)
    else:
        gpu_cell = escape(", ".join(gpus) or "not stated")
    nightly = ' <span class="badge">nightly</span>' if found.anchor.is_nightly else ""
    return (
        f'<tbody data-facts="{escape(json.dumps(facts))}">\n<tr><th scope="row">{escape(sdk)}{nightly}</th>'
        f"<td><ul>{packages}</ul></td><td>{', '.join(pythons)}</td>"
        f"<td>{escape(found.environment.platform)}</td><td>{gpu_cell}</td></tr>\n"
        f'<tr><td colspan="5">{"".join(_commands(row, state, rules, folder))}</td></tr>\n</tbody>\n'
    )


def _commands(row: _Row, state: State, rules: Rules, folder: str) -> Iterable[str]:
    found = row.example
    if state.url:
        address = escape(_quoted(f"{state.url}{row.family}/" if row.family else state.url))
    else:
        address = f'<span class="address" data-folder="{folder}">URL{folder and f"/{folder}/"}</span>'
    indexes = [
        f"--index-url {address}",
        *(f"--extra-index-url {escape(_quoted(url))}" for url in state.extra_index_urls),
    ]
    gpu = next(iter(found.by_gpu), None)
    asked, pinned = [], []
    for dependency in found.wanted:
        if member := found.members.get(dependency.project):
            name, version = dependency.project, member.release.version
            extras = [escape(extra) for extra in sorted(dependency.extras)]
            asked.append(_requirement(name, extras, f"=={version}" if member.release is found.anchor else ""))
            if gpu and (extra := rules.devices(member.metadata).get(gpu)):
                extras.append(escape(extra.removesuffix(gpu)) + _GPU.format(escape(gpu)))
            pinned.append(_requirement(name, extras, f"=={version}"))
    pinned += (_requirement(name, [], f"=={version}") for name, version in _left_open(found))
    # The reader has the built-in profiles, but not this site's own profile or pairs.
    if state.profile:
        asked = pinned
    pairs = _pairs_to_allow(found.members) if state.profile or state.pairs else ()
    options = [f'--pair "{pair}"' for pair in pairs]
    options += [f"--gpu {_GPU.format(escape(gpu))}"] if gpu and not state.profile else []
    commands = {
        "felloe": ["felloe install", *asked, *indexes, *options],
        "pip": ["pip install", *pinned, *indexes],
    }
    return (
        f'<div class="command" data-tool="{tool}"><code>{" ".join(words)}</code></div>'
        for tool, words in commands.items()
    )


def _left_open(found: CompleteSet) -> Iterator[tuple[str, Version]]:
    """The members that no requirement pins to their build, of which pip would take the newest."""
    named = {each.project for each in found.wanted}
    for name, member in found.members.items():
        if member.needed_by and name not in named:
            by = found.members[member.needed_by.project].metadata
            needs = (each for group in dependencies_by_extra(by).values() for each in group)
            if not any(each.project == name and each.pin == member.release.version for each in needs):
                yield name, member.release.version


def _pairs_to_allow(members: PackageSet) -> Iterator[str]:
    for one, two in permutations(members.values(), 2):
        leader, follower = one.release, two.release
        if check_version_pairs(_built_in_rules(), (leader, one.metadata), (follower, two.metadata)):
            yield pair_of(leader, follower)


@cache
def _built_in_rules() -> Rules:
    return Rules()


def _requirement(name: str, extras: Sequence[str], pin: str) -> str:
    """In double quotes, which sh, cmd and PowerShell all take."""
    text = f"{name}[{','.join(extras)}]{pin}" if extras else f"{name}{pin}"
    return name if text == name else f'"{text}"'


def _quoted(url: str) -> str:
    """A URL with nothing left in it that a shell would act on."""
    return "".join(f"%{ord(letter):02X}" if letter in "!$&'()*;" else letter for letter in url)


def _digest(text: str) -> str:
    return f"sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
