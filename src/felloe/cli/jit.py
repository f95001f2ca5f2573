"""`felloe jit`."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from felloe import jit
from felloe.cli.invocation import Invocation, Operand, parse_age
from felloe.cli.terminal import Terminal
from felloe.errors import Error, SettingsError
from felloe.jit import JitOptions
from felloe.jit.errors import for_the_command
from felloe.sizes import format_size, parse_size
from felloe.spelling import did_you_mean

OPTIONS = JitOptions
OPERANDS = [
    Operand("build|list|prune", help="what to do with the cache"),
    Operand("PATH", "*", "sources, or folders of sources marked `// cppimport`: what to build, or to list"),
]
EXAMPLE = """\
felloe jit build ops/scale.cpp
felloe jit build ops/kernel.hip --gpu gfx90a --compile-arg=-O3
felloe jit list --why
felloe jit prune --max-size 5GB --max-age 30d"""


def run(invocation: Invocation[JitOptions], terminal: Terminal) -> int:
    """Fill, list or prune the cache."""
    action, *paths = invocation.operands
    actions = {"build": _build, "list": _list, "prune": _prune}
    if action not in actions:
        raise SettingsError(f"felloe jit has no action {action!r}", did_you_mean(action, actions))
    actions[action](paths, invocation.options, terminal)
    return 0


def _build(paths: list[str], options: JitOptions, terminal: Terminal) -> None:
    if not paths:
        raise SettingsError("nothing to build", "name a source or a folder: felloe jit build ops/scale.cpp")
    builds = []
    with _reporting(terminal):
        for path in paths:
            for build in jit.build(path, options.timeout, sdk=options.sdk, **options.build_keywords()):
                builds.append(build)
                for warning in build.warnings:
                    terminal.warn(warning)
                state = "built" if build.compiled or build.linked else "cached"
                terminal.line(f"{state} {build.source} -> {build.library}")
    terminal.json({"builds": builds})


def _list(paths: list[str], options: JitOptions, terminal: Terminal) -> None:
    cache = jit.list_cache()
    wanted = [Path(path).resolve() for path in paths]
    builds = []
    for build in cache.builds:
        source = build.source.resolve()
        if not wanted or any(source.is_relative_to(path) for path in wanted):
            builds.append(build)
    for build in builds:
        terminal.line(
            f"{build.last_used.astimezone():%Y-%m-%d %H:%M}  {format_size(build.size):>8}  {build.source}"
        )
        if options.why:
            for reason in build.why:
                terminal.line(f"    {reason}")
    count = f"{len(cache.builds)} {'library' if len(cache.builds) == 1 else 'libraries'}"
    terminal.line(f"{cache.folder} holds {count}, and {format_size(cache.size)} in all")
    terminal.json({"folder": cache.folder, "size": cache.size, "builds": builds})


def _prune(paths: list[str], options: JitOptions, terminal: Terminal) -> None:
    if paths:
        raise SettingsError(
            f"prune takes no path, and was given {paths[0]}", "FELLOE_CACHE_DIR names the cache"
        )
    if options.max_size is None and options.max_age is None:
        raise SettingsError(
            "prune needs a limit", "pass --max-size 5GB or --max-age 30d; --max-size 0 empties it"
        )
    size = None if options.max_size is None else _size(options.max_size)
    age = None if options.max_age is None else parse_age("--max-age", options.max_age)
    freed = jit.prune_cache(max_size=size, max_age=age)
    cache = jit.list_cache()
    terminal.line(f"freed {format_size(freed)}; {cache.folder} holds {format_size(cache.size)}")
    terminal.json({"folder": cache.folder, "freed": freed, "size": cache.size})


def _size(text: str) -> int:
    size = parse_size(text)
    if size is None:
        raise SettingsError(f"--max-size is {text!r}", "write a size such as 500MB or 5GiB")
    return size


@contextmanager
def _reporting(terminal: Terminal) -> Iterator[None]:
    """Show the library's log as progress, its warnings as ours, and its hints with our flags."""

    class Progress(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show = terminal.warn if record.levelno >= logging.WARNING else terminal.status
            show(record.getMessage())

    logger, handler = logging.getLogger("felloe.jit"), Progress()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
            yield
    except Error as error:
        error.hint = for_the_command(error.hint)
        raise
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
