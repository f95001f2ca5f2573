import pytest

from released.workshop import lay_out


@pytest.fixture
def workshop(tmp_path, monkeypatch):
    """Makes the current folder one with the inputs laid out in it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FELLOE_CACHE_DIR", str(tmp_path / "cache"))
    lay_out()
    return tmp_path
