"""The ordinary dependencies that a uv project must take from where the set came from.

felloe's index is explicit, so uv looks for them in the project's own indexes. There a private package may
be absent, or its name may be a stranger's.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from felloe.install.obstacles import has_user_source
from felloe.install.project import Project
from felloe.install.record import Pin, SetRecord
from felloe.install.request import Request
from felloe.install.uv_trial import run_uv
from felloe.settings import read_toml

_AT_ONCE = 8
# What uv says of an index that refused a login. The package may well be there.
_REFUSED = re.compile(r"\b40[13] (Unauthorized|Forbidden)")


def borrowed_pins(project: Project, record: SetRecord, request: Request) -> list[Pin]:
    """Return the offers that the project's indexes lack, and those that an earlier run has recorded."""
    members = {pin.project for pin in record.pins}
    borrowed = {}
    for name, pin in project.file.own_pins.items():
        if name not in members and (pin.file or (pin.index and not pin.version)):
            borrowed[name] = pin
    in_doubt = []
    for offer in record.offers:
        if offer.project in borrowed:
            borrowed[offer.project] = offer
        elif offer.project not in members and not has_user_source(project, offer.project):
            in_doubt.append(offer)
    lacks = partial(_lacks, project, record, _typed_places(record, request), _in_use(project))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for offer, is_lacking in zip(in_doubt, pool.map(lacks, in_doubt), strict=True):
            if is_lacking:
                borrowed[offer.project] = offer
    return list(borrowed.values())


def _lacks(project: Project, record: SetRecord, places: dict[str, str], in_use: set[str], offer: Pin) -> bool:
    """Return whether the project's indexes lack the version that uv takes, given the typed addresses too.

    A vendor's copy of a public package has a version that they have.
    """
    resolve = partial(
        run_uv,
        ["pip", "compile", "-", "--no-deps", "--only-binary", offer.project, "--python", record.python],
        project.folder,
    )
    wanted = offer.project if offer.project in in_use else offer.requirement
    if offer.project not in in_use and offer.file is None:
        succeeded, output = resolve(variables=places, text=wanted)
        taken = re.search(rf"^{re.escape(offer.project)}==\S+", output, re.MULTILINE)
        if succeeded and taken:
            wanted = taken[0]
    succeeded, output = resolve(variables={}, text=wanted)
    return not succeeded and "No solution found" in output and not _REFUSED.search(output)


def _typed_places(record: SetRecord, request: Request) -> dict[str, str]:
    """Return the variables that tell uv of the addresses that were typed. Unlike flags, they hide a login."""
    links = [offer.index.url for offer in record.offers if offer.index and offer.index.is_flat]
    extra_indexes = [index.url for index in record.extra_indexes if not index.is_flat]
    variables = {}
    for name, urls, separator in (("UV_FIND_LINKS", links, ","), ("UV_EXTRA_INDEX_URL", extra_indexes, " ")):
        if urls:
            listed = [*dict.fromkeys(url.replace(",", "%2C") for url in urls), os.environ.get(name)]
            variables[name] = separator.join(filter(None, listed))
    if request.index_url is not None and record.index is not None and not record.index.is_flat:
        variables["UV_DEFAULT_INDEX"] = record.index.url
    return variables


def _in_use(project: Project) -> set[str]:
    """Return the packages that the project takes from its own indexes already, in whatever version."""
    names = {entry.dependency.project for entry in project.user_entries()}
    lock = project.root.path.with_name("uv.lock")
    if lock.is_file():
        names.update(package.get("name") for package in read_toml(lock).get("package", ()))
    return names
