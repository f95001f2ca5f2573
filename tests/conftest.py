import signal

import pytest

pytest.register_assert_rewrite("support")


# Longest first, so that the workers end together. Each file goes to one worker, in this order.
_SLOW_FIRST = (
    "tests/backend/test_template.py",
    "tests/bundle/test_windows.py",
    "tests/kit/",
    "tests/backend/test_build.py",
    "tests/bundle/test_real_sdks.py",
    "tests/install/test_installing.py",
    "tests/jit/",
    "tests/backend/",
    "tests/manual/",
    "tests/faults/",
    "tests/archive/",
    "tests/binary/",
)


def pytest_collection_modifyitems(items):
    def rank(item):
        for position, start in enumerate(_SLOW_FIRST):
            if item.nodeid.startswith(start):
                return position
        return len(_SLOW_FIRST)

    items.sort(key=rank)


def pytest_configure(config):
    # xdist would start with the files that have the most tests, and leave the few long ones to the end.
    config.option.loadscopereorder = False
    config.pluginmanager.import_plugin("support.rig_plugin")
    _let_signals_through()


def _let_signals_through():
    """Undo what `make test &` and nohup do: children inherit ignored and blocked signals, but no handlers."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    others = (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM)
    for number in others:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda number, frame: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, *others))


@pytest.fixture(autouse=True)
def _neutral_environment(monkeypatch):
    for variable in (
        *("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "CUDA_HOME", "CUDA_PATH"),
        *("LD_LIBRARY_PATH", "SOURCE_DATE_EPOCH", "AUDITWHEEL_PLAT", "AUDITWHEEL_LD_LIBRARY_PATH"),
    ):
        monkeypatch.delenv(variable, raising=False)
