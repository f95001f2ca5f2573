"""felloe index"""

import argparse
from pathlib import Path

from felloe.cli.install_flags import add_network_flags, add_pair_flag, refuse_flags
from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError

EXAMPLE = """\
felloe index wheelhouse -o site
felloe index families -o by-family --per-family --keep 5
felloe index --check https://wheels.example.com/"""

_MOST_LINES = 20
_TO_PUBLISH = (
    *("--output", "--dry-run", "--per-family", "--family", "--title", "--url"),
    *("--yank", "--reason", "--unyank", "--keep"),
)
_TO_CHECK = ("--deep", "--strict", "--timeout", "--retries")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(parser=parser)
    parser.add_argument("wheelhouse", nargs="?", metavar="WHEELHOUSE", help="a folder of wheels and sdists")
    parser.add_argument("-o", "--output", metavar="SITE", help="the folder to publish into")
    parser.add_argument("--dry-run", action="store_true", help="say what would change, and write nothing")

    layout = parser.add_argument_group("layout and landing page, which the site remembers")
    layout.add_argument(
        "--per-family",
        action="store_true",
        help="make each folder of WHEELHOUSE an index; loose files are shared",
    )
    layout.add_argument("--family", metavar="NAME", help="publish all of WHEELHOUSE in this family's index")
    layout.add_argument("--title", metavar="TEXT", help="the landing page's heading")
    layout.add_argument(
        "--url", metavar="URL", help="the site's address, for the commands on the landing page"
    )
    layout.add_argument(
        "--extra-index-url",
        action="append",
        default=[],
        metavar="URL",
        help="where ordinary dependencies come from",
    )

    sets = parser.add_argument_group("sets, which the site remembers too")
    sets.add_argument("--sdk", metavar="PROFILE", help="a profile that describes the vendor's packages")
    sets.add_argument(
        "--package",
        action="append",
        default=[],
        metavar="NAME",
        help="a project of the set (default: torch, torchvision, torchaudio)",
    )
    add_pair_flag(sets)

    removal = parser.add_argument_group("taking files back")
    removal.add_argument(
        "--yank",
        action="append",
        default=[],
        metavar="WHAT",
        help="mark a requirement's or a glob's files as yanked",
    )
    removal.add_argument("--reason", metavar="TEXT", help="why they are yanked")
    removal.add_argument("--unyank", action="append", default=[], metavar="WHAT", help="take a yank back")
    removal.add_argument("--keep", type=int, metavar="N", help="delete all but the N newest complete builds")

    checking = parser.add_argument_group("checking")
    checking.add_argument("--check", metavar="URL|SITE", help="check a published index, and publish nothing")
    checking.add_argument(
        "--deep", action="store_true", help="fetch large files too, to compare their hashes"
    )
    checking.add_argument("--strict", action="store_true", help="fail on warnings")
    add_network_flags(checking)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    if args.check is not None:
        if args.wheelhouse:
            raise SettingsError(
                "--check publishes nothing, so it takes no WHEELHOUSE", "publish first, then check"
            )
        refuse_flags(args, _TO_PUBLISH, "with --check")
        return _check(args, terminal)
    if not args.output:
        raise SettingsError("no site is named", "pass -o SITE to publish, or --check URL|SITE")
    refuse_flags(args, _TO_CHECK, "without --check")
    if not args.yank:
        refuse_flags(args, ["--reason"], "without --yank")
    return _publish(args, terminal)


def _publish(args: argparse.Namespace, terminal: Terminal) -> int:
    from felloe.index import publish

    with terminal.progress() as progress:
        result = publish(
            args.wheelhouse,
            args.output,
            sdk=args.sdk,
            per_family=args.per_family,
            family=args.family,
            packages=args.package,
            pairs=args.pair,
            yank=args.yank,
            reason=args.reason or "",
            unyank=args.unyank,
            keep=args.keep,
            title=args.title,
            url=args.url,
            extra_index_urls=args.extra_index_url,
            dry_run=args.dry_run,
            progress=progress,
        )
    for finding in result.findings[:_MOST_LINES]:
        terminal.finding(finding)
    if len(result.findings) > _MOST_LINES:
        terminal.warn(
            f"{len(result.findings) - _MOST_LINES} more warnings", "--json and --check list them all"
        )
    for sign, names in (("+", result.added), ("-", result.pruned)):
        shown = names if args.dry_run else names[:_MOST_LINES]
        for name in shown:
            terminal.line(f"{sign} {name}")
        if len(names) > len(shown):
            terminal.line(f"{sign} and {len(names) - len(shown)} more")
    verb = "would list" if args.dry_run else "lists"
    terminal.line(
        f"{result.site} {verb} {result.files} files: {len(result.added)} added, {len(result.pruned)} pruned"
    )
    for family in result.families:
        terminal.line(f"  index {Path(result.site, family)}")
    terminal.json(result)
    return 0


def _check(args: argparse.Namespace, terminal: Terminal) -> int:
    from felloe.index import check

    findings = check(
        args.check,
        sdk=args.sdk,
        packages=args.package,
        pairs=args.pair,
        extra_index_urls=args.extra_index_url,
        deep=args.deep,
        timeout=args.timeout,
        retries=args.retries,
    )
    for finding in findings:
        terminal.finding(finding, is_result=True)
    errors, warnings = (
        sum(each.severity == severity for each in findings) for severity in ("error", "warning")
    )
    terminal.line(f"errors: {errors}, warnings: {warnings}" if errors or warnings else "the index is sound")
    terminal.json({"findings": findings})
    return int(bool(errors or (args.strict and warnings)))
