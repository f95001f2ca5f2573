"""`felloe install`."""

import os
import re
from collections.abc import Collection

from felloe.cli.invocation import Invocation, Operand
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.install import (
    Choice,
    InstallOptions,
    Report,
    check,
    choose,
    install,
    write_files,
)

OPTIONS = InstallOptions
OPERANDS = [Operand("REQUIREMENT", "*", "what to install (default: torch torchvision torchaudio)")]
EXAMPLE = """\
felloe install
felloe install --gpu gfx1100 --channel nightly --dry-run
felloe install --index-url https://wheels.example.com/ --amdgpu-family gfx110X-all --rocm-version 7.12
felloe install flash-attn --find-links https://wheels.example.com/flash-attn.html
felloe install --check --require-gpu"""

_NOT_FOR_CHECK = (
    *("index_url", "find_links", "extra_index_url", "channel", "upgrade", "pre", "devel", "installer"),
    *("allow_build", "break_system_packages", "dry_run", "lock", "constraints", "skip_verify"),
    *("timeout", "retries"),
)
_JSON_FIELDS = (
    *("requirements", "index_url", "sdk", "gpus", "python", "reasons", "findings"),
    *("kept", "replacements", "assumptions", "pyproject_diff"),
)
# Where the third column of the check's table begins.
_DETAIL_INDENT = " " * 28


def run(invocation: Invocation[InstallOptions], terminal: Terminal) -> int:
    """Choose a set, say what it changes, install it and check it."""
    options = invocation.options
    if options.check:
        invocation.refuse_typed(_NOT_FOR_CHECK, "with --check")
        report = check(options.request(invocation.operands), require_gpu=options.require_gpu)
        return _show_report(terminal, report, {})
    if options.dry_run:
        invocation.refuse_typed(["require_gpu"], "with --dry-run")
    elif options.skip_verify and options.require_gpu:
        raise SettingsError("--require-gpu has no effect with --skip-verify", "leave out --require-gpu")
    choice = choose(options.request(invocation.operands))
    _show_choice(terminal, choice, is_dry_run=options.dry_run)
    _write_files(terminal, choice, options)
    result = {name: getattr(choice, name) for name in _JSON_FIELDS}
    if options.dry_run:
        terminal.json(result)
        return 0
    install(choice, log=terminal.status)
    if choice.pyproject_diff:
        terminal.line("recorded the set in pyproject.toml; the next `uv sync` or `uv run` locks it")
    if options.skip_verify:
        terminal.line("installed, and not checked")
        terminal.json(result)
        return 0
    return _show_report(terminal, check(choice, require_gpu=options.require_gpu), result, choice.kept)


def _show_choice(terminal: Terminal, choice: Choice, *, is_dry_run: bool) -> None:
    for finding in choice.findings:
        terminal.finding(finding)
    heading = choice.sdk[0].upper() + choice.sdk[1:]
    if choice.gpus:
        heading += f" for {', '.join(choice.gpus)}"
    if choice.index_url:
        heading += f", from {choice.index_url}"
    terminal.line(f"{heading}, into {choice.python}")
    for requirement in choice.requirements:
        is_kept = re.split(r"[\[=]", requirement)[0] in choice.kept
        terminal.line(f"  {requirement}  (installed)" if is_kept else f"  {requirement}")
    replacements = []
    for each in choice.replacements:
        change = f"with {each.new}" if each.new else "with nothing"
        replacements.append(f"{each.project} {each.installed} {change}: {each.reason}")
    _show_list(terminal, "replaces:", replacements)
    if terminal.json_mode and not is_dry_run:
        # The JSON comes only after the change.
        for line in replacements:
            terminal.status(f"replacing {line}")
    _show_list(terminal, "assumes:", list(choice.assumptions))
    if is_dry_run:
        _show_list(terminal, "why:", list(choice.reasons))
    for line in choice.pyproject_diff.splitlines():
        terminal.line(line)


def _show_list(terminal: Terminal, heading: str, lines: list[str]) -> None:
    if lines:
        terminal.line(heading)
    for line in lines:
        terminal.line(f"  {line}")


def _write_files(terminal: Terminal, choice: Choice, options: InstallOptions) -> None:
    write_files(choice, lock=options.lock, constraints=options.constraints)
    if options.lock is not None:
        terminal.line(f"wrote {options.lock}")
        if not re.fullmatch(r"pylock\.([^.]+\.)?toml", os.path.basename(options.lock)):
            terminal.warn(
                "pip and uv will not take that for a lock file", "name it pylock.toml or pylock.NAME.toml"
            )
    if options.constraints is not None:
        terminal.line(f"wrote {options.constraints}")


def _show_report(
    terminal: Terminal, report: Report, result: dict[str, object], kept: Collection[str] = ()
) -> int:
    for finding in report.findings:
        terminal.finding(finding)
    terminal.line("check:")
    for step in report.steps:
        detail = step.detail.replace("\n", f"\n{_DETAIL_INDENT}")
        terminal.line(f"  {step.name:<12} {step.status:<12} {detail}")
        if step.status == "failed" and terminal.json_mode:
            terminal.warn(f"the check of {step.name} failed: {step.detail}")
    if report.runtimes:
        terminal.line(", ".join(f"{name} {version}" for name, version in report.runtimes.items()))
    installed = [f"{name}=={version}" for name, version in report.packages.items()]
    new = [line for line in installed if line.partition("==")[0] not in kept]
    terminal.line("installed:" if new else "installed: nothing")
    for line in new:
        terminal.line(f"  {line}")
    terminal.json({"requirements": installed, **result, "passed": report.passed, "check": report})
    return 0 if report.passed else 1
