"""Linking the objects into a library or a program."""

import os
from collections.abc import Sequence
from pathlib import Path

from felloe.jit import reports
from felloe.jit.errors import CompileError, InputsChangedError
from felloe.jit.inputs import Inputs, key_of
from felloe.jit.invoke import plain_name
from felloe.jit.link_inputs import link_inputs
from felloe.jit.steps import StepResult, Steps
from felloe.jit.store import Record
from felloe.jit.torch_ops import registers_kernels, registrations_in
from felloe.jit.unit import Link

# Stands for the value of TORCH_EXTENSION_NAME among the names of namespaces.
_NAMED = "TORCH_EXTENSION_NAME"


def link_objects(link: Link, objects: Sequence[Record], why: list[str], steps: Steps) -> Record:
    """Return the record of the linked file, after linking it if the cache lacks it."""
    source = steps.request.source
    paths = [steps.store.file(record.output) for record in objects]
    given = [*link.shared_flags, *link.flags]

    def make(work: str) -> StepResult:
        output = f"{work}/{plain_name(source)}" + ("" if link.is_program else ".so")
        span = steps.watch.begin()
        try:
            trace = _run_linker(link, paths, output, steps, work)
            namespaces, fragments = registrations_in([*paths, output], _NAMED)
        except (CompileError, FileNotFoundError):
            if not all(map(steps.store.is_whole, objects)):
                raise InputsChangedError("an object was pruned") from None
            raise
        read, tried = reports.linked_files(trace), reports.failed_attempts(trace)
        inputs, shared = link_inputs(link.linker, given, read, tried, steps, work)
        if not read:
            inputs.add_unknown("the linker does not list the files that it reads")
        span.confirm(inputs)
        steps.linked = True
        notes = {
            "namespaces": [link.extension_name if name == _NAMED else name for name in namespaces],
            "fragments": [link.extension_name if name == _NAMED else name for name in fragments],
            "named_namespace": link.extension_name if _NAMED in (*namespaces, *fragments) else None,
            "registers_kernels": registers_kernels(Path(output).read_bytes()),
            "shared": shared,
            "why": why,
            "size": os.path.getsize(output),
        }
        return StepResult(output, inputs, notes)

    def migrate(old: Record, work: str) -> Inputs:
        libraries = [path for kind, path in old.inputs.facts if kind == "path"]
        return link_inputs(link.linker, given, [*old.inputs.files, *libraries], [], steps, work)[0]

    contents = [record.state[1] for record in objects]
    key = key_of("link", source, contents, link.shared_flags, link.flags, link.identity)
    return steps.result(key, source, make, migrate)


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
