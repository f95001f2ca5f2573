"""Packages that do not say which torch they are for are still fitted to the installed one."""

import pytest

from support.native import library
from support.torch_abi import ADD, GONE, STABLE, needing, stand_in_torch
from support.torch_builds import extension, torch, wheel


@pytest.mark.parametrize(
    ("project", "published", "installed", "expected"),
    [
        ("torchcodec", ["0.7.0", "0.9.1", "0.17.0"], "2.9.1+cu128", "0.9.1"),
        ("torchcodec", ["0.7.0", "0.9.1", "0.17.0"], "2.14.1+cu130", "0.17.0"),
        ("torchao", ["0.14.1", "0.15.0", "0.18.0"], "2.9.0+cu128", "0.14.1"),
        ("kernels", ["1.0+cu126", "1.0+cu130", "1.0+rocm7.2"], "2.9.1+cu128", "1.0+cu126"),
    ],
)
def test_a_table_or_a_label_decides(plan, env, house, tmp_path, project, published, installed, expected):
    env.put(torch(tmp_path, installed))
    for version in published:
        extension(house, project, version, requires=[])
    assert plan(project, "--gpu", "sm_80") == {"torch": installed, project: expected}


@pytest.mark.parametrize(("project", "requires"), [("torch_fancy", []), ("fancy", ["torch>=2"])])
def test_otherwise_the_symbols_decide(plan, env, house, tmp_path, project, requires):
    env.put(stand_in_torch(tmp_path, "2.13.0+cpu", symbols=(ADD, *STABLE[:2])))
    for version, symbols in (("1.0", [ADD]), ("2.0", [ADD, GONE]), ("3.0", STABLE)):
        needing(house, *symbols, name=project, version=version, requires=requires)
    name = project.replace("_", "-")
    assert plan(project)[name] == "1.0"
    assert plan.outcome.json["assumptions"] == []
    error = plan(f"{project}>=3", status=2)
    assert "it needs torch_has_storage, which torch 2.13.0+cpu lacks" in error
    assert plan(f"{project}==3.0")[name] == "3.0"


@pytest.mark.parametrize(
    ("installed", "expected"), [("2.13.0+cu132", "3.0"), ("2.13.0+cu130", "2.0"), ("2.13.0+cu128", "1.0")]
)
def test_a_requirement_on_the_runtime_shows_the_sdk(plan, env, house, tmp_path, installed, expected):
    env.put(torch(tmp_path, installed))
    runtimes = ("nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime>=13,<14", "nvidia-cuda-runtime>=13.2,<14")
    for number, runtime in enumerate(runtimes, 1):
        extension(house, "ops", f"{number}.0", requires=["torch>=2.10", runtime])
    wheel(house, "nvidia-cuda-runtime-cu12", "12.8.90")
    wheel(house, "nvidia-cuda-runtime", "13.2.51")
    assert plan("ops", "--gpu", "sm_80")["ops"] == expected


def test_a_cuda_wheel_beside_a_cpu_torch_is_taken_only_by_its_version(plan, env, house, tmp_path):
    env.put(torch(tmp_path, "2.13.0+cpu"))
    extension(house, "ops", "1.0", requires=["torch", "nvidia-cuda-runtime>=13,<14"])
    wheel(house, "nvidia-cuda-runtime", "13.0.96")
    assert "by its requirements, is built for CUDA 13" in plan("ops", status=2)
    plan("ops==1.0")
    assert "build-mismatch" in [each["code"] for each in plan.outcome.json["findings"]]


@pytest.mark.parametrize(
    ("installed", "labels", "advice"),
    [
        (
            "2.14.1+cu128",
            ["cu130torch2.13.0", "cu130torch2.14.1"],
            "'torch==2.14.1.*' ops --sdk-version 13.0\n",
        ),
        ("2.15.0+cu132", ["cu126torch2.14.1", "cu130torch2.14.1"], "'torch==2.14.1.*' ops\n"),
        ("2.9.1+cu128", ["cu128torch2.8.0", "rocm7.2torch2.9.1"], "'torch==2.8.0.*' ops\n"),
        ("2.9.1+cu128", ["cu130torch2.11andhigher"], "'torch==2.11.*' ops --sdk-version 13.0\n"),
    ],
)
def test_the_advice_is_the_smallest_change(plan, env, house, tmp_path, installed, labels, advice):
    env.put(torch(tmp_path, installed))
    for label in labels:
        extension(house, "ops", f"1.0+{label}")
    assert f"the nearest set by their labels: {advice}" in plan("ops", "--gpu", "sm_80", status=2)


@pytest.mark.parametrize(
    ("installed", "cuda", "expected"), [("2.13.0+cu130", "13.0", "2.0"), ("2.13.0+cu128", "12.8", "1.0")]
)
def test_the_runtime_that_a_library_needs_shows_the_sdk(
    plan, env, house, tmp_path, installed, cuda, expected
):
    env.put(stand_in_torch(tmp_path, installed, cuda=cuda))
    for version, major in (("1.0", 12), ("2.0", 13), ("3.0", 11)):
        needing(
            house,
            ADD,
            version=version,
            needs=[library(tmp_path / f"libcudart.so.{major}{'.0' * (major == 11)}")],
        )
    assert plan("ops<3", "--gpu", "sm_80")["ops"] == expected


def test_a_torch_among_the_users_links_does_not_displace_the_installed_one(
    plan, env, house, tmp_path, monkeypatch
):
    env.put(torch(tmp_path, "2.14.1+cu130"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(torch(tmp_path / "links", "2.13.0+cpu").parent))
    extension(house, "ops", "1.0", requires=["torch"])
    assert plan("ops", "--installer", "pip") == {"torch": "2.14.1+cu130", "ops": "1.0"}
