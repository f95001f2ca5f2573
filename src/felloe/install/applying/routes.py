"""Whether the installer is told of the set's index when it looks for ordinary packages.

Neither installer can rank indexes for some packages only, and pip cannot rank them at all. So where the
set's index and the user's own both have a part to play, the installer first resolves without installing. A
route is taken only if no package then comes from one of the two although the other outranks it and lists that
name. An index that was typed outranks the user's default one. A profile's index outranks nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from felloe.errors import Error
from felloe.install.applying.tools import ResolutionError, Route
from felloe.install.choice import InstallPlan
from felloe.install.picks import Pick
from felloe.install.request import Request
from felloe.install.sources import PackageSources, offers_of
from felloe.repository import RemoteIndex, index_address, join_url, redact_url
from felloe.requirements import Dependency, Environment
from felloe.resolve import ReleaseCatalog, Rules

# Has the installer resolve the ordinary packages, and returns what it would take.
Resolve = Callable[[Route], Sequence[Pick]]


def possible_routes(
    plan: InstallPlan, sources: PackageSources, needed: Sequence[Dependency], scratch: Path
) -> list[Route]:
    """Return the routes to try for the `needed` packages, the likeliest first."""
    without = _typed_route(sources)
    if plan.index is None or plan.index.named_by == "installer" or not needed:
        return [without]
    index = sources.open(plan.index.address)
    # Asked first, since an index proves to be no page of links by having a page for a project.
    lists_any = any(index.files(dependency.project) for dependency in needed)
    if index.is_flat:
        beside = replace(without, links=(*without.links, index.address))
        (scratch / "no-index").mkdir(exist_ok=True)
        instead = replace(beside, default_index=(scratch / "no-index").as_uri())
    else:
        beside = replace(without, added_index=index.address)
        instead = replace(without, default_index=index.address)
    has_later_index = sources.default_mirror is not None or sources.uses_default_index(index)
    if plan.settings.installer == "uv" and has_later_index and not index.is_flat:
        beside = _past_refusals(plan, index, needed, without) or beside
    if plan.index.named_by == "profile":
        return [without, beside] if lists_any else [without]
    if sources.uses_default_index(index) or plan.settings.no_index:
        return [beside]
    if sources.default_mirror is None:
        return [instead]
    return [instead, beside, without] if lists_any else [without, beside]


def _past_refusals(
    plan: InstallPlan, index: RemoteIndex, needed: Sequence[Dependency], without: Route
) -> Route | None:
    """Return a route with the pages of a bucket's projects as links, or None for any other index.

    A bucket answers 403 for a project that it lacks, and uv would look no further.
    """
    offers = offers_of(
        ReleaseCatalog([index], Rules()),
        needed,
        Environment.of(plan.interpreter.tags, plan.interpreter.markers),
        plan.members,
    )
    if 403 not in index.absent.values():
        return None
    pages = [join_url(index.address, project) for project in sorted(offers)]
    return replace(without, links=(*without.links, *pages))


def first_sound_route(
    plan: InstallPlan, sources: PackageSources, routes: Sequence[Route], resolve: Resolve
) -> tuple[Route, Sequence[Pick]]:
    """Return the first route by which the installer resolves without displacing a package, and its picks."""
    if len(routes) == 1:
        return routes[0], resolve(routes[0])
    failures = []
    for route in routes:
        try:
            picks = resolve(route)
            for pick in picks:
                if pick.project not in plan.members and not pick.is_direct:
                    _check_origin(plan, sources, route, pick)
        except ResolutionError as error:
            failures.append(error)
        else:
            return route, picks
    # The second route has every index, so its failure says the most.
    raise failures[1]


def _check_origin(plan: InstallPlan, sources: PackageSources, route: Route, pick: Pick) -> None:
    """Refuse a package that would come from one index although an index of higher rank lists it."""
    assert plan.index is not None
    own = sources.open(plan.index.address)
    asked = (route.default_index, route.added_index, *route.links)
    is_own_asked = own.address in asked or join_url(own.address, pick.project) in asked
    is_from_own = is_own_asked and _has([own], pick)
    if plan.index.named_by == "profile":
        suppliers = sources.suppliers(pick.project) if is_from_own else []
        if suppliers and not _has(suppliers, pick):
            raise _displaced(pick, own, instead_of=suppliers[0])
        if is_from_own and not suppliers:
            sources.require_absent(pick.project)
        return
    assert sources.default_mirror is not None
    mirror = sources.mirrors[sources.default_mirror]
    if is_from_own or _has(sources.links, pick):
        return
    if route.default_index is not None:
        # The mirror was left out, and the user's settings might have preferred its package.
        if mirror in sources.suppliers(pick.project):
            raise _displaced(pick, own, instead_of=mirror)
    elif own.files(pick.project):
        others = [index for index in sources.suppliers(pick.project) if index is not mirror]
        if not _has(others, pick):
            raise _displaced(pick, mirror, instead_of=own)


def _has(indexes: Iterable[RemoteIndex], pick: Pick) -> bool:
    """Return whether a pick is a file of one of the indexes, as far as the installer has said."""
    for index in indexes:
        for file in index.files(pick.project):
            if file.name.version == pick.version and (pick.url is None or pick.is_file(file)):
                return True
    return False


def _displaced(pick: Pick, taken_from: RemoteIndex, *, instead_of: RemoteIndex) -> Error:
    address = redact_url(taken_from.address)
    return ResolutionError(
        f"{pick.project} {pick.version} would come from {address}, although {redact_url(instead_of.address)}"
        f" has a {pick.project} too, and neither has all that the set needs",
        f"if both are one project, pass --extra-index-url {address}; if not, pin it in a constraint",
    )


def ordinary_route(request: Request, sources: PackageSources, scratch: Path) -> Route:
    """Return the route for packages that are part of no set, such as what a build requires."""
    route = _typed_route(sources)
    if request.index_url is None:
        return route
    index = sources.open(index_address(request.index_url))
    takes_its_place = not (sources.uses_default_index(index) or sources.default_mirror)
    if not index.is_flat:
        if takes_its_place:
            return replace(route, default_index=index.address)
        return replace(route, added_index=index.address)
    route = replace(route, links=(*route.links, index.address))
    if not takes_its_place:
        return route
    (scratch / "no-index").mkdir(exist_ok=True)
    return replace(route, default_index=(scratch / "no-index").as_uri())


def _typed_route(sources: PackageSources) -> Route:
    """Return the route with only `--extra-index-url` and `--find-links`."""
    extra_indexes, links = [], []
    for index in (*sources.links, *sources.extra_indexes):
        if not index.is_flat:
            extra_indexes.append(index.address)
        elif not index.is_one_wheel:
            links.append(index.address)
    return Route(extra_indexes=tuple(extra_indexes), links=tuple(links))
