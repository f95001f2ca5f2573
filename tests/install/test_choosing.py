"""Which set is chosen. Most cases are ones that a vendor's script or a plain installer gets wrong."""

import pytest

from felloe import Error
from felloe.install import Request, choose
from support.sysroots import amd_machine
from support.torch_builds import (
    ANY_PYTHON,
    NATIVE,
    PLATFORM,
    remove,
    rocm_sdk,
    rocm_set,
    torch,
    torchvision,
    trio,
    wheel,
)

HASH = "849eec43b" + "0" * 31


def publish_torches(house, *versions):
    for version in versions:
        torch(house, version)


@pytest.mark.parametrize(
    ("versions", "words", "expected"),
    [
        (["2.12.0+rocm7.14.0", "2.11.0+rocm10.0.0"], [], 1),
        (["2.10.0+rocm7.12.0", "2.9.1+rocm7.12.0"], [], 0),
        (["2.9.1+cu92", "2.9.1+cu128"], [], 1),
        (["2.14.0", "2.13.0+rocm10.0.0"], [], 1),
        (["2.9.1+rocm7.12.0", "2.9.1+rocm7.1.1", "2.9.1+rocm7.1.0"], ["--rocm-version", "7.1"], 1),
        (["2.9.1+rocm7.12.0rc10", "2.9.1+rocm7.12.0rc1"], ["--rocm-version", "7.12.0rc1"], 1),
        (["2.9.1+rocm7.12.0rc10", "2.9.1+rocm7.12.0rc2"], [], 0),
        (
            ["2.10.0+rocm7.12.0a20260224", "2.9.1+rocm7.12.0", f"2.11.0+devrocm7.12.0.dev0.{HASH}"],
            ["--rocm-version", "7.12.0"],
            1,
        ),
        (["2.9.0rc1+rocm7.12.0", "2.9.1+rocm7.12.0"], [], 1),
        (["2.10.0rc1+rocm7.12.0", "2.10.0+rocm7.12.0"], [], 1),
        (["2.13.0a0+rocm10.0.0", "2.13.0+rocm10.0.0"], [], 1),
        (["2.10.0a0+rocm7.12.0", "2.9.1+rocm7.12.0"], ["--torch-version-prefix", "2.10"], 0),
        (
            [
                f"2.7.1+devrocm7.12.0.dev0.{HASH}",
                "2.7.1+devrocm7.12.0.dev0.ff" + HASH[2:],
                "2.7.1+rocm7.12.0",
            ],
            ["--rocm-version", f"7.12.0.dev0+{HASH}"],
            0,
        ),
        (
            ["2.13.0+rocm10.1.0a20260811.bkc.20260813", "2.13.0+rocm10.1.0a20260811.bkc.20260814"],
            ["--rocm-version", "10.1.0a20260811+bkc.20260813"],
            0,
        ),
        (["2.10.0+rocm7.12.0", "2.1.2+rocm7.12.0"], ["--torch-version-prefix", "2.1"], 1),
        (
            ["2.10.0+rocm7.12.0", "2.9.1+rocm7.12.0", "2.8.0+rocm7.13.0"],
            ["--torch-version", ">=2.9,<2.10"],
            1,
        ),
        (["2.9.1+rocm7.12.0", "2.9.1+rocm7.13.0"], ["--torch-version", "2.9.1%2Brocm7.12.0"], 0),
        (
            ["2.9.0+rocm7.12.0", "2.9.1+rocm7.12.0", "2.10.0+rocm7.12.0"],
            ["--torch-version", "!=2.9.1", "--torch-version-prefix", "2.9."],
            0,
        ),
        (["2.10.0+rocm7.13.0a20260425", "2.9.1+rocm7.12.0"], [], 1),
        (
            ["2.10.0+rocm7.13.0a20260425", "2.9.1+rocm7.12.0", f"2.9.1+devrocm7.14.0.dev0.{HASH}"],
            ["--pre"],
            0,
        ),
        (
            ["2.10.0+rocm7.13.0a20260425", "2.9.1+rocm7.12.0"],
            ["--torch-version", "2.10.0+rocm7.13.0a20260425"],
            0,
        ),
        (["2.11.0a0+rocm7.13.0a20260401", "2.9.1+rocm7.13.0a20260425"], ["--pre"], 1),
        (["2.7.0.dev20250123+cpu", "2.6.0+cpu"], [], 1),
        (["2.12.0a0+git1a2b3c4d.rocm7.10.0", "2.12.0a0+gitffffffff.rocm7.9.0"], [], 0),
        (["2.9.1+rocm7.2", "2.9.1+cu130", "2.9.1+cpu"], ["--gpu", "sm_89"], 1),
    ],
)
def test_versions_are_parsed_and_not_compared_as_text(plan, house, versions, words, expected):
    publish_torches(house, *versions)
    assert plan("torch", *words) == {"torch": versions[expected]}


def test_a_nightly_is_taken_if_there_is_no_stable_set_and_that_is_said(plan, house):
    trio(house, "rocm7.12.0", ("2.9.1", "0.24.1", None))
    trio(house, "rocm7.13.0a20260425")
    assert plan()["torch"] == "2.9.1+rocm7.13.0a20260425"
    assert "nightly-taken" in plan.outcome.stderr


def test_a_nightly_is_not_taken_just_because_it_matches(plan, house):
    trio(house, "rocm7.12.0")
    trio(house, "rocm7.13.0a20260425")
    assert "hint: pass --pre" in plan("--rocm-version", "7.13", status=2)
    assert plan("--rocm-version", "7.13", "--pre")["torch"] == "2.9.1+rocm7.13.0a20260425"


def test_builds_that_differ_by_a_commit_do_not_follow_page_order(serve, install, house):
    publish_torches(house, "2.8.0+rocm7.0.2.lw.git245bf6ed", "2.8.0+rocm7.0.2.lw.git2cd73af9")
    server = serve()
    url = server.publish(house, layout="flat")
    first = install("torch", "--index-url", url, "--dry-run", "--json")
    server.routes["/whl/"] = b"\n".join(reversed(server.routes["/whl/"].splitlines()))
    assert install("torch", "--index-url", url, "--dry-run", "--json").json == first.json
    assert "builds-tie" in first.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["--rocm-version", "7.12.0"],
        ["--torch-version", "2.9.1+rocm7.12.0"],
        ["--torchvision-version", "0.24.1"],
        ["--torchaudio-version", "2.9.*"],
    ],
)
def test_companions_come_from_the_same_build_whichever_is_pinned(plan, house, words):
    trio(house, "rocm7.12.0")
    trio(house, "rocm7.13.0", ("2.10.0", "0.25.0", "2.10.0"))
    assert plan(*words) == {
        "torch": "2.9.1+rocm7.12.0",
        "torchvision": "0.24.1+rocm7.12.0",
        "torchaudio": "2.9.1+rocm7.12.0",
    }


@pytest.mark.parametrize(
    "versions",
    [
        ("2.8.0", "0.23.0", "2.8.0"),
        ("2.9.1", "0.24.0", "2.9.0"),
        ("2.13.0", "0.28.0", "2.11.1"),
        ("2.14.0", "0.29.2", "2.11.1"),
        ("2.15.0", "0.29.2", "2.11.1"),
    ],
)
def test_the_table_decides_where_metadata_is_silent(plan, house, versions):
    publish_torches(
        house, *(f"{each}+rocm10.1.0" for each in ("2.8.0", "2.9.1", "2.13.0", "2.14.0", "2.15.0"))
    )
    for version in ("0.23.0", "0.24.0", "0.28.0", "0.29.0a0", "0.29.2"):
        torchvision(house, f"{version}+rocm10.1.0")
    for version in ("2.8.0", "2.9.0", "2.11.0.3", "2.11.1"):
        wheel(house, "torchaudio", f"{version}+rocm10.1.0", tag=ANY_PYTHON)
    assert list(plan("--torch-version", versions[0]).values()) == [f"{each}+rocm10.1.0" for each in versions]


@pytest.mark.parametrize(
    ("label", "versions"),
    [
        ("rocm10.1.0", ("2.14.0", "0.29.0a0", "2.11.0.3")),
        ("rocm7.10.0a20251015", ("2.10.0a0", "0.25.0a0", "2.8.0a0")),
        ("rocmsdk20260116", ("2.9.1", "0.24.1", "2.9.1")),
    ],
)
def test_irregular_sets_that_were_really_published(plan, house, label, versions):
    trio(house, label, versions)
    assert list(plan("--sdk", "rocm").values()) == [f"{each}+{label}" for each in versions]


def test_the_table_yields_to_a_flag_and_to_metadata(plan, house):
    trio(house, "rocm7.12.0", ("2.9.1", "0.30.0", "2.9.1"))
    assert "--pair 'torch==2.9.1:torchvision==0.30.0'" in plan(status=2)
    assert plan("--pair", "torch==2.9.1:torchvision==0.30.0")["torchvision"] == "0.30.0+rocm7.12.0"
    torchvision(house, "0.30.0+rocm7.12.0", requires=["torch==2.9.1"])
    assert plan()["torchvision"] == "0.30.0+rocm7.12.0"


def test_metadata_rules_out_what_the_table_would_allow(plan, house):
    trio(house, "cu128")
    torchvision(house, "0.24.1+cu128", requires=["torch==2.9.0"])
    assert "torchvision 0.24.1+cu128 needs torch==2.9.0, not 2.9.1+cu128" in plan(status=2)


def test_an_ancient_unlabelled_torchvision_never_completes_a_set(plan, house):
    trio(house, "cu128", ("2.9.1", None, "2.9.1"))
    wheel(house, "torchvision", "0.1.6", requires=["torch"])
    wheel(house, "torchvision", "0.24.1", requires=["torch"])
    assert "no torchvision for CUDA 12.8" in plan(status=2)


def test_an_unlabelled_companion_that_pins_torch_does_where_none_has_a_label(plan, house):
    trio(house, "cu128", ("2.9.1", None, "2.9.1"))
    torchvision(house, "0.24.1", requires=["torch==2.9.1"])
    assert plan()["torchvision"] == "0.24.1"
    torchvision(house, "0.23.0+cu128")
    assert "no complete set" in plan(status=2)


def test_a_page_of_several_vendors_needs_a_choice(plan, house, machine):
    trio(house, "rocm7.2.1.lw.gitff65f5bc", ("2.9.1", None, None))
    torchvision(house, "0.24.0+rocm7.2.1.gitb919bd0c")
    trio(house, "cu92")
    assert "for cuda, rocm, and nothing says which" in plan("torch", "torchvision", layout="flat", status=2)
    amd_machine(machine, 110000)
    assert plan("torchvision", layout="flat") == {
        "torch": "2.9.1+rocm7.2.1.lw.gitff65f5bc",
        "torchvision": "0.24.0+rocm7.2.1.gitb919bd0c",
    }


def test_a_cpu_index_is_obeyed_with_a_warning_but_not_for_a_named_gpu(plan, house, machine):
    trio(house, "cpu")
    amd_machine(machine, 110000)
    assert plan()["torch"] == "2.9.1+cpu"
    assert "cpu-build" in plan.outcome.stderr
    assert "has torch for CPU, but not for ROCm" in plan("--gpu", "gfx1100", status=2)


def test_a_build_with_only_a_commit_is_dated_by_its_sdk_package(plan, house):
    rocm_sdk(house, "7.2.1")
    torch(house, "2.8.0a0+gitfc14c65", requires=["rocm[libraries]==7.2.1"])
    assert plan("torch", "--rocm-version", "7.2")["rocm[libraries]"] == "7.2.1"
    assert plan.outcome.json["sdk"] == "ROCm 7.2.1"
    assert "is built for ROCm 7.2.1, by its requirements" in plan("torch", "--rocm-version", "7.1", status=2)
    torch(house, "2.8.0a0+gitfc14c65")
    plan("torch", "--sdk", "rocm")
    assert "label-missing" in plan.outcome.stderr
    assert "nothing shows" in plan("torch", "--rocm-version", "7.2", status=2)


def test_an_open_requirement_takes_the_sdk_of_the_label(plan, house):
    for version in ("7.12.0", "7.12.1", "7.13.0"):
        rocm_sdk(house, version)
    torch(house, "2.9.1+rocm7.12.0", requires=["rocm[libraries]==7.12.*"])
    assert plan("torch")["rocm-sdk-core"] == "7.12.0"


@pytest.mark.parametrize("gone", ["triton-*7.13*", "torchaudio-*7.13*", "rocm_sdk_core-7.13*", "rocm-7.13*"])
def test_the_newest_complete_set_wins_and_the_reason_is_given(plan, house, gone):
    rocm_set(house, "7.12.0")
    rocm_set(house, "7.13.0", as_sdist=True)
    remove(house, gone)
    assert plan()["torch"] == "2.9.1+rocm7.12.0"
    [reason] = [each for each in plan.outcome.json["reasons"] if "7.13.0 is passed over" in each]
    assert gone.partition("-")[0].replace("_", "-") in reason


def test_an_extra_index_never_completes_the_set(plan, serve, house, tmp_path):
    rocm_set(house, "7.12.0")
    rocm_set(tmp_path / "other", "7.12.0")
    remove(house, "triton-*")
    extra = serve().publish(tmp_path / "other")
    assert "needs triton==3.5.1+rocm7.12.0, which is not on the index" in plan(
        "--extra-index-url", extra, status=2
    )


def test_ordinary_dependencies_count_too(plan, house):
    trio(house, "cu126", requires=["numpy", "sympy"])
    trio(house, "cu128", requires=["numpy>=3"])
    wheel(house, "numpy", "2.0")
    assert plan()["torch"] == "2.9.1+cu126"
    assert "the set needs sympy" in plan.outcome.stderr


def test_tags_and_requires_python_are_honoured(plan, house):
    torch(house, "2.8.0+rocm7.12.0")
    torch(house, "2.9.0+rocm7.12.0", python=">=3.99")
    torch(house, "2.10.0+rocm7.12.0")
    torch(house, "2.11.0+rocm7.12.0", tag="cp399-cp399-win_amd64")
    wheel(house, "torch", "2.12.0+rocm7.12.0", tag=NATIVE, variant="gfx1100")
    attributes = {"2.10.0": 'data-requires-python="&gt;=3.99"'}
    assert plan("torch", attributes=attributes) == {"torch": "2.8.0+rocm7.12.0"}
    reasons = "\n".join(plan.outcome.json["reasons"])
    assert reasons.count("requires Python >=3.99") == 2
    assert "only variant wheels" in reasons
    error = plan("torch==2.11.0", status=2)
    assert "it has 3.99 on Windows amd64" in error
    assert "the nearest sets that do fit there:\n  torch==2.10.0+rocm7.12.0\n" in error


def test_the_best_tag_and_the_highest_build_number_win(serve, install, house):
    wheel(house, "torch", "2.9.1+cpu", tag=ANY_PYTHON)
    plain = wheel(house, "torch", "2.9.1+cpu", tag=NATIVE)
    for number in ("2", "10"):
        plain.with_name(plain.name.replace("+cpu-", f"+cpu-{number}-")).write_bytes(plain.read_bytes())
    server = serve()
    install("torch", "--index-url", server.publish(house), "--dry-run")
    assert {hit.path for hit in server.hits if hit.path.endswith(f"{PLATFORM}.whl")} == {
        f"/whl/torch/torch-2.9.1+cpu-10-{NATIVE}.whl"
    }


def test_a_yanked_file_is_taken_only_by_its_exact_version(plan, house):
    rocm_set(house, "7.12.0")
    rocm_set(house, "7.13.0")
    for name in ("torch-2.9.1+rocm7.13", "triton-3.5.1+rocm7.13"):
        yanked = {name: 'data-yanked="bad kernels"'}
        assert plan("--torch-version", "2.9.1", attributes=yanked)["torch"] == "2.9.1+rocm7.12.0"
        assert plan("--torch-version", "2.9.1+rocm7.13.0", attributes=yanked)["torch"] == "2.9.1+rocm7.13.0"
        assert "is yanked: bad kernels" in plan.outcome.stderr


def test_the_triton_flag_applies_under_any_name(plan, house):
    rocm_set(house, "7.12.0", triton="pytorch-triton-rocm")
    rocm_set(house, "7.13.0")
    assert plan("--triton-version", "3.5.1+rocm7.12.0")["pytorch-triton-rocm"] == "3.5.1+rocm7.12.0"
    assert "triton==3.4 is asked for" in plan("--triton-version", "3.4", status=2)


def test_the_triton_flag_adds_one_that_torch_does_not_ask_for(plan, house):
    trio(house, "cu128")
    wheel(house, "triton-windows", "3.5.1")
    assert plan("--triton-version", "3.5.1")["triton-windows"] == "3.5.1"


def test_devel_is_asked_for_or_not(plan, house):
    rocm_set(house, "7.12.0")
    assert "rocm-sdk-devel" not in plan()
    assert plan("--devel")["rocm-sdk-devel"] == "7.12.0"
    remove(house, "rocm_sdk_devel*")
    assert "--no-devel" in plan("--devel", status=2)


def test_a_backend_is_chosen_by_its_own_label_with_torch_from_elsewhere(plan, house):
    for label in ("acme9.1", "acme10.0", "torch2.13.acme2.0"):
        wheel(house, "acme-backend", f"1.0+{label}", requires=["torch==2.13.0+cpu"])
    assert plan("acme_backend") == {"acme-backend": "1.0+acme10.0"}
    publish_torches(house, "2.13.0+cpu", "2.14.0+cpu")
    assert plan("torch", "Acme.Backend") == {"acme-backend": "1.0+acme10.0", "torch": "2.13.0+cpu"}


def test_a_hopeless_search_ends_quickly(plan, house):
    parts = [f"nvidia-part{number}" for number in range(12)]
    for part in parts:
        for version in range(6):
            wheel(house, part, f"1.{version}")
    torch(house, "2.9.1+cu128", requires=[*parts, "triton==3.5.1"])
    assert "needs triton==3.5.1, which is not on the index" in plan("torch", status=2)


def test_a_dated_nightly_takes_the_companions_of_its_own_day(plan, house):
    trio(house, "cu130", ("2.11.0", "0.26.0", "2.11.0"))
    for day in ("20260101", "20260102"):
        trio(house, "cu130", [f"{each}.dev{day}" for each in ("2.12.0", "0.27.0", "2.11.1")])
    chosen = plan("--torch-version", "2.12.0.dev20260101")
    assert {version.partition(".dev")[2] for version in chosen.values()} == {"20260101+cu130"}


def test_the_library_chooses_in_a_line(house, env, machine):
    rocm_set(house, "7.12.0")
    choice = choose(Request(index_url=house, python=env.path, sysroot=machine, versions={"torch": "2.9.*"}))
    assert (choice.sdk, choice.requirements[0]) == ("ROCm 7.12.0", "torch==2.9.1+rocm7.12.0")
    with pytest.raises(Error, match="one string"):
        Request(requirements="torch")
