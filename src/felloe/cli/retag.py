import argparse

from felloe.bundle import RetagOptions, retag_wheel
from felloe.cli.changes import change_each
from felloe.cli.flags import add_output_flags, options_from, wheel_paths
from felloe.cli.terminal import Terminal

EXAMPLE = "felloe retag dist/*.whl --plat manylinux_2_28_x86_64 --local rocm"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheels", nargs="+", metavar="WHEEL")
    add_output_flags(parser, "platform tags, joined by dots (default without --local: the widest earned)")


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    return change_each(wheel_paths(args.wheels), retag_wheel, options_from(args, RetagOptions), terminal)
