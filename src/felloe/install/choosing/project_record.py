"""Describing a solution as the plain data that a uv project records."""

from felloe.install.choosing.solution import Solution
from felloe.install.record import Index, Pin, SetRecord
from felloe.install.sources import offers_of
from felloe.repository import RemoteIndex, redact_url, with_login
from felloe.resolve import ReleaseCatalog, SetMember


def record_of(solution: Solution) -> SetRecord:
    """Return the set's pins, and where each comes from."""
    return SetRecord(
        pins=tuple(_pin_of(member, solution) for member in solution.members.values()),
        named=(*solution.plan.named, *map(str, solution.plan.also_asked)),
        index=_index_of(solution.index) if solution.index else None,
        extra_indexes=tuple(map(_index_of, solution.sources.extra_indexes)),
        offers=tuple(_offers(solution)),
        python=solution.destination.interpreter.executable,
        tags=tuple(solution.destination.interpreter.tags),
        markers=dict(solution.destination.environment.markers),
    )


def _index_of(index: RemoteIndex) -> Index:
    return Index(index.address, index.is_flat)


def _pin_of(member: SetMember, solution: Solution) -> Pin:
    requirement, is_kept = member.installed_pin, bool(member.release.installed)
    published = solution.published(member)
    if published is None:
        origin = member.file.url
        return Pin(requirement, file=origin if origin.endswith(".whl") else None, is_kept=is_kept)
    source = published.release.source
    assert isinstance(source, RemoteIndex)
    # From an index, uv would look for the version that the metadata gives.
    if source in solution.sources.set_links or published.metadata.omits_label:
        return Pin(requirement, file=with_login(published.file.url, source.address), is_kept=is_kept)
    is_on_own_index = source is solution.index and solution.candidate.mirror is None
    if is_on_own_index or source in solution.sources.extra_indexes:
        return Pin(requirement, index=_index_of(source), is_kept=is_kept)
    return Pin(requirement, is_kept=is_kept)


def _offers(solution: Solution) -> list[Pin]:
    """Return the ordinary dependencies that the set's index, the links or the extra indexes have."""
    sources, environment = solution.sources, solution.destination.environment
    named = [*sources.set_links, *filter(None, [solution.index]), *sources.extra_indexes]
    catalog = ReleaseCatalog(named, solution.target.rules)
    plan = solution.plan
    offers = []
    for name, release in offers_of(
        catalog, [*plan.dependencies, *plan.also_asked], environment, plan.members
    ).items():
        source = release.source
        assert isinstance(source, RemoteIndex)
        file = release.file_for(environment, allow_sdist=False)
        # A file's path may be relative to the project, and that of a folder of links may not.
        is_local = source.is_flat and source.address.startswith("file:")
        if file and (is_local or redact_url(source.address).endswith(".whl")):
            offers.append(Pin(f"{name}=={release.version}", file=with_login(file.url, source.address)))
        else:
            offers.append(Pin(name, index=_index_of(source)))
    return offers
