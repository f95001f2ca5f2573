"""The landing page, in a real browser."""

import html
import json
import re
import shlex
from html.parser import HTMLParser

import pytest

from felloe.index import publish
from support.browser import dump_dom
from support.commands import run
from support.environments import Venv
from support.torch_builds import NATIVE, rocm_set, torch

MARKUP = "</title><script>document.title='run'</script><img src=x> & $title"

# Loads the page in a frame of the same origin, acts as a user, and notes what is visible after each step.
DRIVER = """<!DOCTYPE html><iframe src="PAGE" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, seen = [];
  const visible = (selector) => [...page.querySelectorAll(selector)].filter((each) => each.offsetParent);
  for (const [selector, value] of [[], ...STEPS]) {
    if (value !== undefined) {
      page.querySelector(selector).value = value;
      page.querySelector(selector).dispatchEvent(new Event("change", { bubbles: true }));
    } else if (selector) visible(selector)[0].click();
    seen.push({
      title: page.title,
      heading: page.querySelector("h1").innerText,
      images: page.images.length,
      styled: frames[0].getComputedStyle(page.querySelector("table")).tableLayout === "fixed",
      rows: visible("tbody tr:first-child").map((row) => [...row.cells].map((cell) => cell.innerText)),
      commands: visible("code").map((each) => each.innerText),
    });
  }
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture
def browse(tmp_path):
    def visit(server, page, *steps):
        server.routes["/driver.html"] = (
            DRIVER.replace("PAGE", page).replace("STEPS", json.dumps(steps)).encode()
        )
        dom = dump_dom(f"{server.url}/driver.html", tmp_path / "browser")
        return json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom)[1]))

    return visit


def test_sets_can_be_filtered_and_their_commands_work(house, site, serve, browse, command, tmp_path):
    for tag in (NATIVE, "cp399-cp399-win_amd64"):
        rocm_set(house, "10.0.0", tag=tag, gpus=["gfx1100", "gfx942"])
    rocm_set(house, "7.14.0", gpus=["gfx1100", "gfx906"])
    torch(house, "2.10.0+rocm10.1.0", extras=["device-<img src=x>"])
    publish(house, site / "whl", title=MARKUP)
    server = serve(site)
    start, windows, _, by_gpu, clicked, with_pip = browse(
        server,
        "/whl/",
        ["[name=system]", "Windows amd64"],
        ["[name=system]", ""],
        ["[name=gpu]", "gfx906"],
        [".chip"],
        ["#tool", "pip"],
    )
    assert (start["title"], start["heading"], start["images"], start["styled"]) == (MARKUP, MARKUP, 0, True)
    assert [row[0] for row in start["rows"]] == ["ROCm 10.0.0", "ROCm 10.0.0", "ROCm 7.14.0"]
    [[_, packages, *rest]] = windows["rows"]
    assert "torchvision 0.24.1+rocm10.0.0" in packages
    assert rest == ["3.99", "Windows amd64", "gfx1100 gfx942"]

    [shown] = by_gpu["commands"]
    packages = '"torch==2.9.1+rocm7.14.0" torchvision torchaudio'
    assert shown == f"felloe install {packages} --index-url {server.url}/whl/ --gpu gfx906"
    assert clicked["commands"][0].endswith("--gpu gfx1100")
    env = Venv(tmp_path / "env")
    command(*shlex.split(shown)[1:], "--python", env.path, "--installer", "uv")
    assert env.versions()["amd-torch-device-gfx906"] == "2.9.1+rocm7.14.0"
    run("uv", *shlex.split(with_pip["commands"][0]), "--no-config", "--python", env.python)
    assert env.versions()["amd-torchvision-device-gfx1100"] == "0.24.1+rocm7.14.0"


def test_the_page_above_the_families_leads_to_each(house, site, serve, browse):
    for family in ("gfx94X-dcgpu", "gfx110X-all"):
        rocm_set(house / family, "7.12.0", family=family)
    publish(house, site, per_family=True)
    server = serve(site)
    start, chosen = browse(server, "/index.html", ["[name=gpu]", "gfx1101"])
    assert len(start["rows"]) == 2
    assert [text.split()[-1] for text in chosen["commands"]] == [f"{server.url}/gfx110X-all/"]


def test_every_link_is_a_project_and_the_commands_need_no_script(house, site):
    rocm_set(house, "7.12.0")
    publish(
        house,
        site,
        url="https://user:secret@wheels.example.com/$(x)",
        extra_index_urls=["https://example.com/simple"],
    )
    text, links = (site / "index.html").read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: (
        links.append(dict(attributes)["href"]) if tag == "a" else None
    )
    parser.feed(text)
    assert links == [f"{each['name']}/" for each in json.loads((site / "index.json").read_text())["projects"]]
    assert all((site / link / "index.html").is_file() for link in links)
    assert (
        "--index-url https://wheels.example.com/%24%28x%29/ --extra-index-url https://example.com/simple/"
        in text
    )
    assert "secret" not in text + (site / "felloe-index.json").read_text()
