"""What the strings inside bundled libraries give away: names that they open, and the SDK's own folders."""

import posixpath
import re
from collections.abc import Iterator

from felloe.binary import Elf
from felloe.binary.strings import strings_containing
from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.linkers import Linker
from felloe.bundle.sources import real_path
from felloe.findings import Finding
from felloe.wheel import Plan

# Larger libraries are nearly all device code, and are left to their profile.
_LARGEST_SEARCHED = 16 << 20
_LIBRARY = re.compile(r"lib[\w+-]+\.so(?:\.\d+)*")


def advise(plan: Plan, graph: BundleGraph, layout: Layout, linker: Linker) -> Iterator[Finding]:
    present = {posixpath.basename(path) for path in plan.host_binaries()}
    stems = {graph.label(node).rpartition("/")[2].partition(".so")[0] for node in graph.edges}
    catalog = graph.catalog
    for node in graph.copies():
        key, binary, blob = node.location, node.binary, node.entry.blob
        if not isinstance(binary, Elf) or blob.size > _LARGEST_SEARCHED:
            continue
        sdk = graph.sdks.get(node)
        root = (
            real_path(sdk.root) if sdk and not sdk.shares_root else posixpath.dirname(posixpath.dirname(key))
        )
        folders = ("/usr/share/" if root in ("/", "/usr", "/usr/lib", "/usr/local") else f"{root}/",)
        strings = strings_containing(blob, folders + ((".so",) if binary.opens_libraries else ()))
        path = layout.paths[node]

        declared = {
            binary.soname,
            *binary.needed,
            *binary.version_definitions,
            posixpath.basename(key),
            *present,
        }
        optional = [
            glob for companion in catalog.companions(key, binary.soname) for glob in companion.may_open
        ]
        names = sorted(
            name
            for name in strings - declared
            if _LIBRARY.fullmatch(name)
            and name.partition(".so")[0] != binary.soname.partition(".so")[0]
            and not (linker.settings.excluded.match(name) or graph.platform.is_system_library(name))
            and not (catalog.is_interpreter(name) or catalog.is_driver(name))
            and not catalog.matches(name, optional)
        )
        if names:
            # A library that is bundled under another name is almost surely meant.
            near = [name for name in names if name.partition(".so")[0] in stems]
            message = f"it may open {', '.join(near or names)} at run time, and the wheel has no such name"
            hint = f"if it does, pass --include {(near or names)[0]}"
            yield Finding("opens-unbundled", "warning" if near else "note", path, message, hint)

        built_in = sorted(
            text
            for text in strings
            if text.startswith(folders) and ":" not in text and text not in binary.search_path
        )
        # Compilers record source files' paths, which are never opened.
        if built_in := [
            text for text in built_in if not re.search(r"\.(?:[ch]|[ch]pp|cc|cu|inc)$|/locale$", text)
        ]:
            message = f"it has the path {built_in[0]} built in, which other machines may lack"
            yield Finding(
                "embedded-path",
                "note",
                path,
                message,
                "no edit can change that; see whether a variable overrides it",
            )
