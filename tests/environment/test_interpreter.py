import json

import pytest

from felloe.environment import find_python, inspect_interpreter
from support.environments import Venv
from support.sysroots import put


@pytest.fixture
def env(tmp_path):
    return Venv(tmp_path / "env", with_pip=False)


@pytest.mark.parametrize("run_hooks", [True, False])
def test_hooks_run_only_if_asked_and_folders_are_added_either_way(env, tmp_path, run_hooks):
    (tmp_path / "source").mkdir()
    touch = "import pathlib; pathlib.Path({!r}).touch()\n".format
    put(env.site, "editable.pth", f"{tmp_path / 'source'}\n" + touch(str(tmp_path / "pth-ran")))
    put(env.site, "sitecustomize.py", touch(str(tmp_path / "customize-ran")))
    interpreter = inspect_interpreter(find_python(env.path), run_hooks=run_hooks)
    assert interpreter.prefix == str(env.path)
    assert interpreter.package_folders[0] == str(env.site)
    assert str(tmp_path / "source") in interpreter.import_path
    assert bool(list(tmp_path.glob("*-ran"))) == run_hooks


def test_packages_are_read_and_damaged_ones_are_passed_over(env):
    put(env.site, "My_Ops-1.0.dist-info/METADATA", "Name: My_Ops\nVersion: 1.0\nRequires-Dist: torch\n")
    origin = {"url": "file:///source", "dir_info": {"editable": True}}
    put(env.site, "My_Ops-1.0.dist-info/direct_url.json", json.dumps(origin))
    put(env.site, "broken-1.0.dist-info/METADATA", "Name: broken\nVersion: none\n")
    (env.site / "empty-1.0.dist-info").mkdir()
    [package] = inspect_interpreter(str(env.python)).packages.values()
    assert (str(package), package.requires, package.is_editable) == ("my-ops 1.0", ("torch",), True)
