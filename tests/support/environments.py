"""Throw-away environments to install into, and running felloe inside the test's process."""

import os
import resource
import signal
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from packaging.utils import canonicalize_name

from felloe import Error
from felloe.cli import main
from felloe.repository.http_client import HttpClient
from support.commands import Outcome, run

_AMBIENT_VARIABLES = (
    *("FELLOE_GPU", "VIRTUAL_ENV", "NETRC", "CUDA_DEVICE_ORDER"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CLIENT_CERT"),
)


class Venv:
    def __init__(self, path, *, with_pip=True):
        venv.create(path, symlinks=True)
        self.path = Path(path)
        self.python = self.path / "bin/python"
        self.site = self.path / "lib/python{}.{}/site-packages".format(*sys.version_info)
        if with_pip:
            # ensurepip would take seconds. pip is not imported, since that breaks setuptools in this process.
            (self.site / "pip").symlink_to(distribution("pip").locate_file("pip"))

    def versions(self):
        stems = (path.name.removesuffix(".dist-info").split("-") for path in self.site.glob("*.dist-info"))
        return {canonicalize_name(name): version for name, version in stems}

    def snapshot(self):
        return {
            path: path.read_bytes()
            for path in self.path.rglob("*")
            if path.is_file() and not path.is_symlink()
        }

    def put(self, *wheels):
        """Install wheel files as they are, whatever they need."""
        run(
            "uv",
            "pip",
            "install",
            "--no-config",
            "--no-cache",
            "--no-index",
            "--no-deps",
            "--python",
            self.python,
            *wheels,
        )

    def output(self, code):
        return run(self.python, "-c", code).stdout.strip()


@pytest.fixture
def command(capsys):
    """Runs felloe without the cost of a new process."""

    def call(*words, status=0):
        capsys.readouterr()
        outcome = Outcome(main([str(word) for word in words]), *capsys.readouterr())
        assert "internal error" not in outcome.stderr, main([*map(str, words), "--debug"])
        assert outcome.status == status, f"status {outcome.status}\n{outcome.stdout}\n{outcome.stderr}"
        return outcome

    return call


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    """No test may reach a vendor's index, or depend on this machine's mirrors, caches and GPUs."""
    original = HttpClient._request
    strays = []

    def guarded(self, url, *rest):
        if urlsplit(url).hostname != "127.0.0.1":
            # Some requests are made in other threads, where a failure would go unseen.
            strays.append(url)
            raise Error(f"the test tried to reach {url}")
        return original(self, url, *rest)

    monkeypatch.setattr(HttpClient, "_request", guarded)
    for name in list(os.environ):
        is_ambient = name.startswith(("PIP_", "UV_", "XDG_", "CONDA_")) or name in _AMBIENT_VARIABLES
        if is_ambient or name.endswith(("_VISIBLE_DEVICES", "_proxy", "_PROXY")):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setattr("felloe.repository.installers.settings.config_folders", lambda installer: [])
    for name in ("FELLOE_CACHE_DIR", "PIP_CACHE_DIR", "UV_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "caches" / name))
    # Without a mirror, pip and uv would turn to their default index.
    (tmp_path / "no-index").mkdir()
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL"):
        monkeypatch.setenv(name, (tmp_path / "no-index").as_uri())
    monkeypatch.chdir(tmp_path)
    yield
    assert strays == []


DYING_FELLOE = """
import itertools, os, signal, sys
event, suffix, count, sent, *words = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)
from felloe.cli import main
seen = itertools.count(1)
def hook(name, arguments):
    if name == event and str(arguments[0]).endswith(suffix) and next(seen) == int(count):
        os.kill(os.getpid(), int(sent))
sys.addaudithook(hook)
sys.exit(main(words))
"""


def interrupt_at(event, count, sent, *words, suffix=""):
    """Run felloe, which gets a signal just before the `count`th audit event on a path with that suffix."""
    status = 130 if sent == signal.SIGINT else -sent
    return run(
        sys.executable, "-B", "-c", DYING_FELLOE, event, suffix, count, int(sent), *words, status=status
    )


def interrupt(ending, renames, *words):
    """The signal `ending` comes just before the nth file is renamed into place."""
    return interrupt_at("os.rename", renames, ending, *words, suffix=".partial")


def limited(kind, most):
    """A `preexec_fn` that sets one resource limit. A limit on file size stands in for a full disk."""
    return lambda: resource.setrlimit(kind, (most, most))
