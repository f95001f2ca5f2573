"""Changing the environment: one call to pip or uv, and then what that cannot do."""

import csv
import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from felloe.atomic import replacing
from felloe.cache import cache_folder
from felloe.errors import Error
from felloe.install.choice import Choice
from felloe.install.installed import Installed, Interpreter, inspect_interpreter
from felloe.install.tools import Log, Setup, Tool, tool_for
from felloe.repository.metadata import parse_dependency
from felloe.repository.urls import redact_url, with_login
from felloe.resolve.rules import PYTORCH
from felloe.resolve.solver import SetMember


def install(choice: Choice, *, log: Log | None = None) -> None:
    """Install the set. `log` gets each line of the installer's output, without credentials."""
    attempt, members = choice._attempt, choice._found.members
    request = attempt.aim.request
    check_may_install(attempt.interpreter, request.break_system_packages)
    with _one_at_a_time(attempt.interpreter.prefix), tempfile.TemporaryDirectory(prefix="felloe-") as folder:
        # Another run may have changed the environment since the choice was made.
        interpreter = inspect_interpreter(choice.python, attempt.aim.rules)
        indexes = (attempt.index, *attempt.others)
        setup = Setup(
            request=request,
            interpreter=interpreter,
            indexes=[each.address for each in indexes if not each.is_flat],
            flat_pages=[each.address for each in indexes if each.is_flat],
            folder=Path(folder),
            log=log or (lambda line: None),
        )
        tool = tool_for(setup)
        triton = next((name for name in PYTORCH.tritons if name in members), None)
        rivals = [
            interpreter.installed[name]
            for name in PYTORCH.tritons
            if triton and name not in members and name in interpreter.installed
        ]
        urls, again = {}, []
        for name, member in members.items():
            present = interpreter.installed.get(name)
            is_same_version = present is not None and present.version == member.release.version
            # A rival may have overwritten any of triton's files.
            if (
                present
                and is_same_version
                and _is_this_file(present, member, attempt.route.is_family)
                and not (rivals and name == triton)
            ):
                continue
            digest = f"#{'='.join(member.file.digest)}" if member.file.digest else ""
            urls[name] = with_login(member.file.url, attempt.index.address) + digest
            again += [name] if is_same_version else []
        tool.install(choice.requirements, urls, again)
        if triton and rivals:
            _remove_rivals(
                tool, rivals, inspect_interpreter(choice.python, attempt.aim.rules).installed[triton]
            )
        _prepare_devel(choice, setup)


def check_may_install(interpreter: Interpreter, break_system_packages: bool) -> None:
    if interpreter.is_managed and not break_system_packages:
        raise Error(
            f"{interpreter.executable} belongs to the system, whose package manager guards it",
            "pass --python with a virtual environment, or override the guard with --break-system-packages",
        )


def _is_this_file(present: Installed, member: SetMember, is_family: bool) -> bool:
    # pip writes this after the files and scripts, so an install that was killed lacks it.
    if not (present.dist_info / "INSTALLER").is_file():
        return False
    if present.origin:
        return unquote(redact_url(present.origin)) == unquote(redact_url(member.file.url))
    # Without a label, or in a family's index, one version can stand for different builds.
    return member.release.label is not None and not is_family


def _remove_rivals(tool: Tool, rivals: list[Installed], kept: Installed) -> None:
    """Uninstall the rivals, once the files that `kept` has overwritten are struck from their records."""
    taken = {row[0] for row in kept.record()}
    for rival in rivals:
        if (record := rival.record()) and rival.dist_info.parent == kept.dist_info.parent:
            text = io.StringIO()
            csv.writer(text).writerows(row for row in record if row[0] not in taken)
            # Replaced and not rewritten: uv links installed files to its cache.
            with replacing(rival.dist_info / "RECORD") as file:
                file.write(text.getvalue().encode())
    tool.uninstall([rival.project for rival in rivals])


def _prepare_devel(choice: Choice, setup: Setup) -> None:
    profile = choice._attempt.search.profile
    devel = profile.install.devel if profile else None
    if devel is None or not devel.run or setup.request.devel is False:
        return
    wanted = parse_dependency(devel.requirement)
    member = choice._found.members.get(wanted.project)
    if member is None or not wanted.extras <= member.extras:
        return
    name, *arguments = devel.run
    hint = f"the set is installed; mend the cause, then run `{' '.join(devel.run)}`"
    if not (script := shutil.which(name, path=os.pathsep.join(setup.interpreter.script_folders))):
        raise Error(f"{member.release} did not install the command {name}", hint)
    setup.log(f"Running {' '.join(devel.run)}")
    setup.run([script, *arguments], {}, " ".join(devel.run), hint)


@contextmanager
def _one_at_a_time(prefix: str) -> Iterator[None]:
    """pip takes no lock. This one lies outside the environment, which a failed run must leave as it was."""
    from filelock import FileLock

    folder = cache_folder("install-v1")
    name = hashlib.sha256(os.fsencode(os.path.realpath(prefix))).hexdigest()[:16]
    with ExitStack() as stack:
        # A read-only home is no reason not to install.
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / f"{name}.lock"))
        yield
