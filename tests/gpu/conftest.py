"""The tests that need a GPU. They run only under `-m gpu`, which the GPU kit passes. To skip is to fail.

With FELLOE_REHEARSE_GPU set to a target, such as sm_90, they run without a GPU: each builds what it
would launch, and ends there.
"""

import json
import os
from fnmatch import fnmatch
from pathlib import Path

import pytest

from support.gpu_machine import NoGpu, find_gpu

HERE = Path(__file__).parent
REHEARSED = "rehearsed up to the first step that needs a GPU"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and is left to the GPU kit")
    config.addinivalue_line("markers", "only_for(*globs): its code exists only for GPUs with these targets")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    left_out = []
    for item in items:
        if not item.path.is_relative_to(HERE):
            continue
        item.add_marker("gpu")
        if config.option.markexpr != "gpu":
            left_out.append(item)
        elif is_for_other_gpus(item):
            left_out.append(item)
            record(item, "other GPUs")
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def is_for_other_gpus(item):
    marker = item.get_closest_marker("only_for")
    if marker is None:
        return False
    try:
        target = find_gpu().target
    except NoGpu:
        return False
    return not any(fnmatch(target, glob) for glob in marker.args)


def pytest_collection_finish(session):
    for item in session.items:
        record(item, "not run")


def pytest_runtest_setup(item):
    record(item, "unfinished")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    reason = ""
    if call.excinfo is not None:
        reason = call.excinfo.exconly()
    if report.skipped and reason.endswith(REHEARSED):
        record(item, "rehearsed", report.duration)
    elif report.skipped:
        report.outcome = "failed"
        report.longrepr = f"a GPU test may not skip: {reason}"
        record(item, "FAILED", report.duration, report.longrepr)
    elif report.failed:
        record(item, "FAILED", report.duration, reason)
    elif report.when == "call":
        record(item, "passed", report.duration)
    return report


def record(item, outcome, seconds=0.0, reason=""):
    """Tell the GPU kit at once how a test stands, so that a run that is cut short still has a report."""
    path = os.environ.get("FELLOE_GPU_RESULTS")
    if path:
        result = {"test": item.name, "outcome": outcome, "seconds": seconds, "reason": reason}
        with open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps(result) + "\n")


@pytest.fixture(autouse=True)
def _neutral_environment():
    """Keep the variables that other tests lose. LD_LIBRARY_PATH may be all that leads to the driver."""


@pytest.fixture(scope="session", autouse=True)
def gpu():
    """The GPU under test. Without one, the run ends with a failure."""
    try:
        return find_gpu()
    except NoGpu as error:
        pytest.exit(str(error), 1)


@pytest.fixture
def require_device(gpu):
    """A function that ends a rehearsal. Call it just before the first step that needs the GPU itself."""

    def end_rehearsal():
        if not gpu.present:
            pytest.skip(REHEARSED)

    return end_rehearsal
