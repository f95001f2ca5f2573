"""The generated parts of the manual are current."""

import sys

from support.commands import run
from support.rigs import ROOT


def test_the_generated_tables_are_current():
    run(sys.executable, ROOT / "scripts/update-docs", "--check")
