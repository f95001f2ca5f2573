"""Seeded uv projects of many shapes. Real uv says whether each still locks, and keeps the set."""

import codecs
import os
import random
import sys
import tomllib
from dataclasses import dataclass, field

import pytest
import tomli_w
import tomlkit

from support.commands import run
from support.environments import Venv
from support.sysroots import put
from support.torch_builds import PURE, extension, torch, torchvision, wheel

PYTHON = "{}.{}".format(*sys.version_info)
HERE, ELSEWHERE = "sys_platform == 'linux'", "sys_platform == 'darwin'"
RELEASES = {"2.8.0": "0.23.0", "2.9.1": "0.24.1"}
BACKEND = """
import os, zipfile
def build_editable(folder, config_settings=None, metadata_directory=None):
    open("src/built", "w").close()
    name = "demo-0.1-py3-none-any.whl"
    needs = "".join(f"Requires-Dist: {line}" for line in open("requirements.txt"))
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        head = "Metadata-Version: 2.1\\nName: demo\\nVersion: 0.1\\n"
        wheel.writestr("demo-0.1.dist-info/METADATA", head + needs)
        wheel.writestr("demo-0.1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("demo-0.1.dist-info/RECORD", "")
    return name
build_wheel = build_editable
"""


@dataclass
class Shape:
    """A project in the making, and what felloe must do with it."""

    urls: dict
    project: dict = field(default_factory=dict)
    groups: dict = field(default_factory=dict)
    uv: dict = field(default_factory=dict)
    # uv reads these from the root of a workspace alone.
    root_uv: dict = field(default_factory=dict)
    sibling: list = field(default_factory=list)
    torch: str = "2.9.1"
    # felloe cannot obey one of its entries.
    must_stop: bool = False

    def extra(self, name, *requirements):
        self.project.setdefault("optional-dependencies", {})[name] = list(requirements)

    def source(self, name, source, *indexes):
        self.uv.setdefault("sources", {})[name] = source
        for index in indexes:
            self.uv.setdefault("index", []).append({"name": index, "url": self.urls[index], "explicit": True})


def about_torch(shape, rng):
    """Add one of the ways in which people ask for torch, limit it, or say where it comes from."""
    limit = rng.choice(["torch<2.9", "Torch == 2.8.*", "torch~=2.8.0", f"torch!=2.9.1; {HERE}"])
    needs = shape.project["dependencies"]
    kind = rng.choice(
        [
            "nothing",
            "plain",
            "limit",
            "extra",
            "group",
            "dev",
            "constraint",
            "override",
            "sibling",
            "companion",
            "by-marker",
            "own-index",
            "index-by-marker",
            "other-index",
            "index-by-extra",
            "conflicting",
            "url",
        ]
    )
    if kind in ("limit", "extra", "group", "dev", "constraint", "override", "sibling", "companion"):
        shape.torch = "2.8.0"
    match kind:
        case "plain":
            needs.append("torch>=2.7")
        case "limit":
            needs.append(limit)
        case "extra":
            shape.extra("gpu", limit)
        case "group":
            shape.groups |= {"train": [limit], "all": [{"include-group": "train"}]}
        case "dev":
            shape.uv["dev-dependencies"] = [limit]
        case "constraint":
            shape.root_uv["constraint-dependencies"] = [limit]
        case "override":
            shape.root_uv["override-dependencies"] = ["torch==2.8.0"]
        case "sibling":
            shape.sibling.append(limit)
        case "companion":
            shape.extra("vision", "torchvision<0.24")
        case "by-marker":
            needs += [f"torch==2.8.0; {ELSEWHERE}", f"torch>=2.9; {HERE}"]
        case "own-index":
            needs.append("torch")
            shape.source("torch", {"index": "cuda"}, "cuda")
        case "index-by-marker":
            needs.append("torch")
            choices = [{"index": "cpu", "marker": ELSEWHERE}, {"index": "cuda", "marker": HERE}]
            shape.source("torch", choices, "cpu", "cuda")
        case "other-index":
            needs.append("torch")
            shape.source("torch", {"index": "cpu"}, "cpu")
        case "index-by-extra":
            shape.extra("cpu", "torch")
            shape.extra("cuda", "torch")
            shape.source("torch", [{"index": name, "extra": name} for name in ("cpu", "cuda")], "cpu", "cuda")
            shape.uv["conflicts"] = [[{"extra": "cpu"}, {"extra": "cuda"}]]
        case "conflicting":
            shape.groups |= {"old": ["torch==2.8.0"], "new": ["torch==2.9.1"]}
            shape.uv["conflicts"] = [[{"group": "old"}, {"group": "new"}]]
        case "url":
            needs.append(f"torch @ {shape.urls['cpu']}torch/torch-2.8.0%2Bcpu-{PURE}.whl")
    shape.must_stop = kind in ("other-index", "index-by-extra", "conflicting", "url")
    return kind


def about_the_rest(shape, rng):
    """Add entries that have nothing to do with torch."""
    shape.project["requires-python"] = rng.choice([">=3.8", f">={PYTHON}", f"=={PYTHON}.*", ">=3.9,<4"])
    if rng.random() < 0.4:
        shape.groups["dev"] = ["linter"]
    if rng.random() < 0.3:
        shape.groups["docs"] = ["linter"]
        shape.uv["default-groups"] = rng.choice([[], ["docs"]])
    if rng.random() < 0.3:
        shape.project["dependencies"].append("neighbour")
        shape.source("neighbour", {"path": "NEIGHBOUR"})
    if rng.random() < 0.2:
        shape.root_uv["environments"] = [HERE, ELSEWHERE]
    if rng.random() < 0.2:
        shape.root_uv["resolution"] = "lowest-direct"
    if rng.random() < 0.2 and "conflicts" not in shape.uv:
        shape.groups |= {"left": ["linter==1"], "right": ["filelock"]}
        shape.uv["conflicts"] = [[{"group": "left"}, {"group": "right"}]]


def write_project(top, shape, kind, rng):
    """Write the shape alone, as a member or as a root, and return the project's folder."""
    layout = rng.choice(["member", "root"] if shape.sibling else ["alone", "alone", "member", "root"])
    folder = top / "packages/demo" if layout == "member" else top
    neighbour = wheel(top.parent / "beside", "neighbour", "1.0")
    if "neighbour" in shape.uv.get("sources", ()):
        shape.uv["sources"]["neighbour"] = {"path": os.path.relpath(neighbour, folder)}
    document = {"project": shape.project, "dependency-groups": shape.groups, "tool": {"uv": shape.uv}}
    if layout != "alone":
        shape.root_uv["workspace"] = {"members": ["packages/*"]}
        sibling = {"name": "sibling", "version": "1", "dependencies": shape.sibling}
        put(top, "packages/sibling/pyproject.toml", tomli_w.dumps({"project": sibling}))
    if layout == "member":
        # The root's override takes the place of a member's source too.
        shape.must_stop |= kind == "override"
        put(top, "pyproject.toml", tomli_w.dumps({"tool": {"uv": shape.root_uv}}))
    else:
        shape.uv.update(shape.root_uv)
    if rng.random() < 0.25 and kind in ("nothing", "plain", "group", "own-index", "sibling"):
        put(folder, "requirements.txt", "".join(f"{each}\n" for each in shape.project.pop("dependencies")))
        put(folder, "backend.py", BACKEND)
        put(folder, "src/demo.py", "")
        shape.project["dynamic"] = ["dependencies"]
        document["build-system"] = {"requires": [], "build-backend": "backend", "backend-path": ["."]}
    if rng.random() < 0.25 and not shape.root_uv.keys() - {"workspace"}:
        put(top, "uv.toml", 'link-mode = "copy"\n')
    document = {key: value for key, value in document.items() if value and value != {"uv": {}}}
    text = "# Ours.\n" + rng.choice([tomli_w.dumps, tomlkit.dumps])(document)
    if rng.random() < 0.3:
        text = text.replace("\n", "\r\n")
    mark = codecs.BOM_UTF8 if rng.random() < 0.2 else b""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_bytes(mark + text.encode())
    return folder


def holds(new, old):
    """Whether all of `old` is still in `new`."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return new[: len(old)] == old if isinstance(old, list) else new == old


def files(top):
    """Every file but the empty one with which uv takes turns in an environment, even for a dry run."""
    paths = (path for path in top.rglob("*") if path != top / ".venv/.lock")
    return {path: path.read_bytes() for path in paths if path.is_file() and not path.is_symlink()}


@pytest.fixture
def urls(tmp_path, serve, monkeypatch):
    """A general index, two of a vendor's, and a folder of links."""
    for name, version in (("filelock", "3.0"), ("linter", "1")):
        wheel(tmp_path / "general", name, version)
    torch(tmp_path / "general", "2.4.0", tag=PURE)
    for version, vision in RELEASES.items():
        torch(tmp_path / "general", version, tag=PURE)
        torchvision(tmp_path / "general", vision, tag=PURE, requires=[f"torch=={version}"])
        torch(tmp_path / "cpu", f"{version}+cpu", tag=PURE)
        needs = ["filelock", "helper"]
        torch(tmp_path / "cuda", f"{version}+cu128", tag=PURE, requires=needs, python=">=3.10")
        torchvision(tmp_path / "cuda", f"{vision}+cu128", requires=[f"torch=={version}"])
        extension(
            tmp_path / "links", "flash-attn", f"2.8.3+cu12torch{version[:3]}", requires=["torch", "ein"]
        )
    wheel(tmp_path / "cuda", "helper", "1.0")
    wheel(tmp_path / "general", "helper", "1.0")
    wheel(tmp_path / "links", "ein", "1.0", requires=["ops"])
    wheel(tmp_path / "links", "ops", "1.0")
    server = serve(absent=404)
    urls = {name: server.publish(tmp_path / name, f"/{name}") for name in ("general", "cpu", "cuda")}
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", urls["general"])
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    return urls


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(8, 120))]
)
def test_uv_keeps_the_set_or_nothing_is_changed(seed, urls, command, machine, tmp_path):
    rng = random.Random(seed)
    shape = Shape(urls, {"name": "demo", "version": "0.1", "dependencies": ["filelock>=3"]})
    kind = about_torch(shape, rng)
    about_the_rest(shape, rng)
    if kind in ("own-index", "index-by-marker", "index-by-extra"):
        # The vendor's torch is for no older Python, so the project could not be locked to begin with.
        shape.project["requires-python"] = ">=3.10"
    top = tmp_path / "my work/top"
    folder = write_project(top, shape, kind, rng)
    env = Venv(top / ".venv", with_pip=False)
    pyproject = folder / "pyproject.toml"
    if rng.random() < 0.5:
        run("uv", "lock", "--project", folder)
    before, old = files(top), pyproject.read_bytes()
    words = ["install", "torch", "--project", folder, "--index-url", urls["cuda"], "--gpu", "sm_90"]
    words += ["--sysroot", machine, "--skip-verify"]
    expected = {"torch": f"{shape.torch}+cu128"}
    if rng.random() < 0.4:
        words += ["flash-attn", "--find-links", tmp_path / "links"]
        expected |= {"flash-attn": f"2.8.3+cu12torch{shape.torch[:3]}", "ops": "1.0"}
    if kind == "companion":
        expected["torchvision"] = "0.23.0+cu128"

    if shape.must_stop:
        assert str(pyproject) in command(*words, status=2).stderr
        assert files(top) == before
        return
    if "dynamic" in shape.project:
        command(*words, "--dry-run")
        assert files(top) == before
    command(*words)
    assert expected.items() <= env.versions().items()
    new = pyproject.read_bytes()
    assert holds(tomllib.loads(new.decode("utf-8-sig")), tomllib.loads(old.decode("utf-8-sig")))
    assert new.partition(b"\n")[0] == old.partition(b"\n")[0]
    assert new.count(b"\r\n") == (new.count(b"\n") if b"\r\n" in old else 0)
    run("uv", "lock", "--project", folder)
    run("uv", "sync", "--project", folder)
    assert expected.items() <= env.versions().items()
    command(*words)
    assert pyproject.read_bytes() == new
