"""The two whole paths, a vendor's and an extension author's, from `felloe new` to a user's environment."""

import re
import socket

import pytest

from support.cuda_torch import UV_CACHE
from support.manual import blocks, follow
from support.rigs import ROOT, require


def on_a_free_port(script):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return script.replace("8000", str(probe.getsockname()[1]))


def warnings_in(output):
    """Those of felloe, the compilers and torch. pip's, in capitals, are about the machine's own settings."""
    return re.findall(r"^.*(?:\bwarning\b|[a-z ]Warning\b).*$", output, re.MULTILINE)


def without_sizes(text):
    return re.sub(r" *[\d.]+ [kM]?B\b *", " ", text)


def test_the_first_steps(tmp_path):
    assert "  | 42" in follow("getting-started/first-steps", tmp_path, env={"FELLOE": ROOT})


def test_the_vendors_tutorial(tmp_path):
    require("g++", "bwrap")
    env = {"FELLOE": ROOT, "FELLOE_CACHE_DIR": tmp_path / "cache"}
    output = follow("getting-started/vendor-tutorial", tmp_path, env=env, edit=on_a_free_port)
    assert "clean room: a bubblewrap sandbox" in output
    assert "torch_toy/lib/toy/lib/libtoy_kernels.so.1" in output and "| tensor([2., 2.])" in output
    assert output.endswith("tensor([6., 6.])\n")
    assert not (tmp_path / "sdk").exists()
    assert warnings_in(output) == []


@pytest.mark.full
def test_the_extension_authors_tutorial(tmp_path):
    require("bwrap")
    page = "getting-started/extension-tutorial"
    env = {"FELLOE": ROOT, "FELLOE_CACHE_DIR": tmp_path / "cache", "UV_CACHE_DIR": UV_CACHE}
    output = follow(page, tmp_path, env=env, edit=on_a_free_port)
    for shown in blocks(page, "text"):
        for line in shown.splitlines():
            assert without_sizes(line) in without_sizes(output)
    before_the_swap = output.partition("torch==2.13.0")[0]
    assert warnings_in(before_the_swap) == [] and "tensor([3., 3.])" in before_the_swap
