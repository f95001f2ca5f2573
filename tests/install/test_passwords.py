"""No address is printed with its password, however it is mistyped and wherever it is typed."""

import pytest

from support.sysroots import put
from support.torch_builds import torch

MISTYPED = [
    "http:/al:SECRET@127.0.0.1:9/site/",
    "http//al:SECRET@127.0.0.1:9/site/",
    "http:al:SECRET@127.0.0.1:9/",
    "http:///al:SECRET@127.0.0.1:9/",
    "http:\\\\al:SECRET@127.0.0.1:9\\site",
    "htp://al:SECRET@127.0.0.1:9/",
    "file://al:SECRET@127.0.0.1:9/",
    "file:///al:SECRET@127.0.0.1:9/",
    "al:x/SECRET@127.0.0.1:9/site/",
    "al:SECRET127.0.0.1/site/",
    "SECRET@127.0.0.1:9/site/",
    "127.0.0.1:9/site/?token=SECRET",
    "http://al:SECRET#1@127.0.0.1:9/",
    "http://al:a@b/SECRET@127.0.0.1:9/",
    "http://al:SECRET127.0.0.1/",
    "http://al: SECRET@127.0.0.1:9/",
    "'http://al:SECRET@127.0.0.1:9/'",
]


@pytest.mark.parametrize("address", MISTYPED)
def test_a_mistyped_index(install, command, house, monkeypatch, address):
    words = ["torch", "--dry-run", "--retries", "0", "--json"]
    outcomes = [install(*words, flag, address, status=2) for flag in ("--index-url", "--find-links")]
    outcomes.append(command("index", "--check", address, "--retries", "0", status=2))
    monkeypatch.setenv("UV_DEFAULT_INDEX", address)
    outcomes.append(install(*words, "--index-url", house, "--installer", "uv", status=2))
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    for outcome in outcomes:
        assert "SECRET" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("address", ["http://al:SECRET@127.0.0.1:9/", *MISTYPED[:4]])
@pytest.mark.parametrize(
    "place", ["{}", "torch@{}", "--python {}", "--sdk {}", "--installer {}", "--index-ulr={}", "--project {}"]
)
def test_an_address_in_the_wrong_place(command, house, address, place):
    words = [word.format(address) for word in place.split()]
    outcome = command("install", "--index-url", house, "--dry-run", "--json", *words, status=2)
    assert "SECRET" not in outcome.stdout + outcome.stderr


def test_what_the_installer_says_of_a_mistyped_setting(install, house, tmp_path, monkeypatch):
    torch(house, "2.9.1+cpu", requires=["absent"])
    lines = "[global]\nfind-links = http:/al:SECRET@127.0.0.1:9/x al:x/SECRET@127.0.0.1:9/y\n"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(put(tmp_path, "pip.conf", lines)))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    outcome = install("torch", "--find-links", house, "--installer", "pip", status=2)
    assert "127.0.0.1:9/x" in outcome.stderr
    assert "SECRET" not in outcome.stdout + outcome.stderr
