"""The options of the commands that write a wheel. Each field is the long flag of the same name."""

import os

from msgspec.structs import force_setattr

from felloe.errors import SettingsError
from felloe.settings import Options
from felloe.sizes import parse_size


class RetagOptions(Options, frozen=True, kw_only=True):
    wheel_dir: str = "wheelhouse"
    output_path: str | None = None
    plat: str | None = None
    local: str | None = None
    force: bool = False
    ignore: tuple[str, ...] = ()
    max_size: str | int | None = None
    zip_compression_level: int | None = None
    jobs: int | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        force_setattr(self, "wheel_dir", os.fspath(self.wheel_dir))
        if self.zip_compression_level not in (None, *range(10)):
            raise SettingsError(f"-z is {self.zip_compression_level}", "give a level from 0 to 9")
        self.size_budget()

    def size_budget(self) -> int | None:
        if self.max_size is None:
            return None
        budget = parse_size(str(self.max_size))
        if budget is None:
            raise SettingsError(f"--max-size is {self.max_size!r}", "write it like 900MB, 1.5GiB or 1000000")
        return budget


class RelocateOptions(RetagOptions, frozen=True, kw_only=True):
    in_place: bool = False
    set_rpath: tuple[str, ...] = ()
    set_runpath: tuple[str, ...] = ()
    force_rpath: tuple[str, ...] = ()
    unversion: tuple[str, ...] = ()
    flatten: tuple[str, ...] = ()
    replace_needed: tuple[str, ...] = ()
    clear_execstack: bool = False


class BundleOptions(RetagOptions, frozen=True, kw_only=True):
    sdk: tuple[str, ...] = ()
    add_path: tuple[str, ...] = ()
    ldpaths: str | None = None
    tree: bool = False
    tree_dir: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    mangle: tuple[str, ...] = ()
    no_mangle: tuple[str, ...] = ()
    no_mangle_all: bool = False
    salt: str = ""
    provided_by: tuple[str, ...] = ()
    gpu: tuple[str, ...] = ()
    lib_sdir: str = ".libs"
    namespace_pkg: tuple[str, ...] = ()
    only_plat: bool = False
    no_update_tags: bool = False
    strip: bool = False
    runpath: bool = False
    clear_execstack: bool = False
