"""What a site has published, kept in the site so that no wheel is read twice and no name is reused."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from felloe.errors import Error, FormatError
from felloe.repository import FileName, IndexFile, parse_file_name
from felloe.requirements import PackageMetadata, parse_dependency
from felloe.sdk import Family, Install, Profile, built_in_profiles
from felloe.settings import check_format
from felloe.text import decode_text, write_if_changed

FORMAT = 1
# Of a state with folders for each torch, or with files that are kept elsewhere. Its pages stay in format 1.
LAYOUT_FORMAT = 2
STATE_FILE = "felloe-index.json"
STORE = "files"

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]

_RESTORE = "restore it from a backup, or publish every wheel again into an empty folder"


class PublishedFile(Struct, kw_only=True, omit_defaults=True, rename="kebab"):
    """Describes one file that the site has published, even if it is pruned by now."""

    name: str
    sha256: Digest
    size: int
    # Of the copy in the wheelhouse, in nanoseconds. While this and the size hold, the file is not read again.
    modified: int
    uploaded: str
    # None: every index of the site lists it.
    family: Family | None = None
    metadata: PackageMetadata = field(default_factory=PackageMetadata)
    sidecar_sha256: Digest | None = None
    yanked: str | None = None
    # The indexes that no longer list it. Once none does, it is not stored, but its name stays taken.
    pruned_from: tuple[str, ...] = ()
    stored: bool = True
    # Its address, if it is kept elsewhere. The site then holds only its metadata.
    url: str | None = None
    # The metadata lies beside it there too.
    has_sidecar_there: bool = False

    @property
    def path(self) -> str:
        """Return its place in the site, named by content: equal files are stored once, and no URL changes."""
        return f"{STORE}/{self.sha256[:16]}/{self.name}"


class SiteProfile(Struct, frozen=True):
    """Holds the part of a vendor's own profile that defines its sets."""

    name: str
    title: str
    install: Install

    @classmethod
    def of(cls, profile: Profile) -> Self | None:
        """Return what to store: nothing of a built-in profile, and no address, as it may be private."""
        if profile in built_in_profiles():
            return None
        return cls(profile.name, profile.title, msgspec.structs.replace(profile.install, indexes=()))

    def whole(self) -> Profile:
        """Return it as a profile that has only an `[install]` table."""
        return Profile(name=self.name, title=self.title, install=self.install)


class State(Struct, kw_only=True, rename="kebab"):
    """Holds the contents of felloe-index.json."""

    format: int = FORMAT
    per_family: bool = False
    per_torch: bool | UnsetType = UNSET
    title: str = ""
    url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    pairs: tuple[str, ...] = ()
    profile: SiteProfile | None = None
    files: list[PublishedFile] = field(default_factory=list)

    @property
    def indexes(self) -> list[str]:
        """Return the families, or the empty string for a site that is one index."""
        if not self.per_family:
            return [""]
        return sorted({entry.family for entry in self.files if entry.family})


class SiteIndex:
    """Presents one index of a site in the form that the solver reads."""

    def __init__(self, family: str, entries: Sequence[PublishedFile], torch_folder: str = "") -> None:
        self.family = family
        self.torch_folder = torch_folder
        # Its place in the site, which is empty for a site that is one index.
        self.folder = "/".join(filter(None, (family, torch_folder)))
        self.projects: dict[str, list[IndexFile]] = {}
        self.entries: dict[str, PublishedFile] = {}
        for entry in entries:
            if entry.family in (None, family) and entry.name not in self.entries:
                self.entries[entry.name] = entry
                file = self._as_file(entry)
                self.projects.setdefault(file.name.project, []).append(file)

    def files(self, project: str) -> Sequence[IndexFile]:
        """Return the files of a project."""
        return self.projects.get(project, ())

    def metadata(self, file: IndexFile) -> PackageMetadata:
        """Return the metadata that was read when the file was published."""
        return self.entries[file.name.text].metadata

    def _as_file(self, entry: PublishedFile) -> IndexFile:
        up_to_site = "../" * (1 + bool(self.family) + bool(self.torch_folder))
        # A valid name holds nothing else that a URL must escape.
        in_site = up_to_site + entry.path.replace("+", "%2B").replace("!", "%21")
        has_metadata = entry.sidecar_sha256 is not None
        has_sidecar = has_metadata and (entry.url is None or entry.has_sidecar_there)
        return IndexFile(
            name=name_of(entry.name),
            link=entry.url or in_site,
            hashes=f"sha256={entry.sha256}",
            size=entry.size,
            requires_python=entry.metadata.requires_python,
            yanked=entry.yanked,
            has_sidecar=has_sidecar,
            metadata_link=f"{in_site}.metadata" if has_metadata and not has_sidecar else "",
            sidecar_hashes=f"sha256={entry.sidecar_sha256}" if entry.sidecar_sha256 else "",
            uploaded=entry.uploaded,
            gpu_record=entry.metadata.gpu_record,
        )


def listed_in(state: State, family: str) -> SiteIndex:
    """Return the files that one index of the site lists now."""
    return SiteIndex(family, [each for each in state.files if each.stored and family not in each.pruned_from])


def name_of(text: str) -> FileName:
    """Parse the name of a published file, or raise ValueError."""
    name = parse_file_name(text)
    if name is None:
        raise ValueError(f"{text!r} is not the name of a wheel or an sdist")
    return name


def read_state(site: Path) -> State | None:
    """Read a site's state. Return None if it has none yet."""
    path = site / STATE_FILE
    try:
        data = decode_text(path.read_bytes())
        check_format({"format": msgspec.json.decode(data, type=_Header).format}, LAYOUT_FORMAT, str(path))
        state = msgspec.json.decode(data, type=State)
        for entry in state.files:
            name_of(entry.name)
            for text in (*entry.metadata.requires, *entry.metadata.build_requires, *state.packages):
                parse_dependency(text)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}", "check that the site is a folder") from error
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise FormatError(f"{path} is damaged: {error}", _RESTORE) from error
    return state


def write_state(site: Path, state: State) -> None:
    """Write a site's state, and wait for the disk."""
    if state.per_torch or any(entry.url for entry in state.files):
        state.format = LAYOUT_FORMAT
    write_if_changed(site / STATE_FILE, msgspec.json.encode(state) + b"\n", durable=True)


class _Header(Struct):
    format: object
