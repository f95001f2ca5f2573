"""Flags that `install` and `index` share."""

import argparse
from collections.abc import Iterable

from felloe.cli.recipe import parse_with_saved_flags
from felloe.errors import SettingsError


def add_network_flags(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--timeout",
        type=_seconds,
        default=30.0,
        metavar="SECONDS",
        help="how long a server may be silent (default: 30)",
    )
    group.add_argument(
        "--retries", type=_count, default=3, metavar="N", help="how often to try a request again (default: 3)"
    )


def add_pair_flag(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--pair",
        action="append",
        default=[],
        metavar="A:B",
        help="versions that go together where metadata is silent, as 'torch==2.9.*:torchvision==0.24.*'",
    )


def refuse_flags(
    args: argparse.Namespace, flags: Iterable[str], when: str, *, saved_too: bool = False
) -> None:
    """A flag that would have no effect is an error. A saved one is not: it is for other runs."""
    parser: argparse.ArgumentParser = args.parser
    if saved_too:
        untyped = parser.parse_args([])
    else:
        recipe = [f"--recipe={args.recipe}"] if args.recipe else []
        untyped = parse_with_saved_flags(parser.prog.rpartition(" ")[2], parser, recipe)
    for flag in flags:
        name = flag.removeprefix("--").replace("-", "_")
        if (value := getattr(args, name)) != getattr(untyped, name):
            typed = f"--no-{flag[2:]}" if value is False else flag
            raise SettingsError(f"{typed} has no effect {when}", f"leave out {typed}")


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, above 0 and up to a day")
    return float(text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
