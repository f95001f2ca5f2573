"""The steps that run the compiler: a precompiled header, an object, the link."""

import logging
import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from felloe.atomic import replacing
from felloe.jit import flags
from felloe.jit.errors import CompileError, UnsettledError
from felloe.jit.inputs import Inputs, key_of, observe
from felloe.jit.plan import Plan, Unit
from felloe.jit.steps import Made, Steps
from felloe.jit.store import Record
from felloe.jit.torch_ops import registrations_in
from felloe.jit.umbrella import UMBRELLA
from felloe.jit.watch import add_headers
from felloe.jit.workspace import publish

log = logging.getLogger("felloe.jit")

_REJECTED_PCH = re.compile(r"-Winvalid-pch|PCH file|precompiled header|AST file|\.gch\b")


def compile_unit(unit: Unit, data_files: Sequence[str], steps: Steps) -> Record:
    def make(work: str) -> Made:
        if not (unit.precompiled and steps.request.pch):
            return _compile(unit, None, data_files, steps, work)
        needs_all = f"{steps.store.root}/steps/{key_of('untrimmed', unit.source)}"
        trimming = bool(unit.trimmed) and not steps.store.find(needs_all, steps.request)
        header = _precompile(unit.trimmed if trimming else unit.precompiled, unit, steps)
        try:
            return _compile(unit, header, data_files, steps, work)
        except CompileError as error:
            rejected = _REJECTED_PCH.search(error.output)
            if not (rejected or trimming):
                raise
            if not rejected:
                log.info("%s did not compile with part of %s; trying all of it", unit.source, UMBRELLA)
            elif steps.store.is_whole(header):
                _warn_of_rejection(unit, error.output)
        made = _compile(unit, None, data_files, steps, work)
        if not rejected:
            publish(steps.store, needs_all, Inputs(), None, {})
        return made

    # The precompiled header is not in the key: the headers inside it are among the object's inputs.
    key = key_of("object", unit.source, unit.content, unit.command, unit.own_flags, unit.identity, data_files)
    return steps.result(key, unit.source, make)


def link(plan: Plan, objects: Sequence[Record], why: list[str], steps: Steps) -> Record:
    source = steps.request.source
    paths = [steps.store.file(record.output) for record in objects]

    def make(work: str) -> Made:
        library = f"{work}/{_plain_name(source)}.so"
        command = [*plan.linker.words, "-shared", *_link_time_flags(plan), *paths, *plan.link_flags]
        words = flags.expanded(command[1:])
        span = steps.watch.begin()
        try:
            trace, _ = steps.runner.run(
                f"link {source}", [*command, "-Wl,-t", "-o", library], {"TMPDIR": work}
            )
            namespaces, fragments = registrations_in([*paths, library], plan.extension_name)
        except (CompileError, FileNotFoundError):
            if not all(map(steps.store.is_whole, objects)):
                raise UnsettledError("an object was pruned") from None
            raise
        inputs = Inputs()
        shared = {}
        used = [
            path for path in flags.linked_files(trace) + flags.files_named(words) if not _is_ours(path, steps)
        ]
        for name in flags.values_of(["-fuse-ld="], words):
            if linker := inputs.add_fact("program", f"ld.{name}", steps.request):
                inputs.add_file(linker)
        for path in used:
            if flags.is_shared_library(path):
                # Its code is not copied in, so only which file it is matters.
                real = inputs.add_fact("path", path, steps.request) or path
                shared[re.sub(r"(\.so\.\d+)\..*", r"\1", os.path.basename(real))] = real
            else:
                inputs.add_file(path)
        names = [name[1:] if name[0] == ":" else f"lib{name}" for name in flags.values_of(["-l"], words)]
        folders = [*flags.values_of(["-L"], words), *plan.linker.library_dirs]
        inputs.add_search(folders, {name + ending for name in names for ending in ("", ".so", ".a")})
        span.confirm(inputs)
        steps.linked = True
        notes = {"namespaces": namespaces, "fragments": fragments, "shared": shared}
        return Made(library, inputs, {**notes, "why": why, "size": os.path.getsize(library)})

    contents = [record.state[1] for record in objects]
    key = key_of("link", source, contents, _link_time_flags(plan), plan.link_flags, plan.link_identity)
    return steps.result(key, source, make)


def _link_time_flags(plan: Plan) -> list[str]:
    """Compile flags that do nothing, or leave symbols undefined, unless the link has them too."""
    words = (word for unit in plan.units for word in unit.command)
    needed = r"-fopenmp(=.*)?|-pthread|-flto(=.*)?|-fsanitize=.*|--coverage|-stdlib=.*"
    return list(dict.fromkeys(word for word in words if re.fullmatch(needed, word)))


def _precompile(names: list[str], unit: Unit, steps: Steps) -> Record:
    subject = f"a precompiled {unit.precompiled[0]}"

    def make(work: str) -> Made:
        log.info("precompiling %s, which later builds will share", ", ".join(unit.precompiled))
        output = f"{work}/precompiled.gch"
        # Clang would otherwise refuse it once a header had been touched.
        words = [*_command(unit, work), *(["-Xclang", "-fno-pch-timestamp"] if unit.host.is_clang else [])]
        header = _header_file(names, steps)
        try:
            inputs, _ = _run(
                f"build {subject}", unit, words, ["-x", "c++-header", header, "-o", output], [], steps, work
            )
        except CompileError:
            if not os.path.exists(header):
                raise UnsettledError(f"{header} was pruned") from None
            raise
        return Made(output, inputs, {"headers": names})

    # Clang keeps the header's path in the result, so it cannot follow a cache that has moved.
    key = key_of("precompiled", names, unit.command, unit.identity, unit.host.is_clang and steps.store.root)
    return steps.result(key, subject, make)


def _header_file(names: list[str], steps: Steps) -> str:
    text = "".join(f"#include <{name}>\n" for name in names).encode()
    path = Path(steps.store.file(f"precompiled-{key_of(text)}.h"))
    if not path.is_file() or path.read_bytes() != text:
        with replacing(path) as file:
            file.write(text)
    # No record names this file, so its own date tells `prune` when it was used.
    with suppress(OSError):
        os.utime(path)
    return str(path)


def _compile(unit: Unit, header: Record | None, data_files: Sequence[str], steps: Steps, work: str) -> Made:
    log.info("compiling %s", unit.source)
    output = f"{work}/{_plain_name(unit.source)}.o"
    source = unit.source
    if unit.stand_in is not None:
        # Alone in its folder, where #include "..." looks first.
        source = f"{work}/source/{os.path.basename(unit.source)}"
        os.makedirs(os.path.dirname(source), exist_ok=True)
        Path(source).write_bytes(unit.stand_in)
    words = [*(unit.command if header else _command(unit, work)), *unit.own_flags]
    use = _use_precompiled(unit, header, steps, work) if header else []
    known = [*data_files, *([unit.source] if unit.stand_in is None else [])]
    inputs, messages = _run(
        f"compile {unit.source}", unit, words, [*use, "-c", source, "-o", output], known, steps, work
    )
    if header:
        if not header.inputs.hold(steps.request):
            raise UnsettledError("a precompiled header changed")
        inputs.merge(header.inputs)
        if "-Winvalid-pch" in messages:
            _warn_of_rejection(unit, messages)
    if unit.stand_in is None and observe(unit.source)[1] != unit.content:
        raise UnsettledError(f"{unit.source} changed")
    steps.compiled.append(unit.source)
    return Made(output, inputs, {})


def _command(unit: Unit, work: str) -> list[str]:
    """For a compile that takes no precompiled header of ours, and must take no other.

    GCC would read a `.gch` that lies beside the first header, however old, and then list neither file.
    """
    if unit.host.is_clang or unit.on_device:
        return unit.command
    Path(work, "first.h").touch()
    return [*unit.host.words, "-include", f"{work}/first.h", *unit.command[len(unit.host.words) :]]


def _use_precompiled(unit: Unit, header: Record, steps: Steps, work: str) -> list[str]:
    text, precompiled = _header_file(header.notes["headers"], steps), steps.store.file(header.output)
    words = []
    if header.notes["headers"] != unit.precompiled:
        # The source's own #include of the umbrella must add nothing to the parts chosen.
        empty = Path(work, "trimmed", UMBRELLA)
        empty.parent.mkdir(parents=True)
        empty.touch()
        words = [f"-I{work}/trimmed"]
    if unit.host.is_clang:
        return [*words, "-include-pch", precompiled]
    # GCC takes the one that lies beside the header, and reads the header itself if that will not do.
    Path(work, "precompiled.h").write_bytes(Path(text).read_bytes())
    os.symlink(precompiled, f"{work}/precompiled.h.gch")
    return [*words, "-Winvalid-pch", "-include", f"{work}/precompiled.h"]


def _run(
    action: str, unit: Unit, words: list[str], operands: list[str], known: list[str], steps: Steps, work: str
) -> tuple[Inputs, str]:
    """Run the compiler. The result is all that it read, and its warnings."""
    rules = Path(work, "headers.d")
    listing = [flag.replace("{file}", str(rules)) for flag in unit.dependency_flags]
    everything = flags.expanded(words[1:])
    known = [*known, *(path for path in flags.files_named(everything) if not _is_ours(path, steps))]
    span = steps.watch.begin(known)
    output, messages = steps.runner.run(
        action, [*words, *listing, *operands], {**unit.environment, "TMPDIR": work}
    )
    if messages.strip():
        log.info("%s", messages.rstrip())
    read = flags.prerequisites(os.fsdecode(rules.read_bytes()) if rules.exists() else output)
    if not read:
        raise CompileError(
            f"cannot {action}: {words[0]} did not list the headers it read",
            "remove -M options from the flags, and check that a wrapper passes all its arguments on",
        )
    inputs = Inputs()
    search_path = [*flags.values_of(flags.INCLUDE_OPTIONS, everything), *unit.host.include_dirs]
    add_headers(
        inputs, [path for path in read if not _is_ours(path, steps)], search_path, unit.stand_in or b""
    )
    for path in known:
        inputs.add_file(path)
    span.confirm(inputs)
    return inputs, messages


def _warn_of_rejection(unit: Unit, messages: str) -> None:
    reason = next(line for line in messages.splitlines() if _REJECTED_PCH.search(line))
    warnings.warn(f"{unit.source} was compiled without its precompiled header: {reason}", stacklevel=1)


def _is_ours(path: str, steps: Steps) -> bool:
    # GCC may list a header under its real path.
    return f"/{os.path.basename(steps.store.root)}/" in path and os.path.realpath(path).startswith(
        os.path.join(os.path.realpath(steps.store.root), "")
    )


def _plain_name(source: str) -> str:
    """Names a cached file so that a backtrace tells where it came from."""
    return re.sub(r"[^A-Za-z0-9_]", "_", os.path.splitext(os.path.basename(source))[0])[:40]
