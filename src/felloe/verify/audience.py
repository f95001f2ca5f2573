"""Who the findings are for. A publisher of wheels and a user of them mend one fault in different ways."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from felloe.findings import Finding
from felloe.platforms import Edge, Installed, InstalledGraph, Python, Site
from felloe.wheel import Plan

NOWHERE = "which neither the environment nor this machine has"


class Advice(NamedTuple):
    """The words of a finding."""

    message: str
    hint: str
    details: tuple[str, ...] = ()


class Audience(ABC):
    """What a check may assume about the machine, and how it words what to do."""

    # Whether to search a library for the names that it opens, though its package put such files beside it.
    doubts_packaging: ClassVar[bool]
    # Whether each program and public submodule must work, and the libraries of a wheel that uses none.
    counts_all_files: ClassVar[bool]

    @abstractmethod
    def pythons(self, plan: Plan) -> list[Python]:
        """Return the Pythons that must be able to import a wheel's modules."""

    @abstractmethod
    def preloaders(self, site: Site, needer: Installed) -> Sequence[Plan]:
        """Return the wheels whose Python code may load a library by hand before `needer` asks for it."""

    @abstractmethod
    def library_missing(self, graph: InstalledGraph, edge: Edge, need: str) -> Advice:
        """Word a library that is nowhere. `need` begins the message."""

    @abstractmethod
    def off_path(self, advice: Advice, needer: Installed, library: Installed) -> Advice:
        """Word a library that is off its needer's search path, from what its system says of that."""

    @abstractmethod
    def loads_only_after(self, advice: Advice, needer: Installed, library: str) -> Advice:
        """Word a library that is off its needer's search path, and that something may load first."""

    @abstractmethod
    def wrong_python(self, plan: Plan, fact: str, python: Python) -> Advice:
        """Word a module that `python` cannot import, because of `fact`."""

    @abstractmethod
    def second_runtime(self, finding: Finding) -> Finding:
        """Weigh a finding about two copies of a library of which a process should hold one."""


class Publisher(Audience):
    """Someone whose wheels must work on any machine and Python that their tags admit."""

    doubts_packaging = True
    counts_all_files = True

    def pythons(self, plan: Plan) -> list[Python]:
        # Its parsers are slow to import, and `bundle` never gets here.
        from felloe.requirements import ServedEnvironments

        name = plan.name
        if not any(re.match(r"(cp|pp|py)3", tag) for tag in name.pythons):
            return []
        implementation = "pp" if name.pythons[0].startswith("pp") else "cp"
        threadings = sorted({abi.endswith("t") for abi in name.abis})
        served = {each.markers["python_version"] for each in ServedEnvironments([plan]).environments}
        pythons = []
        for minor in name.python_minors:
            if f"3.{minor}" in served:
                pythons += [Python(implementation, minor, threading) for threading in threadings]
        return pythons

    def preloaders(self, site: Site, needer: Installed) -> Sequence[Plan]:
        return site.wheels

    def library_missing(self, graph: InstalledGraph, edge: Edge, need: str) -> Advice:
        hint = "run `felloe bundle`, or declare it the host's with --exclude"
        owner = graph.catalog.owner(edge.name)
        if owner:
            hint = f"it belongs to {owner.label}; {hint}"
        return Advice(f"{need}, which neither the wheel nor the platform has", hint)

    def off_path(self, advice: Advice, needer: Installed, library: Installed) -> Advice:
        return advice

    def loads_only_after(self, advice: Advice, needer: Installed, library: str) -> Advice:
        return Advice(f"{advice.message}, so it loads only after that library", advice.hint)

    def wrong_python(self, plan: Plan, fact: str, python: Python) -> Advice:
        name = plan.name
        tags = "-".join(".".join(part) for part in (name.pythons, name.abis, name.platforms))
        message = f"{fact}, so {python}, which may install a {tags} wheel, cannot import it"
        hint = "tag the wheel for the Python that built it, or build the module for the Pythons of its tags"
        return Advice(message, hint)

    def second_runtime(self, finding: Finding) -> Finding:
        return finding


@dataclass(frozen=True)
class User(Audience):
    """Someone who has the packages installed, on this machine and for one Python.

    Their hints are commands, which are found once all findings are known.
    """

    python: Python

    # Searching a large library takes longer than importing it.
    doubts_packaging = False
    counts_all_files = False

    def pythons(self, plan: Plan) -> list[Python]:
        return [self.python]

    def preloaders(self, site: Site, needer: Installed) -> Sequence[Plan]:
        # The other packages of an environment need not have anything to do with it.
        return [needer.plan]

    def library_missing(self, graph: InstalledGraph, edge: Edge, need: str) -> Advice:
        return Advice(f"{need}, {NOWHERE}", "")

    def off_path(self, advice: Advice, needer: Installed, library: Installed) -> Advice:
        return Advice(advice.message, "")

    def loads_only_after(self, advice: Advice, needer: Installed, library: str) -> Advice:
        # There is one thing to do about all of a file's libraries, so they share a heading.
        heading = "it loads only after these libraries, which are off its search path:"
        return Advice(heading, "", (library,))

    def wrong_python(self, plan: Plan, fact: str, python: Python) -> Advice:
        return Advice(f"{fact}, so {python} cannot import it", "")

    def second_runtime(self, finding: Finding) -> Finding:
        # Most environments have two OpenMP runtimes, which is slow and seldom fatal.
        return replace(finding, severity="warning", hint="")
