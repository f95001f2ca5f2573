"""Recording a set in a uv project, so that `uv run` and `uv sync` keep it. uv proves each edit first."""

import codecs
import difflib
import os
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from felloe.atomic import EDIT, replacing
from felloe.errors import Error
from felloe.install.picks import Pick
from felloe.install.projects.fitting import borrowed_pins, check_indexes, fit_record
from felloe.install.projects.project import Project, typed_requirements
from felloe.install.projects.project_file import Pin, SetRecord, is_same_place
from felloe.install.projects.pyproject import render_pyproject
from felloe.install.projects.uv_trial import uv_trial
from felloe.install.request import Request
from felloe.rewrite import editing_in_place
from felloe.text import read_text

_MACHINE_MARKERS = ("sys_platform", "platform_machine")


@dataclass(frozen=True, slots=True)
class PyprojectEdit:
    """Holds a pyproject.toml before and after the set is recorded in it, and what the edit was made from."""

    project: Project = field(repr=False)
    record: SetRecord
    request: Request
    before: str = field(repr=False)
    after: str = field(repr=False)
    # The packages that uv takes from one exact file.
    direct: frozenset[str]
    # What `uv sync` will install. Unlike `uv pip`, it obeys the project's sources and its lock.
    synced: tuple[Pick, ...] = field(repr=False)

    def diff(self) -> str:
        """Return the change as a unified diff, which is empty if there is none."""
        name = self.project.pyproject.name
        lines = difflib.unified_diff(
            self.before.splitlines(), self.after.splitlines(), name, name, lineterm=""
        )
        # The user's own lines may hold a password.
        return re.sub(r"(?<=://)[^/\s]*@", "", "\n".join(lines))


def plan_recording(project: Project, record: SetRecord, request: Request) -> PyprojectEdit:
    """Work out an edit after which `uv lock` succeeds and `uv sync` keeps the set, or raise why none does.

    `request` is as the user typed it, and not as `Project.complete` returns it. Nothing is changed.
    """
    before = read_text(project.pyproject)
    fitted, outranked = fit_record(project, record, typed_requirements(request))
    # Where the user's own source is obeyed, it must still give the set's version.
    expected = []
    for pin, written in zip(record.pins, fitted.pins, strict=True):
        expected.append(replace(written, requirement=pin.requirement))
    borrowed = borrowed_pins(project, record, request)
    whole = replace(fitted, pins=(*fitted.pins, *borrowed))
    check_indexes(project, whole)
    with uv_trial(project, replace(record, pins=tuple(expected))) as trial:
        for marker, unmarked in _markers_to_try(record, borrowed):
            render = partial(
                render_pyproject, before, project.file, outranked=outranked, marker=marker, unmarked=unmarked
            )
            objection = trial.objection(render(whole, write_url=_with_login))
            if objection is None:
                # An earlier run may have borrowed what nothing needs any more.
                required = trial.required_packages()
                needed = [pin for pin in borrowed if pin.project in required]
                after = render(replace(fitted, pins=(*fitted.pins, *needed)))
                direct = [pin.project for pin in fitted.pins if pin.is_direct]
                synced = tuple(trial.synced_packages())
                return PyprojectEdit(project, record, request, before, after, frozenset(direct), synced)
            # A narrower marker does not help with a server that cannot be reached, or a faulty file.
            if "Failed to fetch" in objection or "Failed to parse" in objection:
                break
    assert objection is not None
    reason = textwrap.indent(objection, "  ").lstrip()
    message = f"the set cannot be recorded in {project.pyproject}, since {reason}"
    hint = "mend what that names, or install into another environment with --python and without --project"
    raise project.explain(Error(message, hint))


@contextmanager
def recording(edit: PyprojectEdit) -> Iterator[PyprojectEdit]:
    """Wait for other runs in the workspace, and make the edit once the block has installed the set.

    If the file has changed since the edit was planned, it is planned and proved again before the block.
    """
    path = edit.project.pyproject
    with editing_in_place(edit.project.root.path):
        edit = _brought_up_to_date(edit, is_proved=edit.project.root is edit.project.file)
        folder = path.resolve().parent
        if edit.after != edit.before and not os.access(folder, os.W_OK):
            raise Error(f"cannot write {path}", f"run this as a user who may write to {folder}")
        yield edit
        # An install takes long enough for the user to save the file meanwhile.
        edit = _brought_up_to_date(edit, is_proved=True)
        if edit.after != edit.before:
            has_mark = path.read_bytes().startswith(codecs.BOM_UTF8)
            with replacing(path, EDIT, durable=True) as file:
                file.write(edit.after.encode("utf-8-sig" if has_mark else "utf-8"))


def _brought_up_to_date(edit: PyprojectEdit, *, is_proved: bool) -> PyprojectEdit:
    """Return the edit for the project as it is now. In a workspace, other files may have changed too."""
    if is_proved and read_text(edit.project.pyproject) == edit.before:
        return edit
    project = Project.read(edit.project.folder)
    record = edit.record
    if project.file.own_pins != edit.project.file.own_pins:
        record = _joined(record, project)
    return plan_recording(project, record, edit.request)


def _joined(record: SetRecord, project: Project) -> SetRecord:
    """Return the set with the pins of a run that has finished since it was chosen, if the two agree."""
    pins = {pin.project: pin for pin in record.pins}
    for name, other in project.file.own_pins.items():
        if record.index and other.index and is_same_place(record.index.url, other.index.url):
            other = replace(other, index=record.index)
        own = pins.setdefault(name, other)
        is_elsewhere = own.index and other.index and not is_same_place(own.index.url, other.index.url)
        if own.requirement != other.requirement or is_elsewhere:
            raise Error(
                f"another run has recorded {other.requirement} in {project.pyproject} meanwhile",
                "run this command again",
            )
    return replace(record, pins=tuple(pins.values()))


def _markers_to_try(record: SetRecord, borrowed: list[Pin]) -> Iterator[tuple[str, set[str]]]:
    """Yield the markers that a record may carry, widest first, each with the packages that go without it.

    uv locks for every system and Python that the project allows, and the set may exist for only some.
    """
    yield "", set()
    machine = " and ".join(f"{name} == '{record.markers[name]}'" for name in _MACHINE_MARKERS)
    for marker in (machine, f"{machine} and python_version == '{record.markers['python_version']}'"):
        # With no marker, a private dependency keeps its source on every system.
        if borrowed:
            yield marker, {pin.project for pin in borrowed}
        yield marker, set()


def _with_login(url: str) -> str:
    """Return an address as uv gets it in a trial. The user can give uv a login later, but not a query."""
    return url.partition("?")[0]
