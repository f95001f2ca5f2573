"""Everywhere that a library which the wheel lacks can come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from felloe.bundle.host_search import HostSearch
from felloe.bundle.linkers import Linker
from felloe.bundle.options import BundleOptions
from felloe.bundle.providers import ProviderPool
from felloe.bundle.sdks import Sdks
from felloe.bundle.source_files import SourceFiles
from felloe.wheel import Plan

if TYPE_CHECKING:
    from felloe.environment.neighbours import Neighbour


@dataclass(frozen=True, slots=True, kw_only=True)
class LibrarySources:
    """This machine's files and SDKs, the search among them, and the other wheels that are on offer."""

    files: SourceFiles
    sdks: Sdks
    search: HostSearch
    providers: ProviderPool
    # The options that named them, which also say what may be taken.
    options: BundleOptions


def open_sources(
    plan: Plan,
    linker: Linker,
    options: BundleOptions,
    read_wheel: Callable[[Path], Plan],
    with_torch: "Sequence[Neighbour]" = (),
) -> LibrarySources:
    """Return the sources that the options name.

    `read_wheel` gives the plan of a wheel that stays open. `with_torch` are the providers of `--for-torch`.
    """
    platform = linker.platform
    files = SourceFiles(platform.target, read_wheel)
    sdks = Sdks(options.sdk, platform.target.system, files)
    loader = linker.host_loader(files, options)
    search = HostSearch(platform, loader, files, sdks, linker.added_paths(options))
    providers = ProviderPool(plan, platform, search, sdks, options, read_wheel, with_torch)
    return LibrarySources(files=files, sdks=sdks, search=search, providers=providers, options=options)
