"""The schema of `[tool.felloe.backend]`."""

from typing import Annotated

import msgspec
from msgspec import Meta, field

from felloe.settings import Table

FORMAT = 1
TABLE = "[tool.felloe.backend]"

Identifier = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z")]
Words = tuple[str, ...]


class Feature(Table, frozen=True):
    """A switch that becomes a define. Without `on` the define is bare; without `off` it is left out."""

    default: bool = False
    on: str | None = None
    off: str | None = None


class Flags(Table, frozen=True):
    compile_flags: Words = ()
    link_flags: Words = ()


class Step(Table, frozen=True):
    """One code generator. `inputs` are globs in the project, `outputs` globs in the generated folder."""

    command: Annotated[Words, Meta(min_length=1)]
    inputs: Words
    outputs: Annotated[Words, Meta(min_length=1)]

    def __post_init__(self) -> None:
        # Stale outputs are deleted, so none may lie anywhere else.
        for output in self.outputs:
            if output.startswith(("/", "{")) or ".." in output.split("/"):
                raise ValueError(f"The output {output!r} must be a path inside the generated folder")


class Override(Table, frozen=True):
    """The keys that a `when.VARIABLE` table may replace."""

    sdk_path: str | None = None
    sdk_libraries: Words | None = None
    build_dir: str | None = None
    install_prefix: str | None = None
    debug_symbols_dir: str | None = None
    include_dirs: Words | None = None
    library_dirs: Words | None = None
    compile_flags: Words | None = None
    link_flags: Words | None = None


class Config(Table, frozen=True):
    device: str
    format: int = FORMAT
    package: Identifier | None = None
    device_module: str | None = None

    requires_torch: str = ""
    pin_torch_label: bool = False
    sdk: str | None = None
    sdk_path: str | None = None
    sdk_version_file: str | None = None
    # None: those in the `[toolchain]` table of the SDK's profile.
    sdk_libraries: Words | None = None
    requires_sdk: str = ""

    version: str = "{torch}+{sdk}.{date}"
    summary: str | None = None
    requirements: str | None = None

    backend_stubs: str | None = None
    generate: tuple[Step, ...] = ()

    features: dict[Identifier, bool | Feature] = field(default_factory=dict)
    compile_flags: Words = ()
    link_flags: Words = ()
    include_dirs: Words = ()
    library_dirs: Words = ()
    gcc: Flags = field(default_factory=Flags)
    clang: Flags = field(default_factory=Flags)

    build_dir: str | None = None
    install_prefix: str | None = None
    debug_symbols_dir: str | None = None
    allow_build_paths: bool = False
    # None: verify the wheel if it was bundled.
    verify: bool | None = None
    when: dict[Identifier, Override] = field(default_factory=dict)

    def overridden(self, override: Override) -> "Config":
        given = {key: value for key, value in msgspec.structs.asdict(override).items() if value is not None}
        return msgspec.structs.replace(self, **given)
