"""Any mutation of a valid input gives a result or a felloe.Error, within caps on memory and CPU."""

import resource
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import felloe
from support.commands import run
from support.parsers import PARSERS, mutate, seeds
from support.rigs import ROOT

ROUNDS = {
    "elf": 6000,
    "pe": 6000,
    "macho": 3000,
    "gpu": 10000,
    "slim": 800,
    "zip": 1500,
    "members": 400,
    "name": 10000,
}


def try_mutations(parser, rounds, valid):
    parse = PARSERS[parser][0]
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (rounds // 2, rounds // 2))
    for data in valid:
        parse(data)
    refused = rounds
    for seed in range(rounds):
        try:
            with suppress(felloe.Error):
                parse(mutate(valid[seed % len(valid)], seed))
                refused -= 1
        except Exception as error:
            raise AssertionError(f"with seed {seed}") from error
    assert 0 < refused < rounds


@pytest.mark.parametrize("factor", [1, pytest.param(10, marks=pytest.mark.full)])
@pytest.mark.parametrize("parser", PARSERS)
def test_mutations(tmp_path, parser, factor):
    # The seeds are made here, where a missing rig can skip the test. The caps need a process of their own.
    files = []
    for number, data in enumerate(seeds(parser, tmp_path)):
        files.append(tmp_path / f"seed-{number}")
        files[-1].write_bytes(data)
    run(sys.executable, __file__, parser, ROUNDS[parser] * factor, *files, env={"PYTHONPATH": ROOT / "tests"})


if __name__ == "__main__":
    try_mutations(sys.argv[1], int(sys.argv[2]), [Path(file).read_bytes() for file in sys.argv[3:]])
