"""The pytest plugin that shows each test only the rigs that it declares.

FELLOE_TEST_RIGS splits the suite in two, as .ci/run does:

    hidden    behave as on a machine with no rigs, and remember which tests skipped
    needed    run only those
"""

import os
import re

import pytest

from support.programs import SCRIPTS, search_path

_NOT_FOUND = re.compile("No such file or directory|not found|cannot find|not installed")

# What each live fixture of class, module or session scope has declared, its own fixtures included.
_fixture_rigs = {}
_skipped = set()


def _mode():
    return os.environ.get("FELLOE_TEST_RIGS", "")


def _skipped_key(config):
    """Return where the tests that skipped are remembered, for each selection of marks apart."""
    return "felloe/skipped-without-rigs-" + re.sub(r"\W+", "-", config.option.markexpr)


def pytest_configure():
    if _mode() not in ("", "hidden", "needed"):
        raise pytest.UsageError(f"FELLOE_TEST_RIGS is {_mode()!r}; set it to hidden or needed")
    os.environ["PATH"] = os.pathsep.join([SCRIPTS, os.environ["PATH"]])


def pytest_collectstart(collector):
    # This is not done earlier, because xdist's workers must inherit the whole PATH from their controller.
    # The GPU tests keep it: they are about the driver and the SDK as this machine has them.
    if search_path.folder is None and collector.config.option.markexpr != "gpu":
        search_path.start()


def pytest_unconfigure():
    search_path.stop()


def _rigs_of(fixture_names):
    rigs = set()
    for name in fixture_names:
        rigs |= _fixture_rigs.get(name, set())
    return rigs


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    search_path.switch_to(set())
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    if fixturedef.scope == "function":
        _show_rigs_of(fixturedef.argnames)
        return (yield)
    # It outlives this test, so it must not lean on what the test's other fixtures declare.
    of_the_test = search_path.declared
    _fixture_rigs[fixturedef.argname] = _rigs_of(fixturedef.argnames)
    search_path.switch_to(_fixture_rigs[fixturedef.argname])
    try:
        return (yield)
    finally:
        search_path.switch_to(of_the_test)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    _show_rigs_of(item.fixturenames)


def _show_rigs_of(fixture_names):
    for rig in _rigs_of(fixture_names):
        search_path.declare(rig)


def pytest_fixture_post_finalizer(fixturedef):
    _fixture_rigs.pop(fixturedef.argname, None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed and _NOT_FOUND.search(report.longreprtext):
        declared = ", ".join(sorted(search_path.declared)) or "none"
        advice = f"Rigs declared: {declared}. If a program was not found, call support.rigs.require(NAME)."
        report.sections.append(("rigs", advice))
    return report


def pytest_runtest_logreport(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        _skipped.add(report.nodeid)


def pytest_sessionfinish(session):
    is_worker = hasattr(session.config, "workerinput")
    if _mode() == "hidden" and not is_worker:
        session.config.cache.set(_skipped_key(session.config), sorted(_skipped))


def pytest_collection_modifyitems(config, items):
    if _mode() != "needed":
        return
    skipped = config.cache.get(_skipped_key(config), None)
    if skipped is None:
        raise pytest.UsageError("run the tests with FELLOE_TEST_RIGS=hidden first")
    wanted = set(skipped)
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in wanted])
    items[:] = [item for item in items if item.nodeid in wanted]
