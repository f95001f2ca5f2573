"""The user's constraints, overrides and exclusions, as they bear on the choice of a set."""

from collections import defaultdict
from collections.abc import Iterable

from packaging.version import Version

from felloe.errors import Error
from felloe.repository import Limit
from felloe.requirements import Environment


class UserLimits:
    """Says which versions the installer's settings allow on one interpreter."""

    def __init__(self, limits: Iterable[Limit], environment: Environment) -> None:
        self._applying: dict[str, list[Limit]] = defaultdict(list)
        # An override takes the place of what any package requires of its project.
        self.overridden = set()
        for limit in limits:
            if limit.kind == "override":
                self.overridden.add(limit.dependency.project)
            if environment.needs(limit.dependency):
                self._applying[limit.dependency.project].append(limit)
        # The projects that the installer leaves out. An override whose marker does not hold does that too.
        self.excluded = set(self.overridden)
        for project, applying in self._applying.items():
            kinds = {limit.kind for limit in applying}
            if "exclusion" in kinds:
                self.excluded.add(project)
            elif "override" in kinds:
                self.excluded.discard(project)
        # The limits that have ruled something out.
        self._felt: dict[Limit, None] = {}

    def objection(self, project: str, version: Version) -> Limit | None:
        """Return the limit that rules a version out, if one does."""
        for limit in self._applying.get(project, ()):
            if not limit.allows(version):
                self._felt[limit] = None
                return limit
        return None

    def allows(self, project: str, version: Version) -> bool:
        """Return whether the installer would take this version."""
        return self.objection(project, version) is None

    def reasons(self) -> list[str]:
        """Return a line for each limit that has narrowed the choice."""
        return [f"{limit} rules out the other versions" for limit in list(self._felt)]

    def explain(self, error: Error) -> Error:
        """Return a failure to find a set, with the limits that had a part in it."""
        if not self._felt:
            return error
        lines = [error.message, *(f"what is left out by {limit} was not considered" for limit in self._felt)]
        hint = "change that setting, or ask for a set that meets it"
        if any(limit.dependency.url for limit in self._felt):
            hint = "a package that must match torch is not taken from a setting; pass its URL to --find-links"
        return type(error)("\n  ".join(lines), hint)
