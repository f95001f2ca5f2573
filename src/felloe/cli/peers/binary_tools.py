"""The other repair tools' commands that read or edit a single binary."""

import argparse
from pathlib import Path

from felloe.atomic import EDIT, replacing
from felloe.binary import HostBinary, Pe, read_binary
from felloe.blob import FileBlob
from felloe.cli.terminal import Terminal
from felloe.errors import FormatError, SettingsError
from felloe.platforms import HostFiles, Loaded, platform_for_target, split_path_list
from felloe.wheel import Entry


def run_tool(parser: argparse.ArgumentParser, name: str, words: list[str], terminal: Terminal) -> int:
    """Run `lddtree`, `needed` or `replace-needed`. `parser` is an empty one for that command."""
    parser.add_argument("file", type=Path, metavar="BINARY")
    parser.add_argument("-v", "--verbose", action="count", help="accepted; there is no more to print")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("--debug", action="store_true", help="show a traceback on failure")
    if name == "lddtree":
        parser.add_argument("--ldpaths", metavar="DIRS", help="search these instead of the usual folders")
        args = parser.parse_args(words)
        _print_tree(args.file, args.ldpaths, terminal)
    elif name == "needed":
        _print_needed(parser.parse_args(words).file, terminal)
    else:
        parser.add_argument(
            "-change",
            nargs=2,
            metavar=("OLD", "NEW"),
            action="append",
            required=True,
            help="rename an import",
        )
        parser.add_argument("--strip", action="store_true", help="accepted; an overlay is never in the way")
        args = parser.parse_args(words)
        _replace_needed(args.file, args.change, terminal)
    return 0


def _read(path: Path) -> HostBinary:
    binary = read_binary(FileBlob(path))
    if not isinstance(binary, HostBinary):
        raise FormatError(f"{path} is neither a library nor a program", "for a wheel, use `felloe inspect`")
    return binary


def _print_needed(path: Path, terminal: Terminal) -> None:
    names = sorted(_read(path).needed, key=str.lower)
    for name in names:
        terminal.line(name)
    terminal.json({"needed": names})


def _print_tree(path: Path, ldpaths: str | None, terminal: Terminal) -> None:
    """Print, as JSON like auditwheel, every library that the binary loads and where this machine has it."""
    binary = _read(path)
    files = HostFiles()
    root = files.lookup(str(path))
    if root is None:
        raise FormatError(f"{path} cannot be loaded", "give a shared library or a program")
    library_path = None if ldpaths is None else split_path_list(ldpaths)
    loader = platform_for_target(binary.target).host_loader(files, library_path)
    libraries: dict[str, object] = {}
    for _, name, found in loader.load(Loaded.as_root(root)):
        library: dict[str, object] = {"soname": name, "path": None, "realpath": None, "needed": []}
        if found is not None:
            library.update(path=found.path, realpath=found.node.location, needed=found.binary.needed)
        libraries.setdefault(name, library)
    terminal.json_mode = True
    terminal.json({"path": path, "realpath": root.location, "needed": binary.needed, "libraries": libraries})


def _replace_needed(path: Path, changes: list[list[str]], terminal: Terminal) -> None:
    from felloe.platforms.windows import edited

    binary = _read(path)
    if not isinstance(binary, Pe):
        raise FormatError(
            f"{path} is not a Windows binary", "for a wheel, use `felloe relocate --replace-needed`"
        )
    imported = {name.lower() for name in binary.needed}
    renames: dict[str, str] = {}
    for old, new in changes:
        if old.lower() not in imported:
            raise SettingsError(f"{path} does not import {old}", f"it imports {', '.join(binary.needed)}")
        if old.lower() == new.lower():
            raise SettingsError(f"-change {old} {new} changes nothing", "Windows ignores the case of names")
        if old.lower() in renames or new.lower() in map(str.lower, renames.values()):
            raise SettingsError(f"-change {old} {new} repeats a name", "give each old and each new name once")
        renames[old.lower()] = new

    entry = edited(str(path), Entry(FileBlob(path), binary=binary), renames)
    with replacing(path, EDIT) as file:
        file.writelines(entry.blob.chunks())
    if binary.signed:
        terminal.warn(f"{path} was edited, so it is no longer signed", "sign it again")
    terminal.json({"path": path, "renamed": renames})
