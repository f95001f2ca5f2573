import pytest
from msgspec.structs import replace

from felloe.sdk import built_in_profiles, load_profile
from support.environments import Venv, command, loopback_only
from support.index_servers import serve

__all__ = ["command", "loopback_only", "serve"]


@pytest.fixture
def house(tmp_path):
    (tmp_path / "house").mkdir()
    return tmp_path / "house"


@pytest.fixture
def machine(tmp_path):
    """The root of a machine with no GPU, until a test adds one."""
    (tmp_path / "machine").mkdir()
    return tmp_path / "machine"


@pytest.fixture
def env(tmp_path):
    return Venv(tmp_path / "my env é")


@pytest.fixture
def install(command, env, machine):
    def call(*words, status=0):
        return command("install", "--python", env.python, "--sysroot", machine, *words, status=status)

    return call


@pytest.fixture
def plan(install, serve, house):
    """Serves the wheelhouse, and returns the versions that a dry run chooses, or else its error."""

    def call(*words, status=0, **layout):
        outcome = install(
            "--index-url", serve().publish(house, **layout), "--dry-run", "--json", *words, status=status
        )
        call.outcome = outcome
        return outcome.stderr if status else dict(pin.split("==") for pin in outcome.json["requirements"])

    return call


@pytest.fixture
def vendors(serve, monkeypatch):
    """One server that stands in for every vendor: https://HOST/PATH is at /HOST/PATH."""
    server = serve()

    def moved(profile):
        indexes = tuple(
            replace(each, url=each.url.replace("https:/", server.url)) for each in profile.install.indexes
        )
        return replace(profile, install=replace(profile.install, indexes=indexes))

    profiles = {profile.name: moved(profile) for profile in built_in_profiles()}
    monkeypatch.setattr("felloe.sdk.profile.built_in_profiles", profiles.values)
    monkeypatch.setattr(
        "felloe.install.request.load_profile", lambda name: profiles.get(name) or load_profile(name)
    )
    return server
