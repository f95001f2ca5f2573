"""The user's entries in a uv project: each is obeyed or shown, and none is lost."""

import os
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from felloe import Error
from felloe.install import Request, choose, install
from support.commands import felloe, run
from support.environments import Venv
from support.sysroots import put
from support.torch_builds import PURE, extension, torch, trio, wheel

HEAD = '[project]\nname = "demo"\nversion = "0.1"\nrequires-python = ">={}.{}"\n'.format(*sys.version_info)
INDEX = '[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\nexplicit = true\n'
# As the first release wrote it.
EARLIER = """\
dependencies = ["torch", "torchvision"]

[dependency-groups]
felloe = [
    "nvidia-cublas-cu12==12.6",
    "torch==2.8.0+cpu",
    "torchvision==0.23.0+cpu",
]
dev = []

[tool.uv]
default-groups = ["dev", "felloe"]

[tool.uv.sources]
torch = {index = "felloe"}
torchvision = {url = "CPU/torchvision/torchvision-0.23.0%2Bcpu-py3-none-any.whl"}

[[tool.uv.index]]
name = "felloe"
url = "CPU/"
explicit = true
"""


class Site:
    """A project with an environment, a general index, and a vendor's indexes for the CPU and for CUDA."""

    def __init__(self, tmp_path, server, command, machine):
        self.folder, self.houses, self.server = tmp_path / "demo", tmp_path / "houses", server
        self.command, self.machine = command, machine
        self.pyproject = self.folder / "pyproject.toml"
        self.env = Venv(self.folder / ".venv", with_pip=False)
        for house, label in (("general", ""), ("cpu", "cpu"), ("cuda", "cu128")):
            trio(self.houses / house, label, tag=PURE)
            trio(self.houses / house, label, ("2.8.0", "0.23.0", "2.8.0"), tag=PURE)
        wheel(self.houses / "general", "linter", "1")
        self.general, self.cpu, self.cuda = map(self.publish, ("general", "cpu", "cuda"))

    def publish(self, house):
        return self.server.publish(self.houses / house, f"/{house}")

    def write(self, text, head=HEAD):
        self.pyproject.write_text(head + text.replace("CPU/", self.cpu).replace("CUDA/", self.cuda))

    def words(self, *words):
        index = [] if "--index-url" in words else ["--index-url", self.cuda]
        return [
            "install",
            *words,
            *index,
            "--project",
            self.folder,
            "--sysroot",
            self.machine,
            "--skip-verify",
        ]

    def install(self, *words):
        """Returns what is installed once uv has synced."""
        self.command(*self.words(*words))
        run("uv", "sync", "--project", self.folder)
        return self.env.versions()

    def refusal(self, *words):
        before = self.pyproject.read_bytes(), sorted(self.folder.iterdir()), self.env.versions()
        error = self.command(*self.words(*words), status=2).stderr
        assert (self.pyproject.read_bytes(), sorted(self.folder.iterdir()), self.env.versions()) == before
        return error

    def choose(self, *requirements):
        request = Request(
            requirements=requirements, project=self.folder, index_url=self.cuda, sysroot=self.machine
        )
        return choose(request)

    @property
    def document(self):
        return tomllib.loads(self.pyproject.read_text())

    @property
    def pins(self):
        return self.document["dependency-groups"]["felloe"]


@pytest.fixture
def site(tmp_path, serve, command, machine, monkeypatch):
    site = Site(tmp_path, serve(absent=404), command, machine)
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", site.general)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    site.write("")
    return site


@pytest.mark.parametrize(
    ("text", "typed", "shown"),
    [
        ('[dependency-groups]\nfelloe = ["linter==1"]\n', "torch", 'felloe = ["linter==1"]'),
        (INDEX.format(name="felloe", url="CPU/"), "torch", "an index of its own that is called felloe"),
        ('[tool.uv.sources]\nTorch = {git = "https://me:secret@127.0.0.1/t"}\n', "torch", "127.0.0.1/t"),
        ('[tool.uv.sources]\ntorch = [{index = "c", group = "ci"}]\n', "torch", 'group = "ci"'),
        (
            '[dependency-groups]\nold = ["torch<2.9"]\n',
            "torch==2.9.1",
            '"torch<2.9" in dependency-groups.old',
        ),
        (
            '[tool.uv]\nconstraint-dependencies = ["torch<2"]\n',
            "torch",
            '"torch<2" in tool.uv.constraint-dep',
        ),
        (
            '[tool.uv]\noverride-dependencies = ["torch>=2"]\n',
            "torch==2.8.0",
            "would replace torch==2.8.0+cu128",
        ),
        ('[tool.uv]\nexclude-dependencies = ["torch"]\n', "torch", "what is left out by"),
        ("[tool.uv]\nno-sources = true\n", "torch", "`uv lock` would fail"),
        ("[tool.uv]\nenvironments = [\"sys_platform == 'darwin'\"]\n", "torch", "`uv sync` would fail"),
        ('dependencies = ["absent"]\n', "torch", "absent was not found"),
    ],
)
def test_an_entry_in_the_way_is_shown_and_nothing_changes(site, text, typed, shown):
    site.write(text)
    error = site.refusal(typed)
    assert shown in error
    assert "secret" not in error
    assert "/felloe-" not in error


def test_the_source_of_a_workspaces_root_binds_its_members(site, tmp_path):
    root = '[tool.uv.workspace]\nmembers = ["demo"]\n[tool.uv.sources]\ntorch = {index = "cpu"}\n'
    put(tmp_path, "pyproject.toml", root + INDEX.format(name="cpu", url=site.cpu))
    site.env = Venv(tmp_path / ".venv", with_pip=False)
    assert f"pass --index-url {site.cpu}" in site.refusal("torch")
    assert site.install("torch", "--index-url", site.cpu) == {"torch": "2.9.1+cpu"}
    assert "sources" not in site.document["tool"]["uv"]


def test_a_root_with_no_project_of_its_own_keeps_the_set(site):
    site.write("[tool.uv.workspace]\nmembers = []\n", head="")
    assert site.install("torch") == {"torch": "2.9.1+cu128"}


@pytest.mark.parametrize(
    "text",
    [
        'dependencies = ["torch @ CUDA/torch/torch-2.8.0%2Bcu128-py3-none-any.whl"]\n',
        'dependencies = ["torch"]\n[tool.uv.sources]\n'
        'torch = {url = "CUDA/torch/torch-2.8.0%2Bcu128-py3-none-any.whl"}\n',
    ],
)
def test_a_wheel_that_the_user_names_stays_run_after_run(site, text):
    site.write(text)
    run("uv", "sync", "--project", site.folder)
    for _ in range(2):
        assert site.install("torchvision") == {"torch": "2.8.0+cu128", "torchvision": "0.23.0+cu128"}
    assert "torch-2.8.0%2Bcu128" in site.refusal("--upgrade")
    assert "torch-2.8.0%2Bcu128" in site.pyproject.read_text()


def test_a_requirement_changes_only_where_another_was_typed(site):
    site.write('dependencies = ["torch<2.9"]\n')
    assert site.install("torch>=2.7")["torch"] == "2.8.0+cu128"
    assert site.document["project"]["dependencies"] == ["torch<2.9"]
    assert site.install("torch>=2.9")["torch"] == "2.9.1+cu128"
    assert site.document["project"]["dependencies"] == ["torch==2.9.1"]


def test_an_ordinary_package_that_is_typed_stays_in_the_typed_range(site):
    wheel(site.houses / "general", "linter", "2")
    site.publish("general")
    assert site.install("torch", "linter<2")["linter"] == "1"
    assert site.install("torch", "linter")["linter"] == "1"
    assert site.install("torch", "linter>=2")["linter"] == "2"
    assert site.document["project"]["dependencies"] == ["torch", "linter>=2"]
    site.write("[tool.uv.workspace]\nmembers = []\n", head="")
    assert site.install("torch", "linter<2")["linter"] == "1"


def test_a_limit_leaves_the_default_set_whole_and_an_extra_optional(site):
    site.write('[project.optional-dependencies]\ngpu = ["torch<2.9"]\n')
    assert site.install() == {
        "torch": "2.8.0+cu128",
        "torchvision": "0.23.0+cu128",
        "torchaudio": "2.8.0+cu128",
    }
    assert "torch" not in site.document["project"]["dependencies"]


def test_the_first_releases_record_is_replaced_and_the_users_lines_in_it_stay(site):
    site.write(EARLIER.replace("felloe = [\n", 'felloe = [\n    "linter==1",  # ours\n'))
    assert site.install() == {"linter": "1", "torch": "2.9.1+cu128", "torchvision": "0.24.1+cu128"}
    assert site.pins == ["linter==1", "torch==2.9.1+cu128", "torchvision==0.24.1+cu128"]
    assert '"linter==1",  # ours' in site.pyproject.read_text()
    assert site.cpu not in site.pyproject.read_text()


def test_the_index_stays_where_the_user_takes_another_package_from_it(site):
    site.write(EARLIER.replace("torch = {", 'torchaudio = {index = "felloe"}\ntorch = {'))
    assert "takes torchaudio from the index felloe" in site.refusal()


@pytest.mark.parametrize(
    "text",
    [
        "[tool]\nuv = {package = false}\n",
        "[tool]\nuv.package = false\n",
        "[tool.uv]\npackage = false\n[tool.ruff]\nfix = true\n[tool.uv.sources]\n",
        '[tool.uv]\nindex = [{name = "cpu", url = "CPU/", explicit = true}]\ndefault-groups = "all"',
        "[tool.uv.pip]\nstrict = true\n[dependency-groups]\nfelloe = []\nDev = []\n",
        INDEX.format(name="a", url="CPU/") + "[tool.ruff]\n" + INDEX.format(name="b", url="CPU/"),
        '[tool.uv]\nsources.other = {path = "x"}\n',
        'description = """\nFirst\n[not a table]\n"""\n[tool.uv.sources.other]\npath = "x"\n',
    ],
)
def test_each_way_of_writing_the_tables(site, text):
    site.write(text)
    before = site.pyproject.read_text()
    assert site.install("torch") == {"torch": "2.9.1+cu128"}
    characters = iter(site.pyproject.read_text())
    assert all(each in characters for each in before)


def test_a_private_dependency_is_not_left_to_a_stranger(site):
    torch(site.houses / "cuda", "2.10.0+cu128", requires=["private", "only-here", "copied"])
    for name in ("private", "only-here", "copied"):
        wheel(site.houses / "cuda", name, "1.0")
    for name, version in (("private", "99"), ("copied", "1.0"), ("copied", "2.0")):
        wheel(site.houses / "general", name, version)
    site.publish("cuda"), site.publish("general")
    for _ in range(2):
        assert site.install("torch").items() >= {"private": "1.0", "only-here": "1.0"}.items()
        assert site.pins == ["only-here", "private", "torch==2.10.0+cu128"]
    assert site.install("torch", "--index-url", site.cpu) == {"torch": "2.9.1+cpu"}
    assert site.pins == ["torch==2.9.1+cpu"]


def test_the_projects_own_index_goes_before_the_sets(site):
    torch(site.houses / "cuda", "2.10.0+cu128", requires=["helper"])
    wheel(site.houses / "cuda", "helper", "99")
    wheel(site.houses / "company", "helper", "1.0")
    site.publish("cuda")
    site.write(f'[[tool.uv.index]]\nurl = "{site.publish("company")}"\n')
    assert site.install("torch")["helper"] == "1.0"


def test_links_are_remembered_by_a_run_that_does_not_name_them(site):
    links = site.folder / "wheels"
    extension(links, "flash-attn", "2.8.3+cu12torch2.9", requires=["torch", "einops"])
    wheel(links, "einops", "1.0")
    site.install("torch", "flash-attn", "--find-links", links)
    assert site.install("torchvision").keys() == {"torch", "torchvision", "flash-attn", "einops"}


@pytest.mark.parametrize("is_moved_to_a_group", [False, True])
def test_an_extension_from_links_is_never_taken_from_the_default_index(site, is_moved_to_a_group):
    extension(site.houses / "links", "ours", "1.0+cu12torch2.9")
    wheel(site.houses / "general", "ours", "99")
    site.publish("general")
    site.install("torch", "ours", "--find-links", site.houses / "links")
    if is_moved_to_a_group:
        text = site.pyproject.read_text().replace(', "ours"]', "]").replace("dev = []", 'dev = ["ours"]')
        site.pyproject.write_text(text)
    assert site.install("torchvision")["ours"] == "1.0+cu12torch2.9"
    assert "takes ours from" in site.refusal("torch==2.8.0")


def test_an_index_in_the_projects_folder_is_found_from_anywhere(site):
    site.command("index", site.houses / "cuda", "-o", site.folder / "site")
    assert site.install("torch", "--index-url", site.folder / "site") == {"torch": "2.9.1+cu128"}


def test_other_systems_are_left_alone_where_the_set_cannot_serve_them(site):
    torch(site.houses / "cuda", "2.10.0+cu128")
    site.publish("cuda")
    site.write("[tool.uv]\nrequired-environments = [\"sys_platform == 'win32'\"]\n")
    assert site.install("torch") == {"torch": "2.10.0+cu128"}
    assert site.pins[0].startswith("torch==2.10.0+cu128; sys_platform == 'linux'")


def test_two_choices_are_both_recorded_or_the_later_stops(site):
    vision, audio, older = (site.choose("torch", name) for name in ("torchvision", "torchaudio", "torch<2.9"))
    install(vision)
    install(audio)
    with pytest.raises(Error, match=r"another run has recorded torch==2\.9\.1"):
        install(older)
    run("uv", "sync", "--project", site.folder)
    expected = {"torch": "2.9.1+cu128", "torchvision": "0.24.1+cu128", "torchaudio": "2.9.1+cu128"}
    assert site.env.versions() == expected


def test_runs_at_once_lose_no_pin(site, tmp_path):
    def start(name):
        # As for two users, who share no cache.
        return felloe(*site.words("torch", name), env={"FELLOE_CACHE_DIR": str(tmp_path / name)})

    with ThreadPoolExecutor() as pool:
        list(pool.map(start, ("torchvision", "torchaudio")))
    assert sorted(site.pins) == ["torch==2.9.1+cu128", "torchaudio==2.9.1+cu128", "torchvision==0.24.1+cu128"]


def test_what_the_user_saves_during_the_install_stays(site):
    install(site.choose("torch"), log=lambda line: site.write('dependencies = ["linter"]\n'))
    assert site.document["project"]["dependencies"] == ["linter", "torch"]


def test_mode_owner_and_link_stay(site, tmp_path):
    real = site.pyproject.rename(tmp_path / "kept elsewhere.toml")
    site.pyproject.symlink_to(real)
    real.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(real, 1234, 4321)
    before = real.stat()
    site.install("torch")
    after = real.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert "torch==" in real.read_text()
