"""Linking the objects, and the inputs of a link: what the linker read, and where else it looked."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from felloe.jit.building import flags
from felloe.jit.building.compiler import Compiler, add_tools, ask_driver, command_words
from felloe.jit.building.steps import StepResult, Steps
from felloe.jit.building.units import plain_name
from felloe.jit.cache import Record
from felloe.jit.cache.recording import Recorder
from felloe.jit.errors import CompileError, InputsChangedError
from felloe.jit.inputs import Inputs, key_of
from felloe.jit.torch.ops import registers_kernels, registrations_in

# Stands for the value of TORCH_EXTENSION_NAME among the names of namespaces.
_NAMED = "TORCH_EXTENSION_NAME"

_LINKERS = ("ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "real-ld", "collect2")
_FOLDER_OPTIONS = ("-L", "--library-path", "-library-path", "--library-directory")
# Hashing libtorch would take seconds wherever the cache cannot note that it has been done.
_LARGEST_HASHED_LIBRARY = 16 << 20
_LARGEST_SCRIPT = 1 << 20
_ARCHIVE_HEADER = 60

_ATTEMPT = "ttempt to open "  # ld writes "attempt" and gold "Attempt".
# What ld, gold, lld and mold put before a file's path, with -t and --verbose.
_BEFORE_PATH = (_ATTEMPT, "opened script file ", ": ")


class DeviceLink(NamedTuple):
    """How the SDK's compiler joins the relocatable device code of several objects into one more object."""

    command: list[str]
    environment: Mapping[str, str]
    identity: list[object]
    # The positions of the objects that have device code.
    places: list[int]
    # The result has their host code too, and so takes their place.
    holds_host_code: bool
    host_flags: list[str]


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
    device_link: DeviceLink | None = None


def link_objects(link: Link, objects: Sequence[Record], why: list[str], steps: Steps) -> Record:
    """Return the record of the linked file, after linking it if the cache lacks it."""
    source = steps.request.source
    paths = [steps.store.file(record.output) for record in objects]
    given = [*link.shared_flags, *link.flags]

    def make(work: str) -> StepResult:
        output = f"{work}/{plain_name(source)}" + ("" if link.is_program else ".so")
        span = steps.watch.begin()
        try:
            trace = _run_linker(link, _with_device_code(link, paths, steps, work), output, steps, work)
            namespaces, fragments = registrations_in([*paths, output], _NAMED)
        except (CompileError, FileNotFoundError):
            if not all(map(steps.store.is_whole, objects)):
                raise InputsChangedError("an object was pruned") from None
            raise
        read, tried = _linked_files(trace), _failed_attempts(trace)
        inputs, shared = _link_inputs(link.linker, given, read, tried, steps, work)
        if not read:
            inputs.add_unknown("the linker does not list the files that it reads")
        span.confirm(inputs)
        steps.linked = True
        notes = {
            "namespaces": _with_name(namespaces, link.extension_name),
            "fragments": _with_name(fragments, link.extension_name),
            "named_namespace": link.extension_name if _NAMED in (*namespaces, *fragments) else None,
            "registers_kernels": registers_kernels(Path(output).read_bytes()),
            "shared": shared,
            "why": why,
            "size": os.path.getsize(output),
        }
        return StepResult(output, inputs, notes)

    def migrate(old: Record, work: str) -> Inputs:
        libraries = [path for kind, path in old.inputs.facts if kind == "path"]
        return _link_inputs(link.linker, given, [*old.inputs.files, *libraries], [], steps, work)[0]

    contents = [record.state[1] for record in objects]
    key = key_of("link", source, contents, link.shared_flags, link.flags, link.identity)
    return steps.result(key, source, make, migrate)


def _with_name(namespaces: list[str], extension_name: str) -> list[str]:
    return [extension_name if name == _NAMED else name for name in namespaces]


def _with_device_code(link: Link, objects: list[str], steps: Steps, work: str) -> list[str]:
    """Link the device code if it is relocatable, and return the objects for the host's linker."""
    device = link.device_link
    if device is None:
        return objects
    on_device = [objects[place] for place in device.places]
    output = f"{work}/device_code.o"
    action = f"link the device code of {steps.request.source}"
    steps.runner.run(
        action, [*device.command, *on_device, "-o", output], {**device.environment, "TMPDIR": work}
    )
    if device.holds_host_code:
        objects = [path for path in objects if path not in on_device]
    return [*objects, output]


def _run_linker(link: Link, objects: list[str], output: str, steps: Steps, work: str) -> str:
    """Link, and return the linker's account of the files that it opened."""
    command = [*link.linker.words, *link.shared_flags, *objects, *link.flags, "-o", output]
    if not link.is_program:
        command.insert(len(link.linker.words), "-shared")
    if link.missing_links:
        os.mkdir(f"{work}/links")
        for name, target in link.missing_links.items():
            os.symlink(target, f"{work}/links/{name}")
        command.append(f"-L{work}/links")
    action = f"link {steps.request.source}"
    try:
        streams = steps.runner.run(action, [*command, "-Wl,-t,--verbose"], {"TMPDIR": work, "LC_ALL": "C"})
    except CompileError:
        # The account would bury the messages, so they come from a run without it.
        streams = steps.runner.run(action, command, {"TMPDIR": work})
    return "\n".join(streams)


def _link_inputs(
    linker: Compiler, given: Sequence[str], read: Sequence[str], tried: Sequence[str], steps: Steps, work: str
) -> tuple[Recorder, dict[str, str]]:
    """Return the inputs of a link with the flags `given`, and its shared libraries' paths by their names.

    `read` and `tried` are the paths that the linker reported.
    """
    report = ask_driver([*linker.words, "-###", *given], ".o", {}, linker.identity, steps, work)
    words = flags.expanded([*given, *command_words(report)])
    inputs = Recorder(steps.facts)
    _add_linker(inputs, words, report)

    folders = {*flags.values_of(_FOLDER_OPTIONS, words), *linker.library_dirs}
    folders |= {os.path.dirname(path) or "." for path in tried}
    names = {os.path.basename(path) for path in tried}
    shared = {}
    for path in dict.fromkeys([*read, *flags.files_named(words)]):
        # However a library was asked for, one of either kind and the same name could take its place.
        stem, suffix = os.path.splitext(os.path.basename(path))
        names |= {f"{stem}.so", f"{stem}.a"} if suffix in (".so", ".a") else {stem + suffix}
        if path.startswith(f"{work}/"):
            path = os.path.realpath(path)
        if steps.is_ours(path):
            continue
        head = _head(path)
        if head.startswith(b"\x7fELF") and head[16:18] in (b"\3\0", b"\0\3") and ".so" in path:
            real = _add_shared_library(inputs, path)
            shared[re.sub(r"(\.so\.\d+)\..*", r"\1", os.path.basename(real))] = real
            continue
        inputs.add_file(path)
        if head.startswith(b"!<thin>\n"):
            for member in _thin_members(path):
                inputs.add_file(member)
        elif not head.startswith((b"\x7fELF", b"!<arch>\n")):
            folders.update(map(os.fsdecode, re.findall(rb'SEARCH_DIR\s*\(\s*"?=?([^")]+)', head)))
    searched = [folder for folder in folders if not steps.is_ours(folder)]
    for path in inputs.add_search(searched, names):
        if not os.path.exists(path):
            # A link that leads nowhere may come to lead somewhere, with no change to its folder.
            inputs.add_fact("path", path)
    return inputs, shared


def _add_linker(inputs: Recorder, words: Sequence[str], report: str) -> None:
    for name in flags.values_of(["-fuse-ld="], words):
        program = inputs.add_fact("program", f"ld.{name}")
        if program is not None:
            inputs.add_file(program)
    add_tools(inputs, report, words, _LINKERS)


def _add_shared_library(inputs: Recorder, path: str) -> str:
    """Add a library, whose name and symbol versions are copied into the result, and return its real path."""
    real = os.path.realpath(path)
    if os.path.getsize(real) <= _LARGEST_HASHED_LIBRARY:
        inputs.add_file(path)
    else:
        inputs.add_fact("library", path)
    # Its content is the same through any link, but another copy may be the one that the result must load.
    if os.path.islink(path):
        inputs.add_fact("path", path)
    return real


def _thin_members(archive: str) -> list[str]:
    """Return the files that a thin archive refers to. gold and lld do not report them."""
    with open(archive, "rb") as file:
        file.seek(len(b"!<thin>\n"))
        # Only the index and the table of names have their data in the archive, and they come first.
        for _ in range(2):
            header = file.read(_ARCHIVE_HEADER)
            size = int(header[48:58] or 0)
            if header.startswith(b"// "):
                names = file.read(size).split(b"/\n")[:-1]
                paths = [os.path.join(os.path.dirname(archive), os.fsdecode(name)) for name in names]
                return [path for path in paths if os.path.exists(path)]
            file.seek(size + size % 2, os.SEEK_CUR)
    return []


def _head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_LARGEST_SCRIPT)
    except OSError:
        return b""


def _linked_files(trace: str) -> list[str]:
    """Return the files that a linker read, from its output with -t and --verbose."""
    files = []
    for line in dict.fromkeys(trace.split("\n")):
        # ld's own linker script, which it prints too, is indented.
        if not line.startswith((" ", "\t")) and not line.endswith(" failed"):
            path = next(filter(os.path.isfile, _possible_paths(line)), None)
            if path is not None:
                files.append(path)
    return list(dict.fromkeys(files))


def _possible_paths(line: str) -> Iterator[str]:
    yield line
    for words in _BEFORE_PATH:
        if words in line:
            line = line.partition(words)[2].removesuffix(" succeeded")
            yield line
            break
    # A member is "ARCHIVE(MEMBER)" or "(ARCHIVE)MEMBER", and a library may be "-lNAME (PATH)".
    if line.endswith(")"):
        yield line.rpartition("(")[0]
        yield line.partition(" (")[2].removesuffix(")")
    elif line.startswith("("):
        yield line[1:].rpartition(")")[0]


def _failed_attempts(trace: str) -> list[str]:
    """Return the paths that ld or gold tried in vain, from its output with --verbose."""
    failures = [line for line in trace.split("\n") if line.endswith(" failed") and _ATTEMPT in line]
    return [line.partition(_ATTEMPT)[2].removesuffix(" failed") for line in failures]
