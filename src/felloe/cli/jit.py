"""felloe jit"""

import argparse
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.settings import suggest
from felloe.sizes import format_size, parse_size

EXAMPLE = """\
felloe jit build ops/scale.cpp
felloe jit build ops/kernel.hip --sdk rocm --gpu gfx90a --compile-arg=-O3
felloe jit list --why
felloe jit prune --max-size 5GB --max-age 30d"""

# Each flag of `build` that takes a list, and the option of felloe.jit that it fills.
_LISTS = {
    "--source": ("sources", "FILE", "another file to compile in"),
    "--dependency": ("dependencies", "FILE", "a file that the compiler does not report, such as an .incbin"),
    "--include-dir": ("include_dirs", "DIR", "a folder of headers"),
    "--library-dir": ("library_dirs", "DIR", "a folder of libraries, searched at run time too"),
    "--library": ("libraries", "NAME", "a library to link, named as for -l"),
    "--compile-arg": ("extra_compile_args", "ARG", "a flag for the compiler, as in --compile-arg=-O3"),
    "--device-arg": ("extra_device_args", "ARG", "a flag for the SDK's device compiler"),
    "--link-arg": ("extra_link_args", "ARG", "a flag for the link"),
    "--gpu": ("gpu", "TARGET", "a GPU target to compile for (default: this machine's)"),
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def configure(parser: argparse.ArgumentParser) -> None:
    # One flat parser, so that a recipe or [tool.felloe.jit] can hold the flags of all three actions.
    parser.add_argument("action", metavar="build|list|prune", help="what to do with the cache")
    parser.add_argument(
        "paths",
        nargs="*",
        default=[],
        metavar="PATH",
        help="sources, or folders of sources marked `// cppimport`: what to build, or to list",
    )
    build = parser.add_argument_group("build (give the options that the program will load with)")
    build.add_argument("--sdk", metavar="PROFILE[=PATH]", help="the SDK to compile against")
    for flag, (option, metavar, text) in _LISTS.items():
        build.add_argument(flag, dest=option, metavar=metavar, action="append", default=[], help=text)
    build.add_argument(
        "--torch",
        action=argparse.BooleanOptionalAction,
        help="use torch's flags (default: if it is included)",
    )
    build.add_argument("--name", help="the module's name (default: the file's)")
    build.add_argument("--no-pch", action="store_true", help="make no precompiled header")
    build.add_argument("--force", action="store_true", help="compile even what the cache holds")
    build.add_argument(
        "--timeout", type=float, default=300, metavar="SECONDS", help="how long to wait for another builder"
    )
    listing = parser.add_argument_group("list")
    listing.add_argument("--why", action="store_true", help="say why each library had to be built")
    prune = parser.add_argument_group("prune")
    prune.add_argument("--max-size", metavar="SIZE", help="keep at most this much, such as 5GB; 0 empties it")
    prune.add_argument("--max-age", metavar="AGE", help="remove what is unused for this long, such as 30d")


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    actions = {"build": _build, "list": _list, "prune": _prune}
    if args.action not in actions:
        raise SettingsError(f"felloe jit has no action {args.action!r}", suggest(args.action, actions))
    actions[args.action](args, terminal)
    return 0


def _build(args: argparse.Namespace, terminal: Terminal) -> None:
    from felloe import jit

    if not args.paths:
        raise SettingsError("nothing to build", "name a source or a folder: felloe jit build ops/scale.cpp")
    options = {option: getattr(args, option) for option, _, _ in _LISTS.values()}
    options |= {"torch": args.torch, "name": args.name, "pch": not args.no_pch, "force": args.force}
    builds = []
    with _reporting(terminal):
        for path in args.paths:
            for build in jit.build(path, args.timeout, sdk=args.sdk, **options):
                builds.append(build)
                for warning in build.warnings:
                    terminal.warn(warning)
                state = "built" if build.compiled or build.linked else "cached"
                terminal.line(f"{state} {build.source} -> {build.library}")
    terminal.json({"builds": builds})


def _list(args: argparse.Namespace, terminal: Terminal) -> None:
    from felloe import jit

    cache = jit.list_cache()
    wanted = [Path(path).resolve() for path in args.paths]
    builds = [
        build
        for build in cache.builds
        if not wanted or any(map(build.source.resolve().is_relative_to, wanted))
    ]
    for build in builds:
        terminal.line(
            f"{build.last_used.astimezone():%Y-%m-%d %H:%M}  {format_size(build.size):>8}  {build.source}"
        )
        for reason in build.why if args.why else ():
            terminal.line(f"    {reason}")
    count = f"{len(cache.builds)} {'library' if len(cache.builds) == 1 else 'libraries'}"
    terminal.line(f"{cache.folder} holds {count}, and {format_size(cache.size)} in all")
    terminal.json({"folder": cache.folder, "size": cache.size, "builds": builds})


def _prune(args: argparse.Namespace, terminal: Terminal) -> None:
    from felloe import jit

    if args.paths:
        raise SettingsError(
            f"prune takes no path, and was given {args.paths[0]}", "FELLOE_CACHE_DIR names the cache"
        )
    if args.max_size is None and args.max_age is None:
        raise SettingsError(
            "prune needs a limit", "pass --max-size 5GB or --max-age 30d; --max-size 0 empties it"
        )
    size = None if args.max_size is None else _size(args.max_size)
    age = None if args.max_age is None else _age(args.max_age)
    freed = jit.prune_cache(max_size=size, max_age=age)
    cache = jit.list_cache()
    terminal.line(f"freed {format_size(freed)}; {cache.folder} holds {format_size(cache.size)}")
    terminal.json({"folder": cache.folder, "freed": freed, "size": cache.size})


def _size(text: str) -> int:
    if (size := parse_size(text)) is None:
        raise SettingsError(f"--max-size is {text!r}", "write a size such as 500MB or 5GiB")
    return size


def _age(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?([smhdw])|0", text.strip().lower())
    if not match:
        raise SettingsError(f"--max-age is {text!r}", "write an age such as 12h or 30d")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]] if match[1] else 0)


@contextmanager
def _reporting(terminal: Terminal) -> Iterator[None]:
    """Show the library's log as progress, and its warnings as ours."""

    class Progress(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            terminal.status(record.getMessage())

    logger, handler = logging.getLogger("felloe.jit"), Progress()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
