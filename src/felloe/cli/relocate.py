import argparse

from felloe.bundle import RelocateOptions, relocate_wheel
from felloe.cli.changes import change_each
from felloe.cli.flags import add_list, add_output_flags, add_switch, options_from, wheel_paths
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError
from felloe.globs import matches_any

EXAMPLE = """\
felloe relocate wheelhouse --recipe triton-rocm --in-place
felloe relocate demo.whl --set-rpath 'demo/*.so=$ORIGIN/lib' --unversion 'demo/lib/*'"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheels", nargs="+", metavar="WHEEL|DIR")
    add_list(parser, "--match", "GLOB", "take only the wheels with such a file name")
    group = parser.add_argument_group("edits")
    add_list(group, "--set-rpath", "GLOB=VALUE", "give these files this search path, as RPATH")
    add_list(group, "--set-runpath", "GLOB=VALUE", "the same, as RUNPATH")
    add_list(group, "--force-rpath", "GLOB", "make these files' search path an RPATH, whatever set it")
    add_list(group, "--unversion", "GLOB", "rename libx.so.6.1 to libx.so, keeping its SONAME")
    add_list(group, "--flatten", "DIR", "move the libraries in its subfolders up into it")
    add_list(group, "--replace-needed", "OLD=NEW", "make every file that needs OLD need NEW")
    add_switch(group, "--clear-execstack", "take the executable stack from libraries that ask for one")
    group = add_output_flags(parser, "the platform tag, if it is earned (default: unchanged)")
    add_switch(group, "--in-place", "replace each input, once its output is safely on disk")


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    if args.in_place and args.wheel_dir:
        raise SettingsError("--in-place and -w contradict each other", "pass one of them")
    wheels = [
        path for path in wheel_paths(args.wheels) if not args.match or matches_any(path.name, args.match)
    ]
    if not wheels:
        terminal.warn(f"--match {', '.join(args.match)} matched nothing", "no wheel was changed")
    return change_each(wheels, relocate_wheel, options_from(args, RelocateOptions), terminal)
