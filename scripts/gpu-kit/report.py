"""The GPU kit's report: the machine, a line for each test, and a verdict."""

import json
import os
import textwrap
import time
from collections import Counter

GOOD_OUTCOMES = ("passed", "rehearsed", "other GPUs")
# The log has all of each failure.
_EXCERPT_LINES = 6
_EXCERPT_WIDTH = 200


class Report:
    """Collects what is known of a run. It can be saved at any moment, and passes only once it is complete."""

    def __init__(self, path):
        self.path = path
        self.facts = {}
        self.problems = []
        # For each file of tests, where its results are recorded.
        self.result_files = {}
        self.is_complete = False
        self._start = time.monotonic()

    @property
    def seconds(self):
        return time.monotonic() - self._start

    @property
    def passed(self):
        outcomes = {result["outcome"] for result in self.results()}
        has_run = "passed" in outcomes or "rehearsed" in outcomes
        return self.is_complete and has_run and not self.problems and outcomes.issubset(GOOD_OUTCOMES)

    def results(self):
        """Return the latest result of each test."""
        results = []
        for name, path in self.result_files.items():
            results += results_of(name, path)
        return results

    def text(self):
        lines = ["felloe's GPU check", ""]
        for name, value in self.facts.items():
            lines.append(f"{name:<11}{value}")
        results = self.results()
        if results:
            lines.append("")
        for result in results:
            seconds = f"{result['seconds']:.0f} s" if result["seconds"] else ""
            lines.append(f"{result['outcome']:<11}{seconds:>5}  {result['test']}")
            if result["reason"]:
                lines.append(textwrap.indent(excerpt(result["reason"]), " " * 6))
        lines.append("")
        for problem in self.problems:
            lines.append(f"error: {problem}")
        lines.append(self._verdict(Counter(result["outcome"] for result in results)))
        return "\n".join(lines) + "\n"

    def save(self):
        partial = self.path.with_name(f".{self.path.name}.partial")
        partial.write_text(self.text(), encoding="utf-8", errors="replace")
        os.replace(partial, self.path)

    def _verdict(self, counts):
        tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "no test was run"
        if not self.is_complete:
            verdict = "FAILED, cut short"
        elif not self.passed:
            verdict = "FAILED"
        elif counts["rehearsed"]:
            verdict = "REHEARSED, and no kernel was launched"
        else:
            verdict = "PASSED"
        return f"{verdict}: {tally} ({self.seconds:.0f} s)"


def results_of(name, path):
    """Return the latest result of each test in one file, or one for the file if it has recorded none."""
    latest = {}
    if path.exists():
        # What follows the last newline is still being written.
        for line in path.read_text(encoding="utf-8").split("\n")[:-1]:
            result = json.loads(line)
            result["test"] = f"{name}: {result['test']}"
            latest[result["test"]] = result
    return list(latest.values()) or [{"test": name, "outcome": "not run", "seconds": 0, "reason": ""}]


def excerpt(output):
    """Return the first and the last lines of what a program printed."""
    lines = [line[:_EXCERPT_WIDTH] for line in output.splitlines() if line.strip()]
    if len(lines) > _EXCERPT_LINES:
        lines = [lines[0], "...", *lines[2 - _EXCERPT_LINES :]]
    return "\n".join(lines)
