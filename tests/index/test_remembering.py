"""A site keeps what defines its sets, for later runs, for checks and for its page's commands."""

import html
import re
import shlex

import pytest

from felloe import Error
from felloe.index import check, publish
from support.commands import run
from support.environments import Venv
from support.sysroots import put
from support.torch_builds import NATIVE, remove, trio, wheel

PROFILE = """
name = "acme"
title = "Acme <SDK>"
[install]
packages = ["acme-backend"]
sdk-package = "acme-runtime"
members = ["acme-kernels-*"]
device-extra = "chip-{target}"
indexes = [{ url = "https://builder:secret@wheels.example.com/" }]
"""


def commands(site, tool):
    found = re.findall(rf'data-tool="{tool}"><code>(.*?)</code>', (site / "index.html").read_text())
    return [shlex.split(html.unescape(re.sub("<.*?>", "", text))) for text in found]


@pytest.fixture
def acme(house, site, serve, tmp_path):
    for sdk in ("2.9.0", "2.10.0"):
        requires = ["acme-runtime", f'acme-kernels-a100=={sdk}; extra == "chip-a100"']
        wheel(house, "acme-backend", f"1.0+acme{sdk}", tag=NATIVE, extras=["chip-a100"], requires=requires)
        wheel(house, "acme-kernels-a100", sdk)
        wheel(house, "acme-runtime", sdk)
    return {"sdk": put(tmp_path, "acme.toml", PROFILE), "url": serve(site).url}


@pytest.mark.parametrize("tool", ["felloe", "pip"])
def test_a_vendors_commands_work_for_a_reader_who_lacks_its_profile(
    acme, house, site, command, tmp_path, tool
):
    publish(house, site, **acme)
    publish(None, site, title="Later, with no profile named")
    page = (site / "index.html").read_text()
    assert "Acme &lt;SDK&gt; 2.9.0" in page
    assert "secret" not in page + (site / "felloe-index.json").read_text()
    env, words = Venv(tmp_path / "env"), commands(site, tool)[-1]
    if tool == "felloe":
        command(*words[1:], "--python", env.path, "--installer", "uv")
    else:
        run("uv", *words, "--no-config", "--python", env.python)
    assert env.versions() == {
        "acme-backend": "1.0+acme2.9.0",
        "acme-kernels-a100": "2.9.0",
        "acme-runtime": "2.9.0",
    }


def test_a_check_and_a_later_pruning_go_by_the_vendors_profile(acme, house, site):
    remove(house, "acme_kernels_a100-2.9.0*")
    publish(house, site, **acme)
    assert [each.message.partition(",")[0] for each in check(acme["url"])] == ["for a100"]
    assert "acme_runtime-2.9.0-py3-none-any.whl" in publish(None, site, keep=1).pruned


def test_pairs_are_kept_until_they_are_forgotten(house, site, serve, command, tmp_path):
    trio(house, "cpu", ("2.9.1", "0.30.0", "2.9.1"))
    publish(house, site, pairs=["torch==2.9.*:torchvision==0.30.*"], url=serve(site).url)
    assert (publish(house, site).findings, check(site)) == ((), [])
    [words] = commands(site, "felloe")
    outcome = command(*words[1:], "--python", Venv(tmp_path / "env").path, "--dry-run")
    assert "torchvision==0.30.0+cpu" in outcome.stdout
    assert "set-incomplete" in command("index", "-o", site, "--pair", "").stderr
    assert [each.code for each in check(site)] == ["set-incomplete"]


def test_damaged_notes_count_as_none_and_a_later_format_is_refused(house, site):
    trio(house, "cpu")
    publish(house, site)
    page = site / "index.html"
    page.write_text(page.read_text().replace('pairs" content="[]"', 'pairs" content="[&quot;x&quot;]"'))
    assert check(site) == []
    page.write_text(page.read_text().replace('felloe:format" content="1"', 'felloe:format" content="2"'))
    with pytest.raises(Error, match="upgrade felloe"):
        check(site)
