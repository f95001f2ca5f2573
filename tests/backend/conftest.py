import pytest

from support.backends import PROFILE, STRAY_VARIABLES, stand_in_sdk, tiny_project


@pytest.fixture(autouse=True, scope="module")
def _no_stray_switches():
    with pytest.MonkeyPatch.context() as patch:
        for variable in STRAY_VARIABLES:
            patch.delenv(variable, raising=False)
        yield


@pytest.fixture
def project(tmp_path):
    return tiny_project(tmp_path / "project")


@pytest.fixture
def sdk(tmp_path, project, monkeypatch):
    """An SDK that the project's widget.toml finds."""
    project.write("widget.toml", PROFILE)
    monkeypatch.setenv("WIDGET_HOME", str(tmp_path / "widget sdk"))
    return stand_in_sdk(tmp_path / "widget sdk")
