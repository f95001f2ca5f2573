"""What users stored with a release opens whole. test_wheels.py has the recipes and tables."""

import json
import shutil
import tomllib
import venv
from email import message_from_bytes
from pathlib import Path
from urllib.parse import unquote

import msgspec
import pytest

from felloe import BundleOptions, Error, bundle_wheel, find_sdk, jit
from felloe.sdk import load_profile
from released import HERE, INPUTS, STORED
from released.backend_project import call_hook, write_project
from released.results import INSTALL
from released.workshop import EXAMPLE_URL, PURE, add_release, felloe, serving, succeed, wheel_in, write_files
from support.backends import STRAY_VARIABLES
from support.wheels import make_wheel, members

pytestmark = pytest.mark.usefixtures("workshop")


@pytest.fixture(params=STORED)
def stored(request):
    """The folder of what one release stored."""
    return STORED[request.param]


def assert_holds(present, stored, place="the file"):
    """Every value in `stored` is in `present`, which may have more keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in present, f"{place} lacks {key}"
            assert_holds(present[key], value, f"{place}.{key}")
    elif isinstance(stored, list):
        assert len(present) == len(stored), place
        for present_item, stored_item in zip(present, stored, strict=True):
            assert_holds(present_item, stored_item, f"{place}[]")
    else:
        assert present == stored, place


def test_a_profile_keeps_every_value():
    assert_holds(msgspec.to_builtins(load_profile("acme.toml")), tomllib.loads(Path("acme.toml").read_text()))
    sdk = find_sdk("acme.toml", "sdk")
    assert (sdk.name, sdk.version()) == ("acme", "3.1")
    assert list(sdk.include_dirs) == [sdk.root / "include/acme"]
    assert list(sdk.library_dirs()) == [sdk.root / "lib"]


@pytest.mark.parametrize("name", ["rocm", "cuda", "xpu", "cpu", "poplar"])
def test_a_built_in_profile_keeps_its_name(name):
    assert load_profile(name).name == name


def listed_files(site):
    """Each file on a site's JSON pages, by its page and name."""
    listed = {}
    for page in Path(site).rglob("index.json"):
        for file in json.loads(page.read_bytes()).get("files", []):
            listed[f"{page.parent.relative_to(site)}/{file['filename']}"] = file
    return listed


@pytest.mark.parametrize(("name", "flags"), [("site", ""), ("family-site", "--family chip1x")])
def test_a_site_takes_a_new_release_and_keeps_all_that_it_had(stored, name, flags):
    shutil.copytree(stored / name, "site")
    assert succeed("index --check site --json").json["findings"] == []
    add_release("house", 3)
    assert len(succeed(f"index house -o site {flags} --json").json["added"]) == 2
    before, after = listed_files(stored / name), listed_files("site")
    assert (len(before), len(after)) == (4, 6)
    assert_holds(after, before)
    for path in (stored / name / "files").glob("*/*"):
        assert Path("site", path.relative_to(stored / name)).read_bytes() == path.read_bytes()
    assert succeed("index --check site --json").json["findings"] == []


def test_a_site_remembers_its_flags_and_its_pruned_names(stored):
    shutil.copytree(stored / "site", "site")
    add_release("house", 3)
    succeed("index house -o site")
    page = Path("site/index.html").read_text("utf-8")
    for text in (
        "Acme wheels",
        "Acme SDK",
        "https://wheels.example.com/acme/",
        "https://ordinary.example.com/",
    ):
        assert text in page
    make_wheel("rebuilt", {"other.py": ""}, name="acme_runtime", version="3.0", tag=PURE)
    refused = felloe("index rebuilt -o site")
    assert refused.status == 2
    assert "acme_runtime-3.0" in refused.stderr


def test_a_stored_site_gives_the_stored_lock_and_constraints(stored):
    venv.create("env", symlinks=True)
    Path("no-gpu").mkdir()
    with serving(stored / "site") as url:
        install = INSTALL.replace("{url}", url)
        succeed(f"{install} --dry-run --lock pylock.toml --constraints constraints.txt")
    _, pins = Path("constraints.txt").read_text().split("\n", maxsplit=1)
    assert pins == (stored / "constraints.txt").read_text()
    old = tomllib.loads((stored / "pylock.toml").read_text().replace(EXAMPLE_URL, url))
    written = tomllib.loads(Path("pylock.toml").read_text())
    for key_of_this_machine in ("requires-python", "environments"):
        assert type(old.pop(key_of_this_machine)) is type(written[key_of_this_machine])
    assert_holds(written, old)


def test_a_jit_cache_is_listed_built_beside_and_pruned(stored):
    """Its builds are never hits, because felloe's version is one of their inputs."""
    shutil.copytree(stored / "cache", "cache")
    Path("cache/jit-v1").chmod(0o700)
    files = [path.resolve() for path in Path("cache").rglob("*") if path.is_file()]
    cache = jit.list_cache()
    (build,) = cache.builds
    assert build.source.name == "op.c"
    assert build.library.read_bytes() == (stored / "cache/jit-v1/files" / build.library.name).read_bytes()
    assert build.size == build.library.stat().st_size
    assert build.why
    assert cache.size == sum(path.stat().st_size for path in files)

    write_files(".", {"new.c": "int op(void) { return 7; }\n"})
    assert jit.load_lib("new.c").op() == 7
    assert sorted(each.source.name for each in jit.list_cache().builds) == ["new.c", "op.c"]
    jit.prune_cache(max_size=0)
    assert [path for path in files if path.exists()] == []


def test_an_sdist_builds_in_a_stored_build_folder(stored, monkeypatch):
    """The project's table has every key, and its generator no longer writes dropped.h."""
    for variable in STRAY_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    write_project("kept.h")
    shutil.copytree(stored / "sdist", "project", dirs_exist_ok=True)
    shutil.copytree(stored / "build-folder", "build")
    (stored_run,) = json.loads(Path("build/Release/felloe-v1/generated.json").read_bytes())

    wheel = members(call_hook("build_wheel"))

    (metadata,) = [message_from_bytes(data) for name, data in wheel.items() if name.endswith("/METADATA")]
    stored_metadata = message_from_bytes((stored / "sdist/PKG-INFO").read_bytes())
    assert metadata["Version"] == stored_metadata["Version"] == "1.0+rc.7"
    assert metadata["Summary"] == stored_metadata["Summary"]
    commit = tomllib.loads((stored / "sdist/felloe-source.toml").read_text())["commit"]
    assert commit in wheel["torch_tiny/version.py"].decode()
    # Only the stored log knows this date, which spares a compile.
    kept = Path("build/Release/generated/kept.h")
    assert kept.stat().st_mtime_ns == stored_run["outputs"]["kept.h"]["modified"]
    assert not kept.with_name("dropped.h").exists()


@pytest.mark.parametrize("name", ["cuda", "rocm"])
def test_a_copy_of_a_built_in_profile_keeps_every_value(name):
    path = STORED["0.2.0"] / f"{name}.toml"
    assert_holds(json.loads(msgspec.json.encode(load_profile(path))), tomllib.loads(path.read_text("utf-8")))


def test_a_slimmed_wheel_still_says_which_gpus_it_serves():
    site = STORED["0.2.0"] / "split-site"
    venv.create("env", symlinks=True)
    for gpu, other in (("chip10", "chip20"), ("chip20", "chip10")):
        choice = succeed(
            f"install demo --index-url {site} --sdk acme.toml --python env --gpu {gpu} --dry-run --json"
        ).json
        assert choice["index_url"].endswith(f"/{gpu}/")
        link = listed_files(site)[next(key for key in listed_files(site) if key.startswith(gpu))]["url"]
        wheel = site / gpu / "demo" / unquote(link)
        succeed(f"verify {wheel} --sdk acme.toml --gpu {gpu}")
        assert "slim" in felloe(f"verify {wheel} --sdk acme.toml --gpu {other}").stdout


def test_an_installed_packages_origin_and_its_projects_record_are_still_felloes(monkeypatch):
    add_release("house", 0)
    succeed("index house -o site --sdk acme.toml")
    write_files(".", {"no-gpu/empty": ""})
    monkeypatch.setenv("UV_CACHE_DIR", str(Path("uv-cache").resolve()))
    with serving("site") as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        texts = {path.name: path.read_text() for path in (STORED["0.2.0"] / "project").iterdir()}
        texts = {name: text.replace(EXAMPLE_URL, url) for name, text in texts.items()}
        write_files("project", {"pyproject.toml": texts["pyproject.toml"]})
        venv.create("project/.venv", symlinks=True)
        install = INSTALL.replace("{url}", url).replace("--python env", "--project project")
        assert succeed(f"{install} --skip-verify --json").json["pyproject_diff"] == ""

        (origin,) = Path("project/.venv").rglob("acme_backend-*/felloe-origin.json")
        for text, is_kept in (
            (texts[origin.name], True),
            (texts[origin.name].replace("files/", "old/"), False),
        ):
            origin.write_text(text)
            assert ("acme-backend" in succeed(f"{install} --dry-run --json").json["kept"]) == is_kept


def test_nothing_stored_names_a_home_folder():
    for path in (*(HERE / "stored").rglob("*"), *INPUTS.rglob("*")):
        if path.is_file():
            for folder in ("/home/", "/root/"):
                assert folder.encode() not in path.read_bytes(), path


def test_a_table_with_another_tools_flags_opens_in_the_library_too():
    """The build backend reads the table in this way."""
    write_files(".", {"pyproject.toml": '[tool.felloe.bundle]\npatcher = "none"\nadd-path = ["host"]\n'})
    with pytest.raises(Error, match="patcher"):
        bundle_wheel(wheel_in("plain"), BundleOptions.load(project="."))
    assert bundle_wheel(wheel_in("plain"), BundleOptions.load(project=".", patcher="patchelf")).changes
