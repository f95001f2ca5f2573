"""The options of `felloe jit`."""

from typing import Annotated, Any, ClassVar

from msgspec import field

from felloe.jit.request import PATH_LISTS, WORD_LISTS
from felloe.settings import Flag, Options

_BUILD = "build (give the options that the program will load with)"
Words = tuple[str, ...]


class JitOptions(Options, frozen=True, kw_only=True):
    """The options of all three actions of `felloe jit`. Lists have the names that `jit.build` takes."""

    COMMAND: ClassVar[str] = "jit"

    sdk: Annotated[
        str | None,
        Flag(
            "the SDK to compile against (default: the one that the sources need)",
            "PROFILE[=PATH]",
            group=_BUILD,
        ),
    ] = None
    sources: Annotated[Words, Flag("another file to compile in", "FILE", group=_BUILD)] = field(
        default=(), name="source"
    )
    dependencies: Annotated[
        Words, Flag("an input that the compiler does not report", "FILE", group=_BUILD)
    ] = field(default=(), name="dependency")
    include_dirs: Annotated[Words, Flag("a folder of headers", "DIR", group=_BUILD)] = field(
        default=(), name="include-dir"
    )
    library_dirs: Annotated[
        Words, Flag("a folder of libraries, searched at run time too", "DIR", group=_BUILD)
    ] = field(default=(), name="library-dir")
    libraries: Annotated[Words, Flag("a library to link, named as for -l", "NAME", group=_BUILD)] = field(
        default=(), name="library"
    )
    extra_compile_args: Annotated[
        Words, Flag("a flag for the compiler, as in --compile-arg=-O3", "ARG", group=_BUILD)
    ] = field(default=(), name="compile-arg")
    extra_device_args: Annotated[Words, Flag("a flag for the SDK's device compiler", "ARG", group=_BUILD)] = (
        field(default=(), name="device-arg")
    )
    extra_link_args: Annotated[Words, Flag("a flag for the link", "ARG", group=_BUILD)] = field(
        default=(), name="link-arg"
    )
    gpu: Annotated[
        Words,
        Flag(
            "a GPU target to compile for (default: torch's variable, or this machine's)",
            "TARGET",
            group=_BUILD,
        ),
    ] = ()
    torch: Annotated[bool | None, Flag("use torch's flags (default: if it is included)", group=_BUILD)] = None
    name: Annotated[str | None, Flag("the module's name (default: the file's)", "NAME", group=_BUILD)] = None
    no_pch: Annotated[bool, Flag("make no precompiled header", group=_BUILD)] = False
    force: Annotated[bool, Flag("compile even what the cache holds", group=_BUILD)] = False
    timeout: Annotated[float, Flag("how long to wait for another builder", "SECONDS", group=_BUILD)] = 300

    why: Annotated[bool, Flag("say why each library had to be built", group="list")] = False

    max_size: Annotated[
        str | None, Flag("keep at most this much, such as 5GB; 0 empties it", "SIZE", group="prune")
    ] = None
    max_age: Annotated[
        str | None, Flag("remove what is unused for this long, such as 30d", "AGE", group="prune")
    ] = None

    def build_keywords(self) -> dict[str, Any]:
        """Return the keywords for `jit.build` or `jit.load_lib`, besides `timeout` and `sdk`."""
        lists = {key: getattr(self, key) for key in (*PATH_LISTS, *WORD_LISTS)}
        return {**lists, "torch": self.torch, "name": self.name, "pch": not self.no_pch, "force": self.force}
