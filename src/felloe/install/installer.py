"""Changing the environment: one call to pip or uv, and then what that cannot do."""

import csv
import hashlib
import io
import json
import os
import shutil
import tempfile
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from felloe.atomic import replacing
from felloe.errors import Error
from felloe.install.choice import Choice
from felloe.install.destination import Destination
from felloe.install.solution import Solution
from felloe.install.tools import Log, Setup, Tool, ToolRequirement, tool_for
from felloe.interpreter import (
    ORIGIN_FILE,
    InstalledPackage,
    find_python,
    inspect_interpreter,
    read_installed_packages,
)
from felloe.repository import Dependency, RemoteIndex, parse_dependency, redact_url, with_login
from felloe.resolve import PYTORCH, SetMember

_ORIGIN_FORMAT = 1


def install(choice: Choice, *, log: Log | None = None) -> None:
    """Install the set, and record it in the pyproject.toml of a uv project.

    `log` gets each line of the installer's output, without credentials.
    """
    solution = choice.solution
    project = solution.project
    interpreter = solution.destination.interpreter
    if project and solution.needs_environment:
        project.create_environment(interpreter.executable)
        interpreter = inspect_interpreter(find_python(project.environment))
    if interpreter.is_managed and not solution.target.request.break_system_packages:
        raise Error(
            f"{interpreter.executable} belongs to the system, whose package manager guards it",
            "pass --python with a virtual environment, or override the guard with --break-system-packages",
        )
    with ExitStack() as stack:
        stack.enter_context(_one_at_a_time(interpreter.prefix))
        stack.enter_context(closing(solution.sources))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="felloe-")))
        # Another run may have changed the environment since the choice was made.
        destination = Destination.of(inspect_interpreter(interpreter.executable), solution.target.rules)
        _check_kept(solution, destination)
        setup = _setup(solution, destination, folder, log or (lambda line: None))
        direct: frozenset[str] = frozenset()
        if choice.pyproject_edit is None:
            _install_members(solution, destination, setup)
        else:
            from felloe.install.recording import recording

            with recording(choice.pyproject_edit) as edit:
                _install_members(solution, destination, setup)
            direct = edit.direct
        installed = read_installed_packages(destination.interpreter.import_path)
        for name, member in solution.members.items():
            if name in installed and name not in direct and not member.release.installed:
                _record_origin(installed[name])
        _prepare_devel(solution, setup)


def _check_kept(solution: Solution, destination: Destination) -> None:
    for member in solution.members.values():
        if member.release.installed and not solution.is_in_place(member, destination):
            raise Error(f"{member.release} was to stay, and is no longer installed", "run this command again")


def _setup(solution: Solution, destination: Destination, folder: Path, log: Log) -> Setup:
    sources = solution.sources
    readers = [*sources.links, *sources.extra_indexes]
    if solution.index is not None:
        readers.insert(0, solution.index)
    if sources.mirrors and _needs_mirrors(solution, destination):
        readers += sources.mirrors.values()
    # One wheel is no place to look for others.
    readers = [reader for reader in dict.fromkeys(readers) if not redact_url(reader.address).endswith(".whl")]
    sdists = [name for name, member in solution.members.items() if _is_sdist(member)]
    allowed = [name for name in solution.target.request.allow_build if name not in solution.members]
    return Setup(
        request=solution.target.request,
        interpreter=destination.interpreter,
        settings=sources.settings,
        indexes=[reader.address for reader in readers if not reader.is_flat],
        flat_pages=[reader.address for reader in readers if reader.is_flat],
        uses_default_index=solution.search.solver.has_default_index,
        source_builds=[*sdists, *allowed],
        folder=folder,
        log=log,
    )


def _needs_mirrors(solution: Solution, destination: Destination) -> bool:
    """Return whether to tell the installer of the mirrors. As in pip, a named index goes before them."""
    ordinary = solution.search.solver.ordinary
    if solution.target.request.index_url is None or ordinary is None:
        return True
    environment = destination.environment
    pending = _unmet_dependencies(solution, destination)
    for member in solution.members.values():
        # A build has an environment of its own, where nothing is installed.
        pending += filter(environment.needs, map(parse_dependency, member.metadata.build_requires))
    seen = set()
    while pending:
        dependency = pending.pop()
        if dependency in seen or dependency.url or dependency.project in solution.members:
            continue
        seen.add(dependency)
        for release in ordinary.named[dependency.project].allowed_by(dependency):
            file = release.file_for(environment, allow_sdist=False)
            if file is not None:
                metadata = release.source.metadata(file)
                for extra in ("", *dependency.extras):
                    pending += _unmet(environment.dependencies(metadata, extra), destination)
                break
        else:
            return True
    return False


def _unmet_dependencies(solution: Solution, destination: Destination) -> list[Dependency]:
    needed = solution.search.solver.ordinary_dependencies(solution.members)
    return _unmet((dependency for _, dependency in needed), destination)


def _unmet(dependencies: Iterable[Dependency], destination: Destination) -> list[Dependency]:
    unmet = []
    for dependency in dependencies:
        present = destination.installed.get(dependency.project)
        if present is None or not dependency.allows(present.version) or dependency.extras:
            unmet.append(dependency)
    return unmet


def _is_sdist(member: SetMember) -> bool:
    return member.file.name.wheel is None and not member.release.installed


def _install_members(solution: Solution, destination: Destination, setup: Setup) -> None:
    first: list[ToolRequirement] = []
    # An extension must be compiled against this very torch, so it waits for the rest of the set.
    built_afterwards: list[ToolRequirement] = []
    for name, member in solution.members.items():
        if solution.is_in_place(member, destination):
            first.append(ToolRequirement(member.installed_pin))
            continue
        present = destination.installed.get(name)
        has_same_version = present is not None and str(present.package.version) == member.installed_version
        requirement = ToolRequirement(member.installed_pin, _download_url(member), has_same_version)
        if _is_sdist(member) and not solution.target.rules.owner(name):
            built_afterwards.append(requirement)
            tools = filter(
                destination.environment.needs, map(parse_dependency, member.metadata.build_requires)
            )
            first += [ToolRequirement(str(each)) for each in tools if each.project not in solution.members]
        else:
            first.append(requirement)
    rivals = solution.rival_tritons(destination)
    has_changes = any(requirement.url for requirement in first) or built_afterwards or rivals
    if not has_changes and not _unmet_dependencies(solution, destination):
        return
    tool = tool_for(setup)
    if first:
        tool.install(first)
    if built_afterwards:
        pins = [ToolRequirement(requirement.text) for requirement in first]
        tool.install([*pins, *built_afterwards], isolated_builds=False)
    if rivals:
        triton = next(name for name in PYTORCH.tritons if name in solution.members)
        kept = read_installed_packages(destination.interpreter.import_path)[triton]
        _remove_rivals(tool, [rival.package for rival in rivals], kept)


def _download_url(member: SetMember) -> str:
    source = member.release.source
    assert isinstance(source, RemoteIndex)
    url = with_login(member.file.url, source.address)
    if member.file.digest is None:
        return url
    algorithm, digest = member.file.digest
    return f"{url}#{algorithm}={digest}"


def _remove_rivals(tool: Tool, rivals: list[InstalledPackage], kept: InstalledPackage) -> None:
    """Uninstall the rivals, once the files that `kept` has overwritten are struck from their records."""
    taken = {row[0] for row in kept.record()}
    for rival in rivals:
        record = rival.record()
        if record and rival.dist_info.parent == kept.dist_info.parent:
            _write_record(rival, [row for row in record if row[0] not in taken])
    tool.uninstall([rival.project for rival in rivals])


def _record_origin(package: InstalledPackage) -> None:
    """Move the address out of direct_url.json, so that `pip freeze` and uv see a version from an index.

    The installer was given addresses only so that it could choose nothing else.
    """
    direct_url = package.dist_info / "direct_url.json"
    if package.origin is None or not direct_url.is_file():
        return
    content = json.dumps({"format": _ORIGIN_FORMAT, "url": redact_url(package.origin)}).encode() + b"\n"
    digest = urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    old_path, new_path = (f"{package.dist_info.name}/{name}" for name in (direct_url.name, ORIGIN_FILE))
    rows = [row for row in package.record() if row[0] != new_path]
    rows.append([new_path, f"sha256={digest}", str(len(content))])
    # In this order, RECORD lists every file at every moment, so an uninstall never leaves one behind.
    _write_record(package, rows)
    with replacing(package.dist_info / ORIGIN_FILE) as file:
        file.write(content)
    direct_url.unlink()
    _write_record(package, [row for row in rows if row[0] != old_path])


def _write_record(package: InstalledPackage, rows: Sequence[Sequence[str]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    # Replaced and not rewritten: uv links installed files to its cache.
    with replacing(package.dist_info / "RECORD") as file:
        file.write(text.getvalue().encode())


def _prepare_devel(solution: Solution, setup: Setup) -> None:
    profile = solution.search.profile
    devel = profile.install.devel if profile else None
    if devel is None or not devel.run or setup.request.devel is False:
        return
    wanted = parse_dependency(devel.requirement)
    member = solution.members.get(wanted.project)
    if member is None or not wanted.extras <= member.extras:
        return
    name, *arguments = devel.run
    command = " ".join(devel.run)
    hint = f"the set is installed; mend the cause, then run `{command}`"
    script = shutil.which(name, path=os.pathsep.join(setup.interpreter.script_folders))
    if script is None:
        raise Error(f"{member.release} did not install the command {name}", hint)
    setup.log(f"Running {command}")
    setup.run([script, *arguments], {}, command, hint)


@contextmanager
def _one_at_a_time(prefix: str) -> Iterator[None]:
    """Take turns, as pip does not. The lock lies outside the environment, which a failure must not change."""
    from filelock import FileLock

    from felloe.cache import cache_folder

    folder = cache_folder("install-v1")
    name = hashlib.sha256(os.fsencode(os.path.realpath(prefix))).hexdigest()[:16]
    with ExitStack() as stack:
        # A read-only home is no reason not to install.
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / f"{name}.lock"))
        yield
