"""What felloe asks of an operating system: its names, search, edits, tags and rules for symbols."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, Self

from felloe.binary import HostBinary, Target
from felloe.blob import Blob
from felloe.errors import Error
from felloe.findings import Code, Finding, Severity
from felloe.platforms.graph import Node
from felloe.platforms.loader import Files, Loader
from felloe.platforms.site import Site
from felloe.wheel import Entry, Plan


class Import(NamedTuple):
    """A symbol without which a binary does not load, or fails at a call. Weak ones are left out."""

    # As the C compiler's other formats spell it: without Mach-O's underscore. An ordinal is "#7".
    name: str
    version: str = ""
    # The needed library that the file expects it from. Empty if any library may define it.
    library: str = ""
    # It is bound at the first call, so the file loads without it.
    is_delayed: bool = False


# Whether the interpreter or the system may define a symbol.
IsAmbient = Callable[[Import], bool]


class Exports(Protocol):
    """The symbols that one file defines, spelled as in `Import`."""

    def __contains__(self, name: str, /) -> bool: ...

    def names(self) -> Iterator[str]:
        """Yield every name."""

    def names_containing(self, text: str) -> Iterator[str]:
        """Yield the names that hold `text`."""


class LoadOrder(Protocol):
    """The files that are loaded together with one binary. Their tables are read when first asked for."""

    def __iter__(self) -> Iterator[Exports]:
        """Yield the exports of each file that was given, in the order in which the loader searches them."""

    def named(self, library: str) -> Exports | None:
        """Return the exports of the file that answers a needed name, or None if it was not given."""


class Binder(Protocol):
    """One system's rules for symbols. Each method raises FormatError for tables that it cannot read."""

    def read_exports(self, blob: Blob, binary: HostBinary) -> Exports:
        """Return what the file defines."""

    def read_imports(self, blob: Blob, binary: HostBinary) -> list[Import]:
        """Return what the file needs."""

    def unbound(
        self, blob: Blob, binary: HostBinary, order: LoadOrder, is_ambient: IsAmbient | None = None
    ) -> list[Import]:
        """Return the imports that `order` fails to bind.

        One that is expected from a library that was not given is not among them: nothing is known of it.
        A search may be saved by leaving out those for which `is_ambient` holds.
        """

    def in_use(self, blob: Blob, symbols: Iterable[Import]) -> list[Import]:
        """Return those of the file's `symbols` that the loader really looks up. It is asked only of few."""

    def system_library_of(self, symbol: str) -> str | None:
        """Return the system's library that surely defines a symbol, for a file that is not linked to it."""

    def system_may_define(self, symbol: str, libraries: Collection[str]) -> bool:
        """Return whether the C library, or one of the system's `libraries`, may define the symbol."""


class PolicyViolation(NamedTuple):
    """Why one file keeps a wheel from a tag. `code` is the finding's."""

    code: Code
    path: str
    message: str


class TagVerdict(NamedTuple):
    """The most compatible platform tags that a plan can carry."""

    tags: tuple[str, ...]
    # The tag of the policy that the plan meets, on a system that has policies.
    earned: str | None = None
    # What keeps it from the next more compatible policy.
    held_back_by: tuple[PolicyViolation, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkEdit:
    """A change to how a binary finds its libraries, in any format. None and empty values change nothing."""

    soname: str | None = None
    rename_needed: Mapping[str, str] = field(default_factory=dict)
    add_needed: tuple[str, ...] = ()
    remove_needed: frozenset[str] = frozenset()
    search_path: tuple[str, ...] | None = None
    # Whether the user's environment may override the search path. None keeps what the file has.
    overridable: bool | None = None
    clear_executable_stack: bool = False


@contextmanager
def editing(path: str) -> Iterator[None]:
    """Name the file in any error that a format's editor raises."""
    try:
        yield
    except Error as error:
        raise type(error)(f"cannot edit {path}: {error.message}", error.hint or "link it again") from error


def with_edit(entry: Entry, blob: Blob, binary: HostBinary, differences: Iterable[str]) -> Entry:
    """Return `entry` with its edited content, and with `differences` added to the reason for its change."""
    reasons = [entry.reason]
    # For a new file, why it was added is what matters.
    if not entry.is_new:
        reasons += differences
    return entry._replace(blob=blob, binary=binary, reason="; ".join(filter(None, reasons)))


@cache
def listed_names(file: Path) -> frozenset[str]:
    """Return the names in one of the lists of what a system has. A line that starts with `#` is a comment."""
    names = []
    for line in file.read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            names += line.split()
    return frozenset(names)


class Platform(ABC):
    """One system's names, search order, system libraries, edits, tags and checks, for one target."""

    # What the name of every shared library holds.
    library_suffix: ClassVar[str] = ".so"
    # The loader's search on this machine is the one that a lone binary will meet.
    searches_host: ClassVar[bool] = True
    # How grave it is that two members' names differ only by case.
    case_collision: ClassVar[Severity] = "error"
    # A script starts through the program that its first line names.
    reads_shebangs: ClassVar[bool] = True

    def __init__(self, target: Target) -> None:
        self.target = target

    @classmethod
    def for_plan(cls, plan: Plan) -> Self:
        """Return the platform of a plan, with whatever more its files show, such as the C library."""
        return cls(plan.target)

    def for_tag(self, tag: str) -> Self:
        """Return the platform as the machines of `tag` have it, which may have fewer system libraries."""
        return self

    def without_isa_check(self) -> Self:
        """Return the platform whose tags do not depend on the processor level that a binary asks for."""
        return self

    # Names

    def fold_case(self, path: str) -> str:
        """Return a name or path in lower case, if the system ignores case."""
        return path.lower() if self.target.system.ignores_case else path

    def name_key(self, name: str) -> str:
        """Return the key under which a needed name and the file that bears it meet."""
        return self.fold_case(name)

    def names_of(self, node: Node) -> set[str]:
        """Return the keys of a binary's file name and of the name that it gives itself."""
        return {self.name_key(name) for name in (node.name, node.binary.soname) if name}

    @abstractmethod
    def is_system_library(self, name: str) -> bool:
        """Whether every machine of the platform has this library."""

    def may_be_namesake(self, path: str) -> bool:
        """Whether a file with a system library's name may be a project's own library."""
        return False

    @abstractmethod
    def is_library_name(self, name: str) -> bool:
        """Whether a file name has the form of a shared library's."""

    @abstractmethod
    def library_stem(self, name: str) -> str:
        """Return a library's file name without its suffix and version."""

    def unversioned(self, name: str) -> str:
        """Return a library's file name without its version."""
        return name

    # Searching

    @abstractmethod
    def site_loader(self, site: Site) -> Loader:
        """Return the loader of an installed set, which sees nothing of this machine."""

    @abstractmethod
    def host_loader(self, files: Files, library_path: Sequence[str] | None = None) -> Loader:
        """Return this machine's loader. `library_path` replaces the environment's and system's folders."""

    def accepts(self, binary: HostBinary) -> bool:
        """Whether a library of the right architecture also suits the platform in other ways."""
        return True

    def is_optional_need(self, needer: HostBinary, name: str) -> bool:
        """Whether a binary is built to work without a library that its headers name."""
        return False

    def forwards_to(self, node: Node) -> Sequence[str]:
        """Return the libraries to which a binary passes on some of its exports, without needing them."""
        return ()

    def is_portable(self, entry: str) -> bool:
        """Whether a search path entry means the same on another machine."""
        return False

    def search_path_entry(self, route: str) -> str:
        """Return the search path entry for a relative path from a binary's own folder."""
        return route

    # Editing

    def can_edit(self, binary: HostBinary) -> bool:
        """Whether `edit` takes this binary."""
        return False

    def edit(self, path: str, entry: Entry, edit: LinkEdit) -> Entry:
        """Return the binary at `path` with the edit made, or `entry` itself if nothing would change."""
        raise Error(f"cannot edit {path}: felloe has no editor for {self.target.system}", "leave it as it is")

    def alias(self, real: Entry, real_path: str, alias_path: str) -> Entry:
        """Return a file that does at `alias_path` what a link to `real_path` would do."""
        return real._replace(origin="", reason=f"a copy of {real_path}")

    def names_after_moves(self, plan: Plan, moves: Mapping[str, str]) -> dict[str, dict[str, str]] | None:
        """Return each binary's new needed names once libraries have moved, if such names are paths."""
        return None

    def edit_warnings(self, plan: Plan) -> Iterable[Finding]:
        """Report the edits that a file which reads itself may notice."""
        return ()

    # Tags

    def default_tag(self) -> str | None:
        """Return the platform tag that the environment asks for, as a build image does."""
        return None

    @abstractmethod
    def best_tags(self, plan: Plan) -> TagVerdict:
        """Return the most compatible tags that the plan's binaries allow."""

    def validate_tag(self, tag: str, plan: Plan) -> None:  # noqa: B027
        """Raise SettingsError if `tag` looks like one of this system's and does not exist."""

    def violations(self, plan: Plan, tag: str) -> list[PolicyViolation]:
        """Return what keeps a plan of the right architecture from `tag`."""
        return []

    def wider_tags(self, plan: Plan, asked: Sequence[str]) -> list[str]:
        """Return the tags that the plan has earned beyond those that were asked for."""
        return []

    def tag_spellings(self, tag: str) -> Sequence[str]:
        """Return a tag with its older spellings."""
        return [tag]

    # Checks

    def check_paths(self, plan: Plan) -> Iterable[Finding]:
        """Report the members' names that the system's file systems refuse."""
        return ()

    def binder(self) -> Binder | None:
        """Return the system's rules for binding symbols, or None if felloe does not know them."""
        return None

    def answers_once_loaded(self, library: HostBinary, name: str) -> bool:
        """Whether a library that something else has loaded may then serve a need for `name`."""
        return True

    def opens_anywhere(self) -> bool:
        """Whether a library that is opened by name may be found in any folder of the set."""
        return False
