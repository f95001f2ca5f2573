import pytest

from support.environments import command, loopback_only
from support.index_servers import serve

__all__ = ["command", "loopback_only", "serve"]


@pytest.fixture
def house(tmp_path):
    (tmp_path / "wheel house é").mkdir()
    return tmp_path / "wheel house é"


@pytest.fixture
def site(tmp_path):
    return tmp_path / "my site"
