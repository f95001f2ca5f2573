"""Keeping a bundled loader of drivers, such as OpenCL's or Vulkan's, in touch with the machine's drivers."""

import posixpath
import re
from collections.abc import Iterable

from felloe.binary import Elf
from felloe.binary.strings import strings_containing
from felloe.bundle.graph import BundleGraph, Layout
from felloe.bundle.string_edits import may_edit_strings, places_of, with_strings
from felloe.findings import codes
from felloe.platforms import Node, encode
from felloe.wheel import Plan


def driver_loaders(graph: BundleGraph) -> list[Node]:
    """Return the copies that find drivers in folders of the machine."""
    loaders: list[Node] = []
    for node in graph.copies():
        if isinstance(node.binary, Elf) and graph.catalog.comes_with_driver(graph.label(node)):
            loaders.append(node)
    return loaders


def lead_to_machine(plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
    """Make each loader look in /etc and /usr/share where it was built to look in its own prefix."""
    for node in driver_loaders(graph):
        path = layout.paths[node]
        moved = moved_strings(node, graph)
        if not moved and _is_blind(node):
            message = (
                "it finds drivers through its own prefix, and felloe sees no way to lead it to the machine's"
            )
            hint = f"leave it to the user's machine with --exclude {graph.label(node)}"
            plan = plan.with_findings([codes.HOST_COUPLED.at(graph.label(node), message, hint)])
        for old, new in moved.items():
            overwrites = dict.fromkeys(places_of(plan.entries[path].blob, old), encode(new))
            plan = with_strings(plan, path, overwrites, f"looks in {re.sub('/+', '/', new)}")
    return plan


def moved_strings(loader: Node, graph: BundleGraph) -> dict[str, str]:
    """Return the strings of a loader that name folders of its prefix, with what takes their place."""
    prefix = _prefix_of(loader)
    if prefix is None or not may_edit_strings(loader, graph):
        return {}

    def replacement(match: re.Match[str]) -> str:
        # More slashes keep the length, which a compiler may have built into the code.
        return _machines(match[1]).rjust(len(match[0]), "/")

    moved = {}
    for text in sorted(strings_containing(loader.entry.blob, [prefix])):
        new = re.sub(rf"{re.escape(prefix)}/(etc|share)(?![^/:])", replacement, text)
        if new != text and len(new) == len(text):
            moved[text] = new
    return moved


def _is_blind(loader: Node) -> bool:
    """Whether a loader from another prefix lists a folder, and names none of the machine's."""
    assert isinstance(loader.binary, Elf)
    lists_a_folder = any(name.startswith(("opendir", "scandir", "glob")) for name in loader.binary.imports)
    if _prefix_of(loader) is None or not lists_a_folder:
        return False
    strings = strings_containing(loader.entry.blob, ["/etc", "/usr/share"])
    return not any(re.search(r"(?:^|:)/(?:etc|usr/share)", text) for text in strings)


def machine_folder_for(source: str, holders: Iterable[Node], graph: BundleGraph) -> str:
    """Return the machine's folder that stands for `source`, if a loader reads that; otherwise ""."""
    for loader in set(holders).intersection(driver_loaders(graph)):
        match = re.search(r"/(etc|share)(/.+)", source.removeprefix(_prefix_of(loader) or ""))
        if match:
            return _machines(match[1]) + match[2]
    return ""


def _machines(folder: str) -> str:
    return "/etc" if folder == "etc" else "/usr/share"


def _prefix_of(loader: Node) -> str | None:
    """Return the prefix that a loader is installed in, unless that is the system's."""
    prefix = re.sub(r"/lib\w*(?:/\w+-linux-\w+)?$", "", loader.folder)
    if prefix == loader.folder:
        prefix = posixpath.dirname(prefix)
    return None if prefix in ("", "/", "/usr") else prefix
