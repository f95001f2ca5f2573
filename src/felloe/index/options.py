"""The options of `felloe index`."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar

from msgspec.structs import asdict

from felloe.errors import SettingsError
from felloe.pytorch.projects import Pairs
from felloe.repository import Retries, Timeout, check_network_options
from felloe.settings import Flag, Options

LAYOUT = "layout and landing page, which the site remembers"
SETS = "sets, which the site remembers too"
REMOVAL = "taking files back"
CHECKING = "checking"

ONLY_TO_PUBLISH = (
    "output",
    "dry_run",
    "per_family",
    "per_torch",
    "family",
    "files_url",
    "sidecars",
    "title",
    "url",
    "yank",
    "reason",
    "unyank",
    "keep",
)
ONLY_TO_CHECK = ("deep", "strict", "timeout", "retries")
# From Python, a flag that may be repeated can also be named in the plural.
_PLURALS = {"packages": "package", "pairs": "pair", "extra_index_urls": "extra_index_url"}


class IndexOptions(Options, frozen=True, kw_only=True):
    """The options of `felloe index`."""

    COMMAND: ClassVar[str] = "index"

    output: Annotated[str | None, Flag("the folder to publish into", "SITE", short="-o")] = None
    dry_run: Annotated[bool, Flag("say what would change, and write nothing")] = False
    files_url: Annotated[
        str | None, Flag("copy no file, and link to each below this address, where you upload it", "URL")
    ] = None
    sidecars: Annotated[
        bool, Flag("with --files-url, write each wheel's .metadata beside it, for you to upload too")
    ] = False
    pair: Pairs = ()
    timeout: Timeout = None
    retries: Retries = None

    per_family: Annotated[
        bool, Flag("make each folder of WHEELHOUSE an index; loose files are shared", group=LAYOUT)
    ] = False
    per_torch: Annotated[
        bool, Flag("make an index for each torch and SDK, so that pip takes the right wheel", group=LAYOUT)
    ] = False
    family: Annotated[
        str | None, Flag("publish all of WHEELHOUSE in this family's index", "NAME", group=LAYOUT)
    ] = None
    title: Annotated[str | None, Flag("the landing page's heading", "TEXT", group=LAYOUT)] = None
    url: Annotated[
        str | None, Flag("the site's address, for the commands on the landing page", "URL", group=LAYOUT)
    ] = None
    extra_index_url: Annotated[
        tuple[str, ...], Flag("where ordinary dependencies come from", "URL", group=LAYOUT)
    ] = ()

    sdk: Annotated[
        str | None, Flag("a profile that describes the vendor's packages", "PROFILE", group=SETS)
    ] = None
    package: Annotated[
        tuple[str, ...],
        Flag("a project of the set (default: torch, torchvision, torchaudio)", "NAME", group=SETS),
    ] = ()

    yank: Annotated[
        tuple[str, ...], Flag("mark a requirement's or a glob's files as yanked", "WHAT", group=REMOVAL)
    ] = ()
    reason: Annotated[str, Flag("why they are yanked", "TEXT", group=REMOVAL)] = ""
    unyank: Annotated[tuple[str, ...], Flag("take a yank back", "WHAT", group=REMOVAL)] = ()
    keep: Annotated[
        int | None,
        Flag("delete all but the N newest complete builds, or releases of an extension", "N", group=REMOVAL),
    ] = None

    check: Annotated[
        str | None, Flag("check a published index, and publish nothing", "URL|SITE", group=CHECKING)
    ] = None
    deep: Annotated[bool, Flag("fetch large files too, to compare their hashes", group=CHECKING)] = False
    strict: Annotated[bool, Flag("fail on warnings", group=CHECKING)] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_network_options(self.timeout, self.retries)
        if self.sidecars and not self.files_url:
            raise SettingsError("--sidecars has no effect without --files-url", "pass both, or neither")


def with_flags(
    options: IndexOptions | None, flags: Mapping[str, Any], refused: Collection[str]
) -> IndexOptions:
    """Return `options`, or the defaults, with the flags that a caller gave as keywords.

    Raises TypeError for a keyword that is no flag, is among `refused`, or is given in both spellings.
    """
    values = {}
    for keyword, value in flags.items():
        name = _PLURALS.get(keyword, keyword)
        if name in refused or name in values:
            raise TypeError(f"unexpected keyword argument {keyword!r}")
        values[name] = value
    if options is not None:
        values = asdict(options) | values
    return IndexOptions(**values)
