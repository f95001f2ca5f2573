"""The generated parts of the manual are current."""

import re
import sys

import pytest

from felloe.cli.dispatch import build_parser
from felloe.commands import COMMANDS
from support.commands import run
from support.rigs import ROOT


def test_the_generated_tables_are_current():
    run(sys.executable, ROOT / "scripts/update-docs", "--check")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_long_flag_of_the_help_is_in_the_commands_table(command):
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    tables = re.findall(
        rf"<!-- generated: options {command} -->(.*?)<!-- end generated -->", manual, re.DOTALL
    )
    assert len(tables) == 1, (
        f"one page must have the markers for `options {command}`; see scripts/update-docs"
    )
    first_column = "".join(re.findall(r"^\| (.*?) \| ", tables[0], re.MULTILINE))
    documented = set(re.findall(r"`(--[\w-]+)", first_column))
    help_text = build_parser([command])[1][command].format_help()
    in_help = set(re.findall(r"^  (?:-\w[^,\n]*, )?(--[\w-]+)", help_text, re.MULTILINE))
    assert in_help == documented | {"--help", "--recipe", "--json", "--debug"}
