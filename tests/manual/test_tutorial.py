"""The whole chain, from `felloe new` to a JIT-compiled op in a user's environment."""

import socket

from support.manual import follow
from support.rigs import ROOT, require


def test_the_tutorial(tmp_path):
    require("g++", "bwrap")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    env = {"FELLOE": ROOT, "FELLOE_CACHE_DIR": tmp_path / "cache"}
    output = follow("docs/tutorial.md", tmp_path, env=env, edit=lambda script: script.replace("8000", port))
    assert "clean room: a bubblewrap sandbox" in output
    assert "torch_toy/lib/toy/lib/libtoy_kernels.so.1" in output and "| tensor([2., 2.])" in output
    assert output.endswith("tensor([6., 6.])\n")
    assert not (tmp_path / "sdk").exists()
