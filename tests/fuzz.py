"""Coverage-guided fuzzing: `python tests/fuzz.py SECONDS [PARSER...]`. Finds are left in build/fuzz."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["felloe"]):
    import felloe.bundle
    from support.parsers import PARSERS, seeds

WORK = Path(__file__).parents[1] / "build/fuzz"


def fuzz(parser, seconds):
    corpus = WORK / parser
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds(parser, Path(folder))):
            (corpus / f"seed-{number}").write_bytes(seed)

    def attempt(data):
        with suppress(felloe.Error):
            PARSERS[parser][0](data)

    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=1024", "-verbosity=0"]
    atheris.Setup(
        [sys.argv[0], *limits, "-print_final_stats=1", f"-artifact_prefix={corpus}-", str(corpus)], attempt
    )
    atheris.Fuzz()


if __name__ == "__main__":
    seconds, *chosen = sys.argv[1:]
    if len(chosen) == 1:
        fuzz(chosen[0], seconds)
    # libFuzzer ends its process, so each parser gets its own.
    failed = [
        name for name in chosen or PARSERS if subprocess.call([sys.executable, __file__, seconds, name])
    ]
    sys.exit(f"faults were found in: {', '.join(failed)}" if failed else 0)
