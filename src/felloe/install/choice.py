"""Choosing a set: which index, which packages, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from felloe.errors import Error
from felloe.findings import Finding
from felloe.install.indexes import IndexCandidate, routes
from felloe.install.installed import Interpreter, inspect_interpreter
from felloe.install.request import Request
from felloe.install.search import Found, Search
from felloe.install.target import InstallTarget, family_targets
from felloe.repository.remote import RemoteIndex
from felloe.repository.urls import index_address, redact_url
from felloe.resolve.catalog import ReleaseCatalog
from felloe.resolve.rules import TORCH
from felloe.resolve.solver import SetMember
from felloe.resolve.spelling import meant
from felloe.settings import suggest

_MOST_LISTED = 5
_MOST_NAMED = 12


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """One index, and the search of it."""

    aim: InstallTarget
    interpreter: Interpreter
    route: IndexCandidate
    index: RemoteIndex
    others: Sequence[RemoteIndex]
    search: Search


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    # Full pins, with their extras.
    requirements: tuple[str, ...]
    # Without credentials.
    index_url: str
    # Such as "ROCm 7.12.0".
    sdk: str
    gpus: tuple[str, ...]
    python: str
    reasons: tuple[str, ...]
    findings: tuple[Finding, ...]
    _attempt: Attempt = field(repr=False, compare=False)
    _found: Found = field(repr=False, compare=False)


def choose(request: Request | None = None) -> Choice:
    """The newest complete set that meets `request`. Nothing is installed."""
    request = request or Request()
    aim = InstallTarget(request)
    interpreter = inspect_interpreter(request.python, aim.rules)
    candidates, reasons = routes(aim, interpreter.system)
    others = [_open(index_address(url), request) for url in request.extra_index_urls]
    failed: list[Attempt] = []
    for route in candidates:
        if route.is_guess and any(_has_anchor(attempt) for attempt in failed):
            continue
        with _open(route.address, request) as index:
            catalog = ReleaseCatalog([index], aim.rules)
            ordinary = ReleaseCatalog([index, *others], aim.rules)
            search = Search(aim, interpreter, catalog, ordinary, pre=route.pre)
            # A flat page leaves ordinary packages to the installer's own index, which is not known here.
            if index.is_flat and not others:
                search.solver.ordinary = None
            attempt = Attempt(
                aim=aim, interpreter=interpreter, route=route, index=index, others=others, search=search
            )
            if found := search.best():
                reasons += [
                    f"{redact_url(each.route.address)} is passed over: {_summary(each)}" for each in failed
                ]
                return _describe(attempt, found, reasons)
        failed.append(attempt)
    raise _refusal(failed)


def pin(member: SetMember) -> str:
    extras = f"[{','.join(sorted(member.extras))}]" if member.extras else ""
    return f"{member.release.project}{extras}=={member.release.version}"


def _open(address: str, request: Request) -> RemoteIndex:
    return RemoteIndex(address, timeout=request.timeout, retries=request.retries)


def _describe(attempt: Attempt, found: Found, about_routes: list[str]) -> Choice:
    search, aim, anchor = attempt.search, attempt.aim, found.anchor
    about_gpus, findings = aim.explain(search.profile)
    findings += [
        *_doubts(attempt, found),
        *(each for index in (attempt.index, *attempt.others) for each in index.findings),
    ]
    kind = "stable set" if not (search.pre or anchor.is_nightly) else "set"
    reasons = [
        *about_gpus,
        *about_routes,
        f"it is the newest complete {kind} for {attempt.interpreter.environment},"
        f" by SDK version and then by {anchor.project} version",
    ]
    date = (anchor.label.date if anchor.label else None) or found.members[anchor.project].file.uploaded[:10]
    reasons += [f"it dates from {date}"] if date else []
    reasons += _rejected(search, "is passed over")
    reasons += [
        f"{each.needed_by.project} needs {name}" for name, each in found.members.items() if each.needed_by
    ]
    wanted = search.wanted
    members = sorted(
        found.members.items(), key=lambda item: wanted.index(item[0]) if item[0] in wanted else len(wanted)
    )
    return Choice(
        requirements=tuple(pin(member) for _, member in members),
        index_url=redact_url(attempt.route.address),
        sdk=aim.rules.describe(anchor.label),
        gpus=tuple(search.solver.gpus or ()),
        python=attempt.interpreter.executable,
        reasons=tuple(reasons),
        findings=tuple(findings),
        _attempt=attempt,
        _found=found,
    )


def _doubts(attempt: Attempt, found: Found) -> Iterator[Finding]:
    search, rules, anchor = attempt.search, attempt.aim.rules, found.anchor

    def warning(code: str, message: str, hint: str = "") -> Finding:
        return Finding(code, "warning", "", message, hint)

    if found.fell_back:
        yield warning(
            "nightly-taken", f"the index has no complete stable set, so the nightly {anchor} is taken"
        )
    if anchor.project == TORCH and not (
        search.profile and search.profile.install.host_only and attempt.aim.given_profile
    ):
        if anchor.label is None:
            yield warning("label-missing", f"{anchor} does not say which SDK it is built for")
        elif rules.is_host_only(anchor.label):
            yield warning(
                "cpu-build", f"{anchor} is a CPU build, which uses no GPU", "if that is meant, pass --sdk cpu"
            )
    if ties := search.ties_of(anchor):
        hint = f"choose one with {anchor.project}=={ties[0].version}"
        yield warning("builds-tie", f"nothing says whether {anchor} or {ties[0].version} is newer", hint)
    for member in found.members.values():
        if member.file.yanked is not None:
            yield warning(
                "yanked", f"{member.release} is yanked: {member.file.yanked or 'no reason is given'}"
            )
        declared = rules.devices(member.metadata).keys() - {"all"}
        gpus = [gpu for gpu in search.solver.gpus or () if gpu != "all"]
        if declared and (lacking := [gpu for gpu in gpus if canonicalize_name(gpu) not in declared]):
            yield warning(
                "device-extra-missing", f"{member.release} has no device extra for {', '.join(lacking)}"
            )
    if (ordinary := search.solver.ordinary) is not None:
        needed = {each.project for _, each in search.solver.outside(found.members) if not each.url}
        if absent := [
            name
            for name in sorted(needed - attempt.interpreter.installed.keys())
            if not ordinary[name].releases
        ]:
            message = f"the set needs {', '.join(absent)}, which neither the index nor the environment has"
            yield warning("dependency-missing", message, "add --extra-index-url for ordinary packages")


def _has_anchor(attempt: Attempt) -> bool:
    return bool(attempt.index.files(attempt.search.project))


def _rejected(search: Search, verb: str) -> Iterator[str]:
    environment = search.solver.environment
    # Those that were at least built for this interpreter tell the most.
    telling = sorted(
        search.rejected, key=lambda release: not release.file_for(environment, allow_yanked=True)
    )
    for release in telling[:_MOST_LISTED]:
        reason = search.rejected[release].reason
        own = reason.removeprefix(f"{release} ")
        yield f"{release} {verb}: {reason if own == reason else f'it {own}'}"
    if len(telling) > _MOST_LISTED:
        yield f"and so on, for {len(telling) - _MOST_LISTED} more"


def _summary(attempt: Attempt) -> str:
    if obstacle := attempt.search.obstacle:
        return obstacle.reason
    return next(_rejected(attempt.search, "does not fit"))


def _refusal(failed: list[Attempt]) -> Error:
    serving = [attempt for attempt in failed if _has_anchor(attempt)]
    if not serving:
        return _not_found(failed)
    lines = [f"no complete set fits {failed[0].interpreter.environment}"]
    hints = []
    for attempt in serving:
        obstacles = list(filter(None, [attempt.search.obstacle]))
        conflicts = [*obstacles, *attempt.search.rejected.values()]
        hints += [conflict.hint for conflict in conflicts[:_MOST_LISTED] if conflict.hint]
        lines.append(f"on {redact_url(attempt.route.address)}")
        lines += [f"  {each.reason}" for each in obstacles]
        lines += [f"  {line}" for line in _rejected(attempt.search, "does not fit")]
        lines += [f"  {each.message}" for each in attempt.index.findings[:_MOST_LISTED]]
        with attempt.index:
            nearest = attempt.search.nearest()
        lines += ["the nearest sets that do fit there:"] if nearest else []
        for found in nearest:
            lines.append(
                "  "
                + " ".join(f"{name}=={found.members[name].release.version}" for name in attempt.search.wanted)
            )
            hints.append("ask for one of those sets")
    return Error("\n".join(lines), hints[0] if hints else "try another --python, --channel or --index-url")


def _not_found(failed: list[Attempt]) -> Error:
    first = failed[0]
    project = first.search.project
    tried = {
        url: status
        for attempt in failed
        for url, status in attempt.index.absent.items()
        if url.endswith(f"/{project}/")
    }
    lines = [
        f"{project} is not on the index",
        *(f"  {url} answered {status}" for url, status in tried.items()),
    ]
    lines += [f"  {each.message}" for attempt in failed for each in attempt.index.findings]
    lines += [] if len(lines) > 1 else [f"  {redact_url(first.route.address)} lists no file of it"]
    hint = "check the address" + (
        " and any credentials: 403 can mean either" if 403 in tried.values() else ""
    )
    return Error("\n".join(lines), _advice(first, hint))


def _advice(attempt: Attempt, otherwise: str) -> str:
    """What to try when the index has no trace of the set."""
    typed, project = attempt.aim.request.family, attempt.search.project
    families = {name for each in attempt.aim.rules.profiles.values() for name in each.install.families}
    if attempt.route.is_family:
        otherwise += (
            "; an index with device extras has no folder for a family, and takes --gpu TARGET instead"
        )
        is_known = typed and any(family_targets(each, typed) for each in attempt.aim.rules.profiles.values())
        return otherwise if is_known or not typed else meant(typed, families, otherwise)
    root = attempt.index.root
    names = {*root.folders, *(each.name.project for each in root.files)} - {project} if root else set()
    if families & names:
        return f"it has an index for each GPU family, so pass --gpu or --family: {', '.join(sorted(names))}"
    return suggest(project, names) if 0 < len(names) <= _MOST_NAMED else meant(project, names, otherwise)
