"""The flags that only the other repair tools have, and their commands `repair` and `show`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

from msgspec.structs import replace

from felloe.bundle import MACOS, BundleOptions, PeerRules, bundle_wheel
from felloe.cli.changes import summarise
from felloe.cli.invocation import Invocation
from felloe.cli.terminal import Terminal
from felloe.errors import Error, SettingsError
from felloe.findings import codes
from felloe.rewrite import Result
from felloe.settings import Flag

# Why each flag that has no effect is not needed.
_NOT_NEEDED = {
    "allow_pure_python_wheel": "a pure wheel always passes through",
    "analyze_existing": "the wheel's own DLLs are always read",
    "analyze_existing_exes": "the wheel's own programs are always read",
    "no_diagnostic": "the wheel never records the command line",
    "extract_dir": "the wheel is never unpacked",
}
_NO_EFFECT = Flag("accepted for another tool's sake", hidden=True)


class RepairFlags(BundleOptions, frozen=True, kw_only=True):
    """All that the command accepts: felloe's own options, and these flags, which --help leaves out."""

    # auditwheel's.
    disable_isa_ext_check: Annotated[bool, Flag("tag regardless of the x86-64 level", hidden=True)] = False
    patcher: Annotated[
        Literal["patchelf", "lief-patchelf", "none"] | None,
        Flag("with `none`, fail if an ELF file must be edited", env="AUDITWHEEL_PATCHER", hidden=True),
    ] = None
    allow_pure_python_wheel: Annotated[bool, _NO_EFFECT] = False

    # delvewheel's.
    ignore_existing: Annotated[
        bool, Flag("do not edit the wheel's own DLLs", aliases=("--ignore-in-wheel",), hidden=True)
    ] = False
    with_mangle: Annotated[bool, Flag("edit them in spite of --ignore-existing", hidden=True)] = False
    custom_patch: Annotated[bool, Flag("run the start-up code at `# delvewheel: patch`", hidden=True)] = False
    analyze_existing: Annotated[bool, _NO_EFFECT] = False
    analyze_existing_exes: Annotated[bool, _NO_EFFECT] = False
    no_diagnostic: Annotated[bool, _NO_EFFECT] = False
    extract_dir: Annotated[str | None, _NO_EFFECT] = None

    # delocate's.
    exclude_containing: Annotated[
        tuple[str, ...],
        Flag("leave out libraries whose path holds this text", "TEXT", short="-e", group=MACOS, hidden=True),
    ] = ()
    dylibs_only: Annotated[
        bool, Flag("look only at the wheel's .so and .dylib files", short="-d", group=MACOS, hidden=True)
    ] = False
    ignore_missing_dependencies: Annotated[
        bool, Flag("only warn of libraries that are not found", group=MACOS, hidden=True)
    ] = False
    check_archs: Annotated[
        bool,
        Flag("fail if a library lacks an architecture of its users", short="-k", group=MACOS, hidden=True),
    ] = False


def translate(invocation: Invocation[RepairFlags], terminal: Terminal) -> BundleOptions:
    """Return the options that a command line means, and print a note for each flag that is not needed."""
    flags, typed = invocation.options, invocation.typed
    for name, reason in _NOT_NEEDED.items():
        if name in typed:
            terminal.note(f"{typed[name]} is not needed: {reason}")
    if "patcher" in typed and flags.patcher != "none":
        terminal.note("--patcher is not needed: felloe edits ELF files itself")
    if flags.with_mangle and not flags.ignore_existing:
        raise SettingsError("--with-mangle has no effect without --ignore-existing", "pass both, or neither")
    if "" in flags.exclude_containing:
        raise SettingsError("-e is empty, and would leave out every library", "give part of a path")

    # Under delvewheel's names for the command, its default applies.
    if invocation.command in ("repair", "show") and "use_path" not in invocation.given:
        flags = replace(flags, use_path=True)
    rules = PeerRules(
        checks_isa=not flags.disable_isa_ext_check,
        may_edit_elf=flags.patcher != "none",
        may_edit_own_dlls=flags.with_mangle or not flags.ignore_existing,
        starts_up_at_marks=flags.custom_patch,
        excluded_texts=flags.exclude_containing,
        reads_libraries_only=flags.dylibs_only,
        only_warns_of_missing=flags.ignore_missing_dependencies,
        checks_users_architectures=flags.check_archs,
    )
    return replace(flags, peer_rules=rules)


def show(wheels: list[Path], options: BundleOptions, terminal: Terminal) -> int:
    """Report what bundling would do. What would stop it is part of the report, and no failure."""
    results = []
    for wheel in wheels:
        result = _dry_run_past_errors(wheel, replace(options, dry_run=True, require_included=False))
        summarise(result, terminal)
        terminal.findings(result.findings, is_result=True)
        results.append(result)
    terminal.json({"wheels": results})
    return 0


def _dry_run_past_errors(wheel: Path, options: BundleOptions) -> Result:
    try:
        return bundle_wheel(wheel, options)
    except Error as error:
        obstacles = [each for each in error.findings if each.severity == "error"]
        in_the_way = {each.code for each in obstacles} - set(options.ignore)
        if not in_the_way or codes.MEMBER_DAMAGED in in_the_way:
            raise
    result = _dry_run_past_errors(wheel, replace(options, ignore=(*options.ignore, *sorted(in_the_way))))
    return dataclasses.replace(result, findings=(*obstacles, *result.findings))
