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
    """Flags for one make of compiler."""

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
    gpu: Words | None = None
    gpu_flags: Words | None = None


class Config(Table, frozen=True):
    """The table itself. With a `device` the project is a device backend, and without one an extension."""

    device: str | None = None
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

    gpu: Words = ()
    gpu_flags: Words = ()
    relocatable_device_code: bool = False

    # None: the default for this kind of project.
    version: str | None = None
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
        """Return this table with the keys that `override` gives replaced."""
        values = msgspec.structs.asdict(override)
        given = {key: value for key, value in values.items() if value is not None}
        return msgspec.structs.replace(self, **given)

    def feature(self, name: str) -> Feature:
        """Return a feature in its long form. One that is not declared is off by default."""
        declared = self.features.get(name, False)
        if isinstance(declared, bool):
            return Feature(default=declared)
        return declared
