"""The root page: a list of projects for installers, and of sets for people.

Installers take every link on it for a project, so it has no others.
"""

import hashlib
import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from itertools import permutations
from pathlib import Path
from string import Template

from felloe.index.pages import API_VERSION, root_json, root_metadata
from felloe.index.state import State
from felloe.index.survey import CompleteSet, Survey, oldest_python
from felloe.pytorch.projects import TORCH
from felloe.requirements import python_of, python_order, valid_dependencies
from felloe.resolve import (
    PackageBuild,
    PackageSet,
    Release,
    Rules,
    check_version_pairs,
    describe_folder,
    pair_of,
)

MOST_ROWS = 1000
# The last 3.N that the filter offers for a wheel that suits every later Python.
_NEWEST_PYTHON = 15
_ASSETS = Path(__file__).with_name("assets")


@dataclass(slots=True)
class _Row:
    """Sets that differ only in their Python."""

    # The index that lists it, and the family of GPUs and the torch that this index is for, if any.
    folder: str
    family: str
    for_torch: PackageBuild | None
    example: CompleteSet
    pythons: set[str] = field(default_factory=set)


def root_pages(
    state: State, rules: Rules, surveys: Mapping[str, Survey], folder: str = ""
) -> dict[str, bytes]:
    """Return the root pages of the index in `folder`, or else an overview of the indexes below it.

    `surveys` are by the folders of the site's indexes.
    """
    is_overview = folder not in surveys
    if is_overview:
        below = {
            name: survey for name, survey in surveys.items() if _path_from(folder, name) != name or not folder
        }
        names = sorted({_path_from(folder, name).partition("/")[0] for name in below})
        rows = _rows(below, state, rules)
    else:
        names, rows = surveys[folder].projects, _rows({folder: surveys[folder]}, state, rules)
    heading = "Projects"
    if is_overview:
        heading = "GPU families" if state.per_family and not folder else "Builds of torch"
    metadata = root_metadata(state, is_overview=state.per_family and not folder)
    meta_tags = [f'<meta name="felloe:{key}" content="{escape(value)}">' for key, value in metadata.items()]
    title = state.title or "Package index"
    remark = ""
    if not rows:
        remark = "<p>This index holds no complete set yet.</p>"
    elif len(rows) > MOST_ROWS:
        remark = f"<p>{len(rows) - MOST_ROWS} older sets are not shown.</p>"
    style, script = _asset("page.css"), _asset("page.js")
    html = Template(_asset("page.html")).substitute(
        title=escape(f"{title} for {folder}" if folder else title),
        api_version=API_VERSION,
        notes="\n".join(meta_tags),
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        style=style,
        script=script,
        rows="".join(_row_html(row, state, rules, folder) for row in rows[:MOST_ROWS]),
        more=remark,
        heading=heading,
        links="\n".join(f'<li><a href="{name}/">{name}</a></li>' for name in names),
    )
    return {"index.json": root_json(names, metadata), "index.html": html.encode("utf-8", "replace")}


def _path_from(page_folder: str, folder: str) -> str:
    """Return the way from a page to a folder that is its own or lies below it."""
    return "" if folder == page_folder else folder.removeprefix(f"{page_folder}/")


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


def _rows(surveys: Mapping[str, Survey], state: State, rules: Rules) -> list[_Row]:
    """Return the rows: stable sets before nightlies, whole sets before single packages, and newest first."""
    rows: dict[object, _Row] = {}
    for folder, survey in surveys.items():
        family = folder.partition("/")[0] if state.per_family else ""
        for_torch = describe_folder(folder.rpartition("/")[2], rules) if state.per_torch else None
        for found in survey.sets:
            releases = tuple(member.release for member in found.members.values())
            key = releases, found.environment.platform, tuple(found.by_gpu)
            rows.setdefault(key, _Row(folder, family, for_torch, found)).pythons.add(found.environment.python)
    groups: dict[tuple[bool, bool, bool, str], list[_Row]] = defaultdict(list)
    for row in sorted(rows.values(), key=lambda row: (row.folder, row.example.environment.platform)):
        anchor = row.example.anchor
        is_single = len(row.example.wanted) == 1 or anchor.torch_label is not None
        groups[anchor.label is None, anchor.is_nightly, is_single, anchor.project].append(row)
    ordered = []
    for _, group in sorted(groups.items()):
        ordered += sorted(group, key=lambda row: row.example.anchor.age[:2], reverse=True)
    return ordered


def _row_html(row: _Row, state: State, rules: Rules, page_folder: str) -> str:
    found = row.example
    built_for = row.for_torch or found.members[found.anchor.project].build
    sdk = rules.describe(built_for.label) if built_for.label else "none"
    gpus = _gpus_of(row, rules)
    pythons, python_cell = _pythons_of(row)
    torch = [str(built_for.torch_label)] if built_for.torch_label else []
    facts = {
        "sdk": [sdk],
        "torch": torch,
        "python": pythons,
        "system": [found.environment.platform],
        "gpu": gpus,
    }
    packages = ""
    for name in dict.fromkeys(dependency.project for dependency in found.wanted):
        if name in found.members:
            packages += f"<li><b>{name}</b> {found.members[name].release.version}</li>"
    if torch and TORCH not in found.members:
        packages += f"<li>for your torch {torch[0]}</li>"
    if found.by_gpu:
        gpu_cell = " ".join(f'<button type="button" class="chip">{escape(gpu)}</button>' for gpu in gpus)
    else:
        gpu_cell = escape(", ".join(gpus) or "not stated")
    badge = ' <span class="badge">nightly</span>' if found.anchor.is_nightly else ""
    commands = _commands_html(row, state, rules, _path_from(page_folder, row.folder))
    return (
        f'<tbody data-facts="{escape(json.dumps(facts))}">\n<tr><th scope="row">{escape(sdk)}{badge}</th>'
        f"<td><ul>{packages}</ul></td><td>{python_cell}</td>"
        f"<td>{escape(found.environment.platform)}</td><td>{gpu_cell}</td></tr>\n"
        f'<tr><td colspan="5">{commands}</td></tr>\n</tbody>\n'
    )


def _pythons_of(row: _Row) -> tuple[list[str], str]:
    """Return the Pythons by which a row is filtered, which are none if any will do, and the same in words."""
    files = [member.file for member in row.example.members.values()]
    if any(python_of(file.name.wheel) for file in files):
        pythons = sorted(row.pythons, key=python_order)
        return pythons, ", ".join(pythons)
    oldest = max(filter(None, map(oldest_python, files)), default=None)
    if oldest is None:
        return [], "any"
    return [f"3.{minor}" for minor in range(oldest, max(oldest, _NEWEST_PYTHON) + 1)], f"3.{oldest} or later"


def _gpus_of(row: _Row, rules: Rules) -> list[str]:
    found = row.example
    if found.by_gpu:
        return list(found.by_gpu)
    for member in found.members.values():
        if member.metadata.gpu_record:
            return list(member.metadata.gpu_record.targets)
    profile = rules.profiles.get(found.anchor.label.sdk) if found.anchor.label else None
    if profile and profile.install.families.get(row.family):
        return list(profile.install.families[row.family])
    return [row.family] if row.family else []


def _commands_html(row: _Row, state: State, rules: Rules, folder: str) -> str:
    found = row.example
    indexes = [f"--index-url {_address_html(state, row.folder, folder)}"]
    indexes += [f"--extra-index-url {escape(_shell_safe(url))}" for url in state.extra_index_urls]
    gpu = next(iter(found.by_gpu), None)
    asked, pinned = [], []
    for dependency in found.wanted:
        member = found.members.get(dependency.project)
        if member is None:
            continue
        pin = f"=={member.release.version}"
        extras = [escape(extra) for extra in sorted(dependency.extras)]
        asked.append(_requirement(dependency.project, extras, pin if member.release is found.anchor else ""))
        device_extra = rules.devices(member.metadata).by_target.get(gpu or "")
        if gpu and device_extra:
            extras.append(escape(device_extra.removesuffix(gpu)) + _gpu_html(gpu))
        pinned.append(_requirement(dependency.project, extras, pin))
    pinned += [_requirement(release.project, [], f"=={release.version}") for release in _left_open(found)]

    # The reader has the built-in profiles, but not this site's own profile or pairs.
    options = []
    if state.profile or state.pairs:
        options += [f'--pair "{pair}"' for pair in _pairs_to_allow(found.members)]
    if state.profile:
        asked = pinned
    elif gpu:
        options.append(f"--gpu {_gpu_html(gpu)}")
    commands = {
        "felloe": ["felloe install", *asked, *indexes, *options],
        "pip": ["pip install", *pinned, *indexes],
    }
    html = ""
    for tool, words in commands.items():
        html += f'<div class="command" data-tool="{tool}"><code>{" ".join(words)}</code></div>'
    return html


def _gpu_html(gpu: str) -> str:
    """Mark a GPU's name, which the page's script replaces when another is chosen."""
    return f'<mark class="gpu">{escape(gpu)}</mark>'


def _address_html(state: State, from_root: str, folder: str) -> str:
    if state.url:
        return escape(_shell_safe(f"{state.url}{from_root}/" if from_root else state.url))
    # The page's script puts in the address at which the browser found the page.
    placeholder = f"URL/{folder}/" if folder else "URL"
    return f'<span class="address" data-folder="{folder}">{placeholder}</span>'


def _left_open(found: CompleteSet) -> Iterator[Release]:
    """Yield the members that no requirement pins to their build, of which pip would take the newest."""
    named = {dependency.project for dependency in found.wanted}
    for name, member in found.members.items():
        if member.needed_by is None or name in named:
            continue
        stated = valid_dependencies(found.members[member.needed_by.project].metadata.requires)
        pins = [dependency.pin for dependency in stated if dependency.project == name]
        if member.release.version not in pins:
            yield member.release


def _pairs_to_allow(members: PackageSet) -> Iterator[str]:
    for leader, follower in permutations(members.values(), 2):
        if check_version_pairs(_built_in_rules(), leader.build, follower.build):
            yield pair_of(leader.build, follower.build)


@cache
def _built_in_rules() -> Rules:
    return Rules()


def _requirement(name: str, extras: Sequence[str], pin: str) -> str:
    """Write a requirement for a command line: in double quotes, which sh, cmd and PowerShell all take."""
    if extras:
        return f'"{name}[{",".join(extras)}]{pin}"'
    if pin:
        return f'"{name}{pin}"'
    return name


def _shell_safe(url: str) -> str:
    """Percent-encode whatever in a URL a shell would act on."""
    for character in "!$&'()*;":
        url = url.replace(character, f"%{ord(character):02X}")
    return url


def _digest(text: str) -> str:
    return f"sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
