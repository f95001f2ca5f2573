"""The examples of the manual and of `--help` run, and the manual's tables match the code."""

import re
import shlex
from importlib import import_module

import pytest

from felloe.cli.dispatch import build_parser
from felloe.hardware import detect
from felloe.index import check, publish
from felloe.sdk import built_in_profiles
from support.environments import Venv
from support.manual import assert_shown, blocks, examples, read_page
from support.sysroots import amd_machine, put
from support.torch_builds import extension, rocm_set, torch, wheel

GPUS = ["gfx942", "gfx1100"]
FLASH_PAGE = "/wheels.example.com/flash-attn.html"


@pytest.fixture
def world(vendors, env, machine, tmp_path, monkeypatch):
    """A machine with two AMD GPUs, an active environment, and every index that the examples name.

    Returns a function that moves an example's addresses to loopback.
    """
    found = detect(amd_machine(machine, 110003, 110000))
    for home in ("felloe.hardware", "felloe.cli.detect", "felloe.install.target"):
        monkeypatch.setattr(f"{home}.detect", lambda sysroot=None: detect(sysroot) if sysroot else found)
    monkeypatch.setenv("VIRTUAL_ENV", str(env.path))
    monkeypatch.setenv("FAKE_GPUS", "gfx1103!,gfx1100")
    (env.site / "pip").unlink()

    for sdk in ("7.14.0", "10.0.0"):
        rocm_set(tmp_path / "wheelhouse", sdk, gpus=GPUS)
    rocm_set(tmp_path / "nightlies", "10.1.0a20260811", gpus=GPUS)
    for family in ("gfx110X-all", "gfx94X-dcgpu"):
        rocm_set(tmp_path / "families" / family, "7.12.0", family=family)
    rocm_set(tmp_path / "gfx1151-job", "7.12.0", family="gfx1151")
    vendors.publish(tmp_path / "wheelhouse", "/stable.repo.amd.com/rocm/whl-next")
    vendors.publish(tmp_path / "nightlies", "/nightly.repo.amd.com/rocm/whl-next")
    vendors.publish(tmp_path / "wheelhouse", "/wheels.example.com", hashes=True)
    for version in ("2.8", "2.10"):
        label = f"cu12torch{version}cxx11abiTRUE"
        extension(tmp_path / "links", "flash-attn", f"2.8.3+{label}", in_name_only=True)
    extension(tmp_path / "rocm-links", "flash-attn", "2.8.3+rocm7.12torch2.9")
    vendors.publish(tmp_path / "rocm-links", "/wheels.example.com/flash", layout="flat")
    vendors.routes[FLASH_PAGE] = vendors.routes["/wheels.example.com/flash/"].replace(b"./", b"flash/")
    for prefix in ("", "/v2"):
        vendors.publish(tmp_path / "families/gfx110X-all", f"/wheels.example.com{prefix}/gfx110X-all")
    return lambda text: text.replace("https:/", vendors.url)


@pytest.fixture
def shell(world, command, env):
    """Returns a function that runs an example, checks what it shows, and returns each output."""

    def run_example(script, shown=()):
        outputs = [command(*shlex.split(line)[1:]).stdout for line in world(script).splitlines()]
        assert_shown(map(world, shown), "".join(outputs).replace(str(env.path), ".venv"))
        return outputs

    return run_example


def api_example(word):
    (text,) = [text for text in blocks("reference/api", "python") if word in text]
    return text


def test_publishing(shell, tmp_path):
    first, families, pruning = examples("guides/publish")
    shell(*first)
    exec(api_example("index.publish"), {})
    shell(*families)
    assert "- torch-2.9.1+rocm7.14.0" in shell(*pruning)[2]
    assert (check("site"), check("by-family")) == ([], [])


def test_detecting(shell):
    (example,) = examples("guides/detect")
    shell(*example)
    exec(api_example("recommend"), {})


def test_installing(shell, world, env, tmp_path):
    plain, others, checking, locking = examples("guides/install")
    shell(*plain)
    nightly, older = shell(*others)
    assert nightly.startswith("ROCm 10.1.0a20260811 for gfx942")
    assert older.startswith("ROCm 7.14.0 for gfx1100")
    assert "a kernel ran on cuda:1" in shell(*checking)[0]
    shell(*locking)
    assert "amd-torch-device-gfx1100" in (tmp_path / "pylock.toml").read_text()
    exec(world(api_example("write_lock")), {})
    assert env.versions()["rocm"] == "10.0.0"


def test_a_vendors_profile(shell, world, vendors, env, house, tmp_path):
    requires = ["acme-runtime", 'acme-kernels-a100; extra == "chip-a100"']
    wheel(house, "acme-backend", "1.0+acme2.10", extras=["chip-a100"], requires=requires)
    for name in ("acme-runtime", "acme-kernels-a100"):
        wheel(house, name, "2.10")
    vendors.publish(house, "/wheels.example.com/acme")
    profile = put(tmp_path, "acme.toml", world("".join(blocks("guides/new-sdk", "toml"))))
    shell(*examples("guides/new-sdk")[-1])
    assert set(env.versions()) == {"acme-backend", "acme-runtime", "acme-kernels-a100"}
    assert publish(house, "acme-site", sdk=profile).findings == ()


def test_extensions(world, vendors, command, env, machine, tmp_path):
    vendors.publish(tmp_path / "links", "/wheels.example.com", layout="flat")
    vendors.routes[FLASH_PAGE] = vendors.routes["/wheels.example.com/"]
    ((script, shown),) = examples("guides/install-extensions")
    words = [*shlex.split(world(script))[1:], "--sysroot", tmp_path / "home"]
    (refused,) = map(world, blocks("guides/install-extensions", "text"))
    env.put(torch(tmp_path / "old", "2.8.0+cu128"))
    assert command(*words).stdout.startswith(world("\n".join(shown)).replace(".venv", str(env.path)))
    env.put(torch(tmp_path / "old", "2.9.1+cu128"))
    here = re.compile(r"Python \S+ on Linux \w+")
    assert here.sub("", command(*words, status=2).stderr) == here.sub("", refused)


def test_a_project(shell, world, vendors, tmp_path):
    torch(tmp_path / "cu128", "2.9.1+cu128")
    vendors.publish(tmp_path / "cu128", "/wheels.example.com/cu128")
    put(tmp_path, "demo/pyproject.toml", '[project]\nname = "demo"\nversion = "0.1"\ndependencies = []\n')
    Venv(tmp_path / "demo/.venv")
    [text] = shell(*examples("guides/install-projects")[0])
    assert text[text.index("--- pyproject") :] == world(blocks("guides/install-projects", "diff")[0])


def test_moving_from_the_script(shell, env):
    for example, sdk in zip(examples("guides/migration/scripts"), ("7.12.0", "10.0.0"), strict=True):
        shell(*example)
        assert env.versions()["rocm-sdk-devel"] == sdk


@pytest.mark.parametrize("name", ["index", "detect", "install"])
def test_the_examples_of_help_run(shell, tmp_path, name):
    example = import_module(f"felloe.cli.{name}").EXAMPLE
    assert example.splitlines()[0] in build_parser([name])[1][name].format_help()
    assert all(shell(example.replace("/host", "machine")))


@pytest.mark.parametrize("package", ["index", "hardware", "install"])
def test_every_public_name_is_documented(package):
    for public in import_module(f"felloe.{package}").__all__:
        assert re.search(rf"[`. ]{public}[`(,]", read_page("reference/api")), public


def test_every_channel_is_documented():
    for profile in built_in_profiles():
        for index in profile.install.indexes:
            row = rf"^\|[^|]*`{profile.name}`.*`{index.channel}`"
            assert re.search(row, read_page("concepts/sets"), re.MULTILINE)
