import pytest

from support.environments import Venv


@pytest.fixture
def env(tmp_path, monkeypatch):
    """The active environment."""
    env = Venv(tmp_path / "my env é", with_pip=False)
    monkeypatch.setenv("VIRTUAL_ENV", str(env.path))
    monkeypatch.setenv("CONDA_OFFLINE", "1")
    for name in ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "TORCH_CUDA_ARCH_LIST", "CC", "CXX"):
        monkeypatch.delenv(name, raising=False)
    return env
