"""Prebuilt extensions follow torch, and an installed torch stays."""

import zipfile

import pytest

from support.commands import run
from support.sysroots import nvidia, put
from support.torch_builds import NATIVE, extension, rocm_set, sdist, torch, trio, wheel

both = pytest.mark.parametrize("installer", ["pip", "uv"])
# pip takes a second for each run.
uv_or_slowly_pip = pytest.mark.parametrize("installer", [pytest.param("pip", marks=pytest.mark.full), "uv"])
CUDA_13 = [
    'cuda-toolkit[cublas]==13.0.3; platform_system == "Linux"',
    'nvidia-cudnn-cu13==9.24.0.43; platform_system == "Linux"',
]


@pytest.fixture
def links(tmp_path):
    """flash-attn as it is published: for two ABIs, and with the label in the file name only."""
    folder = tmp_path / "links"
    for version in ("2.1", "2.6", "2.8", "2.10"):
        for abi in ("TRUE", "FALSE"):
            extension(folder, "flash-attn", f"2.8.3+cu12torch{version}cxx11abi{abi}", in_name_only=True)
    sdist(folder, "flash_attn", "2.9.0", requires=["torch"])
    return folder


@pytest.fixture
def torches(house):
    for version in (
        "2.1.2+cu121",
        "2.6.0+cu124",
        "2.8.0+cu126",
        "2.8.0+cu128",
        "2.9.1+cu128",
        "2.10.0+cu128",
    ):
        torch(house, version)
    torch(house, "2.11.0+cu128")


def unlabelled_cuda_torch(folder, version="2.14.1"):
    wheel(folder, "cuda-toolkit", "13.0.3.0", extras=["cublas"], files={})
    wheel(folder, "nvidia-cudnn-cu13", "9.24.0.43")
    return torch(folder, version, requires=CUDA_13, cuda="13.0")


@pytest.mark.parametrize(
    ("words", "chosen", "label"),
    [
        (["flash-attn"], "2.10.0+cu128", "cu12torch2.10cxx11abitrue"),
        (["flash-attn", "torch==2.8.0"], "2.8.0+cu128", "cu12torch2.8cxx11abitrue"),
        (["flash-attn", "torch<2.8"], "2.6.0+cu124", "cu12torch2.6cxx11abifalse"),
        (["flash-attn", "--torch-version-prefix", "2.1"], "2.1.2+cu121", "cu12torch2.1cxx11abifalse"),
    ],
)
def test_torch_and_an_extension_are_chosen_together(plan, torches, links, words, chosen, label):
    assert plan(*words, "--find-links", links) == {"torch": chosen, "flash-attn": f"2.8.3+{label}"}


def test_several_pages_and_the_sdks_minor_version(plan, serve, torches, links, tmp_path):
    for label in ("pt28cu126", "pt28cpu", "pt210cu130", "pt21cu118"):
        extension(tmp_path / "pyg", "torch-scatter", f"2.1.2+{label}", requires=[])
    server = serve()
    server.publish(tmp_path / "pyg", "/pyg", layout="flat")
    server.routes["/pyg/torch"] = server.routes.pop("/pyg/")
    chosen = plan("flash-attn", "torch_scatter", "-f", links, "-f", f"{server.url}/pyg/torch")
    assert (chosen["torch"], chosen["torch-scatter"]) == ("2.8.0+cu126", "2.1.2+pt28cu126")
    assert "/pyg/torch/" not in [hit.path for hit in server.hits]


def test_an_extensions_own_extension_follows_too(plan, torches, tmp_path):
    for version in ("2.8", "2.9"):
        extension(tmp_path / "l", "mamba-ssm", f"2.2+cu12torch{version}", requires=["torch", "causal-conv1d"])
    extension(tmp_path / "l", "causal-conv1d", "1.5+cu12torch2.8")
    chosen = plan("mamba-ssm", "-f", tmp_path / "l")
    assert (chosen["torch"], chosen["causal-conv1d"]) == ("2.8.0+cu128", "1.5+cu12torch2.8")


def test_no_match_shows_each_extensions_builds_and_the_nearest_set(plan, torches, links):
    for version in ("2.8", "2.9"):
        extension(links, "mamba-ssm", f"2.2+cu12torch{version}")
    error = plan("torch==2.9.1", "flash-attn", "mamba-ssm", "-f", links, status=2)
    assert "flash-attn: torch 2.10 (CUDA 12), 2.8 (CUDA 12), 2.6 (CUDA 12), 2.1 (CUDA 12)\n" in error
    assert "mamba-ssm: torch 2.9 (CUDA 12), 2.8 (CUDA 12)\n" in error
    assert (
        "that do fit there:\n  torch==2.8.0+cu128 flash-attn==2.8.3+cu12torch2.8cxx11abitrue mamba" in error
    )


def test_a_pair_or_a_whole_version_overrides_the_label(plan, house, links):
    torch(house, "2.9.1+cu126")
    pair = ["--pair", "torch==2.9.1:flash-attn==2.8.3"]
    assert plan("flash-attn", "-f", links, *pair)["flash-attn"].endswith("abitrue")
    extension(house, "ops", "1.0+cu128torch2.9")
    assert "is built for CUDA 12.8, and torch 2.9.1+cu126 for CUDA 12.6" in plan("ops", status=2)
    assert plan("ops==1.0+cu128torch2.9")["torch"] == "2.9.1+cu126"


def test_links_that_are_not_there_are_an_error(plan, serve, torches):
    assert "which --find-links gives, answered 403" in plan("torch", "-f", f"{serve().url}/x", status=2)


@both
def test_installing_beside_the_installed_torch_needs_no_index(install, env, links, tmp_path, installer):
    env.put(torch(tmp_path / "old", "2.8.0+cu128", cuda="12.8"))
    marker = put(env.site, "torch/__init__.py", (env.site / "torch/__init__.py").read_text() + "# mine\n")
    words = ["flash-attn", "-f", links, "--installer", installer]
    assert "torch==2.8.0+cu128  (installed)" in install(*words).stdout
    assert marker.read_text().endswith("# mine\n")
    assert env.output("import flash_attn; print(flash_attn.built_for)") == "cu12torch2.8cxx11abiTRUE"
    assert (
        run(env.python, "-m", "pip", "freeze").stdout.splitlines()[0].replace("-", "_") == "flash_attn==2.8.3"
    )
    assert install(*words, "--dry-run", "--json").json["kept"] == ["torch", "flash-attn"]


@uv_or_slowly_pip
def test_a_build_for_another_torch_is_found_and_replaced(install, env, links, tmp_path, installer):
    env.put(torch(tmp_path / "old", "2.8.0+cu128", cuda="12.8"), *links.glob("*torch2.10cxx11abiTRUE*"))
    assert "is built for torch 2.10, not for 2.8.0+cu128" in install("--check", status=1).stdout
    text = install("flash-attn", "-f", links, "--installer", installer).stdout
    assert "with 2.8.3+cu12torch2.8cxx11abitrue: it is built for torch 2.10, not for 2.8.0+cu128" in text
    assert env.output("import flash_attn; print(flash_attn.built_for)") == "cu12torch2.8cxx11abiTRUE"


def test_the_installed_torch_is_never_replaced_to_suit_an_extension(
    plan, install, env, torches, house, links
):
    env.put(*house.glob("torch-2.9.1*"))
    error = install("flash-attn", "-f", links, status=2).stderr
    assert "the nearest set by their labels: 'torch==2.10.*' flash-attn" in error
    assert "torch 2.9.1+cu128 stays unless you name another version or pass --upgrade" in error
    assert "torch==2.10.0+cu128 flash-attn==" in plan("flash-attn", "-f", links, status=2)
    assert plan("flash-attn", "-f", links, "--upgrade")["torch"] == "2.10.0+cu128"


def test_a_torch_that_another_tool_unpacked_stays_if_it_is_whole(plan, env, torches, house):
    with zipfile.ZipFile(next(house.glob("torch-2.8.0+cu128*"))) as archive:
        archive.extractall(env.site)
    assert plan("torch") == {"torch": "2.8.0+cu128"}
    (env.site / "torch/__init__.py").unlink()
    assert plan("torch") == {"torch": "2.11.0+cu128"}
    assert plan.outcome.json["replacements"][0]["reason"] == "its install was cut short"


def test_the_installed_torchs_abi_is_read_from_its_files(plan, env, links, house):
    config = {"torch/share/cmake/Torch/TorchConfig.cmake": 'set(FLAGS "-D_GLIBCXX_USE_CXX11_ABI=1")'}
    env.put(wheel(house, "torch", "2.6.0+cu124", tag=NATIVE, files=config))
    assert plan("flash-attn", "-f", links)["flash-attn"] == "2.8.3+cu12torch2.6cxx11abitrue"


@pytest.mark.parametrize(
    ("installed", "words", "chosen", "reason"),
    [
        ("2.8.0+cu126", [], "2.8.0+cu126", None),
        ("2.8.0+cu126", ["--gpu", "8.6"], "2.8.0+cu126", None),
        ("2.8.0+cu126", ["--upgrade"], "2.9.1+cu128", "an upgrade was asked for"),
        ("2.8.0+cu126", ["--torch-version", ">=2.9"], "2.9.1+cu128", "torch>=2.9 was asked for"),
        ("2.8.0+cu126", ["--sdk-version", "12.8"], "2.9.1+cu128", "version 12.8 was asked for"),
        ("2.8.0+cu126", ["--gpu", "sm_120"], "2.9.1+cu128", "it has no kernels for sm_120"),
        ("2.8.0+cpu", ["--gpu", "sm_90"], "2.9.1+cu128", "it is built for CPU, and CUDA is needed"),
    ],
)
def test_when_the_installed_torch_stays(plan, env, house, tmp_path, installed, words, chosen, reason):
    trio(house, "cu126", ("2.8.0", "0.23.0", "2.8.0"))
    trio(house, "cu128")
    env.put(torch(tmp_path / "old", installed))
    versions = plan(*words)
    assert versions["torch"] == chosen
    assert versions["torchvision"].partition("+")[2] == chosen.partition("+")[2]
    replacements = plan.outcome.json["replacements"]
    assert [reason in each["reason"] for each in replacements] == ([True] if reason else [])


def test_the_rest_of_an_installed_set_comes_from_its_own_index(vendors, install, env, house, tmp_path):
    trio(house, "cu126", ("2.8.0", "0.23.0", "2.8.0"))
    vendors.publish(house, "/download.pytorch.org/whl/cu126")
    env.put(*house.glob("torch-*"))
    assert "torchvision==0.23.0+cu126" in install("--dry-run").stdout
    env.put(*house.iterdir())
    vendors.hits.clear()
    assert install("--skip-verify").stdout.count("(installed)") == 3
    assert vendors.hits == []


def test_a_kept_torch_gets_the_device_packages_of_another_gpu(serve, install, env, house):
    rocm_set(house, "7.14.0", gpus=["gfx942", "gfx1100"])
    words = ["--installer", "uv", "--skip-verify", "--index-url"]
    install(*words, serve().publish(house), "--gpu", "gfx942")
    rocm_set(house, "10.0.0", gpus=["gfx942", "gfx1100"])
    install(*words, serve().publish(house), "--gpu", "gfx1100")
    assert env.versions()["amd-torch-device-gfx1100"] == "2.9.1+rocm7.14.0"


def test_what_depends_on_a_replaced_torch_is_named_first(plan, env, torches, house, links):
    env.put(*house.glob("torch-2.8.0+cu128*"), *links.glob("*torch2.8cxx11abiTRUE*"))
    plan("torch", "--upgrade")
    assert (
        "warning[dependent-broken]: flash-attn 2.8.3+cu12torch2.8cxx11abitrue is built" in plan.outcome.stderr
    )


@uv_or_slowly_pip
def test_nothing_is_built_from_source_unasked(serve, install, env, house, tmp_path, installer):
    torch(house, "2.9.1+cpu")
    sdist(house, "ops", "1.0", requires=["torch"])
    wheel(house, "tool", "1.0", requires=["torch", "helper"])
    wheel(house, "helper", "1.0", requires=["deep"])
    sdist(house, "deep", "1.0")
    words = ["--index-url", serve().publish(house), "--installer", installer, "--skip-verify"]
    assert "pass --allow-build ops" in install("ops", *words, status=2).stderr
    assert "--allow-build NAME" in install("tool", *words, status=2).stderr
    assert env.versions() == {}
    install("ops", "tool", *words, "--allow-build", "ops", "--allow-build", "deep")
    assert set(env.versions()) == {"torch", "ops", "tool", "helper", "deep"}


def test_an_unlabelled_torch_is_known_by_its_requirements(plan, house):
    unlabelled_cuda_torch(house)
    torch(house, "1.12.0")
    assert plan("torch", "--sdk-version", "13.0")["torch"] == "2.14.1"
    assert (plan.outcome.json["sdk"], plan.outcome.stderr) == ("CUDA 13.0", "")
    for words in (["--gpu", "gfx942"], ["--sdk", "cpu"], ["--sdk-version", "12.8"]):
        assert "is built for CUDA 13.0, by its requirements" in plan("torch", *words, status=2)
    assert "so it has no kernels for sm_61" in plan("torch", "--gpu", "sm_61", status=2)


def test_requirements_for_another_system_mean_a_cpu_build(plan, house):
    torch(house, "2.14.1", requires=['cuda-toolkit==13.0.3; platform_system == "Plan9"'])
    assert "is built for CPU" in plan("torch", "--gpu", "sm_90", status=2)
    assert plan("torch", "--sdk", "cpu") == {"torch": "2.14.1"}


def test_a_check_holds_an_unlabelled_torch_against_the_gpu_and_the_driver(install, env, house, machine):
    unlabelled_cuda_torch(house)
    env.put(*house.iterdir())
    assert "built for CUDA 13.0" in install("--check", "--sdk-version", "13.0").stdout
    assert "it has no kernels for sm_61" in install("--check", "--gpu", "sm_61", status=1).stdout
    nvidia(machine, "550.144.03", 0x2684)
    assert "needs driver 580.65.06" in install("--check", status=1).stdout


def test_a_build_from_source_is_known_by_its_version_file(plan, env, house, tmp_path):
    files = {"torch/version.py": "cuda: Optional[str] = '12.6'\nhip: Optional[str] = None\n"}
    env.put(wheel(tmp_path / "old", "torch", "2.8.0a0+git1a2b3c4", tag=NATIVE, files=files))
    trio(house, "cu128")
    assert plan("torch", "--gpu", "sm_87") == {"torch": "2.8.0a0+git1a2b3c4"}
    assert "as nothing says otherwise" in plan.outcome.json["assumptions"][0]


def test_an_index_of_extensions_takes_torch_from_the_extra_index(plan, serve, house, tmp_path):
    extension(house, "ops", "1.0+cu130torch2.14.1", requires=["torch==2.14.1"])
    unlabelled_cuda_torch(tmp_path / "general")
    assert "torch is not on the index" in plan("ops", status=2)
    assert plan("ops", "--extra-index-url", serve().publish(tmp_path / "general"))["torch"] == "2.14.1"


@both
def test_a_lock_and_constraints_with_a_label_in_the_name_only(serve, install, env, house, links, installer):
    env.put(torch(house, "2.8.0+cu128"))
    files = ["--lock", "pylock.toml", "--constraints", "constraints.txt"]
    install("flash-attn", "--index-url", serve().publish(house), "-f", links, "--dry-run", *files)
    program = {"pip": [env.python, "-m", "pip"], "uv": ["uv", "pip"]}[installer]
    run(*program, "install", "--no-index", "-r", "pylock.toml", env={"VIRTUAL_ENV": env.path})
    run(
        *program,
        "install",
        "--no-index",
        "-c",
        "constraints.txt",
        "flash-attn",
        env={"VIRTUAL_ENV": env.path},
    )
    assert env.versions()["flash-attn"] == "2.8.3"
