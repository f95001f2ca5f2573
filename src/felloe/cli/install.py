"""felloe install"""

import argparse
import os
import re
from typing import TYPE_CHECKING

from felloe.cli.install_flags import add_network_flags, add_pair_flag, refuse_flags
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError

if TYPE_CHECKING:
    from felloe.install import Choice, Report, Request
    from felloe.sdk import Profile

EXAMPLE = """\
felloe install
felloe install --gpu gfx1100 --channel nightly --dry-run
felloe install --index-url https://wheels.example.com/ --amdgpu-family gfx110X-all --rocm-version 7.12
felloe install --check --require-gpu"""

# The script's flags are general ones that also name the SDK.
_SCRIPT_FLAGS = {"--rocm-version": "--sdk-version", "--amdgpu-family": "--family"}
_SCRIPT_SDK = "rocm"
_VERSIONED = ("torch", "torchvision", "torchaudio", "triton")
_NOT_FOR_CHECK = (
    *("--index-url", "--extra-index-url", "--channel", "--pre", "--devel", "--installer"),
    *("--break-system-packages", "--dry-run", "--lock", "--constraints", "--skip-verify"),
    *("--timeout", "--retries"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(parser=parser)
    parser.add_argument(
        "requirements",
        nargs="*",
        metavar="REQUIREMENT",
        help="what to install (default: torch torchvision torchaudio)",
    )
    toggle = argparse.BooleanOptionalAction

    where = parser.add_argument_group("where from")
    where.add_argument(
        "--index-url", metavar="URL", help="the set's index, flat page or folder (default: the profile's)"
    )
    where.add_argument(
        "--extra-index-url",
        action="append",
        default=[],
        metavar="URL",
        help="an index for ordinary dependencies",
    )
    where.add_argument(
        "--channel", metavar="NAME", help="which of the profile's indexes: stable, nightly, ..."
    )
    where.add_argument("--family", metavar="NAME", help="a GPU family, whose index is a folder of the URL")
    where.add_argument("--amdgpu-family", metavar="NAME", help="the same, for ROCm")
    add_network_flags(where)

    which = parser.add_argument_group("which set")
    which.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="TARGET",
        help="such as gfx1100, sm_86 or all (default: FELLOE_GPU, or detected)",
    )
    which.add_argument(
        "--sdk", metavar="PROFILE", help="rocm, cuda, xpu, cpu or a profile file (default: the GPU's)"
    )
    which.add_argument("--sdk-version", metavar="VERSION", help="7.1 means 7.1.x")
    which.add_argument("--rocm-version", metavar="VERSION", help="the same, for ROCm")
    for project in _VERSIONED:
        which.add_argument(f"--{project}-version", metavar="VERSION", help=f"a version or range of {project}")
    which.add_argument("--torch-version-prefix", metavar="PREFIX", help="2.1 means 2.1.x")
    which.add_argument("--pre", action="store_true", help="take a nightly even if there is a stable set")
    which.add_argument(
        "--devel", action=toggle, help="add the SDK's development files (default: with a family)"
    )
    add_pair_flag(which)
    which.add_argument("--sysroot", metavar="DIR", help="detect the GPU from another root's files")

    how = parser.add_argument_group("installing")
    how.add_argument(
        "--python", metavar="EXE", help="a Python or an environment's folder (default: the active one)"
    )
    how.add_argument("--installer", choices=["pip", "uv"], help="default: the environment's pip, or else uv")
    how.add_argument(
        "--break-system-packages", action=toggle, help="override a system Python's guard (default: no)"
    )
    how.add_argument(
        "--dry-run", action="store_true", help="print the set and the reasons, and install nothing"
    )
    how.add_argument("--lock", metavar="FILE", help="also write the set as a pylock.toml, with hashes")
    how.add_argument(
        "--constraints", metavar="FILE", help="also write the set's pins, for a later `pip install -c`"
    )

    checking = parser.add_argument_group("checking")
    checking.add_argument("--check", action="store_true", help="only check what is installed already")
    checking.add_argument("--skip-verify", action="store_true", help="do not check afterwards")
    checking.add_argument("--require-gpu", action="store_true", help="fail unless a kernel runs on a GPU")


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    from felloe.install import check, choose, install, write_constraints, write_lock

    if args.check:
        refuse_flags(args, _NOT_FOR_CHECK, "with --check")
        return _finish(terminal, {}, check(_request(args), require_gpu=args.require_gpu))
    if args.dry_run:
        refuse_flags(args, ["--require-gpu"], "with --dry-run")
    elif args.skip_verify:
        refuse_flags(args, ["--require-gpu"], "with --skip-verify", saved_too=True)
    choice = choose(_request(args))
    result = _show_choice(terminal, choice, with_reasons=args.dry_run)
    if args.lock is not None:
        write_lock(choice, args.lock)
        terminal.line(f"wrote {args.lock}")
        if not re.fullmatch(r"pylock\.([^.]+\.)?toml", os.path.basename(args.lock)):
            terminal.warn(
                "pip and uv will not take that for a lock file", "name it pylock.toml or pylock.NAME.toml"
            )
    if args.constraints is not None:
        write_constraints(choice, args.constraints)
        terminal.line(f"wrote {args.constraints}")
    if args.dry_run:
        return _finish(terminal, result, None)
    install(choice, log=terminal.status)
    if args.skip_verify:
        terminal.line("installed, and not checked")
        return _finish(terminal, result, None)
    return _finish(terminal, result, check(choice, require_gpu=args.require_gpu))


def _request(args: argparse.Namespace) -> "Request":
    from felloe.install import Request

    versions = {name: text for name in _VERSIONED if (text := getattr(args, f"{name}_version")) is not None}
    if (prefix := args.torch_version_prefix) is not None:
        stem = prefix.strip().rstrip(".*")
        clause = f"{stem}.*" if re.fullmatch(r"[0-9.]+", stem) else stem
        versions["torch"] = f"{versions['torch']},{clause}" if "torch" in versions else clause
    sdk = _sdk(args)
    return Request(
        requirements=args.requirements,
        versions=versions,
        index_url=args.index_url,
        extra_index_urls=args.extra_index_url,
        sdk=sdk,
        sdk_version=args.sdk_version if args.rocm_version is None else args.rocm_version,
        gpus=args.gpu,
        family=args.family if args.amdgpu_family is None else args.amdgpu_family,
        channel=args.channel,
        pre=args.pre,
        devel=args.devel,
        pairs=args.pair,
        python=args.python,
        installer=args.installer,
        break_system_packages=bool(args.break_system_packages),
        sysroot=args.sysroot,
        timeout=args.timeout,
        retries=args.retries,
    )


def _sdk(args: argparse.Namespace) -> "Profile | None":
    from felloe.sdk import load_profile

    profile = None if args.sdk is None else load_profile(args.sdk)
    for flag, general in _SCRIPT_FLAGS.items():
        if getattr(args, flag[2:].replace("-", "_")) is not None:
            refuse_flags(args, [general], f"beside {flag}", saved_too=True)
            profile = profile or load_profile(_SCRIPT_SDK)
            if _SCRIPT_SDK not in (profile.name, *profile.install.labels):
                raise SettingsError(f"{flag} does not go with --sdk {args.sdk}", f"use {general} instead")
    return profile


def _show_choice(terminal: Terminal, choice: "Choice", *, with_reasons: bool) -> dict[str, object]:
    for finding in choice.findings:
        terminal.finding(finding)
    gpus = f" for {', '.join(choice.gpus)}" if choice.gpus else ""
    terminal.line(
        f"{choice.sdk[0].upper()}{choice.sdk[1:]}{gpus}, from {choice.index_url}, into {choice.python}"
    )
    for requirement in choice.requirements:
        terminal.line(f"  {requirement}")
    if with_reasons:
        terminal.line("why:")
        for reason in choice.reasons:
            terminal.line(f"  {reason}")
    names = ("requirements", "index_url", "sdk", "gpus", "python", "reasons", "findings")
    return {name: getattr(choice, name) for name in names}


def _finish(terminal: Terminal, result: dict[str, object], report: "Report | None") -> int:
    if report is None:
        terminal.json(result)
        return 0
    for finding in report.findings:
        terminal.finding(finding)
    terminal.line("check:")
    for step in report.steps:
        detail = step.detail.replace("\n", "\n" + " " * 28)
        terminal.line(f"  {step.name:<12} {step.status:<12} {detail}")
        if step.status == "failed" and terminal.json_mode:
            terminal.warn(f"the check of {step.name} failed: {step.detail}")
    if report.runtimes:
        terminal.line(", ".join(f"{name} {version}" for name, version in report.runtimes.items()))
    terminal.line("installed:" if report.packages else "installed: nothing")
    for name, version in report.packages.items():
        terminal.line(f"  {name}=={version}")
    installed = [f"{name}=={version}" for name, version in report.packages.items()]
    terminal.json({"requirements": installed, **result, "passed": report.passed, "check": report})
    return int(not report.passed)
