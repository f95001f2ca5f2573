import hashlib
import json
import os
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest

from felloe import Error
from felloe.index import IndexOptions, check, publish
from support.commands import run
from support.environments import Venv
from support.index_servers import listed, snapshot, stored
from support.sysroots import put
from support.torch_builds import NATIVE, remove, rocm_set, sdist, torch, trio, wheel

TORCH = f"torch-2.9.1+rocm7.12.0-{NATIVE}.whl"


def installer_command(installer, env):
    if installer == "pip":
        return ["env", f"PIP_CONFIG_FILE={os.devnull}", "PIP_FIND_LINKS=", env.python, "-m", "pip", "install"]
    return ["uv", "pip", "install", "--no-config", "--python", env.python]


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("form", ["html", "json"])
def test_pip_and_uv_install_from_a_bucket(house, site, serve, tmp_path, installer, form):
    rocm_set(house, "7.12.0", gpus=["gfx942"], as_sdist=True)
    torch(house, "2.10.0+rocm7.12.0")
    torch(house, "2.11.0+rocm7.12.0", python=">=3.99")
    wheel(house, "torch", "2.12.0+rocm7.12.0", tag=NATIVE, variant="gfx942")
    publish(house, site / "deep/er", yank=["torch==2.10.0"])
    server, env = serve(site), Venv(tmp_path / "env")
    for page in site.rglob("index.json") if form == "json" else ():
        headers = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
        route = f"/{page.parent.relative_to(site)}/"
        server.routes[route] = lambda handler, page=page, headers=headers: handler.reply(
            200, page.read_bytes(), headers
        )
    run(*installer_command(installer, env), "--index-url", f"{server.url}/deep/er/", "torch[device-gfx942]")
    assert env.versions()["amd-torch-device-gfx942"] == "2.9.1+rocm7.12.0"
    assert server.sent(f"{TORCH}.metadata") > 0


def test_a_page_has_hashes_sidecars_and_escapes(house, site):
    path = torch(house, "2.9.1+rocm7.12.0", python=">=3.10,<4")
    publish(house, site)
    html, record = (site / "torch/index.html").read_text(), listed(site, "torch")[TORCH]
    target = site / "torch" / unquote(record["url"])
    sidecar = zipfile.ZipFile(path).read("torch-2.9.1+rocm7.12.0.dist-info/METADATA")
    assert (target.read_bytes(), Path(f"{target}.metadata").read_bytes()) == (path.read_bytes(), sidecar)
    assert f'%2Brocm7.12.0-{NATIVE}.whl#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}"' in html
    assert f">{TORCH}</a>" in html
    assert 'data-requires-python="&gt;=3.10,&lt;4"' in html
    for attribute in ("data-core-metadata", "data-dist-info-metadata"):
        assert f'{attribute}="sha256={hashlib.sha256(sidecar).hexdigest()}"' in html
    assert record["size"] == path.stat().st_size


def test_adding_a_wheel_reads_and_rewrites_nothing_else(house, site, monkeypatch):
    rocm_set(house, "7.12.0")
    publish(house, site)
    before, opened = snapshot(site), []
    new = wheel(house, "triton", "3.6.0")
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *more, real=Path.open, **named: opened.append(path) or real(path, *more, **named),
    )
    assert publish(house, site).added == (new.name,)
    assert {path.name for path in opened if path.suffix == ".whl"} == {new.name}
    changed = {
        str(path.relative_to(site)) for path, now in snapshot(site).items() if before.get(path, now) != now
    }
    assert changed == {"felloe-index.json", "triton/index.html", "triton/index.json"}


def test_files_stay_when_the_wheelhouse_is_emptied_and_come_back_when_lost(house, site, tmp_path):
    torch(house, "2.9.1+rocm7.12.0")
    publish(house, site)
    remove(site, "files/*/*.whl")
    (tmp_path / "empty").mkdir()
    assert [each.code for each in publish(tmp_path / "empty", site).findings] == ["file-missing"]
    assert publish(house, site).findings == ()
    assert (list(listed(site, "torch")), check(site)) == ([TORCH], [])


def test_a_published_name_never_gets_other_bytes(house, site):
    path = torch(house, "2.9.1+rocm7.12.0")
    publish(house, site)
    os.utime(path, (1, 1))
    assert publish(house, site).added == ()
    before = snapshot(site)
    torch(house, "2.9.1+rocm7.12.0", code="# rebuilt")
    wheel(house, "another", "1.0")
    with pytest.raises(Error, match="was published before with other bytes"):
        publish(house, site)
    assert snapshot(site) == before


def test_names_as_browsers_save_them(house, site):
    path = torch(house, "2.9.1+rocm7.12.0")
    (house / TORCH.replace(".whl", " (1).whl")).write_bytes(path.read_bytes())
    path.rename(house / TORCH.replace("+", "%2B"))
    sdist(house, "demo", "1.0").rename(house / "demo-1.0 (2).tar.gz")
    for clutter in ("README.txt", f"._{TORCH}", f"{TORCH}.metadata", "notes.zip"):
        put(house, clutter, "")
    result = publish(house, site)
    assert stored(site) == ["demo-1.0.tar.gz", TORCH]
    assert [(each.code, each.path) for each in result.findings] == [("file-skipped", "notes.zip")]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), TORCH),
        (
            lambda path: path.rename(path.with_name(TORCH.replace("7.12", "7.13"))),
            "describes torch 2.9.1+rocm7.12.0",
        ),
        (lambda path: path.rename(path.with_name("torch.whl")), "does not have the file name of a wheel"),
        (
            lambda path: torch(path.parent, "2.9.1+rocm7.12.0", requires=["numpy >= one"]),
            "requirement that is not valid",
        ),
        (lambda path: put(path.parent, "demo-1.0.tar.gz", "<html>"), "is not a sound tar archive"),
        (lambda path: torch(path.parent / "sub", "2.9.1+rocm7.12.0", code="#"), "--per-family"),
        (lambda path: (path.parent / "gone-1.0-py3-none-any.whl").symlink_to("nowhere"), "cannot read"),
        (lambda path: path.parent.joinpath(*"d" * 33).mkdir(parents=True), "more than 32 folders deep"),
        (lambda path: path.unlink(), "holds no wheels"),
    ],
)
def test_a_bad_wheelhouse_publishes_nothing(house, site, command, spoil, message):
    spoil(torch(house, "2.9.1+rocm7.12.0"))
    assert message in command("index", house, "-o", site, status=2).stderr
    assert not site.exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("index.html", "my home page", "has an index.html but no felloe-index.json"),
        ("felloe-index.json", '{"format": 3, "files": 0}', "upgrade felloe"),
        ("felloe-index.json", '{"format": 1, "files": [', "is damaged"),
        (
            "felloe-index.json",
            json.dumps(
                {
                    "format": 1,
                    "files": [{"name": "../x", "sha256": "0" * 64, "size": 0, "modified": 0, "uploaded": ""}],
                }
            ),
            "is damaged",
        ),
        ("", "a file", "cannot publish to"),
    ],
)
def test_a_site_that_is_not_understood_is_left_alone(house, site, command, name, content, message):
    trio(house, "cpu")
    path = put(site, name, content)
    assert message in command("index", house, "-o", site, status=2).stderr
    assert (path.read_text(), stored(site)) == (content, [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no site is named"),
        (["-o", "site"], "is not a published site"),
        (["missing", "-o", "site"], "cannot read missing"),
        (["HOUSE", "--check", "site"], "takes no WHEELHOUSE"),
        (["--check", "site", "--keep", "0"], "--keep has no effect"),
        (["HOUSE", "-o", "site", "--keep", "0"], "would leave nothing"),
        (["--check", "site", "--title", "x"], "--title has no effect"),
        (["HOUSE", "-o", "site", "--retries", "9"], "--retries has no effect"),
        (["HOUSE", "-o", "site", "--pair", "torch"], "has no colon"),
        (["HOUSE", "-o", "site", "--deep"], "--deep has no effect"),
        (["HOUSE", "-o", "site", "--reason", "x"], "--reason has no effect"),
        (["HOUSE", "-o", "site", "--per-family"], "no file belongs to a GPU family"),
        (["HOUSE", "-o", "site", "--family", "../up"], "cannot be the name of a family"),
        (["HOUSE", "-o", "site", "--url", "javascript:alert(1)"], "only an http or https address"),
    ],
)
def test_flags_that_cannot_work(house, command, words, message):
    trio(house, "cpu")
    assert (
        message in command("index", *(house if each == "HOUSE" else each for each in words), status=2).stderr
    )


def test_a_dry_run_writes_nothing(house, site, command):
    trio(house, "cpu")
    assert command("index", house, "-o", site, "--dry-run", "--json").json["files"] == 3
    assert not site.exists()


def test_the_site_may_be_the_wheelhouse_or_lie_in_it(house):
    trio(house, "cpu")
    for site in (house / "site", house):
        assert [len(publish(house, site).added) for _ in range(2)] == [3, 0]


def test_yanks_last_until_they_are_taken_back(house, site, command):
    rocm_set(house, "7.12.0")
    reason = '"bad" <b>kernels</b>'
    command("index", house, "-o", site, "--yank", "torch==2.9.1+rocm7.12.0", "--reason", reason)
    outcome = command("index", house, "-o", site, "--yank", "triton-*.whl", "--yank", "*rocm7.11*", status=2)
    assert "*rocm7.11* matches no published file" in outcome.stderr
    assert "data-yanked" not in (site / "triton/index.html").read_text()
    command("index", house, "-o", site, "--yank", "triton-*.whl")
    assert listed(site, "torch")[TORCH]["yanked"] == reason
    assert 'data-yanked="&quot;bad&quot; &lt;b&gt;' in (site / "torch/index.html").read_text()
    assert 'data-yanked=""' in (site / "triton/index.html").read_text()
    command("index", "-o", site, "--unyank", TORCH)
    assert listed(site, "torch")[TORCH]["yanked"] is False


def test_variants_keep_their_label_and_their_file_may_change(house, site):
    variant = wheel(house, "demo", "1.0", variant="gfx942")
    assert [each.code for each in publish(house, site).findings] == ["variants-missing"]
    for text in ('{"variants": {}}', '{"variants": {"gfx942": {}}}'):
        put(house, "demo-1.0-variants.json", text)
        assert publish(house, site).findings == ()
        assert (site / "demo" / listed(site, "demo")["demo-1.0-variants.json"]["url"]).read_text() == text
    assert stored(site) == [variant.name, "demo-1.0-variants.json"]
    assert check(site) == []


def test_families_share_files_and_may_reuse_names(house, site, serve, command, tmp_path):
    for family in ("gfx94X-dcgpu", "gfx110X-all"):
        rocm_set(house / family, "7.12.0", family=family, code=f"family = {family!r}", requires=["filelock"])
    wheel(house, "filelock", "3.0")
    result = publish(house, site, per_family=True)
    assert (result.families, result.findings) == (("gfx110X-all", "gfx94X-dcgpu"), ())
    assert [
        stored(site).count(name)
        for name in (TORCH, "filelock-3.0-py3-none-any.whl", "rocm_sdk_core-7.12.0-py3-none-any.whl")
    ] == [2, 1, 1]
    url, env = serve(site).url, Venv(tmp_path / "env")
    assert check(url) == []
    assert (
        "pass --gpu or --family"
        in command("install", "--python", env.path, "--sysroot", house, "--index-url", url, status=2).stderr
    )
    command(
        "install",
        "--python",
        env.path,
        "--index-url",
        url,
        "--amdgpu-family",
        "gfx94X-dcgpu",
        "--installer",
        "uv",
    )
    assert env.output("import torch; print(torch.family)") == "gfx94X-dcgpu"

    rocm_set(tmp_path / "job", "7.12.0", family="gfx1151", requires=["filelock"])
    assert publish(tmp_path / "job", site, family="gfx1151").findings == ()
    assert listed(site / "gfx1151", "filelock")


def test_a_flat_wheelhouse_is_split_by_the_families_in_its_names(house, site, tmp_path):
    trio(house, "rocm7.12.0")
    for name in ("libraries-gfx110x-all", "libraries-gfx1151", "device-gfx1150"):
        wheel(house, f"rocm-sdk-{name}", "7.12.0")
    assert publish(house, site, per_family=True).families == ("gfx110X-all", "gfx1151")
    assert listed(site / "gfx1151", "torch")
    assert not listed(site / "gfx1151", "rocm-sdk-libraries-gfx110x-all")
    publish(house, tmp_path / "single")
    with pytest.raises(Error, match="is one index"):
        publish(house, tmp_path / "single", per_family=True)


def test_a_mistyped_yank_or_family_suggests_the_right_one(house, site, command):
    rocm_set(house, "7.12.0", family="gfx110X-all")
    publish(house, site, family="gfx110X-all")
    assert "did you mean 'torch'" in command("index", "-o", site, "--yank", "torhc==2.9.1", status=2).stderr
    error = command("index", "-o", site, "--family", "gfx110-all", "--yank", "torch", status=2).stderr
    assert "did you mean 'gfx110X-all'" in error


def test_saved_flags_do_not_stand_in_the_way_of_a_check(house, command, tmp_path):
    trio(house, "cpu")
    put(tmp_path, "pyproject.toml", '[tool.felloe.index]\noutput = "site"\nkeep = 3\nstrict = true\n')
    command("index", house)
    assert command("index", "--check", "site").stdout == "the index is sound\n"
    assert "--keep has no effect" in command("index", "--check", "site", "--keep", "1", status=2).stderr


@pytest.mark.parametrize(
    "lists", [("package", "pair", "extra_index_url"), ("packages", "pairs", "extra_index_urls")]
)
def test_every_flag_is_a_keyword(house, site, serve, lists):
    trio(house, "cu128", ("2.9.1", "0.24.1", None))
    other = f"{serve(house).url}/"
    values = ["torch", "torchvision"], ["torch==2.9.1:torchvision==0.24.1"], [other]
    shared = dict(zip(lists, values, strict=True), sdk="cuda")
    layout = {"per_family": True, "family": "sm_90", "title": "Ours", "url": "https://wheels.example.com/"}
    removal = {
        "yank": ["torch", "torchvision"],
        "reason": "no",
        "unyank": ["torch", "torchvision"],
        "keep": 1,
    }
    result = publish(house, site, dry_run=False, **shared, **layout, **removal)
    assert (result.families, result.findings) == (("sm_90",), ())
    state = json.loads((site / "felloe-index.json").read_text())
    assert [state[key] for key in ("packages", "pairs", "extra-index-urls")] == list(values)
    assert check(site, deep=True, timeout=30, retries=0, **shared) == []


def test_keywords_override_options(house, site):
    wheel(house, "plain", "1.0")
    assert publish(house, site, IndexOptions(dry_run=True), title="Ours").files == 1
    assert not site.exists()
    publish(house, site, IndexOptions(dry_run=True), dry_run=False)
    assert site.exists()


@pytest.mark.parametrize("flags", [{"deep": True}, {"kept": 1}, {"package": "a", "packages": "b"}])
def test_a_keyword_that_publishing_would_ignore_is_refused(house, site, flags):
    with pytest.raises(TypeError):
        publish(house, site, **flags)
