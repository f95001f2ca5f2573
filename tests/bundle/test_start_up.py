"""Where the start-up call goes."""

import sys

import pytest

from felloe import Error
from felloe.bundle import start_up
from support import sdks
from support.commands import run
from support.wheels import bundle, make_wheel, members, unpack

CALL = b"from . import _felloe_init  # noqa: F401  (added by felloe)"


def with_call(path, source):
    return start_up.with_call(path, source, start_up.CALL)


@pytest.mark.parametrize(
    "expected",
    [
        b"@\n",
        b"@\nimport os",
        b"'one line'\n@\nx = 1\n",
        b'r"""two\nlines"""\nfrom __future__ import (\n    annotations,\n)\n@\nimport os\n',
        b"\xef\xbb\xbf@\r\nimport os\r\n",
        b'\xef\xbb\xbf"""caf\xc3\xa9"""\r\n@\r\nimport os\r\n',
        b"#!/usr/bin/python\n# coding: latin-1\n@\nx = '\xe9'\n",
        b"@\n@decorator\ndef f(): 'from __future__ import x'\n",
        b"'form\x0cfeed'\n@\nx = 1\n",
    ],
)
def test_the_call_follows_the_docstring_and_future_imports(expected):
    source = expected.replace(b"@\r\n", b"", 1) if b"\r" in expected else expected.replace(b"@\n", b"", 1)
    result = with_call("__init__.py", source)
    assert result == expected.replace(b"@", CALL, 1)
    assert with_call("__init__.py", result) == result


@pytest.mark.parametrize(
    ("source", "expected"), [(b"'doc'; import _C\n", "no safe place"), (b"def (\n", "cannot parse")]
)
def test_no_safe_place_is_an_error(source, expected):
    with pytest.raises(Error, match=expected):
        with_call("demo/__init__.py", source)


@pytest.mark.parametrize("present", [None, "def initialize():\n    print('vendor hook')\n"])
def test_torchs_hook_is_used_and_a_module_already_there_is_kept(tmp_path, present):
    init = "try: from . import _rocm_init\nexcept ImportError: pass\nelse: _rocm_init.initialize()\n"
    files = {"torch/__init__.py": init} | ({"torch/_rocm_init.py": present} if present else {})
    odd = "it's é {x}"
    sdks.write(tmp_path / "rocm/bin/notes.txt")
    wheel = make_wheel(tmp_path, files, name="torch", tag="py3-none-win_amd64")
    result = bundle(wheel, "--sdk", f"rocm={tmp_path}/rocm", "--tree", "--tree-dir", f"torch/{odd}").wheel
    assert members(result)["torch/__init__.py"] == init.encode()
    code = "import sys, torch; print(torch._felloe_init.FOLDERS[0], 'felloe' in sys.modules)"
    shown = run(sys.executable, "-S", "-c", code, cwd=unpack(result, tmp_path / "site")).stdout
    assert shown == ("vendor hook\n" if present else "") + "torch/it's é {x}/bin False\n"
