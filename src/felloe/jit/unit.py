"""What a plan is made of: how to compile each source, and how to link."""

from collections.abc import Mapping
from typing import NamedTuple

from felloe.jit.compiler import Compiler
from felloe.jit.sources import Source


class Unit(NamedTuple):
    """One source, and how to compile it."""

    source: Source
    host: Compiler
    # The program and the flags that a precompiled header shares, and then the flags for this source alone.
    command: list[str]
    own_flags: list[str]
    # What shapes the result without showing in the command.
    identity: list[object]
    # The folders of the compiler's, Python's, torch's and the SDK's headers.
    system_dirs: list[str]
    # Files that any source could embed.
    data_files: list[str]
    on_device: bool = False
    is_heavy: bool = False
    environment: Mapping[str, str] = {}
    dependency_flags: tuple[str, ...] = ("-MD", "-MF", "{file}")
    search_flags: tuple[str, ...] = ("-M", "-v")
    # The torch headers that the source begins with, and fewer that will probably do in their place.
    precompiled: tuple[str, ...] = ()
    trimmed: tuple[str, ...] = ()
    # The source and its headers in HIP, by their paths, and the folders that those headers are in.
    translations: Mapping[str, str] = {}
    translated_dirs: tuple[str, ...] = ()


class Link(NamedTuple):
    """How to link the objects."""

    linker: Compiler
    # Compile flags that the link needs too, which come before the objects, and the flags that follow them.
    shared_flags: list[str]
    flags: list[str]
    identity: list[object]
    is_program: bool
    # The value of TORCH_EXTENSION_NAME.
    extension_name: str
    # The links that -lNAME needs and an SDK from wheels lacks, with their targets.
    missing_links: dict[str, str]
