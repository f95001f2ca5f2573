import signal

import pytest

pytest.register_assert_rewrite("support")


# The files that `make test` leaves to `make test-slow`. Longest first, so that the workers end together.
_SLOW_FILES = [
    "tests/bundle/test_real_stacks.py",
    "tests/manual/test_tutorial.py",
    "tests/jit/test_torch.py",
    "tests/backend/test_build.py",
    "tests/backend/test_template.py",
    "tests/kit/test_gpu_kit.py",
    "tests/build/test_matrix.py",
    "tests/build/test_portable.py",
    "tests/bundle/test_watched.py",
    "tests/bundle/test_windows.py",
    "tests/install/test_project_entries.py",
    "tests/install/test_installers_rules.py",
    "tests/jit/test_same_process.py",
    "tests/install/test_installing.py",
    "tests/verify/test_watcher.py",
    "tests/jit/test_manual.py",
    "tests/manual/test_installing_felloe.py",
    "tests/faults/test_interruptions.py",
    "tests/faults/test_mutations.py",
    "tests/bundle/test_real_sdks.py",
    "tests/install/test_projects.py",
    "tests/bundle/test_macos.py",
    "tests/jit/test_unlisted_inputs.py",
    "tests/backend/test_post_build.py",
    "tests/backend/test_extension.py",
    "tests/backend/test_stable_abi.py",
    "tests/binary/test_gpu.py",
    "tests/bundle/test_included_files.py",
    "tests/bundle/test_dll_names.py",
    "tests/backend/test_presets.py",
    "tests/install/test_projects_generated.py",
    "tests/slim/test_oracles.py",
    "tests/slim/test_environment.py",
    "tests/backend/test_gpu_code.py",
    "tests/jit/test_gpu_torch.py",
    "tests/bundle/test_depending.py",
    "tests/jit/test_sdk.py",
    "tests/build/test_run.py",
    "tests/manual/test_pages.py",
    "tests/install/test_servers.py",
    "tests/verify/test_clean_room.py",
    "tests/jit/test_torch_calls.py",
    "tests/slim/test_serving.py",
    "tests/jit/test_robustness.py",
    "tests/archive/test_splice.py",
    "tests/jit/test_cppimport.py",
    "tests/archive/test_writing.py",
    "tests/verify/test_symbols.py",
    "tests/install/test_extensions.py",
    "tests/install/test_lock.py",
    "tests/install/test_checks.py",
    "tests/install/test_manual.py",
    "tests/bundle/test_peers.py",
    "tests/rewrite/test_relocate.py",
    "tests/bundle/test_same_behaviour.py",
    "tests/install/test_like_pip.py",
    "tests/jit/test_command_faults.py",
    "tests/platforms/test_search.py",
    "tests/bundle/test_tree.py",
    "tests/bundle/test_guesses.py",
    "tests/bundle/test_hidden_names.py",
    "tests/bundle/test_namesakes.py",
    "tests/bundle/test_self_checks.py",
]


# Before pytest selects tests by their marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    ranks = {}
    for item in items:
        file = item.nodeid.partition("::")[0]
        ranks[item] = len(_SLOW_FILES)
        if file in _SLOW_FILES:
            item.add_marker("slow")
            ranks[item] = _SLOW_FILES.index(file)
    items.sort(key=ranks.get)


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
