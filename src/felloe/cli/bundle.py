import argparse

from felloe.bundle import BundleOptions, bundle_wheel
from felloe.cli.changes import change_each
from felloe.cli.flags import add_list, add_output_flags, add_switch, options_from, wheel_paths
from felloe.cli.terminal import Terminal

EXAMPLE = """\
felloe bundle dist/hipdemo-1.0-cp311-cp311-linux_x86_64.whl
felloe bundle torch-2.14.1-cp311-cp311-win_amd64.whl --sdk rocm=/opt/rocm --tree"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheels", nargs="+", metavar="WHEEL")
    group = parser.add_argument_group("where to look")
    add_list(
        group, "--sdk", "PROFILE[=PATH]", "a built-in profile or a TOML file, and the SDK's folder or wheel"
    )
    add_list(group, "--add-path", "PATH", "a further folder or wheel to take libraries from")
    group.add_argument(
        "--ldpaths", metavar="DIRS", help="search these instead of LD_LIBRARY_PATH and the system's"
    )
    add_list(
        group, "--provided-by", "WHEEL", "rely on this wheel's libraries; a version range may follow its name"
    )

    group = parser.add_argument_group("what to bundle")
    add_list(group, "--include", "GLOB", "also bundle these libraries, which are opened by name at run time")
    add_list(group, "--exclude", "GLOB", "leave these to the user's machine")
    add_switch(group, "--tree", "embed the SDK's whole tree")
    group.add_argument("--tree-dir", metavar="DIR", help="where the tree goes (default: PACKAGE/lib/SDK)")
    add_list(group, "--gpu", "TARGET", "keep only this GPU's kernel data, and check that it is covered")

    group = parser.add_argument_group("names and edits")
    add_list(group, "--mangle", "GLOB", "give these libraries a hashed name")
    add_list(group, "--no-mangle", "GLOB", "keep these libraries' names")
    add_switch(group, "--no-mangle-all", "keep every library's name")
    group.add_argument("--salt", metavar="TEXT", help="make hashed names differ from other wheels'")
    group.add_argument(
        "-L", "--lib-sdir", metavar="SUFFIX", help="libraries go to NAME + SUFFIX (default: .libs)"
    )
    add_list(group, "--namespace-pkg", "NAME", "a namespace package, whose __init__.py gets no start-up code")
    add_switch(group, "--strip", "strip symbols from all but the SDK's files")
    add_switch(group, "--runpath", "write RUNPATH, which LD_LIBRARY_PATH overrides, instead of RPATH")
    add_switch(group, "--clear-execstack", "take the executable stack from libraries that ask for one")

    group = add_output_flags(
        parser, "the platform tag to earn (default: AUDITWHEEL_PLAT, else the widest earned)"
    )
    add_switch(group, "--only-plat", "do not add a wider tag to --plat")
    add_switch(group, "--no-update-tags", "keep the wheel's platform tag")


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    return change_each(wheel_paths(args.wheels), bundle_wheel, options_from(args, BundleOptions), terminal)
